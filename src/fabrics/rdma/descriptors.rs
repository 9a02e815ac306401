//! Lets the embedding library keep track of the descriptors that RDMA needs.

use std::os::fd::RawFd;

/// Sees every long-lived descriptor that this crate or the RDMA libraries open.
pub trait Descriptors: Sync {
    /// Returns the number to use from now on. If that differs from `fd`, `fd` has been closed.
    fn adopt(&self, fd: RawFd) -> RawFd;

    /// Called just before an adopted descriptor is closed.
    fn release(&self, fd: RawFd);
}

/// Leaves descriptors where they are.
pub struct Untracked;

impl Descriptors for Untracked {
    fn adopt(&self, fd: RawFd) -> RawFd {
        fd
    }

    fn release(&self, _fd: RawFd) {}
}
