//! Moving one direction of a stream between TCP and a lane on a link.
//!
//! The lane carries bare payload. [`Mark`]s, which arrive in order with it, cut it into
//! *segments* and say at which TCP offset each belongs. The sender waits for each mark to be
//! confirmed before it relies on it, so whenever the link breaks the receiver knows the one TCP
//! offset at which a [resume record](crate::resume) can appear.

mod inbound;
mod outbound;

pub use inbound::Inbound;
pub use outbound::{Outbound, Route};

use crate::Corrupt;

/// A message beside the payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mark {
    /// The mark's sender now merges the lane into its stream.
    Admit,
    /// A segment begins, at this TCP offset.
    Start(u64),
    /// The rest of the segment is a send whose last byte takes TCP, and waits for that byte.
    Beat,
    /// The segment is over, and TCP bytes may follow.
    End,
    /// No segment will follow, and the peer should finish too.
    Retire,
    /// The socket is closing, and had received this much payload.
    Leave(u64),
    /// A nonce record may come at this TCP offset.
    Nonce(u64),
    /// The nonce that has come.
    Echo(u64),
}

impl Mark {
    pub const SIZE: usize = 9;

    pub fn encode(self) -> [u8; Self::SIZE] {
        let (kind, value) = match self {
            Self::Admit => (0, 0),
            Self::Start(value) => (1, value),
            Self::Beat => (2, 0),
            Self::End => (3, 0),
            Self::Retire => (4, 0),
            Self::Leave(value) => (5, value),
            Self::Nonce(value) => (6, value),
            Self::Echo(value) => (7, value),
        };
        let mut bytes = [kind; Self::SIZE];
        bytes[1..].copy_from_slice(&value.to_be_bytes());
        bytes
    }

    pub fn decode([kind, value @ ..]: [u8; Self::SIZE]) -> Result<Self, Corrupt> {
        // No honest offset is so large, and sums of smaller ones cannot overflow.
        let value = Some(u64::from_be_bytes(value)).filter(|value| *value < 1 << 62);
        match (kind, value.ok_or(Corrupt)?) {
            (0, 0) => Ok(Self::Admit),
            (1, value) => Ok(Self::Start(value)),
            (2, 0) => Ok(Self::Beat),
            (3, 0) => Ok(Self::End),
            (4, 0) => Ok(Self::Retire),
            (5, value) => Ok(Self::Leave(value)),
            (6, value) => Ok(Self::Nonce(value)),
            (7, value) => Ok(Self::Echo(value)),
            _ => Err(Corrupt),
        }
    }
}
