//! The simulated programs. Each works on plain TCP, so whatever goes wrong is the library's doing.

mod calls;
mod task;
mod upheavals;
mod waiter;

pub use self::task::{start, start_side};
