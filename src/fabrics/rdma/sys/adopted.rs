//! A descriptor of our own, which the embedding library keeps out of its program's way.

use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};

use rustix::io::Errno;

use crate::Descriptors;

pub(crate) struct Adopted {
    fd: RawFd,
    descriptors: &'static dyn Descriptors,
}

impl Adopted {
    pub fn make(
        descriptors: &'static dyn Descriptors,
        make: impl FnOnce() -> Result<OwnedFd, Errno>,
    ) -> Result<Self, Errno> {
        descriptors
            .in_window(|| Ok(Self { fd: descriptors.adopt(make()?.into_raw_fd()), descriptors }))
    }
}

impl AsFd for Adopted {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it stays open until `self` is dropped.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }
}

impl Drop for Adopted {
    fn drop(&mut self) {
        self.descriptors.in_window(|| {
            self.descriptors.release(self.fd);
            // SAFETY: the descriptor is ours, and closed once.
            unsafe { rustix::io::close(self.fd) };
        });
    }
}
