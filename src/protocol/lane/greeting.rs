//! What each end of an RDMA lane says in the connection manager's private data.
//!
//! `version (1) | flags (1) | server port (2, big-endian) | nonce (12)`

use crate::resume::Token;

pub const VERSION: u8 = 1;
pub const SIZE: usize = 16;
const KEYED: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Greeting {
    /// The speaker has a shared key, and demands proof of it.
    pub keyed: bool,
    /// With the two hosts and the port that was dialled, this names the TCP connection.
    pub server_port: u16,
    pub nonce: [u8; 12],
}

impl Greeting {
    pub fn encode(&self) -> [u8; SIZE] {
        let mut bytes = [0; SIZE];
        bytes[0] = VERSION;
        bytes[1] = if self.keyed { KEYED } else { 0 };
        bytes[2..4].copy_from_slice(&self.server_port.to_be_bytes());
        bytes[4..].copy_from_slice(&self.nonce);
        bytes
    }

    /// `None` for any other version. Unknown flags are ignored.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let [VERSION, flags, high, low, nonce @ ..] = *bytes.first_chunk::<SIZE>()? else {
            return None;
        };
        let server_port = u16::from_be_bytes([high, low]);
        Some(Self { keyed: flags & KEYED != 0, server_port, nonce })
    }

    /// The token of resume records, from the dialler's greeting and the listener's.
    pub fn token(&self, listener: &Self) -> Token {
        let mut token = [0; 16];
        token[..8].copy_from_slice(&self.nonce[..8]);
        token[8..].copy_from_slice(&listener.nonce[..8]);
        token
    }
}
