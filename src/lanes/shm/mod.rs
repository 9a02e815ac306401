//! Lanes in shared memory.

mod end;
mod lane;
pub(crate) mod setup;

pub use self::lane::ShmLane;
