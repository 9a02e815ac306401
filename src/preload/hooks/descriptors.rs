//! close, dup and stdio.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libc::FILE;
use rsrust_status::Reason;

use super::note;
use crate::sockets::descriptors::{self, hidden, table};
use crate::sockets::process;
use crate::sys::{self, Errno};

hooks! {
    real, next;

    fn close(fd: c_int) -> c_int {
        if table::is_hidden(fd) && note(|| ()).is_some() {
            sys::set_errno(libc::EBADF);
            return -1;
        }
        release(fd);
        real()
    }

    fn close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int {
        close_numbers(first, last, flags as c_uint)
    }

    fn closefrom(first: c_int) -> () {
        let errno = sys::errno();
        if close_numbers(first.max(0) as c_uint, c_uint::MAX, 0) != 0 {
            // A kernel without close_range.
            let last = hidden::limit().min(1 << 20) as c_int;
            (first.max(0)..last).filter(|fd| !table::is_hidden(*fd)).for_each(sys::close_fd);
            sys::set_errno(errno);
        }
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

    fn fdopen(fd: c_int, mode: *const c_char) -> *mut FILE {
        leave_to_stdio(fd);
        real()
    }

    fn vdprintf(fd: c_int, format: *const c_char, arguments: *mut c_void) -> c_int {
        leave_to_stdio(fd);
        real()
    }

    fn __vdprintf_chk(
        fd: c_int,
        flag: c_int,
        format: *const c_char,
        arguments: *mut c_void,
    ) -> c_int {
        leave_to_stdio(fd);
        real()
    }

    fn fclose(stream: *mut FILE) -> c_int {
        release_stream(stream);
        real()
    }

    fn freopen(path: *const c_char, mode: *const c_char, stream: *mut FILE) -> *mut FILE {
        release_stream(stream);
        real()
    }

    fn freopen64(path: *const c_char, mode: *const c_char, stream: *mut FILE) -> *mut FILE {
        release_stream(stream);
        real()
    }
}

pub fn release(fd: c_int) {
    if table::is_tracked(fd) {
        note(|| descriptors::release(fd));
    }
}

fn release_stream(stream: *mut FILE) {
    if !stream.is_null() {
        let errno = sys::errno();
        // SAFETY: the program is about to close this stream, so it is open.
        release(unsafe { libc::fileno(stream) });
        sys::set_errno(errno);
    }
}

/// glibc's stdio reads and writes without passing our hooks.
pub fn leave_to_stdio(fd: c_int) {
    if let Some(handle) = table::socket(fd) {
        note(|| process::hand_over(handle, Reason::Stdio));
    }
}

pub fn duplicate(fd: c_int, target: Option<c_int>, real: impl Fn() -> c_int) -> c_int {
    let ours = |fd| table::is_tracked(fd) || table::is_hidden(fd);
    // A call that fails, or does nothing, must leave the target as it is.
    let replaces = |target| target != fd && rustix::io::fcntl_getfd(sys::borrow(fd)).is_ok();
    if !table::is_tracked(fd) && !target.is_some_and(ours)
        || target.is_some_and(|target| !replaces(target))
    {
        return real();
    }
    note(|| descriptors::before_dup(fd, target));
    let copy = real();
    if copy >= 0 {
        note(|| descriptors::after_dup(fd, copy));
    }
    copy
}

/// close_range, round our own descriptors.
pub fn close_numbers(first: c_uint, last: c_uint, flags: c_uint) -> c_int {
    let as_fd = |number: c_uint| number.min(c_int::MAX as c_uint) as c_int;
    let around_ours = || {
        descriptors::release_range(as_fd(first)..=as_fd(last));
        let mut from = first;
        for ours in hidden::within(as_fd(first)..=as_fd(last)).into_iter().map(|fd| fd as c_uint) {
            if from < ours {
                sys::close_range(from, ours - 1, flags)?;
            }
            from = ours + 1;
        }
        if from <= last { sys::close_range(from, last, flags) } else { Ok(()) }
    };
    let closes = first <= last && flags & !libc::CLOSE_RANGE_UNSHARE == 0;
    let outcome = closes.then(|| note(around_ours)).flatten();
    outcome.unwrap_or_else(|| sys::close_range(first, last, flags)).map_or_else(fail, |()| 0)
}

fn fail(errno: Errno) -> c_int {
    sys::set_errno(errno.raw_os_error());
    -1
}
