//! Counts work requests, and chooses the few that ask for a completion.

use std::collections::VecDeque;

use crate::Ring;

/// The shortest send queue, and the fewest credits, that the protocol runs on.
pub const MIN_QUEUE: u16 = 16;
/// Entries that data may not use, so that credits can always be returned.
const RESERVED: u64 = 4;

/// How far the sender had come at some request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    pub requests: u64,
    pub bytes: u64,
    pub notices: u64,
}

#[derive(Debug)]
pub(crate) struct SendQueue {
    depth: u64,
    ring: Ring,
    pub posted: Progress,
    /// As of the latest signalled request.
    pub covered: Progress,
    pub confirmed: Progress,
    /// One for each signalled request in flight. They complete in order.
    receipts: VecDeque<Progress>,
}

impl SendQueue {
    pub fn new(depth: u16, ring: Ring) -> Self {
        Self {
            depth: depth.into(),
            ring,
            posted: Progress::default(),
            covered: Progress::default(),
            confirmed: Progress::default(),
            receipts: VecDeque::with_capacity(depth.into()),
        }
    }

    pub fn has_room_for_control(&self) -> bool {
        self.posted.requests - self.confirmed.requests < self.depth
    }

    pub fn has_room_for_data(&self) -> bool {
        self.posted.requests - self.confirmed.requests + RESERVED < self.depth
    }

    /// Counts one request, and says whether to signal it. At most a quarter of the queue or of
    /// the ring goes unsignalled, so a sender that is short of either has a completion coming.
    pub fn post(&mut self, bytes: usize, notices: u64, wants_signal: bool) -> bool {
        self.posted.requests += 1;
        self.posted.bytes += bytes as u64;
        self.posted.notices += notices;
        let signalled = wants_signal
            || self.posted.requests - self.covered.requests >= self.depth / 4
            || self.posted.bytes - self.covered.bytes >= self.ring.size() as u64 / 4;
        if signalled {
            self.covered = self.posted;
            self.receipts.push_back(self.posted);
        }
        signalled
    }

    pub fn complete(&mut self) {
        if let Some(receipt) = self.receipts.pop_front() {
            self.confirmed = receipt;
        }
    }
}
