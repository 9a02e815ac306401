//! What a connection gets from its driver, and what it gives it to post.

use std::ops::Range;

use crate::{Hello, Message, Ring, TARGET_SLOTS, Target};

pub(crate) const BIG_ENDIAN: bool = cfg!(target_endian = "big");

/// The resources that the driver has set up for this end.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub send_ring: Ring,
    pub recv_ring: Ring,
    /// Entries in the send queue: at least [`crate::MIN_QUEUE`].
    pub send_queue: u16,
    /// Messages that the peer may have on their way: at least [`crate::MIN_QUEUE`].
    pub credits: u16,
    pub recv_address: u64,
    /// The address of [`TARGET_SLOTS`] entries.
    pub target_list_address: u64,
    /// The remote key of the receive ring and the target list.
    pub key: u32,
}

impl Config {
    pub fn hello(&self) -> Hello {
        let target = |address, length| Target { address, key: self.key, length: length as u32 };
        Hello {
            big_endian: BIG_ENDIAN,
            credits: self.credits,
            mtu: 0,
            target_list: target(self.target_list_address, TARGET_SLOTS),
            first_target: target(self.recv_address, self.recv_ring.size() / 2),
        }
    }
}

/// One RDMA write to post.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transmit {
    pub payload: Payload,
    pub address: u64,
    pub key: u32,
    /// The immediate data. Without it the peer's software sees nothing.
    pub message: Option<Message>,
    /// Its completion must be passed to [`crate::Connection::handle_completion`].
    pub signalled: bool,
}

impl Transmit {
    pub(crate) fn empty(message: Option<Message>, signalled: bool) -> Self {
        Self { payload: Payload::Empty, address: 0, key: 0, message, signalled }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Payload {
    Empty,
    /// These bytes of the send ring.
    Data(Range<usize>),
    /// An entry for the peer's target list. No other entry in flight has the same `buffer`,
    /// which is below [`TARGET_SLOTS`].
    Entry {
        buffer: usize,
        bytes: [u8; Target::SIZE],
    },
}
