//! Memory that is shared: with a peer, with forked relatives, or with `rsrust ss`.

use std::os::fd::RawFd;
use std::sync::Arc;

use rsrust_lane::segment::{Atomics, Place};
use rsrust_status::{Board, Failure, Service};

use super::descriptors::Descriptors;
use crate::{Result, Source, Target};

pub trait SharedMemory: Descriptors {
    type Mapping: Mapping;
    type Area: Area;
    type Words: Words;

    /// So many zeroes, and their file.
    fn create_mapping(
        size: usize,
    ) -> std::result::Result<(Self::Mapping, Self::Transient), Failure>;
    fn open_mapping(file: RawFd) -> std::result::Result<Self::Mapping, Failure>;
    /// `None` unless the place is inside the mapping.
    fn area(mapping: &Arc<Self::Mapping>, place: Place) -> Option<Self::Area>;
    /// They start as zeroes. Children that are forked from now on share them.
    fn create_words(count: usize) -> Result<Self::Words>;
    fn create_board() -> Option<(Board, Self::Hidden)>;
    fn create_service(settings: &str) -> Option<(Service, Self::Hidden)>;
}

/// Memory that is shared with a peer. Unmapped on drop.
pub trait Mapping: Send + Sync {
    fn size(&self) -> usize;
    /// Until this is called, a forked child does not get the memory.
    fn share_with_children(&self);
    /// Gives whole pages back to the kernel. They read as zeroes afterwards.
    fn discard(&self, start: usize, len: usize);
}

/// Part of a mapping, which it keeps. Offsets wrap round within it.
pub trait Area: Atomics + Clone + Send + Sync {
    /// Returns false if `bytes` could not be reached.
    fn write(&self, offset: usize, bytes: Source<'_>) -> bool;
    /// As [`Self::write`].
    fn read(&self, offset: usize, bytes: Target<'_>) -> bool;
    /// Writes up to `len` bytes of a file from `at` on, or else of a pipe, as far as they can be had
    /// without waiting. Returns how many.
    fn write_from_file(&self, offset: usize, len: usize, file: RawFd, at: Option<u64>) -> usize;
    /// A hint that `offset` is about to be written.
    fn prepare(&self, _offset: usize) {}
    /// A hint that `offset` is about to be read.
    fn prefetch(&self, _offset: usize) {}
}

/// Atomic words that forked relatives share. Every access is sequentially consistent.
pub trait Words: Send + Sync {
    fn load(&self, index: usize) -> u64;
    fn store(&self, index: usize, value: u64);
    /// Returns the word as it was.
    fn add(&self, index: usize, amount: u64) -> u64;
    /// Compare-and-swap. Returns whether the word was `from`.
    fn replace(&self, index: usize, from: u64, to: u64) -> bool;

    /// Changes a word in one step, and returns it as it was. `change` may run more than once.
    fn update(&self, index: usize, mut change: impl FnMut(u64) -> u64) -> u64 {
        loop {
            let old = self.load(index);
            if self.replace(index, old, change(old)) {
                return old;
            }
        }
    }
}
