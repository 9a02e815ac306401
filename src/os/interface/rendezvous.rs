//! How the two ends of a TCP connection on one host find each other. Nothing here blocks.

use std::net::SocketAddr;
use std::os::fd::RawFd;

use rsrust_status::Failure;

use super::descriptors::Descriptors;

/// Each side checks that the other belongs to the owner of the peer's TCP socket.
pub trait Rendezvous: Descriptors {
    /// Whether the other end of the connection is in this network namespace.
    fn is_same_host(local: SocketAddr, peer: SocketAddr) -> bool;
    fn listen(client: SocketAddr, server: SocketAddr) -> Result<Self::Transient, Failure>;
    /// The client takes a waiting call, if there is one.
    fn answer(
        listener: RawFd,
        client: SocketAddr,
        server: SocketAddr,
    ) -> Result<Option<Self::Transient>, Failure>;
    /// The server calls the client. The reason is `PlainPeer` if nobody listens.
    fn dial(client: SocketAddr, server: SocketAddr) -> Result<Self::Transient, Failure>;
    fn offer(call: RawFd, memory: RawFd) -> Result<(), Failure>;
    /// The memory offered on `call`, once it has come.
    fn take_offer(call: RawFd) -> Result<Option<Self::Transient>, Failure>;
}
