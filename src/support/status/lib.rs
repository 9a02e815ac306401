//! What a preloaded process publishes about its connections.

mod reason;

pub use reason::{Failure, Reason, Step};
