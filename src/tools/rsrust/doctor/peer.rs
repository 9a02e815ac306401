//! The route and the RDMA path to one named peer.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::time::{Duration, Instant};

use if_addrs::{IfAddr, Interface};
use rsrust_rdma::{ConnectionManager, Event, Space, Untracked};
use rsrust_settings::{Rails, Role, Settings};
use rsrust_status::{Failure, Reason, Step};

use super::loopback::{SMALLEST_RING, next_event, with_rings};
use super::{Findings, rails};
use crate::advice::describe;
use crate::ports::Port;

/// No lane listens at the discard port, so the peer's kernel answers and no program is disturbed.
const UNUSED_PORT: u16 = 9;
const PATIENCE: Duration = Duration::from_secs(5);

/// Checks the first address, which is the one that most programs would connect to.
pub fn check(host: &str, ports: &[&Port], settings: &Settings, findings: &mut Findings) {
    let (source, peer) = match route_to(host) {
        Ok(route) => route,
        Err(error) => {
            let remedy = "Give a name or address without a port, and check it with `ip route get`.";
            return findings.fail("route", format_args!("{host}: {error}"), remedy);
        }
    };
    let policy = settings.policy(Role::Server, source, peer);
    if peer.ip().is_loopback() || source.ip() == peer.ip() {
        let to = peer.ip();
        return findings
            .fine("route", format_args!("{to} is this host, so lanes use shared memory"));
    }
    let (from, to) = (policy.rails.map(source.ip()), policy.rails.map(peer.ip()));
    let interface =
        if_addrs::get_if_addrs().unwrap_or_default().into_iter().find(|i| i.ip() == from);
    let name = interface.as_ref().map_or("an unknown interface", |interface| &interface.name);
    let port = ports.iter().find(|port| port.interfaces.iter().any(|own| own == name));
    let is_near = is_private(to) || interface.as_ref().is_some_and(|it| is_on_link(it, to));
    if !is_near && !policy.dial_public {
        findings.warn(
            "route",
            format_args!("{to} is neither on-link nor private, so it is not dialled by default"),
            format_args!(
                "On both hosts, add a rule such as 'subnet={} dial_public=on'.",
                peer.ip()
            ),
        );
    }
    let port = match (port, policy.rails) {
        (None, Rails::Subnet(_)) => {
            let text =
                format_args!("a rule maps this host to {from}, which is not on an RDMA port");
            return findings.fail("route", text, "Correct its rail_subnet.");
        }
        (None, _) | (_, Rails::Device(_)) => {
            return rails::check([source, peer], name, policy.rails, findings);
        }
        (Some(port), _) => port,
    };
    findings.fine(
        "route",
        format_args!("{to} is reached from {from} through {name}, on {}", port.name()),
    );
    report_answer(to, knock(SocketAddr::new(to, UNUSED_PORT)), findings);
}

/// Connecting a UDP socket asks the routing table and sends nothing.
fn route_to(host: &str) -> io::Result<(SocketAddr, SocketAddr)> {
    let mut addresses = (host.trim_matches(['[', ']']), UNUSED_PORT).to_socket_addrs()?;
    let mut peer = addresses.next().ok_or_else(|| io::Error::other("the name has no address"))?;
    peer.set_ip(peer.ip().to_canonical());
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(peer)?;
    Ok((socket.local_addr()?, peer))
}

/// Succeeds if the peer's connection manager answers at all: a refusal has crossed the fabric too.
fn knock(peer: SocketAddr) -> Result<(), Failure> {
    let mut manager = ConnectionManager::new(&Untracked)?;
    manager.dial(Space::Lane, None, peer, with_rings(SMALLEST_RING), &[])?;
    match next_event(&mut manager, Instant::now() + PATIENCE) {
        Some(Event::Failed { failure, .. }) if failure.errno != libc::ECONNREFUSED => Err(failure),
        Some(Event::DeviceRemoved { .. }) => Err(Failure::new(Step::Connect, libc::ENODEV)),
        Some(_) => Ok(()),
        None => Err(Failure::new(Step::Connect, libc::ETIMEDOUT).because(Reason::PlainPeer)),
    }
}

fn report_answer(to: IpAddr, answer: Result<(), Failure>, findings: &mut Findings) {
    let Err(failure) = answer else {
        return findings.fine("peer", format_args!("{to} answers over RDMA"));
    };
    let remedy = match failure.reason {
        Reason::NoRoute => "Check that the peer is up and answers `ping` at this address.",
        Reason::PlainPeer => {
            "Run `rsrust doctor` there. For RoCE, let UDP port 4791 through in both directions."
        }
        _ => return findings.fail_at("peer", to, &failure),
    };
    let text = format_args!("{to} does not answer over RDMA ({})", describe(&failure));
    findings.fail("peer", text, remedy);
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => v4.is_private() || v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_unique_local() || v6.is_unicast_link_local(),
    }
}

fn is_on_link(interface: &Interface, address: IpAddr) -> bool {
    match (&interface.addr, address) {
        (IfAddr::V4(own), IpAddr::V4(peer)) => own.ip & own.netmask == peer & own.netmask,
        (IfAddr::V6(own), IpAddr::V6(peer)) => own.ip & own.netmask == peer & own.netmask,
        _ => false,
    }
}
