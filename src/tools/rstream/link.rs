//! What the tests need from a connection.

use anyhow::Result;

pub const PEER_CLOSED: &str = "the peer closed the connection in the middle of the test";

pub trait Transport {
    /// The next connection: made by a client, accepted by a server.
    fn connect(&mut self) -> Result<impl Link>;
}

/// Both transfers wait in the way that `-T` asks for, until the whole buffer is done.
pub trait Link {
    fn send(&mut self, bytes: &[u8]) -> Result<()>;

    fn receive(&mut self, buffer: &mut [u8]) -> Result<()>;

    fn close(self) -> Result<()>;
}
