//! Keeps a connection's first bytes. With no key, knowing them is how each end proves who it is.

use std::sync::Arc;

use rsrust_os::{Buffers, Os, Queue};
use rsrust_proof::{Direction, Opening};
use rsrust_status::{Failure, Reason, Step};

use crate::state::StreamState;

/// Some of the first bytes went by where we could not see them.
pub const MISSED: Failure =
    Failure::new(Step::Authenticate, libc::ENODATA).because(Reason::UnseenIo);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Recorded {
    TooLittle,
    Enough,
    /// Too little, and the bytes that come next are lost to us.
    Gap,
}

/// A copy shares the bytes until either changes, so a fork costs nothing for them.
#[derive(Clone, Default)]
pub struct Recorder(Option<Arc<Opening>>);

impl Recorder {
    /// How many bytes are of use, from this TCP offset on.
    #[inline]
    pub fn wanted(&self, direction: Direction, offset: u64) -> usize {
        match &self.0 {
            _ if offset >= Opening::LIMIT as u64 => 0,
            Some(opening) => opening.wanted(direction, offset),
            None => Opening::default().wanted(direction, offset),
        }
    }

    /// Notes that the next `len` of `bytes` lie at this TCP offset.
    #[inline(never)]
    pub fn record(&mut self, direction: Direction, offset: u64, bytes: &Buffers<'_>, len: usize) {
        let first = bytes.to_vec(len.min(self.wanted(direction, offset)));
        if !first.is_empty() {
            self.opening().record(direction, offset, &first);
        }
    }

    pub fn recorded(&self, state: &StreamState) -> Recorded {
        match self.0.as_deref().is_some_and(Opening::is_sufficient) {
            true => Recorded::Enough,
            false if self.has_gap(state) => Recorded::Gap,
            false => Recorded::TooLittle,
        }
    }

    pub fn has_gap(&self, state: &StreamState) -> bool {
        self.0.as_deref().unwrap_or(&Opening::default()).has_gap([state.tcp_sent, state.tcp.read])
    }

    /// With the bytes that wait unread: the peer asks for all that it has sent.
    pub fn for_handshake<O: Os>(&mut self, state: &StreamState) -> Opening {
        let wanted = self.wanted(Direction::Received, state.tcp.read);
        // A peek at an empty socket would take its error.
        if wanted > 0
            && state.raw_readers == 0
            && O::queued(state.fd, Queue::Unread).unwrap_or(0) > 0
        {
            let mut unread = vec![0; wanted];
            let len = O::peek(state.fd, &mut unread).unwrap_or(0);
            self.opening().record(Direction::Received, state.tcp.read, &unread[..len]);
        }
        self.opening().for_handshake()
    }

    fn opening(&mut self) -> &mut Opening {
        Arc::make_mut(self.0.get_or_insert_default())
    }
}
