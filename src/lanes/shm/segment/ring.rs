//! One direction of a lane, as the ring protocol sees it.

use std::os::fd::RawFd;

use rsrust_lane::gate::Gate;
use rsrust_lane::ring::{FIRST_EXTENT, Memory, Span, Word};
use rsrust_lane::segment::{Atomics, offset_of, piece_at};
use rsrust_os::{Area, Os, Source, Target};

use super::row::Row;

/// Where a ring is. On a link only its first bytes are in `data`, and the rest in blocks of `pool`.
pub(super) struct RingAreas<O: Os> {
    pub words: O::Area,
    pub data: O::Area,
    pub pool: O::Area,
}

pub struct Ring<'a, O: Os> {
    pub(super) row: &'a Row<O>,
    pub(super) areas: &'a RingAreas<O>,
}

impl<O: Os> Clone for Ring<'_, O> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<O: Os> Copy for Ring<'_, O> {}

impl<'a, O: Os> Ring<'a, O> {
    /// Returns false if `bytes` could not be reached.
    #[inline(always)]
    pub fn write(self, position: u64, bytes: Source<'_>) -> bool {
        if self.row.is_flat() {
            return self.areas.data.write(position as usize, bytes);
        }
        let (area, at, room) = self.locate(position);
        if bytes.len() <= room {
            return area.write(at, bytes);
        }
        self.each_piece(position, bytes.len(), |area, at, (done, len)| {
            area.write(at, bytes.part(done, len))
        })
    }

    /// Returns how many of the span's bytes `file` had at hand, from `at` on unless it is a pipe.
    pub fn write_from_file(self, span: Span, file: RawFd, at: Option<u64>) -> usize {
        let mut done = 0;
        while done < span.len {
            let (area, offset, room) = self.locate(span.position + done as u64);
            let piece = room.min(span.len - done);
            let written = area.write_from_file(offset, piece, file, at.map(|at| at + done as u64));
            done += written;
            if written < piece {
                break;
            }
        }
        done
    }

    /// As [`Self::write`].
    #[inline(always)]
    pub fn read(self, position: u64, mut bytes: Target<'_>) -> bool {
        if self.row.is_flat() {
            return self.areas.data.read(position as usize, bytes);
        }
        let (area, at, room) = self.locate(position);
        if bytes.len() <= room {
            return area.read(at, bytes);
        }
        self.each_piece(position, bytes.len(), |area, at, (done, len)| {
            area.read(at, bytes.part(done, len))
        })
    }

    /// A hint that the bytes a little way past `position` are about to be written.
    #[inline(always)]
    pub fn prepare<const N: usize>(self, position: u64, ahead: [u64; N]) {
        if self.row.is_flat() {
            return ahead
                .into_iter()
                .for_each(|it| self.areas.data.prepare((position + it) as usize));
        }
        let (area, at, room) = self.locate(position - 1);
        let within = ahead.into_iter().map(|it| it as usize + 1).filter(|it| *it < room);
        within.for_each(|it| area.prepare(at + it));
    }

    /// A hint that `word` is about to be read.
    #[inline(always)]
    pub fn prefetch(self, word: Word) {
        let (area, at) = self.word(word);
        area.prefetch(at);
    }

    /// A hint that `word` is about to be written.
    #[inline(always)]
    pub fn prepare_word(self, word: Word) {
        let (area, at) = self.word(word);
        area.prepare(at);
    }

    #[inline(never)]
    fn each_piece(
        self,
        position: u64,
        len: usize,
        mut copy: impl FnMut(&O::Area, usize, (usize, usize)) -> bool,
    ) -> bool {
        let mut done = 0;
        while done < len {
            let (area, at, room) = self.locate(position + done as u64);
            let piece = room.min(len - done);
            if !copy(area, at, (done, piece)) {
                return false;
            }
            done += piece;
        }
        true
    }

    /// The area, the offset there, and how many bytes follow in one piece.
    #[inline(always)]
    fn locate(self, position: u64) -> (&'a O::Area, usize, usize) {
        let RingAreas { words, data, pool } = self.areas;
        match piece_at(position as usize & (self.row.capacity - 1), self.row.in_row) {
            (None, at, room) => (data, at, room),
            (Some(block), at, room) => {
                let start = words.load(offset_of(Word::Block(block))) as usize;
                (pool, start.wrapping_add(at), room)
            }
        }
    }

    #[inline(always)]
    fn word(self, word: Word) -> (&'a O::Area, usize) {
        match word {
            Word::Record(position) if self.row.is_flat() => (&self.areas.data, position as usize),
            Word::Record(position) => {
                let (area, at, _) = self.locate(position);
                (area, at)
            }
            _ => (&self.areas.words, offset_of(word)),
        }
    }
}

impl<O: Os> Memory for Ring<'_, O> {
    #[inline(always)]
    fn capacity(&self) -> u64 {
        self.row.capacity as u64
    }

    fn first_extent(&self) -> usize {
        FIRST_EXTENT.min(self.row.capacity / 4).min(self.row.in_row)
    }

    fn extend(&self, extent: usize) -> bool {
        extent <= self.row.in_row || self.row.borrow_block(extent / 2)
    }

    #[inline(always)]
    fn load(&self, word: Word) -> u64 {
        let (area, at) = self.word(word);
        area.load(at)
    }

    #[inline(always)]
    fn store(&self, word: Word, value: u64) {
        let (area, at) = self.word(word);
        area.store(at, value);
    }

    #[inline(always)]
    fn swap_gate(&self, from: Gate, to: Gate) -> Result<(), Gate> {
        self.areas.words.replace(offset_of(Word::Gate), from.0, to.0).map_err(Gate)
    }

    #[inline(always)]
    fn set_terms(&self, bits: u64) {
        self.areas.words.set_bits(offset_of(Word::Gate), bits);
    }

    #[inline(always)]
    fn clear_terms(&self, bits: u64) {
        self.areas.words.clear_bits(offset_of(Word::Gate), bits);
    }
}
