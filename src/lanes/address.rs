//! An IPv6 socket names an IPv4 address in its mapped form.

use std::net::{IpAddr, SocketAddr};

/// An IPv4 address in its own form, so that both ends spell it alike.
pub fn unmapped(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        IpAddr::V4(ip) => (ip, address.port()).into(),
        IpAddr::V6(_) => address,
    }
}

pub fn spelled(address: SocketAddr, as_ipv6: bool) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(ip) if as_ipv6 => (ip.to_ipv6_mapped(), address.port()).into(),
        _ => address,
    }
}
