//! One direction of a connection: every call that put bytes in, and every call that took bytes out.

use std::ops::Range;
use std::sync::LazyLock;

pub const WRITERS: usize = 4;
/// Signal handlers write under this name.
pub const HANDLER: WriterId = WRITERS - 1;
pub type WriterId = usize;
/// A number of bytes for each writer.
pub type Tally = [usize; WRITERS];

/// All that a writer will ever send. The top bits of each byte name the writer.
pub fn text(writer: WriterId) -> &'static [u8] {
    static TEXTS: LazyLock<[Vec<u8>; WRITERS]> = LazyLock::new(|| {
        std::array::from_fn(|id| {
            let mut text = vec![0; if id == 0 { 1 << 20 } else { 1 << 16 }];
            fastrand::Rng::with_seed(id as u64).fill(&mut text);
            text.into_iter().map(|byte| (id as u8) << 6 | byte >> 2).collect()
        })
    });
    &TEXTS[writer]
}

pub fn author(byte: u8) -> WriterId {
    (byte >> 6).into()
}

#[derive(Clone, Copy)]
pub struct Receipt(usize);

pub struct Read {
    pub room: usize,
    /// `None` if the call never returned.
    pub bytes: Option<Vec<u8>>,
    /// The reads that had begun when this one returned. Any later one must get later bytes.
    pub overlaps: usize,
}

#[derive(Default)]
pub struct Ledger {
    pub accepted: Tally,
    /// What calls that have not returned were offering.
    pub offered: Tally,
    /// For each send, its writer and all that had been accepted when it began.
    pub sends: Vec<(WriterId, Tally)>,
    /// The bytes of sends that could not sleep, between which no other writer's can come.
    pub unbroken: Vec<(WriterId, Range<usize>)>,
    pub reads: Vec<Read>,
    pub received: usize,
    /// How many bytes the latest read needs before it returns.
    pub needed: usize,
    /// A reader has met a clean end of file.
    pub has_ended: bool,
    /// A call at the reading end has reported a reset, or may have.
    pub was_reset: bool,
    /// A reader was killed in mid-call.
    pub may_have_gaps: bool,
    writers: usize,
}

impl Ledger {
    /// `None` once the names have run out.
    pub fn new_writer(&mut self) -> Option<WriterId> {
        self.writers += 1;
        Some(self.writers - 1).filter(|id| *id < HANDLER)
    }

    pub fn has_names_left(&self) -> bool {
        self.writers < HANDLER
    }

    pub fn total_accepted(&self) -> usize {
        self.accepted.iter().sum()
    }

    /// What counts towards the planned messages.
    pub fn spoken(&self) -> usize {
        self.accepted[..HANDLER].iter().chain(&self.offered[..HANDLER]).sum()
    }

    pub fn begin_send(&mut self, writer: WriterId, len: usize) -> &'static [u8] {
        self.offered[writer] = len;
        self.sends.push((writer, self.accepted));
        &text(writer)[self.accepted[writer]..][..len]
    }

    pub fn end_send(&mut self, writer: WriterId, len: usize) {
        assert!(len <= self.offered[writer], "a send took more than it was offered");
        (self.offered[writer], self.accepted[writer]) = (0, self.accepted[writer] + len);
    }

    /// For the writer's latest bytes.
    pub fn note_unbroken(&mut self, writer: WriterId, len: usize) {
        self.unbroken.push((writer, self.accepted[writer] - len..self.accepted[writer]));
    }

    pub fn begin_read(&mut self, room: usize, waits_for_all: bool) -> Receipt {
        self.needed = if waits_for_all { room } else { 1 };
        self.reads.push(Read { room, bytes: None, overlaps: usize::MAX });
        Receipt(self.reads.len() - 1)
    }

    pub fn end_read(&mut self, Receipt(index): Receipt, bytes: &[u8]) {
        self.received += bytes.len();
        (self.reads[index].bytes, self.reads[index].overlaps) =
            (Some(bytes.to_vec()), self.reads.len());
    }
}
