//! Leaves descriptors to the kernel for good.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};

use rsrust_status::Reason;

use crate::hooks::note;
use crate::sockets::descriptors::table;
use crate::sockets::process;

static EVERYTHING: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn because(fd: c_int, reason: Reason) {
    if table::affects_waits(fd) {
        note(|| process::hand_over_descriptor(fd, reason));
    }
}

/// Code that we cannot see is about to use `fd`.
pub fn unseen(fd: c_int) {
    because(fd, Reason::UnseenIo);
}

/// Such code may use any descriptor from now on.
#[cold]
pub fn everything() {
    if !EVERYTHING.swap(true, SeqCst) {
        note(|| {
            let numbers = table::tracked_in(0..=c_int::MAX).into_iter();
            numbers.for_each(|fd| process::hand_over_descriptor(fd, Reason::UnseenIo));
        });
    }
}

/// Call once a new socket is in the table.
pub fn if_everything(fd: c_int) {
    fence(SeqCst);
    if EVERYTHING.load(Relaxed) {
        unseen(fd);
    }
}
