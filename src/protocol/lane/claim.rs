//! What a server says of its socket, in the message that offers a lane's memory.
//!
//! `label (8) | version (1) | address as IPv6 (16) | port (2) | timestamp (4, if known)`

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use crate::VERSION;

pub const LONGEST: usize = 31;
/// Every version's offer begins so.
const LABEL: [u8; 8] = 1_u64.to_le_bytes();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    /// The socket's own address. Behind a redirection it is not the one that the client asked for.
    pub server: SocketAddr,
    /// The TCP timestamp in the client's SYN.
    pub syn_timestamp: Option<u32>,
}

impl Claim {
    pub fn encode(&self) -> Vec<u8> {
        let ip = match self.server.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let port = self.server.port().to_be_bytes();
        let mut bytes = [&LABEL[..], &[VERSION], &ip.octets(), &port].concat();
        bytes.extend(self.syn_timestamp.into_iter().flat_map(u32::to_be_bytes));
        bytes
    }

    /// `None` for any other version.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.strip_prefix(&LABEL)?.strip_prefix(&[VERSION])?;
        let (ip, bytes) = bytes.split_first_chunk::<16>()?;
        let (port, bytes) = bytes.split_first_chunk()?;
        Some(Self {
            server: SocketAddr::new(Ipv6Addr::from(*ip).to_canonical(), u16::from_be_bytes(*port)),
            syn_timestamp: bytes.first_chunk().copied().map(u32::from_be_bytes),
        })
    }
}
