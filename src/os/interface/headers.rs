//! The headers of a connection's packets, which the kernel shows only to those who hold its sockets.

use std::ffi::c_int;
use std::os::fd::RawFd;

use crate::{Buffers, Result, Segment};

pub trait Headers {
    /// Has the kernel keep the SYN of each connection to this listener. Returns whether we can have them.
    fn keep_syns(listener: RawFd) -> bool;
    /// The kernel gives it out only once.
    fn take_syn(fd: RawFd) -> Option<Segment>;

    /// Sends up to `limit` bytes without waiting. Each time that the last of them is transmitted, a
    /// copy of its packet comes back, and the socket shows POLLERR until that is taken.
    fn send_looped(fd: RawFd, from: &Buffers<'_>, limit: usize, flags: c_int) -> Result<usize>;
    /// Fails with EAGAIN if no copy waits.
    fn take_looped(fd: RawFd) -> Result<Option<Segment>>;

    /// The TCP timestamp that the socket would send now: the clock in milliseconds, plus a keyed
    /// hash of its addresses. `None` if there is no hash.
    fn timestamp(fd: RawFd) -> Option<u32>;
    /// Whether that hash covers the ports, and so differs for each socket.
    fn timestamps_cover_ports() -> bool;
}
