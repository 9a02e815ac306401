//! Moving one direction of a stream between TCP and an rsocket stream.
//!
//! The lane carries bare payload. [`Mark`]s, which arrive in order with it, cut it into
//! *segments* and say at which TCP offset each belongs. The sender waits for each mark to be
//! confirmed before it relies on it, so whenever the link breaks the receiver knows the one TCP
//! offset at which a [resume record](crate::resume) can appear.

mod inbound;
mod outbound;

pub use inbound::{Inbound, Notice};
pub use outbound::{Outbound, Route};

use crate::Corrupt;

const VALUE_BITS: u32 = 26;
const VALUE: u32 = (1 << VALUE_BITS) - 1;

fn halves(value: u64) -> [u32; 2] {
    [value >> VALUE_BITS, value].map(|half| half as u32 & VALUE)
}

fn whole(high: u32, low: u32) -> u64 {
    u64::from(high) << VALUE_BITS | u64::from(low)
}

/// A 29-bit message beside the payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mark {
    /// The mark's sender now merges the lane into its stream.
    Admit,
    /// The upper bits of the offset in the next `Start` or `Nonce`.
    High(u32),
    /// A segment begins; the lower bits of its TCP offset.
    Start(u32),
    /// The segment is over, and TCP bytes may follow.
    End,
    /// No segment will follow, and the peer should finish too.
    Retire,
    /// The socket is closing, and had received this much payload (the lower bits).
    Leave(u32),
    /// A nonce record may come on TCP; the lower bits of its offset.
    Nonce(u32),
    /// Half of the nonce that has come. The upper half is first.
    Echo(u32),
}

impl Mark {
    pub fn leave(received: u64) -> Self {
        Self::Leave(received as u32 & VALUE)
    }

    pub fn echo(nonce: u64) -> [Self; 2] {
        halves(nonce).map(Self::Echo)
    }

    pub fn encode(self) -> u32 {
        let (kind, value) = match self {
            Self::Admit => (0, 0),
            Self::High(value) => (1, value),
            Self::Start(value) => (2, value),
            Self::End => (3, 0),
            Self::Retire => (4, 0),
            Self::Leave(value) => (5, value),
            Self::Nonce(value) => (6, value),
            Self::Echo(value) => (7, value),
        };
        kind << VALUE_BITS | value & VALUE
    }

    pub fn decode(word: u32) -> Result<Self, Corrupt> {
        match (word >> VALUE_BITS, word & VALUE) {
            (0, 0) => Ok(Self::Admit),
            (1, value) => Ok(Self::High(value)),
            (2, value) => Ok(Self::Start(value)),
            (3, 0) => Ok(Self::End),
            (4, 0) => Ok(Self::Retire),
            (5, value) => Ok(Self::Leave(value)),
            (6, value) => Ok(Self::Nonce(value)),
            (7, value) => Ok(Self::Echo(value)),
            _ => Err(Corrupt),
        }
    }
}
