//! What stands between a TCP socket and the wire.

use std::net::SocketAddr;
use std::os::fd::RawFd;

use rustix::net::sockopt;

use super::Linux;
use super::raw::{borrow, syscall};
use super::window::Window;
use crate::{Egress, Result, Routes};

impl Routes for Linux {
    fn egress(local: SocketAddr, peer: SocketAddr, mark: u32) -> Result<Egress> {
        let _window = Window::open();
        rsrust_shm::egress(local, peer, mark)
    }

    fn original_destination(fd: RawFd, is_ipv6: bool) -> Option<SocketAddr> {
        match is_ipv6 {
            true => sockopt::ipv6_original_dst(borrow(fd)).ok().map(Into::into),
            false => sockopt::ip_original_dst(borrow(fd)).ok().map(Into::into),
        }
    }

    /// With no room, the kernel gives a classic filter's length, and refuses for any other kind.
    fn has_filter(fd: RawFd) -> bool {
        let mut len: libc::socklen_t = 0;
        let (level, name) = (libc::SOL_SOCKET as usize, libc::SO_GET_FILTER as usize);
        let args = [fd as usize, level, name, 0, &raw mut len as usize];
        // SAFETY: with a length of 0, only the length is written.
        unsafe { syscall(libc::SYS_getsockopt, args) }.is_err() || len > 0
    }
}
