//! The real [`Os`], and the other wrappers of libc and the kernel that the hooks need.
//!
//! Our own system calls go straight to the kernel, so they never re-enter a hook, touch errno or
//! act on a cancellation. Only [`blocking`] goes through libc, because it must do the last.

pub mod arch;
pub mod blocking;
mod clock;
mod clone;
mod descriptors;
pub mod elf;
mod exiting;
mod files;
pub mod filter;
mod for_verbs;
mod gate;
pub mod guard;
pub mod headers;
pub mod heap;
pub mod hidden;
mod holders;
pub mod io_uring;
mod limits;
pub mod locking;
mod memory;
mod mutex;
mod namespace;
pub mod nowait;
pub mod proc;
mod processes;
pub mod raw;
pub mod relay;
mod rendezvous;
mod routes;
pub mod signals;
pub mod splicing;
mod stacks;
pub mod standard;
pub mod stdio;
mod tcp;
mod threads;
mod verbs;
mod waits;
pub mod window;
pub mod wiped;
mod words;

pub use self::processes::Forked;
use crate::Os;

pub enum Linux {}

impl Os for Linux {}
