//! The memory that two processes on one host share: a single lane, or a link with many.
//! docs/protocol.md has the layout.

pub mod directory;
mod layout;
mod pool;

pub use layout::{Flag, NEWS, Part, Place, RingPlace, Shape, offset_of, piece_at};
pub use pool::Pool;

/// Aligned words, by their offset in bytes. Loads acquire, stores release, and the others do both.
pub trait Atomics {
    fn load(&self, at: usize) -> u64;
    fn store(&self, at: usize, value: u64);
    /// Compare-and-swap; the error is the word's present value.
    fn replace(&self, at: usize, from: u64, to: u64) -> Result<(), u64>;
    fn set_bits(&self, at: usize, bits: u64);
    /// Returns the word as it was.
    fn clear_bits(&self, at: usize, bits: u64) -> u64;
}
