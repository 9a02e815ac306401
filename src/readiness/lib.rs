//! Everything that waits on the program's behalf: blocking sends and receives, poll, select and epoll.
//!
//! A lane adds to what the kernel reports, and takes away only "writable".
#![forbid(unsafe_code)]

pub mod blocking;
mod caller;
pub mod epoll;
mod give_way;
pub mod poll;
pub mod select;
mod spin;

pub use caller::{Caller, Habits};
