//! Lanes on RDMA. The program's own threads move the data. The service thread sets links and lanes
//! up, and tends those that the program is not calling on.

mod activity;
mod lane;
mod link;
mod links;
mod remains;
pub(crate) mod setup;
mod silence;
mod switch;

pub use self::lane::RdmaLane;
pub use self::link::Subscription;
