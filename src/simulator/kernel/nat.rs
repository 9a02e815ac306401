//! Address translation, which makes one connection look like another.

use std::net::SocketAddr;

/// Clients count their ports up from here.
pub const CLIENT_PORT: u16 = 7000;
pub const SERVER_PORT: u16 = 9000;
pub const REDIRECTED_PORT: u16 = 9001;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nat {
    None,
    /// Connections are tracked, and nothing is changed.
    Tracked,
    /// The first two client ports change places.
    Swap,
    /// [`REDIRECTED_PORT`] leads to the server's. A client that goes there directly would clash, and
    /// so is given another port.
    Redirect,
}

impl Nat {
    /// A SYN's source and destination as it arrives.
    pub(super) fn translate(self, [mut from, mut to]: [SocketAddr; 2]) -> [SocketAddr; 2] {
        match (self, to.port()) {
            (Self::Swap, SERVER_PORT) => from.set_port(from.port() ^ 1),
            (Self::Redirect, SERVER_PORT) => from.set_port(from.port() + 2),
            (Self::Redirect, REDIRECTED_PORT) => to.set_port(SERVER_PORT),
            _ => {}
        }
        [from, to]
    }
}
