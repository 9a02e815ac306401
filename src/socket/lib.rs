//! One TCP connection, as one process sees it. Nothing here sleeps on the program's behalf.
//!
//! The program's descriptor is always the real TCP socket. A busy connection gains a lane beside
//! it, and whatever a lane cannot serve retires the lane and makes the real call.
//!
//! Each starts as [`Young`]. A [`Socket`] is used through views, each with one job: [`Reader`], [`Writer`], [`Waiting`],
//! [`Options`], [`Promoter`], [`Sharing`] and [`Lending`]. What they need of the layers above, they leave as
//! [`Effects`].
#![forbid(unsafe_code)]

mod clock;
mod common;
mod context;
mod family;
mod inheritance;
mod lead;
mod lending;
mod loan;
mod operator;
mod options;
mod outlook;
mod promotion;
mod reader;
pub mod relay;
mod report;
mod schedule;
mod sharing;
mod socket;
mod stopwatch;
mod stream;
mod waiting;
mod writer;
mod young;

pub use clock::BurstClock;
pub use common::EntryChange;
pub use context::Context;
pub use family::{ForkGroup, NewGroup};
pub use inheritance::{Child, Snapshot, Stake};
pub use lending::{Lending, Recall};
pub use options::{ControlData, Decision, Options, TCP_INQ, TCP_ULP, TLS, decide};
pub use promotion::Promoter;
pub use reader::{Reader, Receive};
pub use rsrust_lanes::SocketId;
pub use sharing::Sharing;
pub use socket::Socket;
pub use stopwatch::timed;
pub use stream::Effects;
pub use waiting::{Waiting, Watch};
pub use writer::{Sent, Writable, Writer};
pub use young::{Direction, Young};
