//! What a descriptor is to us. None of these takes a lock, but a forked child's first adopts its state.

use std::os::fd::RawFd;

pub use rsrust_os::linux::hidden::is_hidden;
use rsrust_socket::SocketId;

use crate::hooks::batch;
use crate::state::{Process, process, try_process};

#[inline(always)]
pub fn socket(fd: RawFd) -> Option<SocketId> {
    socket_in(process()?, fd)
}

#[inline(always)]
pub fn socket_in(process: &Process, fd: RawFd) -> Option<SocketId> {
    process.table().socket_after_close(fd).or_else(|| batch::socket(fd))
}

#[inline(always)]
pub fn mature_socket(fd: RawFd) -> Option<SocketId> {
    process()?.table().mature_socket(fd)
}

#[inline]
pub fn is_epoll(fd: RawFd) -> bool {
    process().is_some_and(|process| process.table().is_epoll(fd))
}

#[inline]
pub fn is_tracked(fd: RawFd) -> bool {
    process().is_some_and(|process| process.table().is_tracked(fd))
}

#[inline]
pub fn affects_waits(fd: RawFd) -> bool {
    process().is_some_and(|process| process.table().affects_waits(fd))
}

/// True only if a read or a write can go straight to libc. It calls nothing, so that a hook which
/// asks needs no stack frame.
#[inline(always)]
pub fn is_unknown(fd: RawFd) -> bool {
    match try_process() {
        Ok(Some(process)) => !process.table().may_be_socket(fd) && !is_hidden(fd),
        other => other.is_ok(),
    }
}
