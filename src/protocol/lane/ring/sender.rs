//! The sending end of a ring.

use super::space::{Gap, Space};
use super::{CUT_SHORT, HAS_WAKE_BYTE, HEADER, LENGTH, Memory, Stamp, VOID, Word, footprint};
use crate::{Corrupt, gate::Gate};

/// The most of a new ring that is used.
pub const FIRST_EXTENT: usize = 8 << 10;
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

/// How the sender can wake a receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waking {
    ByByte,
    /// By a byte if the receiver does not take the doorbell.
    ByDoorbell,
    /// By a byte, asked for or not.
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commit {
    Done,
    RingDoorbell,
    /// Send the payload's last byte over TCP now, or else cut the record short or revoke it.
    SendWakeByte,
    /// Nothing was committed: use TCP.
    Refused,
}

/// The sending end's private state.
///
/// The ring grows as its records need, up to a `reach` in bytes, which is a power of two.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sender {
    space: Space,
    gate: Gate,
}

impl Sender {
    /// Whether a commit is worth trying.
    #[inline]
    pub fn admitted(&mut self, ring: &impl Memory) -> bool {
        self.gate.admits() || self.ask_admission(ring)
    }

    /// What [`Self::admitted`] last found.
    #[inline]
    pub fn was_admitted(&self) -> bool {
        self.gate.admits()
    }

    #[inline(never)]
    fn ask_admission(&mut self, ring: &impl Memory) -> bool {
        self.gate = ring.gate();
        if self.gate.admits() && self.space.extent == 0 {
            self.space.extent = ring.first_extent() as u32;
        }
        self.gate.admits()
    }

    /// How much of the ring it may have touched.
    #[inline]
    pub fn extent(&self) -> usize {
        self.space.extent as usize
    }

    /// Whether the next record will have a byte on TCP, by the terms when last seen.
    #[inline]
    pub fn expects_wake_byte(&self, waking: Waking) -> bool {
        waking.sends_byte(self.gate)
    }

    /// Whether a record of this size fits as things were when last seen.
    #[inline]
    pub fn fits(&self, ring: &impl Memory, wanted: usize) -> bool {
        self.space.ahead(ring.capacity(), self.space.extent).payload() >= wanted
    }

    /// How many of `wanted` bytes fit in the next record.
    pub fn room(
        &mut self,
        ring: &impl Memory,
        wanted: usize,
        reach: usize,
    ) -> Result<usize, Corrupt> {
        let (capacity, extent) = (ring.capacity(), self.space.extent.max(reach as u32));
        let largest = |space: &Space| {
            space.ahead(capacity, extent).payload().max(space.beyond(capacity, extent).payload())
        };
        if largest(&self.space) < wanted && self.is_drained(ring)? {
            return Ok(Space::when_restarted(capacity, extent).min(wanted));
        }
        Ok(largest(&self.space).min(wanted))
    }

    /// No less than the bytes that the receiver has yet to read.
    pub fn backlog(&mut self, ring: &impl Memory) -> Result<usize, Corrupt> {
        self.is_drained(ring).map(|_| self.space.used(ring.capacity()) as usize)
    }

    /// Finds space for up to `wanted` bytes; `None` if the ring is full.
    #[inline(always)]
    pub fn reserve(
        &mut self,
        ring: &impl Memory,
        wanted: usize,
        reach: impl FnOnce() -> usize,
    ) -> Result<Option<Span>, Corrupt> {
        let offset = self.space.tail & (ring.capacity() - 1);
        let crosses = offset % LOOK_EVERY + footprint(wanted as u64) >= LOOK_EVERY;
        if offset >= WARM_BYTES && crosses && self.is_drained(ring)? {
            self.restart(ring);
        }
        let len =
            if self.fits(ring, wanted) { wanted } else { self.make_room(ring, wanted, reach())? };
        Ok((len > 0).then_some(Span { position: self.space.tail + HEADER, len }))
    }

    /// Grows the ring only if the record fits nowhere else.
    #[inline(never)]
    fn make_room(
        &mut self,
        ring: &impl Memory,
        wanted: usize,
        reach: usize,
    ) -> Result<usize, Corrupt> {
        let capacity = ring.capacity();
        if self.is_drained(ring)? && u64::from(self.space.extent) < capacity {
            self.restart(ring);
        }
        loop {
            let extent = self.space.extent;
            let (ahead, beyond) =
                (self.space.ahead(capacity, extent), self.space.beyond(capacity, extent));
            let (here, there) = (ahead.payload().min(wanted), beyond.payload().min(wanted));
            if here.max(there) == wanted || !self.grow(ring, reach) {
                if there > here {
                    self.skip_to(ring, beyond);
                }
                return Ok(here.max(there));
            }
        }
    }

    /// Doubles the extent, if that is within `reach`.
    pub fn grow(&mut self, ring: &impl Memory, reach: usize) -> bool {
        let grows = (1..reach.min(ring.capacity() as usize)).contains(&self.extent())
            && ring.extend(2 * self.extent());
        self.space.extent <<= u32::from(grows);
        grows
    }

