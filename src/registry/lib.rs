//! What one process has: its descriptor table, its connections with their locks, its epoll sets, and
//! the service thread that visits those connections.
//!
//! Locks are taken in this order: one connection, then any other. None is held while a thread sleeps
//! on the program's behalf, or across a fork.
#![forbid(unsafe_code)]

mod connection;
mod held_files;
mod heritage;
mod locked;
mod patience;
mod registry;
pub mod service;
mod sets;
mod slots;
mod survey;
mod table;
mod young;

pub use connection::Connection;
pub use held_files::HeldFile;
pub use heritage::{Heritage, Inherited, KeptPlan, Planned, SocketPlan};
pub use locked::{Guard, Locked, YoungGuard};
pub use patience::Patience;
pub use registry::Registry;
pub use sets::{Control, Membership, OwnEvent, Owner, Round, Set, SocketIds};
pub use survey::survey;
pub use table::{Entry, Table};
