//! Address ranges in CIDR notation.

use std::net::IpAddr;

use ipnet::IpNet;

/// The bits in front of the IPv4 address in a v4-mapped one.
const MAPPED_PREFIX: u8 = 96;

/// A bare address stands for that one host, and a v4-mapped range counts as IPv4.
pub(crate) fn parse(text: &str) -> Option<IpNet> {
    let address = |text: &str| text.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let written = match text.split_once('/') {
        Some((base, prefix)) => IpNet::new(address(base)?, prefix.parse().ok()?).ok()?,
        None => address(text)?.into(),
    };
    match written.addr().to_canonical() {
        base if base == written.addr() => Some(written),
        base => IpNet::new(base, written.prefix_len().checked_sub(MAPPED_PREFIX)?).ok(),
    }
}
