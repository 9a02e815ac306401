//! Lets the embedding library keep track of the descriptors that RDMA needs.

use std::os::fd::RawFd;

/// Sees every long-lived descriptor that this crate or the RDMA libraries open.
pub trait Descriptors: Sync {
    /// Runs each step that may open a descriptor, or close one that was adopted. `adopt` and
    /// `release` are called only within such a step. Steps may nest.
    fn run_in_window(&self, work: &mut dyn FnMut()) {
        work();
    }

    /// Runs a step that may be slow, and that closes every descriptor which it opens.
    fn run_apart(&self, work: &mut (dyn FnMut() + Send)) {
        work();
    }

    /// Returns the number to use from now on. If that differs from `fd`, `fd` has been closed.
    fn adopt(&self, fd: RawFd) -> RawFd;

    /// Called just before an adopted descriptor is closed.
    fn release(&self, fd: RawFd);
}

impl dyn Descriptors + '_ {
    pub(crate) fn in_window<T>(&self, work: impl FnOnce() -> T) -> T {
        let (mut work, mut value) = (Some(work), None);
        self.run_in_window(&mut || value = work.take().map(|work| work()));
        value.expect("the work has run")
    }

    pub(crate) fn apart<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let (mut work, mut value) = (Some(work), None);
        self.run_apart(&mut || value = work.take().map(|work| work()));
        value.expect("the work has run")
    }
}

/// Leaves descriptors where they are.
pub struct Untracked;

impl Descriptors for Untracked {
    fn adopt(&self, fd: RawFd) -> RawFd {
        fd
    }

    fn release(&self, _fd: RawFd) {}
}
