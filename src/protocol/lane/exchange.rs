//! How two hosts find a rail, and join their queue pairs on it. docs/protocol.md has the layouts.

use std::net::{IpAddr, Ipv6Addr};

use crate::{Corrupt, VERSION};

/// A host tells of no more than these.
pub const MOST_RAILS: usize = 10;
const LABEL: &[u8; 12] = b"rsrust rails";

/// A datagram. The server asks where the exchange is, and the client answers with a TCP port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Knock {
    Question,
    Answer(u16),
    /// Of another version.
    ForeignQuestion,
    ForeignAnswer,
}

impl Knock {
    /// Both kinds have one size, so that an answer amplifies nothing.
    pub const SIZE: usize = 16;

    pub fn encode(answer: Option<u16>) -> Vec<u8> {
        let port = answer.unwrap_or(0).to_be_bytes();
        [&LABEL[..], &[VERSION, answer.is_some().into()], &port].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        match *bytes.strip_prefix(LABEL)? {
            [VERSION, 0, _, _] => Some(Self::Question),
            [VERSION, 1, high, low] => Some(Self::Answer(u16::from_be_bytes([high, low]))),
            [_, 0, _, _] => Some(Self::ForeignQuestion),
            [_, 1, _, _] => Some(Self::ForeignAnswer),
            _ => None,
        }
    }
}

/// One address of an RDMA port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RailAddress {
    pub gid: Ipv6Addr,
    /// On InfiniBand; 0 on RoCE.
    pub lid: u16,
    /// The adapter is on the NUMA node where its process runs.
    pub is_close: bool,
}

impl RailAddress {
    const SIZE: usize = 20;

    /// How well the two go together, the higher the better. `None` if nothing may be sent from this
    /// address to that one, as it is of another kind, or public and on another network.
    pub fn fit(self, peer: Self) -> Option<(u8, u8)> {
        let common = (self.gid.to_bits() ^ peer.gid.to_bits()).leading_zeros();
        let closeness = u8::from(self.is_close) + u8::from(peer.is_close);
        let rank = match (self.gid.to_canonical(), peer.gid.to_canonical()) {
            _ if self.lid != 0 || peer.lid != 0 => {
                (self.lid != 0 && peer.lid != 0 && common >= 64).then_some(5)?
            }
            (IpAddr::V4(_), IpAddr::V4(_)) if common >= 96 + 24 => 4,
            (IpAddr::V4(_), IpAddr::V4(ip)) => ip.is_private().then_some(2)?,
            (IpAddr::V6(_), IpAddr::V6(ip)) if common >= 64 && ip.is_unicast_link_local() => 0,
            (IpAddr::V6(_), IpAddr::V6(_)) if common >= 64 => 3,
            (IpAddr::V6(own), IpAddr::V6(ip)) => {
                (ip.is_unique_local() && !own.is_unicast_link_local()).then_some(1)?
            }
            _ => return None,
        };
        Some((rank, closeness))
    }

    fn encode(self) -> Vec<u8> {
        [&self.gid.octets()[..], &self.lid.to_be_bytes(), &[self.is_close.into(), 0]].concat()
    }

    fn decode([gid @ .., high, low, is_close, _]: [u8; Self::SIZE]) -> Self {
        Self { gid: gid.into(), lid: u16::from_be_bytes([high, low]), is_close: is_close != 0 }
    }
}

/// What the peer needs in order to join one end's queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Party {
    pub queue_pair: u32,
    pub first_packet: u32,
    /// The vendor and its options, or zeroes.
    pub ece: [u32; 2],
    /// rsocket's connection data.
    pub hello: [u8; 40],
}

impl Party {
    fn encode(self) -> Vec<u8> {
        let numbers = [self.queue_pair, self.first_packet, self.ece[0], self.ece[1]];
        [numbers.map(u32::to_be_bytes).as_flattened(), &self.hello].concat()
    }

    fn decode(bytes: &mut &[u8]) -> Result<Self, Corrupt> {
        let mut number = || take(bytes).map(u32::from_be_bytes);
        let (queue_pair, first_packet, ece) = (number()?, number()?, [number()?, number()?]);
        ((queue_pair | first_packet) < 1 << 24).then_some(()).ok_or(Corrupt)?;
        Ok(Self { queue_pair, first_packet, ece, hello: take(bytes)? })
    }
}

pub type Greeting = [u8; 16];

/// On the exchange's TCP connection, in this order, and from the server and the client in turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    Request {
        greeting: Greeting,
        rails: Vec<RailAddress>,
    },
    /// With the client's rail, and the server's that it has chosen.
    Choice {
        greeting: Greeting,
        rails: [RailAddress; 2],
        party: Party,
    },
    Joined(Party),
    /// A write of the client's has been confirmed.
    Ready,
    /// In place of any of those. The errno is 0 if the layer above has refused.
    Refusal {
        greeting: Greeting,
        errno: u8,
    },
}

