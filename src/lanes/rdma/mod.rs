//! Lanes on RDMA. The program's own threads move the data. The service thread sets lanes up, and
//! tends those that the program is not calling on.

mod activity;
mod lane;
mod link;
mod remains;
pub(crate) mod setup;

pub use self::lane::RdmaLane;
