//! close and dup.

use std::cell::Cell;
use std::ffi::{c_int, c_uint};

use rsrust_os::linux::{Linux, guard, hidden, raw};
use rsrust_os::{Descriptors, Errno};
use rsrust_process::descriptors;

use super::bypass::rings;
use super::pin::is_unseen;
use super::{briefly, to_libc, with_process};
use crate::state::{self, Process};
use crate::table;

thread_local! {
    /// Whether this thread's latest close was of a number that was not open.
    static CLOSING_BLINDLY: Cell<bool> = const { Cell::new(false) };
}

hooks! {
    real, next;

    fn close(fd: c_int) -> c_int {
        close_number(fd, real)
    }

    fn close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int {
        if state::is_active() { close_numbers(first, last, flags as c_uint) } else { real() }
    } else {
        close_numbers(first, last, flags as c_uint)
    }

    fn closefrom(first: c_int) -> () {
        if state::is_active() { close_all_from(first) } else { real() }
    } else {
        close_all_from(first)
    }

    fn dup(fd: c_int) -> c_int {
        duplicate(fd, None, real)
    }

    fn dup2(fd: c_int, target: c_int) -> c_int {
        duplicate(fd, Some(target), real)
    }

    fn dup3(fd: c_int, target: c_int, flags: c_int) -> c_int {
        if flags & !libc::O_CLOEXEC == 0 { duplicate(fd, Some(target), real) } else { real() }
    }

    /// libc replaces the standard streams and closes `fd`, all behind our back.
    fn login_tty(fd: c_int) -> c_int {
        // It fails before that unless it has a terminal.
        let errno = raw::errno();
        // SAFETY: no memory is passed.
        if unsafe { libc::isatty(fd) } == 1 {
            (libc::STDIN_FILENO..=libc::STDERR_FILENO).for_each(release);
        }
        raw::set_errno(errno);
        real()
    }
}

/// Call before `fd` is closed or replaced.
#[inline]
pub fn release(fd: c_int) {
    rings::before_closing(fd..=fd);
    if table::is_tracked(fd) {
        briefly(|process| descriptors::release(process, fd));
    }
}

/// A descriptor of ours stays open, and the answer is the one that the caller expects: a program
/// that tries every number finds none there, and one that saw it listed in /proc succeeds.
pub fn close_number(fd: c_int, real: impl FnOnce() -> c_int) -> c_int {
    if guard::is_inside() {
        // libc's would act on a cancellation, perhaps under one of our locks.
        // SAFETY: no memory is passed.
        return to_libc(unsafe { raw::syscall(libc::SYS_close, [fd as usize]) }) as c_int;
    } else if state::process().is_some() && table::is_hidden(fd) {
        return to_libc(if CLOSING_BLINDLY.get() { Err(Errno::BADF) } else { Ok(0) }) as c_int;
    }
    release(fd);
    let result = real();
    CLOSING_BLINDLY.set(result != 0 && raw::errno() == libc::EBADF);
    result
}

fn close_all_from(first: c_int) {
    let errno = raw::errno();
    if close_numbers(first.max(0) as c_uint, c_uint::MAX, 0) != 0 {
        // A kernel without close_range.
        let last = Linux::descriptor_limit().min(1 << 20) as c_int;
        (first.max(0)..last).filter(|fd| !table::is_hidden(*fd)).for_each(raw::close_fd);
        raw::set_errno(errno);
    }
}

pub fn duplicate(fd: c_int, target: Option<c_int>, real: impl Fn() -> c_int) -> c_int {
    let ours = |fd| table::is_tracked(fd) || table::is_hidden(fd);
    // A call that fails, or does nothing, must leave the target as it is.
    let replaces = |target| target != fd && rustix::io::fcntl_getfd(raw::borrow(fd)).is_ok();
    target.inspect(|target| rings::before_closing(*target..=*target));
    if !table::is_tracked(fd) && !target.is_some_and(ours)
        || target.is_some_and(|target| !replaces(target))
    {
        return real();
    }
    with_process(|process| {
        descriptors::before_dup(process, fd, target, is_unseen);
        target
            .filter(|target| table::is_hidden(*target))
            .inspect(|target| vacate(process, *target));
    });
    let copy = real();
    if copy >= 0 {
        with_process(|process| descriptors::after_dup(process, fd, copy, is_unseen));
    }
    copy
}

/// The program is about to use one of our numbers for a file of its own.
fn vacate(process: &Process, fd: c_int) {
    if !state::in_borrowed_memory() && !hidden::vacate(fd) {
        rsrust_readiness::service::stop(process, rsrust_status::Reason::Descriptors);
    }
}

/// close_range, round our own descriptors.
pub fn close_numbers(first: c_uint, last: c_uint, flags: c_uint) -> c_int {
    let as_fd = |number: c_uint| number.min(c_int::MAX as c_uint) as c_int;
    let around_ours = |process| {
        descriptors::release_range(process, as_fd(first)..=as_fd(last));
        let mut from = first;
        for ours in hidden::within(as_fd(first)..=as_fd(last)).map(|fd| fd as c_uint) {
            if from < ours {
                raw::close_range(from, ours - 1, flags)?;
            }
            from = ours + 1;
        }
        if from <= last { raw::close_range(from, last, flags) } else { Ok(()) }
    };
    let closes = first <= last && flags & !libc::CLOSE_RANGE_UNSHARE == 0;
    if closes {
        rings::before_closing(as_fd(first)..=as_fd(last));
    }
    let outcome = closes.then(|| with_process(around_ours)).flatten();
    to_libc(outcome.unwrap_or_else(|| raw::close_range(first, last, flags)).map(|()| 0)) as c_int
}