impl Message {
    pub const SIZE: usize = 256;

    pub fn encode(&self) -> Vec<u8> {
        let addresses = |rails: &[RailAddress]| -> Vec<u8> {
            rails.iter().take(MOST_RAILS).flat_map(|rail| rail.encode()).collect()
        };
        let mut bytes = match self {
            Self::Request { greeting, rails } => {
                let count = rails.len().min(MOST_RAILS) as u8;
                [&[1], &greeting[..], &[count], &addresses(rails)].concat()
            }
            Self::Choice { greeting, rails, party } => {
                [&[2], &greeting[..], &addresses(rails), &party.encode()].concat()
            }
            Self::Joined(party) => [&[3], &party.encode()[..]].concat(),
            Self::Ready => vec![4],
            Self::Refusal { greeting, errno } => [&[5], &greeting[..], &[*errno]].concat(),
        };
        bytes.resize(Self::SIZE, 0);
        bytes
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self, Corrupt> {
        let bytes = &mut bytes;
        let address = |bytes: &mut &[u8]| take(bytes).map(RailAddress::decode);
        Ok(match take(bytes)? {
            [1] => {
                let (greeting, [count]) = (take(bytes)?, take(bytes)?);
                let rails = (0..count).map(|_| address(bytes)).collect::<Result<_, _>>()?;
                Self::Request { greeting, rails }
            }
            [2] => Self::Choice {
                greeting: take(bytes)?,
                rails: [address(bytes)?, address(bytes)?],
                party: Party::decode(bytes)?,
            },
            [3] => Self::Joined(Party::decode(bytes)?),
            [4] => Self::Ready,
            [5] => Self::Refusal { greeting: take(bytes)?, errno: u8::from_be_bytes(take(bytes)?) },
            _ => return Err(Corrupt),
        })
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Corrupt> {
    let (first, rest) = bytes.split_first_chunk().ok_or(Corrupt)?;
    *bytes = rest;
    Ok(*first)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roce(ip: &str) -> RailAddress {
        let gid = match ip.parse().unwrap() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        RailAddress { gid, lid: 0, is_close: false }
    }

    #[test]
    fn nothing_goes_to_a_public_address_on_another_network() {
        let fit = |own, peer| roce(own).fit(roce(peer));
        for (own, peer) in [("10.0.0.1", "198.51.100.1"), ("fd00::1", "2001:db8::1")] {
            assert_eq!(fit(own, peer), None);
        }
        assert_eq!(fit("10.0.0.1", "fd00::1"), None);
        assert!(fit("192.0.2.1", "192.0.2.2") > fit("192.0.2.1", "10.9.0.1"));
        assert!(fit("192.0.2.1", "10.9.0.1") > fit("fe80::1", "fe80::2"));
    }

    #[test]
    fn a_close_adapter_wins_only_among_equals() {
        let (close, peer) = (|ip| RailAddress { is_close: true, ..roce(ip) }, roce("10.0.0.2"));
        assert!(close("10.0.0.1").fit(peer) > roce("10.0.0.3").fit(peer));
        assert!(close("10.1.0.1").fit(peer) < roce("10.0.0.3").fit(peer));
    }

    #[test]
    fn infiniband_fits_only_its_own_subnet() {
        let infiniband = |gid| RailAddress { lid: 7, ..roce(gid) };
        assert!(infiniband("fe80::1").fit(infiniband("fe80::2")).is_some());
        assert_eq!(infiniband("fe80::1").fit(infiniband("fec0::2")), None);
        assert_eq!(infiniband("fe80::1").fit(roce("fe80::2")), None);
    }

    #[test]
    fn messages_survive_the_wire_and_noise_is_no_harm() {
        let party = Party { queue_pair: 17, first_packet: 99, ece: [1, 2], hello: [3; 40] };
        let (greeting, rail) = ([9; 16], roce("10.0.0.1"));
        let mut rng = fastrand::Rng::with_seed(1);
        for message in [
            Message::Request { greeting, rails: vec![rail; MOST_RAILS] },
            Message::Choice { greeting, rails: [rail, roce("fd00::2")], party },
            Message::Joined(party),
            Message::Ready,
            Message::Refusal { greeting, errno: 110 },
        ] {
            let mut bytes = message.encode();
            assert_eq!(Message::decode(&bytes), Ok(message));
            for _ in 0..2000 {
                bytes[rng.usize(1..Message::SIZE)] = rng.u8(..);
                let _ = Message::decode(&bytes[..rng.usize(..=Message::SIZE)]);
            }
        }
        assert_eq!(Knock::decode(&Knock::encode(Some(443))), Some(Knock::Answer(443)));
        assert_eq!(Knock::decode(b"rsrust rails\x63\0\0\0"), Some(Knock::ForeignQuestion));
    }
}
