//! The rsocket protocol, version 1, free of I/O and of time.
//!
//! A [`Connection`] holds counters only. Its driver owns the rings and the queue pair: it feeds
//! completions in through `handle_*` and posts whatever [`Connection::poll_transmit`] hands out.
//! Everything that comes from the peer is checked; a bad value is a [`Violation`].

#![forbid(unsafe_code)]

mod connection;
mod driver;
mod inbound;
mod outbound;
mod ring;
mod send_queue;
mod wire;

pub use connection::Connection;
pub use driver::{Config, Payload, Transmit};
pub use ring::Ring;
pub use send_queue::MIN_QUEUE;
pub use wire::{Hello, MAX_VALUE, Message, TARGET_SLOTS, Target, VERSION, Violation};
