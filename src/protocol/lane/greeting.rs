//! What each end says first, on RDMA and in a rendezvous folder.
//!
//! `version (1) | flags (1) | server port (2, big-endian) | random (12)`

use crate::VERSION;
use crate::resume::Token;

pub const SIZE: usize = 16;
const HAS_KEY: u8 = 1;
const HAS_HINT: u8 = 2;
/// The bits of a hint.
pub const HINT: u8 = 7;
const HINT_SHIFT: u32 = 2;
const IS_QUICK: u8 = 0x20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Greeting {
    pub has_key: bool,
    /// From a server that has the SYN: the low bits of the password's salt.
    pub hint: Option<u8>,
    /// From a client on a link: the quick proof follows, and no share.
    pub is_quick: bool,
    /// Tells an RDMA listener which of its connections is meant.
    pub server_port: u16,
    pub random: [u8; 12],
}

impl Greeting {
    pub fn encode(&self) -> [u8; SIZE] {
        let mut bytes = [0; SIZE];
        bytes[0] = VERSION;
        bytes[1] = if self.has_key { HAS_KEY } else { 0 };
        bytes[1] |= self.hint.map_or(0, |hint| HAS_HINT | (hint & HINT) << HINT_SHIFT);
        bytes[1] |= if self.is_quick { IS_QUICK } else { 0 };
        bytes[2..4].copy_from_slice(&self.server_port.to_be_bytes());
        bytes[4..].copy_from_slice(&self.random);
        bytes
    }

    /// `None` for any other version. Unknown flags are ignored.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let [VERSION, flags, high, low, random @ ..] = *bytes.first_chunk::<SIZE>()? else {
            return None;
        };
        let server_port = u16::from_be_bytes([high, low]);
        let hint = (flags & HAS_HINT != 0).then_some(flags >> HINT_SHIFT & HINT);
        let [has_key, is_quick] = [HAS_KEY, IS_QUICK].map(|flag| flags & flag != 0);
        Some(Self { has_key, is_quick, hint, server_port, random })
    }

    /// The token of resume records, from the dialler's greeting and the listener's.
    pub fn token(&self, listener: &Self) -> Token {
        let mut token = [0; 16];
        token[..8].copy_from_slice(&self.random[..8]);
        token[8..].copy_from_slice(&listener.random[..8]);
        token
    }
}