    /// The ring has been read to its end, and has lost the memory that it had grown by.
    pub fn shrink(&mut self, ring: &impl Memory) {
        self.space = Space::at(self.space.tail, ring.first_extent() as u32);
        self.restart(ring);
    }

    /// Whether the positions will soon be too large, after years of use.
    pub fn is_worn_out(&self) -> bool {
        self.space.tail > 1 << 62
    }

    fn restart(&mut self, ring: &impl Memory) {
        self.space.restart(ring.capacity());
        ring.store(Word::Start, self.space.tail);
    }

    /// The receiver sees the skip together with the record behind it.
    fn skip_to(&mut self, ring: &impl Memory, gap: Gap) {
        let from = self.space.tail;
        self.space.skip_to(gap, ring.capacity());
        ring.store(Word::Record(from + 8), (self.space.tail - from - HEADER) | VOID);
    }

    /// Gives up the span that was reserved last. A skip with no record behind it would never be read.
    #[cold]
    pub fn cancel(&mut self, ring: &impl Memory) {
        if !self.space.is_empty() {
            self.space.go_back(self.gate.tail(), ring.capacity());
        }
    }

    /// Publishes a span whose payload has been written.
    #[inline(always)]
    pub fn commit(
        &mut self,
        ring: &impl Memory,
        span: Span,
        (tcp_offset, stamp): (u64, Stamp),
        waking: Waking,
    ) -> Commit {
        let start = self.space.tail;
        let tail = start + footprint(span.len as u64);
        let header = span.len as u64 | stamp.bits();
        ring.store(Word::Record(start), tcp_offset);
        for _ in 0..COMMIT_TRIES {
            if !self.gate.admits() {
                break;
            }
            let (outcome, terms) = match self.gate {
                gate if waking.sends_byte(gate) => (Commit::SendWakeByte, gate),
                gate if gate.wants_wake_byte() => (Commit::RingDoorbell, gate.without_bells()),
                gate => (Commit::Done, gate),
            };
            let has_wake_byte = outcome == Commit::SendWakeByte;
            ring.store(
                Word::Record(start + 8),
                header | if has_wake_byte { HAS_WAKE_BYTE } else { 0 },
            );
            if has_wake_byte {
                ring.store(Word::LastWithWakeByte, start + 1);
            }
            let committed = terms.with_tail(tail);
            match ring.swap_gate(self.gate, committed) {
                Ok(()) => {
                    (self.gate, self.space.tail) = (committed, tail);
                    return outcome;
                }
                Err(gate) => self.gate = gate,
            }
        }
        Commit::Refused
    }

    /// Takes back a record whose wake byte will never come, nor any other in its place.
    pub fn revoke(ring: &impl Memory, span: Span) {
        ring.store(Word::Record(span.position - 8), span.len as u64 | HAS_WAKE_BYTE | VOID);
    }

    /// Lets a record stand without its last byte. A relative's byte may have released it already.
    pub fn cut_short(ring: &impl Memory, span: Span) {
        ring.store(Word::Record(span.position - 8), span.len as u64 | HAS_WAKE_BYTE | CUT_SHORT);
    }

    pub fn is_cut_short(ring: &impl Memory, span: Span) -> bool {
        ring.load(Word::Record(span.position - 8)) & CUT_SHORT != 0
    }

    /// The last record, if it was committed and its byte is not among the `tcp_sent`.
    pub fn record_owing_wake_byte(ring: &impl Memory, tcp_sent: u64) -> Option<Span> {
        let start = ring.load(Word::LastWithWakeByte).checked_sub(1)?;
        let (position, tail) = (start.checked_add(HEADER)?, ring.gate().tail());
        // On a link, the memory of a ring that has been read may be another lane's by now.
        (ring.load(Word::Head) < tail).then_some(())?;
        let word = ring.load(Word::Record(position - 8));
        let is_last = tail.checked_sub(start) == Some(footprint(word & LENGTH));
        let is_owing = word & (HAS_WAKE_BYTE | CUT_SHORT | VOID) == HAS_WAKE_BYTE
            && ring.load(Word::Record(start)) >= tcp_sent;
        (is_last && is_owing).then_some(Span { position, len: (word & LENGTH) as usize })
    }

    /// Whether the receiver has read every record.
    #[inline]
    pub fn is_drained(&mut self, ring: &impl Memory) -> Result<bool, Corrupt> {
        let head = ring.load(Word::Head);
        if head > self.space.tail {
            return Err(Corrupt);
        }
        self.space.release(head, ring.capacity());
        Ok(self.space.is_empty())
    }
}

impl Waking {
    #[inline]
    pub fn sends_byte(self, gate: Gate) -> bool {
        match self {
            Self::ByByte => gate.wants_wake_byte(),
            Self::ByDoorbell => gate.wants_wake_byte() && !gate.takes_doorbell(),
            Self::Always => true,
        }
    }
}
