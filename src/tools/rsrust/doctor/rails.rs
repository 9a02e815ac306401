//! Which rail a lane would take to a peer that TCP does not reach over an RDMA port.

use std::net::SocketAddr;

use rsrust_rdma::{Rail, list_rails};
use rsrust_settings::Rails;

use super::Findings;

/// Nothing runs at the peer, so its own rails are unknown.
pub fn check(
    [source, peer]: [SocketAddr; 2],
    interface: &str,
    setting: Rails,
    findings: &mut Findings,
) {
    let route = format!("{} is reached through {interface}", peer.ip());
    let device = if let Rails::Device(name) = setting { Some(name) } else { None };
    let rails = list_rails(device);
    let is_plain = || rsrust_shm::egress(source, peer, 0).is_ok_and(|egress| egress.is_plain);
    let (fault, remedy) = match (setting, device) {
        (_, Some(name)) if rails.is_empty() => (
            format!("a rule names {name}, which has no active port"),
            "Name a device that `ibv_devices` lists.",
        ),
        _ if rails.is_empty() => {
            ("this host has no usable RDMA device".into(), "Mend any finding above.")
        }
        (Rails::Off, _) => (
            "the settings forbid other rails".into(),
            "Remove rails=off, or name the peer by its address on the RDMA network.",
        ),
        (Rails::Auto, _) if !is_plain() => (
            "that may be an encrypted tunnel, which RDMA would bypass".into(),
            "If the RDMA network may carry these bytes in clear, set RSRUST_RAILS=on on both hosts.",
        ),
        _ => {
            findings.fine("route", format_args!("{route}, so lanes take another rail"));
            return findings.fine("rail", describe(&rails));
        }
    };
    findings.fail("route", format_args!("{route}, and {fault}"), remedy);
}

fn describe(rails: &[Rail]) -> String {
    let mut ports: Vec<_> = rails.iter().map(|rail| (&rail.device, rail.port)).collect();
    ports.sort();
    ports.dedup();
    let best = |(device, port): &(&String, u8)| {
        let rail = rails.iter().find(|rail| (&rail.device, rail.port) == (*device, *port))?;
        Some(format!("{device}/{port} at {}", rail.address.gid.to_canonical()))
    };
    let names = Vec::from_iter(ports.iter().filter_map(best)).join(", ");
    let choice = if ports.len() > 1 { "whichever the peer shares of " } else { "" };
    format!(
        "{choice}{names}. The peer must let in UDP and TCP at its ephemeral ports if it is the \
         client; `rsrust bench` tries the whole path."
    )
}
