//! What stands between a TCP socket and the wire.

use std::net::SocketAddr;
use std::os::fd::RawFd;

use crate::Result;

pub trait Routes {
    /// The MTU of the route itself, before any policy that wraps packets.
    fn route_mtu(local: SocketAddr, peer: SocketAddr, mark: u32) -> Result<u32>;
    /// Whether a BPF filter is attached to the socket.
    fn has_filter(fd: RawFd) -> bool;
}
