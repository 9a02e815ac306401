//! What each end of an RDMA lane says in the connection manager's private data.
//!
//! `version (1) | flags (1) | server port (2, big-endian) | nonce (12)`

use crate::resume::Token;

pub const SIZE: usize = 16;
pub const VERSIONS: [u8; 2] = [1, 2];
const KEYED: u8 = 1;
const CAN_PROVE: u8 = 2;

/// What the speaker demands of its peer, and gives in return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// The shared key.
    Key,
    /// The opening of the TCP stream. This alone is version 2, which older releases refuse.
    Opening,
    /// Nothing, but it proves the opening to a peer that demands it.
    Optional,
    /// Nothing, and it can prove nothing: an older release with no key.
    None,
}

impl Proof {
    /// The proof that both ends will give, if there is one that satisfies both.
    pub fn with(self, peer: Self) -> Option<Self> {
        match (self, peer) {
            (Self::Key, Self::Key) => Some(Self::Key),
            (Self::Key, _) | (_, Self::Key) => None,
            (Self::Opening, Self::None) | (Self::None, Self::Opening) => None,
            (Self::Opening, _) | (_, Self::Opening) => Some(Self::Opening),
            _ => Some(Self::None),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Greeting {
    pub proof: Proof,
    /// With the two hosts and the port that was dialled, this names the TCP connection.
    pub server_port: u16,
    pub nonce: [u8; 12],
}

impl Greeting {
    pub fn encode(&self) -> [u8; SIZE] {
        let mut bytes = [0; SIZE];
        [bytes[0], bytes[1]] = match self.proof {
            Proof::Key => [1, KEYED],
            Proof::Opening => [2, 0],
            Proof::Optional => [1, CAN_PROVE],
            Proof::None => [1, 0],
        };
        bytes[2..4].copy_from_slice(&self.server_port.to_be_bytes());
        bytes[4..].copy_from_slice(&self.nonce);
        bytes
    }

    /// `None` for any other version. Unknown flags are ignored.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let [version, flags, high, low, nonce @ ..] = *bytes.first_chunk::<SIZE>()?;
        let proof = match version {
            1 if flags & KEYED != 0 => Proof::Key,
            1 if flags & CAN_PROVE != 0 => Proof::Optional,
            1 => Proof::None,
            2 => Proof::Opening,
            _ => return None,
        };
        Some(Self { proof, server_port: u16::from_be_bytes([high, low]), nonce })
    }

    /// The token of resume records, from the dialler's greeting and the listener's.
    pub fn token(&self, listener: &Self) -> Token {
        let mut token = [0; 16];
        token[..8].copy_from_slice(&self.nonce[..8]);
        token[8..].copy_from_slice(&listener.nonce[..8]);
        token
    }
}

#[cfg(test)]
mod tests {
    use super::Proof::{self, Key, Opening, Optional};

    #[test]
    fn no_peer_can_talk_a_demand_down() {
        for peer in [Key, Opening, Optional, Proof::None] {
            for own in [Key, Opening] {
                assert!(own.with(peer).is_none_or(|agreed| agreed == own));
                assert_eq!(own.with(peer), peer.with(own));
            }
        }
        assert_eq!(Opening.with(Optional), Some(Opening));
        assert_eq!(Optional.with(Proof::None), Some(Proof::None));
    }
}
