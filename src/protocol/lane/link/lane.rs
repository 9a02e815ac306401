//! One row of a link's table.

use super::frame::LONGEST_BODY;
use super::unread::Unread;
use crate::Corrupt;
use crate::switch::Mark;

/// While less than this waits for its reader, a lane takes bytes even if the wire is full. So an
/// empty socket takes a large send at once, as TCP's does.
pub const SEND_BUFFER: usize = 384 << 10;
/// The reader reports after this much, or a quarter of its window.
const CREDIT_STEP: usize = 128 << 10;
/// An honest peer sends a few for each round trip.
const MOST_MARKS: usize = 4096;

/// The most payload that may be unread in each direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Windows {
    pub outgoing: usize,
    pub incoming: usize,
}

impl Windows {
    pub const SIZE: usize = 8;
    const LEAST: usize = 64;

    pub fn encode(self) -> [u8; Self::SIZE] {
        let [outgoing, incoming] = [self.outgoing, self.incoming].map(|it| it.min(1 << 31) as u64);
        (outgoing << 32 | incoming).to_be_bytes()
    }

    pub fn decode(bytes: [u8; Self::SIZE]) -> Self {
        let word = u64::from_be_bytes(bytes);
        Self { outgoing: (word >> 32) as usize, incoming: word as u32 as usize }
    }

    /// What both this end and its peer allow.
    #[must_use]
    pub fn agree(self, peers: Self) -> Self {
        Self {
            outgoing: self.outgoing.min(peers.incoming).max(Self::LEAST),
            incoming: self.incoming.min(peers.outgoing).max(Self::LEAST),
        }
    }
}

/// Where a lane stands. Positions count its payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub sent: u64,
    pub confirmed: u64,
    /// Frames of any kind that the peer may not have.
    pub frames_in_flight: u32,
    /// How often the peer has reported on its reader, and how often we have.
    pub credits: u32,
    pub reports: u32,
    pub received: u64,
    pub consumed: u64,
    /// We have sent our last frame.
    pub is_closed: bool,
    /// Nothing more will be received.
    pub has_ended: bool,
    /// We closed it because the pool could not hold its unread bytes.
    pub is_evicted: bool,
}

pub(super) struct Lane<T> {
    pub owner: T,
    pub windows: Windows,
    pub progress: Progress,
    pub unread: Unread,
    /// Each with the payload that came before it.
    pub marks: Vec<(u64, Mark)>,
    pub handshake: Vec<u8>,
    /// What the peer has said that it has consumed, and what we have.
    credited: u64,
    pub reported: u64,
    pub awaits_confirmation: bool,
    pub is_starved: bool,
    pub has_news: bool,
}

impl<T> Lane<T> {
    pub fn new(owner: T) -> Self {
        Self {
            owner,
            windows: Windows::default(),
            progress: Progress::default(),
            unread: Unread::default(),
            marks: Vec::new(),
            handshake: Vec::new(),
            credited: 0,
            reported: 0,
            awaits_confirmation: false,
            is_starved: false,
            has_news: false,
        }
    }

    /// Payload that the peer's reader is not known to have taken.
    #[inline]
    pub fn outstanding(&self) -> usize {
        (self.progress.sent - self.credited) as usize
    }

    #[inline]
    pub fn credit(&self) -> usize {
        if self.progress.is_closed { 0 } else { self.windows.outgoing - self.outstanding() }
    }

    #[inline]
    pub fn owes_credit(&self) -> bool {
        let unreported = (self.progress.consumed - self.reported) as usize;
        unreported > 0 && unreported >= CREDIT_STEP.min(self.windows.incoming / 4)
    }

    pub fn handle_credit(&mut self, consumed: u64) -> Result<(), Corrupt> {
        if !(self.credited..=self.progress.sent).contains(&consumed) {
            return Err(Corrupt);
        }
        (self.credited, self.progress.credits) = (consumed, self.progress.credits.wrapping_add(1));
        Ok(())
    }

    #[inline]
    pub fn handle_payload(&mut self, span: std::ops::Range<u64>) -> Result<(), Corrupt> {
        let received = self.progress.received + (span.end - span.start);
        if received - self.reported > self.windows.incoming as u64 {
            return Err(Corrupt);
        }
        self.progress.received = received;
        self.unread.push(span);
        Ok(())
    }

    pub fn handle_mark(&mut self, mark: Mark) -> Result<(), Corrupt> {
        self.marks.push((self.progress.received, mark));
        if self.marks.len() > MOST_MARKS { Err(Corrupt) } else { Ok(()) }
    }

    pub fn handle_handshake(&mut self, bytes: &[u8]) -> Result<(), Corrupt> {
        self.handshake.extend_from_slice(bytes);
        if self.handshake.len() > LONGEST_BODY { Err(Corrupt) } else { Ok(()) }
    }
}
