//! Memory that is shared: with a peer, with forked relatives, or with `rsrust ss`.

use std::os::fd::RawFd;

use rsrust_lane::ring::Memory;
use rsrust_status::{Board, Failure};

use super::descriptors::Descriptors;
use crate::{Result, Source, Target};

pub trait SharedMemory: Descriptors {
    type Rings: Rings;
    type Words: Words;

    /// Two empty rings of `capacity` bytes, a power of two, and their file.
    fn create_rings(
        capacity: usize,
    ) -> std::result::Result<(Self::Rings, Self::Transient), Failure>;
    fn open_rings(file: RawFd) -> std::result::Result<Self::Rings, Failure>;
    /// They start as zeroes. Children that are forked from now on share them.
    fn create_words(count: usize) -> Result<Self::Words>;
    fn create_board() -> Option<(Board, Self::Hidden)>;
}

/// A lane's memory. Unmapped on drop.
pub trait Rings: Send + Sync {
    fn capacity(&self) -> usize;
    /// The ring that flows to the TCP server, or the one that flows to the client.
    fn ring(&self, to_server: bool) -> impl RingBytes;
    /// Until this is called, a forked child does not get the memory.
    fn share_with_children(&self);
}

pub trait RingBytes: Memory + Copy {
    /// Returns false if `bytes` could not be reached.
    fn write(&self, position: u64, bytes: Source<'_>) -> bool;
    /// As [`Self::write`].
    fn read(&self, position: u64, bytes: Target<'_>) -> bool;
    /// A hint that `position` is about to be written.
    fn prepare(&self, _position: u64) {}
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
