//! The sending end of a ring.

use super::{HEADER, LENGTH, Memory, RUNG, VOID, Word, footprint};
use crate::{Corrupt, gate::Gate};

/// An empty ring restarts at its beginning once past this, so light traffic touches few pages.
const WARM_BYTES: u64 = 8 << 10;
/// How often the sender looks whether the ring is empty.
const LOOK_EVERY: u64 = 4 << 10;
/// An honest receiver changes its terms only between system calls.
const COMMIT_TRIES: usize = 16;

/// Ring space for one record's payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub position: u64,
    pub len: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commit {
    Done,
    /// Send the payload's last byte over TCP now, or else call [`Sender::revoke`].
    RingBell,
    /// Nothing was committed: use TCP.
    Refused,
}

/// The sending end's private state.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sender {
    tail: u64,
    head: u64,
    gate: Gate,
}

impl Sender {
    /// Whether a commit is worth trying.
    #[inline]
    pub fn admitted(&mut self, ring: &impl Memory) -> bool {
        if !self.gate.admits() {
            self.gate = ring.gate();
        }
        self.gate.admits()
    }

    /// Whether the receiver wanted the bell when last seen.
    pub fn expects_bell(&self) -> bool {
        self.gate.wants_bell()
    }

    /// How many of `wanted` bytes fit in the next record.
    #[inline]
    pub fn room(&mut self, ring: &impl Memory, wanted: usize) -> Result<usize, Corrupt> {
        if self.free(ring) < wanted {
            self.follow_head(ring)?;
        }
        Ok(self.free(ring).min(wanted))
    }

    /// Finds space for up to `wanted` bytes; `None` if the ring is full.
    #[inline]
    pub fn reserve(&mut self, ring: &impl Memory, wanted: usize) -> Result<Option<Span>, Corrupt> {
        let offset = self.tail & (ring.capacity() - 1);
        let crosses = offset % LOOK_EVERY + footprint(wanted as u64) >= LOOK_EVERY;
        if offset >= WARM_BYTES && crosses && self.is_drained(ring)? {
            self.tail += ring.capacity() - offset;
            self.head = self.tail;
            ring.store(Word::Start, self.tail);
        }
        let len = self.room(ring, wanted)?;
        Ok((len > 0).then_some(Span { position: self.tail + HEADER, len }))
    }

    /// Publishes a span whose payload has been written. `insist` rings the bell unasked.
    #[inline]
    pub fn commit(
        &mut self,
        ring: &impl Memory,
        span: Span,
        tcp_offset: u64,
        insist: bool,
    ) -> Commit {
        let tail = self.tail + footprint(span.len as u64);
        ring.store(Word::Record(self.tail), tcp_offset);
        for _ in 0..COMMIT_TRIES {
            if !self.gate.admits() {
                break;
            }
            let rung = insist || self.gate.wants_bell();
            ring.store(Word::Record(self.tail + 8), span.len as u64 | if rung { RUNG } else { 0 });
            if rung {
                ring.store(Word::LastRung, self.tail + 1);
            }
            let committed = self.gate.with_tail(tail);
            match ring.swap_gate(self.gate, committed) {
                Ok(()) => {
                    (self.gate, self.tail) = (committed, tail);
                    return if rung { Commit::RingBell } else { Commit::Done };
                }
                Err(gate) => self.gate = gate,
            }
        }
        Commit::Refused
    }

    /// Takes back a record whose bell could not be rung. The receiver cannot have begun it.
    pub fn revoke(&self, ring: &impl Memory, span: Span) {
        ring.store(Word::Record(span.position - 8), span.len as u64 | RUNG | VOID);
    }

    /// The last record, if it was committed and its byte is not among the `tcp_sent`.
    pub fn unrung_record(ring: &impl Memory, tcp_sent: u64) -> Option<Span> {
        let start = ring.load(Word::LastRung).checked_sub(1)?;
        let (position, tail) = (start.checked_add(HEADER)?, ring.gate().tail());
        let word = ring.load(Word::Record(position - 8));
        let is_last = tail.checked_sub(start) == Some(footprint(word & LENGTH));
        let is_unrung = word & (RUNG | VOID) == RUNG && ring.load(Word::Record(start)) >= tcp_sent;
        (is_last && is_unrung).then_some(Span { position, len: (word & LENGTH) as usize })
    }

    /// Whether the receiver has read every record.
    pub fn is_drained(&mut self, ring: &impl Memory) -> Result<bool, Corrupt> {
        self.follow_head(ring)?;
        Ok(self.head == self.tail)
    }

    fn free(&self, ring: &impl Memory) -> usize {
        let unused = ring.capacity() - (self.tail - self.head);
        (unused & !(HEADER - 1)).saturating_sub(HEADER) as usize
    }

    fn follow_head(&mut self, ring: &impl Memory) -> Result<(), Corrupt> {
        let head = ring.load(Word::Head);
        if head > self.tail {
            return Err(Corrupt);
        }
        self.head = self.head.max(head);
        Ok(())
    }
}
