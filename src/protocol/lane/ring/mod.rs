//! One direction of a shared-memory lane: a ring of records behind a [`Gate`].
//!
//! A record is two header words, `tcp_offset` and `length | flags | stamp`, then its payload, padded to
//! 16 bytes. Positions only grow; the memory maps them onto the ring. The peer can write to every
//! word at any time, so each is read once and checked.

mod receiver;
mod sender;
mod space;
mod stamp;

pub use receiver::Receiver;
pub use sender::{Commit, FIRST_EXTENT, Sender, Span, Waking};
pub use stamp::Stamp;

use crate::gate::Gate;

pub const HEADER: u64 = 16;
const LENGTH: u64 = (1 << 31) - 1;
/// TCP had no room for the wake byte, so the record ends one byte short, and waits for nothing.
const CUT_SHORT: u64 = 1 << 31;
/// The record's last byte travels over TCP, and the record waits for it.
const HAS_WAKE_BYTE: u64 = 1 << 32;
/// The record is skipped: its byte will never come, or it only covers space that is not to be used.
const VOID: u64 = 1 << 33;

/// The ring space that a record with this much payload takes.
pub fn footprint(payload: u64) -> u64 {
    HEADER + payload.next_multiple_of(HEADER)
}

/// A word of a ring's shared state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    Gate,
    /// Where the sender restarted after it found the ring empty.
    Start,
    /// Bytes the sender has put on TCP. A receiver that knows of them all need not ask the kernel.
    TcpSent,
    /// Non-zero once the sender has shut down on purpose, so its FIN is not a death.
    Finished,
    /// Where the latest record with a wake byte begins, plus one. Only the sender's relatives read it.
    LastWithWakeByte,
    /// When the sender last committed a record, and so was alive.
    SentAt,
    /// How many of the receiver's doorbells the sender can ring.
    Doorbells,
    /// The one that the receiver watches, stated before it sets [`Gate::DOORBELL`].
    WatchedDoorbell,
    /// The sender's [`Standing`].
    Standing,
    /// The TCP offset of the sender's nonce record, plus one.
    NonceAt,
    /// Non-zero while that record may still be sent. Only the sender's relatives read it.
    NonceIsDue,
    /// The nonce that the sender has received, plus one.
    Echo,
    /// On a link: the sender has let go of the row, and so has every relative.
    Released,
    /// A relative of the sender's has taken the lane over.
    Taken,
    /// Non-zero if it was `rsrust off` that closed the gate.
    SwitchedOff,
    /// The payload that the sender has put in the ring, and that the receiver has taken.
    PayloadSent,
    PayloadRead,
    /// Non-zero while the receiver leaves the size of its receive buffer to the kernel.
    Autotunes,
    /// On a link: part of what the server says of its socket.
    Claim(usize),
    /// On a link: where in the pool one of the ring's blocks begins.
    Block(usize),
    /// The receiver's, stated before it admits.
    Version,
    /// Half 0 or 1 of the token that the receiver expects in a nonce record.
    Token(usize),
    /// The position up to which the receiver has read.
    Head,
    /// Changes whenever the receiver reads from either path.
    Progress,
    /// A header word at this position.
    Record(u64),
}

/// How far one end has got in making sure that its lane and its TCP connection have the same peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing(pub u64);

impl Standing {
    /// It has seen evidence of that, provided that the peer told the truth.
    pub const VOUCHES: u64 = 1;
    /// It takes the peer's word, and so needs no nonce.
    pub const BELIEVES: u64 = 2;
    /// It reads the peer's records.
    pub const RECEIVES: u64 = 4;
    /// It will send no nonce.
    pub const SETTLED: u64 = 8;

    pub fn has_any(self, flags: u64) -> bool {
        self.0 & flags != 0
    }
}

/// The memory of one ring. Loads acquire and stores release.
pub trait Memory {
    /// A power of two.
    fn capacity(&self) -> u64;
    fn load(&self, word: Word) -> u64;
    fn store(&self, word: Word, value: u64);
    /// Compare-and-swap; the error is the gate's present value.
    fn swap_gate(&self, from: Gate, to: Gate) -> Result<(), Gate>;
    fn set_terms(&self, bits: u64);
    fn clear_terms(&self, bits: u64);

    /// How much of the ring a sender starts with.
    fn first_extent(&self) -> usize {
        FIRST_EXTENT.min(self.capacity() as usize / 4)
    }

    /// The sender wants to double what it uses, to this much. Returns whether there is memory for it.
    fn extend(&self, _extent: usize) -> bool {
        true
    }

    fn gate(&self) -> Gate {
        Gate(self.load(Word::Gate))
    }
}
