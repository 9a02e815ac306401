//! What a preloaded process publishes about its connections.
//!
//! Each process keeps a [`Board`] in a sealed memfd of mode 0600. Tools find it through
//! `/proc/PID/fd` and take a [`Snapshot`], so only the same user or root can read it, and it
//! vanishes with the process.

mod board;
mod completion;
mod layout;
mod ledger;
mod link;
mod mapping;
mod ranking;
mod reason;
mod slot;
mod snapshot;
mod totals;

pub use board::Board;
pub use completion::CompletionStatus;
pub use layout::{MAX_SLOTS, MEMFD_NAME};
pub use link::{Link, LinkEntry, Remote};
pub use reason::{Failure, Path, Reason, Role, Step};
pub use slot::{Connection, Slot};
pub use snapshot::{ReadError, Snapshot};
pub use totals::{Summary, Totals, Traffic};

#[cfg(test)]
mod tests;
