//! Lanes in shared memory.

mod allowance;
mod call;
mod doorbells;
mod end;
pub(crate) mod folder;
mod lane;
pub(crate) mod namespace;
mod proving;
mod relatives;
pub(crate) mod setup;

pub use self::lane::ShmLane;
