//! Lanes in shared memory.

mod call;
mod end;
pub(crate) mod folder;
mod lane;
pub(crate) mod setup;

pub use self::lane::ShmLane;
