//! An IPv6 socket names an IPv4 address in its mapped form.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};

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

const IS_IPV4: u64 = 1 << 16;

/// For memory that relatives share.
pub fn address_to_words(address: SocketAddr) -> [u64; 3] {
    let (ip, rest) = match address {
        SocketAddr::V4(address) => (address.ip().to_ipv6_mapped(), IS_IPV4),
        SocketAddr::V6(address) => (*address.ip(), u64::from(address.scope_id()) << 32),
    };
    [(ip.to_bits() >> 64) as u64, ip.to_bits() as u64, rest | u64::from(address.port())]
}

pub fn address_from_words([high, low, rest]: [u64; 3]) -> SocketAddr {
    let ip = Ipv6Addr::from_bits(u128::from(high) << 64 | u128::from(low));
    if rest & IS_IPV4 != 0 {
        return SocketAddr::new(IpAddr::V6(ip).to_canonical(), rest as u16);
    }
    SocketAddrV6::new(ip, rest as u16, 0, (rest >> 32) as u32).into()
}
