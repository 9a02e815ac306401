//! The world beneath the core. The crates above reach it only through [`Os`], and own no statics.
//!
//! [`linux::Linux`] is the real one. The simulator is the other.

#[allow(unsafe_code)]
mod buffers;
mod chunks;
mod interface;
#[allow(unsafe_code)]
pub mod linux;
mod segment;
pub mod time;

pub use buffers::Buffers;
pub use chunks::Chunks;
pub use interface::*;
pub use rsrust_copy::{PAGE, Source, Target, can_read, can_write, use_memmove};
pub use rsrust_lane::link::Wire;
pub use rustix::io::Errno;
pub use segment::Segment;

pub type Result<T> = std::result::Result<T, Errno>;
