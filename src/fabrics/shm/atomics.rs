//! Every atomic operation on shared memory. The `gate_model` test compiles this file over loom's atomics.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use rsrust_lane::segment::Atomics;

use crate::Area;

impl Atomics for Area {
    #[inline(always)]
    fn load(&self, at: usize) -> u64 {
        self.word(at).load(Acquire)
    }

    #[inline(always)]
    fn store(&self, at: usize, value: u64) {
        self.word(at).store(value, Release);
    }

    #[inline(always)]
    fn replace(&self, at: usize, from: u64, to: u64) -> Result<(), u64> {
        self.word(at).compare_exchange(from, to, AcqRel, Acquire).map(drop)
    }

    #[inline(always)]
    fn set_bits(&self, at: usize, bits: u64) {
        self.word(at).fetch_or(bits, AcqRel);
    }

    #[inline(always)]
    fn clear_bits(&self, at: usize, bits: u64) -> u64 {
        self.word(at).fetch_and(!bits, AcqRel)
    }
}
