//! Owning wrappers around libibverbs and librdmacm: all the unsafe code of this crate.
//!
//! A child holds its parent, so objects are destroyed in the order that the libraries require.

mod address;
mod adopted;
mod async_events;
mod cm;
mod cm_id;
mod cm_library;
mod completions;
mod device;
mod ece;
mod imports;
mod leftovers;
mod library;
mod memory;
mod queue_pair;
mod route;

use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::NonNull;

use rsrust_status::{Failure, Step};
use rustix::fs::{OFlags, fcntl_setfl};

pub(crate) use adopted::Adopted;
pub(crate) use async_events::AsyncEvent;
pub(crate) use cm::{Channel, CmEvent};
pub(crate) use cm_id::Id;
pub(crate) use completions::Completion;
pub(crate) use device::{Device, DeviceKey};
pub(crate) use memory::{Memory, PAGE, page_size};
pub(crate) use queue_pair::QueuePair;
pub(crate) use route::{RailRoute, Route};

use crate::host::failure;

fn last_errno() -> i32 {
    std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO)
}

fn set_errno(errno: i32) {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = errno };
}

/// For calls that return null and set errno.
fn created<T>(step: Step, object: *mut T) -> Result<NonNull<T>, Failure> {
    NonNull::new(object).ok_or_else(|| failure(step, last_errno()))
}

/// For calls that return zero, or else an errno (verbs) or -1 with errno set (librdmacm).
fn succeeded(step: Step, status: i32) -> Result<(), Failure> {
    match status {
        0 => Ok(()),
        -1 => Err(failure(step, last_errno())),
        errno => Err(failure(step, errno.saturating_abs())),
    }
}

/// # Safety
/// `fd` must be open.
unsafe fn set_nonblocking(step: Step, fd: RawFd) -> Result<(), Failure> {
    // SAFETY: the caller vouches for the descriptor.
    let fd = unsafe { BorrowedFd::borrow_raw(fd) };
    fcntl_setfl(fd, OFlags::NONBLOCK).map_err(|errno| failure(step, errno.raw_os_error()))
}
