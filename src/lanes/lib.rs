//! Lanes: the ways round TCP, and how each is set up. The layers above see one interface, [`Lane`].
//!
//! A lane changes only itself, its connection's [`StreamState`] and the kernel's socket. What must
//! happen above, it returns as [`Effects`].
#![forbid(unsafe_code)]

mod address;
mod any;
mod budget;
mod candidate;
mod challenge;
mod greeting;
mod heartbeat;
mod hosts;
mod identity;
mod lane;
mod options;
mod path;
mod protection;
mod rdma;
mod resources;
mod resume;
pub mod rsocket;
mod service;
mod setup;
mod shm;
mod slot;
mod state;
pub mod timers;
mod waiter;
mod worker;

pub use address::{address_from_words, address_to_words, unmapped};
pub use any::AnyLane;
pub use candidate::{Candidate, NewLane};
pub use identity::{Identity, UNPROVEN, WHOLE};
pub use lane::{Carried, Cursor, Effects, Lane, NextVisit, Waiters, Wake};
pub use options::{Blocking, Overridden};
pub use rdma::{RdmaLane, Subscription};
pub use resources::Resources;
pub use resume::AwaitedResume;
pub use rsrust_proof::Password;
pub use service::{Mailbox, SocketId};
pub use setup::{Attempt, Outcome, Route, Setup};
pub use shm::{CachedFile, Hold, Holder, Payload, Piped, Row, Segment, ShmLane};
pub use slot::{LaneSlot, Proof};
pub use state::{Description, Facts, StreamState};
pub use waiter::{Channel, Sleep, Waiter};
pub use worker::{Task, Worker};
