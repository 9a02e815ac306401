//! Lets a process take back the send that a stopped relative was about to make.
//!
//! The send's length is in memory that relatives share, and the kernel reads it only at the call.

use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicUsize, fence};

use super::raw::syscall;
use super::wiped;
use crate::{Errno, Result};

/// It begins as an `iovec` does. All zeroes is free.
#[repr(C)]
pub struct Slot {
    base: AtomicUsize,
    len: AtomicUsize,
    process: AtomicI32,
}

pub type Table = [Slot; 128];

static TABLE: AtomicPtr<Table> = AtomicPtr::new(std::ptr::null_mut());

/// Call before a socket is first shared, with zeroed memory that every child will share for good.
pub fn start(table: &'static Table) {
    let _ = TABLE.compare_exchange(
        std::ptr::null_mut(),
        std::ptr::from_ref(table).cast_mut(),
        SeqCst,
        SeqCst,
    );
}

#[inline]
pub fn table() -> Option<&'static Table> {
    // SAFETY: null, or the reference that `start` was given.
    unsafe { TABLE.load(Acquire).as_ref() }
}

pub fn put(
    table: &Table,
    fd: RawFd,
    bytes: &[u8],
    are_due: impl FnOnce() -> bool,
) -> Result<usize> {
    let claim =
        |slot: &&Slot| slot.process.compare_exchange(0, wiped::owner(), SeqCst, SeqCst).is_ok();
    let slot = table.iter().find(claim).ok_or(Errno::AGAIN)?;
    slot.base.store(bytes.as_ptr().expose_provenance(), Release);
    slot.len.store(bytes.len(), Release);
    fence(SeqCst);
    let sent = are_due().then(|| {
        // SAFETY: all zeroes is a valid message, and its one part is `bytes` or nothing.
        unsafe {
            let mut message: libc::msghdr = std::mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (std::ptr::from_ref(slot).cast_mut().cast(), 1);
            let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
            syscall(libc::SYS_sendmsg, [fd as usize, &raw const message as usize, flags as usize])
        }
    });
    slot.process.store(0, Release);
    sent.transpose()?.filter(|len| *len > 0).ok_or(Errno::AGAIN)
}

pub fn cancel(table: &Table, process: i32) {
    fence(SeqCst);
    let theirs = table.iter().filter(|slot| slot.process.load(SeqCst) == process);
    theirs.for_each(|slot| slot.len.store(0, SeqCst));
}
