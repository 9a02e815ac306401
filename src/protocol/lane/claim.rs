//! What a server says of its socket, in the message that offers a lane's memory.
//!
//! `label (8) | version (1) | address as IPv6 (16) | port (2) | timestamp (4, if known)`

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use crate::VERSION;

pub const LONGEST: usize = 31;
const WORDS: usize = 8;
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
        let (ip, port) = (as_ipv6(self.server), self.server.port().to_be_bytes());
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

    /// For a link's row, with the client's address and the server's as the client has asked for them.
    pub fn to_words(&self, [client, server]: [SocketAddr; 2]) -> [u64; WORDS] {
        let mut words = [0; WORDS];
        for (index, address) in [self.server, client, server].into_iter().enumerate() {
            let bits = as_ipv6(address).to_bits();
            words[2 * index..][..2].copy_from_slice(&[(bits >> 64) as u64, bits as u64]);
            words[6] |= u64::from(address.port()) << (16 * index);
        }
        words[7] = self.syn_timestamp.map_or(0, |timestamp| u64::from(timestamp) + 1);
        words
    }

    /// `None` if they are meant for another connection.
    pub fn from_words(words: [u64; WORDS], asked_for: [SocketAddr; 2]) -> Option<Self> {
        let ip = Ipv6Addr::from_bits(u128::from(words[0]) << 64 | u128::from(words[1]));
        let claim = Self {
            server: SocketAddr::new(ip.to_canonical(), words[6] as u16),
            syn_timestamp: words[7].checked_sub(1).map(|timestamp| timestamp as u32),
        };
        (claim.to_words(asked_for) == words).then_some(claim)
    }
}

fn as_ipv6(address: SocketAddr) -> Ipv6Addr {
    match address.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
}
