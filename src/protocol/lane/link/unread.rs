//! A lane's unread payload. It stays in the wire's ring unless it would hold other lanes up there.

use std::collections::VecDeque;
use std::ops::Range;

use super::Wire;

/// Small frames are gathered in blocks of up to this size.
const BLOCK: usize = 64 << 10;
/// A list that has been longer than this is freed once it is empty.
const SHORT_LIST: usize = 4;

/// Where some unread bytes are.
pub enum Piece<'a> {
    Aside(&'a [u8]),
    /// So many, this far past what the wire has consumed.
    InRing {
        skip: usize,
        len: usize,
    },
}

impl Piece<'_> {
    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Self::Aside(bytes) => bytes.len(),
            Self::InRing { len, .. } => *len,
        }
    }
}

#[derive(Default)]
pub(super) struct Unread {
    /// These come first.
    aside: VecDeque<Vec<u8>>,
    /// How much of the first block has been read.
    start: usize,
    /// The wire's positions.
    in_ring: VecDeque<Range<u64>>,
}

impl Unread {
    #[inline]
    pub fn push(&mut self, span: Range<u64>) {
        self.in_ring.push_back(span);
    }

    #[inline]
    pub fn first_in_ring(&self) -> Option<&Range<u64>> {
        self.in_ring.front()
    }

    /// The memory that it has taken from the pool.
    pub fn pooled(&self) -> usize {
        self.aside.iter().map(Vec::capacity).sum()
    }

    /// Moves the oldest frame out of the ring. Returns the memory that it took, or `None` if there is none.
    pub fn move_aside(&mut self, wire: &impl Wire) -> Option<usize> {
        let span = self.in_ring.front()?;
        let (skip, len) =
            ((span.start - wire.consumed()) as usize, (span.end - span.start) as usize);
        if self.aside.back().is_none_or(|block| block.len() + len > BLOCK) {
            self.aside.try_reserve(1).ok()?;
            self.aside.push_back(Vec::new());
        }
        let block = self.aside.back_mut()?;
        let (old_len, old_capacity) = (block.len(), block.capacity());
        block.try_reserve(len).ok()?;
        block.resize(old_len + len, 0);
        wire.peek(skip, &mut block[old_len..]);
        self.in_ring.pop_front();
        Some(block.capacity() - old_capacity)
    }

    /// Shows `len` bytes, after the first `skip`, to `take` for as long as that returns true.
    #[inline]
    pub fn visit(
        &self,
        wire: &impl Wire,
        (mut skip, mut len): (usize, usize),
        mut take: impl FnMut(Piece<'_>) -> bool,
    ) -> bool {
        skip += self.start;
        let mut wanted_of = |size: usize| {
            let start = skip.min(size);
            let part = start..size.min(start + len);
            (skip, len) = (skip - start, len - part.len());
            (part, len == 0)
        };
        for block in &self.aside {
            let (part, is_last) = wanted_of(block.len());
            if !part.is_empty() && !take(Piece::Aside(&block[part])) {
                return false;
            } else if is_last {
                return true;
            }
        }
        for span in &self.in_ring {
            let (part, is_last) = wanted_of((span.end - span.start) as usize);
            let skip = (span.start - wire.consumed()) as usize + part.start;
            if !part.is_empty() && !take(Piece::InRing { skip, len: part.len() }) {
                return false;
            } else if is_last {
                break;
            }
        }
        true
    }

    /// Returns the memory that goes back to the pool.
    #[inline]
    pub fn consume(&mut self, mut bytes: usize) -> usize {
        let mut freed = 0;
        while let Some(block) = self.aside.front() {
            let taken = bytes.min(block.len() - self.start);
            (self.start, bytes) = (self.start + taken, bytes - taken);
            if self.start < block.len() {
                return freed;
            }
            (freed, self.start) = (freed + block.capacity(), 0);
            self.aside.pop_front();
        }
        while let Some(span) = self.in_ring.front_mut() {
            let taken = (bytes as u64).min(span.end - span.start);
            (span.start, bytes) = (span.start + taken, bytes - taken as usize);
            if !span.is_empty() {
                return freed;
            }
            self.in_ring.pop_front();
        }
        if self.in_ring.capacity().max(self.aside.capacity()) > SHORT_LIST {
            *self = Self::default();
        }
        freed
    }
}
