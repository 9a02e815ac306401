//! Lanes in shared memory.

mod allowance;
mod autotuning;
mod call;
mod doorbell;
mod doorbells;
mod end;
pub(crate) mod folder;
mod lane;
pub(crate) mod links;
pub(crate) mod namespace;
mod payload;
mod proving;
mod relatives;
mod segment;
pub(crate) mod setup;

pub use self::doorbell::{Hold, Holder};
pub use self::lane::ShmLane;
pub use self::payload::{CachedFile, Payload, Piped};
pub use self::segment::{Row, Segment};
