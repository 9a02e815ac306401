//! What a run is about, and what the programs have seen. The library cannot look here.

mod excuse;
mod ledger;
mod order;
mod plan;
mod state;

pub use self::excuse::Excuse;
pub use self::ledger::{HANDLER, WriterId};
pub use self::plan::{Crowd, Fault, Focus, Plan, Side};
pub use self::state::{Job, JobId, Scene, begin, scene};
