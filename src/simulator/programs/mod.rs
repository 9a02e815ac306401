//! The simulated programs. Each works on plain TCP, so whatever goes wrong is the library's doing.

mod calls;
mod monitor;
mod opening;
mod task;
mod upheavals;
mod waiter;

pub use self::opening::start_side;
pub use self::task::start;
