//! Every atomic operation on a ring. The `gate_model` test compiles this file over loom's atomics.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use rsrust_lane::gate::Gate;
use rsrust_lane::ring::{Memory, Word};

use crate::Ring;

impl Memory for Ring<'_> {
    #[inline]
    fn capacity(&self) -> u64 {
        self.size()
    }

    #[inline]
    fn load(&self, word: Word) -> u64 {
        self.word(word).load(Acquire)
    }

    #[inline]
    fn store(&self, word: Word, value: u64) {
        self.word(word).store(value, Release);
    }

    #[inline]
    fn swap_gate(&self, from: Gate, to: Gate) -> Result<(), Gate> {
        let gate = self.word(Word::Gate);
        gate.compare_exchange(from.0, to.0, AcqRel, Acquire).map(drop).map_err(Gate)
    }

    #[inline]
    fn set_terms(&self, bits: u64) {
        self.word(Word::Gate).fetch_or(bits, AcqRel);
    }

    #[inline]
    fn clear_terms(&self, bits: u64) {
        self.word(Word::Gate).fetch_and(!bits, AcqRel);
    }
}
