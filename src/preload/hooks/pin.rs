//! Leaves descriptors to the kernel for good.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};

use rsrust_os::linux::stdio;
use rsrust_process::hand_over;
use rsrust_status::Reason;

use crate::hooks::with_process;
use crate::{state, table};

static LOGS_TO_STDERR: AtomicBool = AtomicBool::new(false);
static EVERYTHING: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn because(fd: c_int, reason: Reason) {
    if table::affects_waits(fd) {
        with_process(|process| hand_over::descriptor(process, fd, reason));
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
        with_process(|process| {
            let numbers = process.table().numbers();
            numbers.for_each(|fd| hand_over::descriptor(process, fd, Reason::UnseenIo));
        });
    }
}

/// As [`everything`], and we make no system call of our own again.
pub fn for_good(reason: Reason) {
    if !state::in_borrowed_memory() {
        with_process(|process| hand_over::everything(process, reason));
        state::stand_down();
    }
}

/// Call once a new socket is in the table.
pub fn if_everything(fd: c_int) {
    fence(SeqCst);
    if EVERYTHING.load(Relaxed) {
        unseen(fd);
    }
}

/// Whether libc reads or writes this number without passing our hooks.
pub fn is_unseen(fd: c_int) -> bool {
    (libc::STDIN_FILENO..=libc::STDERR_FILENO).contains(&fd) && !stdio::is_seen()
        || fd == libc::STDERR_FILENO && LOGS_TO_STDERR.load(Relaxed)
}

/// With LOG_PERROR, syslog writes to standard error by a system call of its own.
pub fn note_log_options(options: c_int) {
    if options & libc::LOG_PERROR != 0 {
        LOGS_TO_STDERR.store(true, Relaxed);
        because(libc::STDERR_FILENO, Reason::Stdio);
    }
}
