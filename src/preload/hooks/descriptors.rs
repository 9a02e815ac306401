//! close and dup. Each is a [`NumberCall`], so that it never meets a descriptor that we are making.

use std::cell::Cell;
use std::ffi::{c_int, c_uint};

use rsrust_os::linux::window::{NOTHING, NumberCall};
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
        begin(fd).run(real)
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

/// `lowest_freed` is the lowest number that the call may leave free, or [`NOTHING`].
#[inline]
fn begin(lowest_freed: c_int) -> NumberCall {
    if state::is_active() { NumberCall::begin(lowest_freed) } else { NumberCall::NONE }
}

/// Runs a call in which libc closes or replaces `fd`.
#[inline]
pub fn closing<T>(fd: c_int, real: impl FnOnce() -> T) -> T {
    // A number that we track is open, so it cannot be one that we are making. Its close may linger.
    let is_harmless = fd > libc::STDERR_FILENO && table::is_tracked(fd);
    release(fd);
    let call = if is_harmless { NumberCall::NONE } else { begin(fd) };
    call.run(real)
}

/// A descriptor of ours stays open, and the answer is the one that the caller expects: a program
/// that tries every number finds none there, and one that saw it listed in /proc succeeds.
pub fn close_number(fd: c_int, real: impl FnOnce() -> c_int) -> c_int {
    if guard::is_inside() {
        // libc's would act on a cancellation, perhaps under one of our locks.
        // SAFETY: no memory is passed.
        return to_libc(unsafe { raw::syscall(libc::SYS_close, [fd as usize]) }) as c_int;
    }
    closing(fd, || {
        if state::process().is_some() && hidden::is_still_hidden(fd) {
            return to_libc(if CLOSING_BLINDLY.get() { Err(Errno::BADF) } else { Ok(0) }) as c_int;
        }
        let result = real();
        CLOSING_BLINDLY.set(result != 0 && raw::errno() == libc::EBADF);
        result
    })
}

fn close_all_from(first: c_int) {
    let errno = raw::errno();
    if close_numbers(first.max(0) as c_uint, c_uint::MAX, 0) != 0 {
        // A kernel without close_range.
        let last = Linux::descriptor_limit().min(1 << 20) as c_int;
        for fd in first.max(0)..last {
            let call = begin(fd);
            if !hidden::is_still_hidden(fd) {
                raw::close_fd(fd);
            }
            call.end();
        }
        raw::set_errno(errno);
    }
}

pub fn duplicate(fd: c_int, target: Option<c_int>, real: impl Fn() -> c_int) -> c_int {
    // A call that fails, or does nothing, must leave the target as it is.
    let replaces = |target| target != fd && rustix::io::fcntl_getfd(raw::borrow(fd)).is_ok();
    target.inspect(|target| rings::before_closing(*target..=*target));
    let call = begin(NOTHING);
    let is_ours = |fd| table::is_tracked(fd) || table::is_hidden(fd);
    if !table::is_tracked(fd) && !target.is_some_and(is_ours)
        || target.is_some_and(|target| !replaces(target))
    {
        return call.run(real);
    }
    call.end();
    let replaces_socket = target.is_some_and(table::is_tracked);
    let real = || if replaces_socket { real() } else { begin_taking(target).run(real) };
    rsrust_process::calls::duplicate(super::Preloaded, (fd, target), is_unseen, real)
}

/// Begins a call that puts a file of the program's at `target`, once none of ours is there.
fn begin_taking(target: Option<c_int>) -> NumberCall {
    // A number that we had to close may be ours again by the time that the call begins.
    for _ in 0..3 {
        let call = begin(NOTHING);
        let Some(target) = target.filter(|fd| hidden::is_still_hidden(*fd)) else { return call };
        call.end();
        with_process(|process| vacate(process, target));
    }
    begin(NOTHING)
}

fn vacate(process: &Process, fd: c_int) {
    if state::in_borrowed_memory() {
        return;
    }
    if hidden::vacate(fd) {
        // Waits for the threads that may have read the old number, and are about to use it.
        let mailbox = process.context().resources().mailbox();
        mailbox.begin_fork();
        mailbox.end_fork();
        process.each().for_each(drop);
    } else {
        rsrust_registry::service::stop(process, rsrust_status::Reason::Descriptors);
    }
}

/// close_range, round our own descriptors.
pub fn close_numbers(first: c_uint, last: c_uint, flags: c_uint) -> c_int {
    let as_fd = |number: c_uint| number.min(c_int::MAX as c_uint) as c_int;
    let numbers = as_fd(first)..=as_fd(last);
    let around_ours = |_| {
        let mut from = first;
        for ours in hidden::within(numbers.clone()).map(|fd| fd as c_uint) {
            if from < ours {
                raw::close_range(from, ours - 1, flags)?;
            }
            from = ours + 1;
        }
        if from <= last { raw::close_range(from, last, flags) } else { Ok(()) }
    };
    let as_asked = || raw::close_range(first, last, flags);
    let outcome = if first <= last && flags & !libc::CLOSE_RANGE_UNSHARE == 0 {
        rings::before_closing(numbers.clone());
        with_process(|process| descriptors::release_range(process, numbers.clone()));
        begin(as_fd(first)).run(|| with_process(around_ours).unwrap_or_else(as_asked))
    } else {
        as_asked()
    };
    to_libc(outcome.map(|()| 0)) as c_int
}
