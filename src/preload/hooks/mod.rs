//! The C ABI: arguments, errno and re-entry. The decisions are in [`crate::sockets`].
//!
//! Every hook has libc's contract for the function of its name. That is what makes its own use of
//! its pointers sound, and the call to the real function with the same arguments.

#[macro_use]
mod arch;
#[macro_use]
mod declare;

mod bypass;
mod control;
mod control_data;
mod credentials;
mod descriptors;
mod epoll;
mod go;
mod linking;
mod load;
mod memory;
mod next;
mod process;
mod readiness;
mod recv;
mod select;
mod send;
mod signals;
mod socket;
mod splice;
mod stdio;
mod syscall;
mod vectors;

use std::ffi::c_int;

use crate::sockets::connection::Handle;
use crate::sockets::descriptors::table;
use crate::sys::section::{self, Section};
use crate::sys::{self, Errno, Result};
use crate::{runtime, sockets};

/// Turns an outcome into what a libc function returns.
#[inline]
fn finish(section: Section, outcome: Result<usize>) -> isize {
    outcome.map_or_else(
        |errno| {
            section.fail(errno);
            -1
        },
        |value| value as isize,
    )
}

/// A call that moves data: `serve` if `fd` is a socket of ours, or else `real`.
#[inline]
fn transfer(
    fd: c_int,
    real: impl Fn() -> isize,
    serve: impl FnOnce(&Section, Handle) -> Result<usize>,
) -> isize {
    if let Some(handle) = table::socket(fd).filter(|_| runtime::is_active())
        && let Some(section) = Section::enter_or_cancel()
    {
        let outcome = serve(&section, handle);
        if outcome != Err(Errno::NOTSOCK) {
            return finish(section, outcome);
        }
        // The socket was closed where we could not see, and the number names another file now.
        sockets::descriptors::forget(fd);
        drop(section);
        real()
    } else if table::is_hidden(fd) {
        // The RDMA libraries, perhaps called under one of our locks.
        section::uncancellable(real)
    } else {
        real()
    }
}

/// Keeps a hook small enough to reach libc by a jump, which is all that files and pipes pay.
#[inline(never)]
fn out_of_line<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Does bookkeeping around a real call, unless the caller is our own code. Leaves errno alone.
#[inline]
fn note<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _section = runtime::is_active().then(Section::enter)??;
    Some(work())
}

/// Turns the outcome of a system call into what libc's wrapper returns.
fn to_libc(outcome: Result<usize>) -> isize {
    outcome
        .inspect_err(|errno| sys::set_errno(errno.raw_os_error()))
        .map_or(-1, |value| value as isize)
}

fn int_outcome(value: c_int) -> Result<usize> {
    sys::outcome(value as isize)
}
