//! What a preloaded process publishes about its connections.
//!
//! Each process keeps a [`Board`] in a sealed memfd of mode 0600. Tools find it through
//! `/proc/PID/fd` and take a [`Snapshot`], so only the same user or root can read it, and it
//! vanishes with the process. Forked relatives also share a [`Service`], which outlives any one of them.

mod board;
mod completion;
mod entry;
mod file;
mod layout;
mod ledger;
mod link;
mod mapping;
mod ranking;
mod reason;
mod service;
mod service_snapshot;
mod slot;
mod snapshot;
mod totals;

pub use board::Board;
pub use completion::CompletionStatus;
pub use entry::Entry;
pub use layout::{MAX_SLOTS, MEMFD_NAME};
pub use link::{Link, LinkEntry, Remote};
pub use reason::{Failure, Path, Reason, Role, Step};
pub use service::{SERVICE_MEMFD_NAME, Service};
pub use service_snapshot::ServiceSnapshot;
pub use slot::{Backlog, Connection, Place, Slot};
pub use snapshot::{ReadError, Snapshot};
pub use totals::{CpuTime, Summary, Totals, Traffic};

#[cfg(test)]
mod tests;
