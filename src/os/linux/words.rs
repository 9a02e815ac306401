//! Atomic words in memory that forked relatives share.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use rustix::mm::{self, Advice, MapFlags};

use super::raw;
use super::wiped::{self, Owned};
use crate::{Result, Words};

/// Lets a process that has no address space left still share its lanes with a child.
const RESERVE: usize = 256 << 10;

pub struct SharedWords {
    base: *mut u8,
    size: usize,
}

// SAFETY: the memory is only reached through atomics.
unsafe impl Send for SharedWords {}
// SAFETY: as above.
unsafe impl Sync for SharedWords {}

/// Call when the process gets a lane. No child has the reserve until it is used.
pub fn reserve() {
    let spare = &wiped::page().spare_words;
    if spare.load(SeqCst).is_null()
        && let Ok(base) = raw::map(RESERVE, MapFlags::SHARED)
    {
        // SAFETY: a new mapping, to which nothing refers.
        let _ = unsafe { mm::madvise(base.cast(), RESERVE, Advice::LinuxDontFork) };
        if super::locking::unlocks() {
            // SAFETY: as above.
            let _ = unsafe { mm::munlock(base.cast(), RESERVE) };
        }
        let other = spare.swap(base, SeqCst);
        drop((!other.is_null()).then(|| SharedWords { base: other, size: RESERVE }));
    }
}

impl SharedWords {
    pub fn new(count: usize) -> Result<Self> {
        let size = count * size_of::<u64>();
        let mapped = raw::map(size, MapFlags::SHARED).map(|base| Self { base, size });
        mapped.or_else(|errno| Self::from_reserve(size).ok_or(errno))
    }

    fn from_reserve(size: usize) -> Option<Self> {
        if size > RESERVE {
            return None;
        }
        let base = wiped::page().spare_words.swap(std::ptr::null_mut(), SeqCst);
        if base.is_null() {
            return None;
        }
        let words = Self { base, size: RESERVE };
        // SAFETY: the mapping is ours alone, and the advice changes none of its contents.
        unsafe { mm::madvise(base.cast(), RESERVE, Advice::LinuxDoFork) }.ok().map(|()| words)
    }

    #[inline(always)]
    fn word(&self, index: usize) -> &AtomicU64 {
        // SAFETY: the mapping is aligned and of this size, and any bits are a valid word.
        unsafe {
            &std::slice::from_raw_parts(self.base.cast(), self.size / size_of::<u64>())[index]
        }
    }
}

impl Drop for SharedWords {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no reference into it outlives `self`.
        let _ = unsafe { mm::munmap(self.base.cast(), self.size) };
    }
}

impl Words for Owned<SharedWords> {
    #[inline(always)]
    fn load(&self, index: usize) -> u64 {
        self.word(index).load(SeqCst)
    }

    fn store(&self, index: usize, value: u64) {
        self.word(index).store(value, SeqCst);
    }

    #[inline(always)]
    fn add(&self, index: usize, amount: u64) -> u64 {
        self.word(index).fetch_add(amount, SeqCst)
    }

    #[inline(always)]
    fn replace(&self, index: usize, from: u64, to: u64) -> bool {
        self.word(index).compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }
}
