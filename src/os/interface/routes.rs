//! What stands between a TCP socket and the wire.

use std::net::SocketAddr;
use std::os::fd::RawFd;

pub use rsrust_shm::Egress;

use crate::Result;

pub trait Routes {
    /// That of the route itself, before any policy that wraps packets.
    fn egress(local: SocketAddr, peer: SocketAddr, mark: u32) -> Result<Egress>;
    /// Where the client meant to connect, if the kernel tracks the connection.
    fn original_destination(fd: RawFd, is_ipv6: bool) -> Option<SocketAddr>;
    /// Whether a BPF filter is attached to the socket.
    fn has_filter(fd: RawFd) -> bool;
}
