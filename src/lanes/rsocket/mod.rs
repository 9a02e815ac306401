//! Connections with stock rsocket peers, which have no TCP connection to stand beside.
//!
//! The program gets a real loopback connection, so that every call and every kind of wait works,
//! and the service thread bridges its other end to the rsocket stream. The bridge lives and dies
//! with the process that listened or connected.

mod arrivals;
mod bridge;
mod front;
mod lane;
mod proxy;

pub use self::front::{Dialled, Listener};
pub use self::lane::RsocketLane;
pub(crate) use self::proxy::Proxy;
