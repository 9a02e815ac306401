//! Which fabric, if any, reaches the peer.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use rsrust_settings::{Mode, Policy};
use rsrust_status::{Failure, Reason, Role, Step};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use crate::runtime::settings;
use crate::sockets::connection::Connection;
use crate::sys::{self, Errno, tcp};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fabric {
    Shm,
    Rdma,
}

#[derive(Clone, Copy)]
pub struct Route {
    /// With v4-mapped addresses unmapped, so that both ends spell them alike.
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub policy: Policy,
    pub fabric: Option<Fabric>,
}

impl Connection {
    /// `None` while the socket is not connected.
    pub(super) fn route(&mut self) -> Option<Route> {
        if self.promotion.route.is_none() {
            let (local, peer) = tcp::addresses(self.fd).ok()?;
            let (local, peer) = (tcp::unmapped(local), tcp::unmapped(peer));
            let policy = settings().policy(self.common.role?, local, peer);
            self.promotion.route = Some(Box::new(Route { local, peer, policy, fabric: None }));
            if policy.mode == Mode::Off {
                self.pin(Reason::Rule);
                return None;
            }
        }
        self.promotion.route()
    }

    /// The error is a reason that will not go away.
    pub(super) fn fabric(&mut self, route: Route) -> Result<Fabric, Reason> {
        let fabric = match route.fabric {
            Some(fabric) => fabric,
            None => choose(route, self.common.role).map_err(|failure| {
                self.note_failure(failure);
                failure.reason
            })?,
        };
        self.promotion.route.iter_mut().for_each(|route| route.fabric = Some(fabric));
        Ok(fabric)
    }
}

fn choose(Route { local, peer, policy, .. }: Route, role: Option<Role>) -> Result<Fabric, Failure> {
    let refuse = |step, errno, reason| Err(Failure::new(step, errno).because(reason));
    let off = if policy.by_rule { Reason::Rule } else { Reason::FabricOff };
    let same_host = || {
        local.ip() == peer.ip()
            || peer.ip().is_loopback()
            || matches!(rsrust_shm::owner_of_peer(local, peer), Ok(_) | Err(Errno::AGAIN))
    };
    if policy.fabrics.shm && same_host() {
        Ok(Fabric::Shm)
    } else if !policy.fabrics.rdma || peer.ip().is_loopback() {
        refuse(Step::ResolveAddr, libc::ENETUNREACH, off)
    } else if !rsrust_rdma::has_device() {
        refuse(Step::OpenDevice, libc::ENODEV, Reason::NoDevice)
    } else if role == Some(Role::Server) && !policy.dial_public && !is_near(local, peer) {
        refuse(Step::ResolveAddr, libc::ENETUNREACH, Reason::NoRoute)
    } else {
        Ok(Fabric::Rdma)
    }
}

/// Whether the peer's address is private or on-link, so that a dial stays off the internet.
fn is_near(local: SocketAddr, peer: SocketAddr) -> bool {
    match (local.ip(), peer.ip()) {
        (_, IpAddr::V4(ip)) => ip.is_private() || ip.is_link_local() || needs_no_gateway(peer),
        (IpAddr::V6(own), IpAddr::V6(ip)) => {
            ip.is_unique_local() || ip.is_unicast_link_local() || same_subnet(own, ip)
        }
        _ => false,
    }
}

/// Connecting a datagram socket looks up the route and sends nothing.
fn needs_no_gateway(peer: SocketAddr) -> bool {
    use std::os::fd::AsRawFd;
    net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None).is_ok_and(
        |probe| {
            sys::tcp::set_option(probe.as_raw_fd(), libc::SOL_SOCKET, libc::SO_DONTROUTE, 1);
            net::connect(&probe, &peer).is_ok()
        },
    )
}

fn same_subnet(one: Ipv6Addr, other: Ipv6Addr) -> bool {
    one.segments()[..4] == other.segments()[..4]
}
