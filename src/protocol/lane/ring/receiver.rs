//! The receiving end of a ring.

use super::{CUT_SHORT, HAS_WAKE_BYTE, HEADER, LENGTH, Memory, Stamp, VOID, Word, footprint};
use crate::{Corrupt, Next, TcpView};

/// Honest positions never get here, so sums of checked positions cannot overflow.
const MAX_POSITION: u64 = 1 << 63;

/// The receiving end's private state. A copy that is never published is a peek.
#[derive(Clone, Copy, Debug, Default)]
pub struct Receiver {
    position: u64,
    /// Payload left in the record being read.
    remaining: u64,
    record_end: u64,
    tail: u64,
    /// All the payload so far.
    read: u64,
}

impl Receiver {
    /// Its place in one word, so that several readers can move it by compare-and-swap: the low half
    /// of the position, what is left of the record, and that record's padding.
    #[inline]
    pub fn to_word(&self) -> u64 {
        let padding = match self.remaining {
            0 => 0,
            remaining => self.record_end - self.position - remaining,
        };
        self.position << 32 | self.remaining << 5 | padding
    }

    /// The receiver that [`Self::to_word`] described.
    pub fn from_word(word: u64, ring: &impl Memory) -> Result<Self, Corrupt> {
        let (tail, remaining, padding) =
            (ring.gate().tail(), u64::from(word as u32 >> 5), word & 31);
        let behind = u64::from((tail as u32).wrapping_sub((word >> 32) as u32));
        let position = tail.checked_sub(behind).filter(|_| tail <= MAX_POSITION).ok_or(Corrupt)?;
        let record_end = position + remaining + padding;
        if record_end > tail || !record_end.is_multiple_of(HEADER) || remaining > ring.capacity() {
            return Err(Corrupt);
        }
        let position = if remaining == 0 { record_end } else { position };
        let read = ring.load(Word::PayloadRead);
        Ok(Self { position, remaining, record_end, tail: record_end, read })
    }

    #[inline(always)]
    pub fn next(&mut self, ring: &impl Memory, tcp: TcpView) -> Result<Next, Corrupt> {
        let mut looked = false;
        while self.remaining == 0 {
            if self.position >= self.tail {
                if looked {
                    return Ok(tcp.next());
                }
                looked = true;
                self.follow_tail(ring)?;
                continue;
            }
            let tcp_offset = ring.load(Word::Record(self.position));
            let word = ring.load(Word::Record(self.position + 8));
            let (len, has_wake_byte) = (word & LENGTH, word & HAS_WAKE_BYTE != 0);
            let end = self.position + footprint(len);
            if len == 0 || end > self.tail || footprint(len) > ring.capacity() {
                return Err(Corrupt);
            }
            if word & VOID != 0 {
                self.position = end;
            } else if tcp_offset > tcp.read {
                return Ok(Next::Tcp(tcp_offset - tcp.read));
            } else if has_wake_byte && tcp.known <= tcp_offset && word & CUT_SHORT == 0 {
                return Ok(Next::Nothing);
            } else {
                (self.remaining, self.record_end) = (len - u64::from(has_wake_byte), end);
                self.position += HEADER;
                self.advance(0);
            }
        }
        Ok(Next::Lane(self.remaining as usize))
    }

    /// The stamp of the first unread record, unless some of it has been read.
    #[inline]
    pub fn stamp(mut self, ring: &impl Memory) -> Option<Stamp> {
        if self.position >= self.tail {
            self.follow_tail(ring).ok()?;
        }
        while self.remaining == 0 && self.position < self.tail {
            let word = ring.load(Word::Record(self.position + 8));
            if word & VOID == 0 {
                return Stamp::in_header(word);
            }
            self.position += footprint(word & LENGTH);
        }
        None
    }

    /// Where the bytes that [`Next::Lane`] announced begin.
    pub fn position(&self) -> u64 {
        self.position
    }

    #[inline]
    pub fn advance(&mut self, bytes: usize) {
        self.remaining -= bytes as u64;
        self.read = self.read.wrapping_add(bytes as u64);
        self.position = match self.remaining {
            0 => self.record_end,
            _ => self.position + bytes as u64,
        };
    }

    /// Gives the space read so far back to the sender.
    #[inline]
    pub fn publish(&self, ring: &impl Memory, tcp: TcpView) {
        ring.store(Word::PayloadRead, self.read);
        ring.store(Word::Head, self.position);
        ring.store(Word::Progress, self.position.wrapping_add(tcp.read));
    }

    /// Whether there are records that we know of without touching the sender's cache line.
    #[inline]
    pub fn has_known_backlog(&self) -> bool {
        self.position < self.tail
    }

    /// Whether any committed record is unread.
    #[inline]
    pub fn has_backlog(&self, ring: &impl Memory) -> bool {
        self.has_known_backlog() || self.position < ring.gate().tail()
    }

    #[inline(always)]
    fn follow_tail(&mut self, ring: &impl Memory) -> Result<(), Corrupt> {
        let tail = ring.gate().tail();
        if tail <= self.position {
            return Ok(());
        }
        // Records are unread, so the sender cannot restart again while we look.
        let start = self.position.max(ring.load(Word::Start));
        let unread = tail.checked_sub(start).ok_or(Corrupt)?;
        // A ring that has grown may have records in two laps.
        if tail > MAX_POSITION || unread > 2 * ring.capacity() || !start.is_multiple_of(HEADER) {
            return Err(Corrupt);
        }
        (self.position, self.tail) = (start, tail);
        Ok(())
    }
}
