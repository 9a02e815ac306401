//! Everything that waits: blocking sends and receives, poll, select, epoll, and the service thread.
//!
//! A lane adds to what the kernel reports, and takes away only "writable".
//!
//! Locks are taken in this order: one connection, then any other. None is held while a thread sleeps on the program's behalf, or across a fork.
#![forbid(unsafe_code)]

pub mod blocking;
mod caller;
mod connection;
pub mod epoll;
mod give_way;
mod patience;
pub mod poll;
mod registry;
pub mod select;
pub mod service;
mod sets;
mod spin;
mod survey;
mod table;
mod young;

pub use caller::{Caller, Habits};
pub use connection::Connection;
pub use registry::{Guard, Locked, Registry};
pub use sets::{MemberSnapshot, Set};
pub use table::{Entry, Table};
