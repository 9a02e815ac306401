//! Address ranges in CIDR notation.

use std::fmt;
use std::net::IpAddr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Subnet {
    base: IpAddr,
    prefix: u32,
}

impl Subnet {
    /// A bare address stands for that one host.
    pub fn parse(text: &str) -> Option<Self> {
        let (address, prefix) = match text.split_once('/') {
            Some((address, prefix)) => (address, Some(prefix.parse().ok()?)),
            None => (text, None),
        };
        let written: IpAddr = address.trim_matches(['[', ']']).parse().ok()?;
        let host_bits = width(written).checked_sub(prefix.unwrap_or(width(written)))?;
        let base = written.to_canonical();
        Some(Self { base, prefix: width(base).checked_sub(host_bits)? })
    }

    /// A v4-mapped address counts as IPv4.
    pub fn contains(&self, address: IpAddr) -> bool {
        let shared_bits = match (self.base, address.to_canonical()) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        shared_bits >= self.prefix
    }
}

fn width(address: IpAddr) -> u32 {
    if address.is_ipv4() { 32 } else { 128 }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.base, self.prefix)
    }
}
