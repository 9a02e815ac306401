//! Where a sender's next record may go.
//!
//! A ring uses only its first `extent` bytes, so that light traffic touches few pages. Until the
//! extent is the whole ring, each lap ends early, with a void record that skips the rest. If the
//! ring then fills and grows, another skips the unread part of the lap before.

use super::HEADER;

/// Kept free for the header of a skip, which like any record needs a length.
const SPARE: u64 = 2 * HEADER;

#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    pub tail: u64,
    head: u64,
    /// A power of two.
    pub extent: u32,
    /// The extent of the lap before, while that ended early and is not yet read. Otherwise 0.
    fence: u32,
}

/// Free positions in one piece.
#[derive(Clone, Copy)]
pub struct Gap {
    start: u64,
    end: u64,
}

impl Gap {
    #[inline]
    pub fn payload(self) -> usize {
        (self.end.saturating_sub(self.start) & !(HEADER - 1)).saturating_sub(HEADER) as usize
    }
}

impl Space {
    /// For an empty ring.
    pub fn at(tail: u64, extent: u32) -> Self {
        Self { tail, head: tail, extent, fence: 0 }
    }

    /// The gap at the tail, if the ring had this `extent`.
    #[inline(always)]
    pub fn ahead(&self, capacity: u64, extent: u32) -> Gap {
        let (lap, fence) = (self.lap(capacity), u64::from(self.fence));
        let end = match u64::from(extent) {
            extent if extent == capacity && fence == 0 => self.head + capacity,
            _ if self.tail < lap + fence => (self.head + capacity).min(lap + fence) - SPARE,
            extent => lap + extent - SPARE,
        };
        Gap { start: self.tail, end }
    }

    /// The gap that a skip would lead to. It is empty if there is none.
    pub fn beyond(&self, capacity: u64, extent: u32) -> Gap {
        let (lap, fence, extent) = (self.lap(capacity), u64::from(self.fence), u64::from(extent));
        if self.tail < lap + fence {
            Gap { start: lap + fence, end: lap + extent - SPARE }
        } else if fence == 0 && extent < capacity {
            Gap { start: lap + capacity, end: self.head.min(lap + extent) + capacity - SPARE }
        } else {
            Gap { start: self.tail, end: self.tail }
        }
    }

    /// The payload that fits after [`Self::restart`].
    pub fn when_restarted(capacity: u64, extent: u32) -> usize {
        Self::default().ahead(capacity, extent).payload()
    }

    pub fn skip_to(&mut self, gap: Gap, capacity: u64) {
        if gap.start >= self.lap(capacity) + capacity {
            self.fence = self.extent;
        }
        self.tail = gap.start;
    }

    /// Undoes the skip, if any, that was made from `tail`.
    pub fn go_back(&mut self, tail: u64, capacity: u64) {
        if tail < self.lap(capacity) {
            self.fence = 0;
        }
        self.tail = tail;
    }

    /// Begins a new lap. The ring must be empty.
    pub fn restart(&mut self, capacity: u64) {
        self.tail = self.tail.next_multiple_of(capacity);
        self.head = self.tail;
    }

    /// `head` must not be beyond the tail.
    #[inline]
    pub fn release(&mut self, head: u64, capacity: u64) {
        self.head = self.head.max(head);
        if self.head >= self.lap(capacity) {
            self.fence = 0;
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.head == self.tail
    }

    /// No less than the unread bytes, and without the end of a lap that was skipped.
    pub fn used(&self, capacity: u64) -> u64 {
        let skipped = if self.fence > 0 { capacity - u64::from(self.fence) } else { 0 };
        (self.tail - self.head).saturating_sub(skipped)
    }

    #[inline]
    fn lap(&self, capacity: u64) -> u64 {
        self.tail & !(capacity - 1)
    }
}
