//! The C ABI: arguments, errno and re-entry.
//!
//! Every hook has libc's contract for the function of its name. That is what makes its own use of
//! its pointers sound, and the call to the real function with the same arguments.

#[macro_use]
mod arch;
#[macro_use]
mod declare;

pub mod batch;
mod bypass;
mod control;
mod control_data;
mod credentials;
mod descriptors;
mod epoll;
mod fork;
mod go;
mod inheritance;
mod linking;
mod load;
mod locking;
mod memory;
mod next;
mod pin;
mod process;
mod readiness;
mod recv;
mod relay;
mod seccomp;
mod select;
mod send;
mod signals;
mod socket;
mod splice;
mod stdio;
mod syscall;
mod unwinder;
mod vectors;

use std::ffi::c_int;

use rsrust_os::linux::guard::{self, HookGuard};
use rsrust_os::linux::signals::Admission;
use rsrust_os::linux::{Linux, raw};
use rsrust_os::{Result, Threads};
use rsrust_readiness::Caller;
use rsrust_readiness::blocking::UNKNOWN;
use rsrust_socket::{Socket, SocketId};

use crate::state::{self, Process};
use crate::table;

/// Turns an outcome into what a libc function returns.
#[inline]
fn finish(guard: HookGuard, outcome: Result<usize>) -> isize {
    outcome.map_or_else(
        |errno| {
            guard.fail(errno);
            -1
        },
        |value| value as isize,
    )
}

/// A call that moves data: `serve` if `fd` is a socket of ours, or else `real`.
#[inline(always)]
fn transfer(
    fd: c_int,
    real: impl Fn() -> isize,
    serve: impl FnOnce(Caller<'_, Linux>, SocketId) -> Result<usize>,
) -> isize {
    if let Some(process) = state::process()
        && let Some(id) = table::socket_in(process, fd)
        && let _admission = Admission::begin()
        && let Some(guard) = HookGuard::enter_or_cancel()
    {
        let outcome = serve(Caller { number: fd, ..state::caller(process) }, id);
        if outcome != Err(UNKNOWN) {
            return finish(guard, outcome);
        }
        drop(guard);
        // The socket may have been closed where we could not see, and the number name another file.
        if process.table().socket_after_close(fd) == Some(id) {
            with_process(|process| rsrust_process::descriptors::forget(process, fd));
        }
        real()
    } else if table::is_hidden(fd) {
        // The RDMA libraries, perhaps called under one of our locks.
        guard::uncancellable(real)
    } else {
        real()
    }
}

/// Comes before [`transfer`]. Most sockets stay young, and this spares them its longer way. `None` if
/// the call has yet to be made.
#[inline(always)]
fn transfer_while_young(
    fd: c_int,
    serve: impl FnOnce(Caller<'_, Linux>, SocketId) -> Option<Result<usize>>,
) -> Option<isize> {
    let process = state::try_process().ok()??;
    let id = process.table().young_socket(fd)?;
    out_of_line(move || {
        let guard = HookGuard::enter_or_cancel()?;
        let outcome = serve(Caller { number: fd, ..state::caller(process) }, id)?;
        Some(finish(guard, outcome))
    })
}

/// Keeps a hook small enough to reach libc by a jump, which is all that files and pipes pay.
#[inline(never)]
fn out_of_line<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Does bookkeeping around a real call, unless the caller is our own code. Leaves errno alone.
#[inline]
fn with_process<T>(work: impl FnOnce(&'static Process) -> T) -> Option<T> {
    let process = state::process()?;
    with_guard(|| work(process))
}

/// This library, for the sequences of [`rsrust_process::calls`].
#[derive(Clone, Copy)]
struct Preloaded;

impl rsrust_process::calls::Library for Preloaded {
    type Os = Linux;

    #[inline]
    fn with<T>(self, work: impl FnOnce(&Process) -> T) -> Option<T> {
        out_of_line(|| with_process(work))
    }

    #[inline]
    fn socket(self, fd: c_int) -> Option<SocketId> {
        table::socket(fd)
    }

    #[inline]
    fn mature_socket(self, fd: c_int) -> Option<SocketId> {
        table::mature_socket(fd)
    }
}

/// As [`with_process`], for work that needs little stack or takes a spare one itself.
#[inline(always)]
fn briefly<T>(work: impl FnOnce(&'static Process) -> T) -> Option<T> {
    let process = state::process()?;
    let _guard = state::is_active().then(HookGuard::enter)??;
    Some(work(process))
}

/// As [`with_process`], for what may be the first descriptor that concerns us.
fn with_new_process<T>(work: impl FnOnce(&'static Process) -> T) -> Option<T> {
    state::process_or_new().and_then(|_| with_process(work))
}

/// As [`briefly`], for a new socket.
#[inline(always)]
fn with_new_socket<T>(fd: c_int, work: impl FnOnce(&'static Process) -> T) {
    state::process().or_else(state::process_or_new).and_then(|_| briefly(work));
    pin::if_everything(fd);
}

#[inline]
fn with_guard<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _guard = state::is_active().then(HookGuard::enter)??;
    Some(Linux::on_spare_stack(work))
}

/// As [`with_process`], for `fd` if it is a mature socket. The kernel knows all of a young one.
#[inline]
fn with_socket<T>(fd: c_int, work: impl FnOnce(&mut Socket<Linux>) -> T) -> Option<T> {
    let id = table::mature_socket(fd)?;
    out_of_line(|| with_process(|process| process.with_socket(id, work)))?
}

/// As [`with_socket`], with its lane ready for use.
#[inline]
fn with_lane<T>(fd: c_int, work: impl FnOnce(&mut Socket<Linux>) -> T) -> Option<T> {
    let id = table::mature_socket(fd)?;
    with_process(|process| process.claim(id).map(|mut conn| work(conn.socket())))?
}

fn before_exit() {
    with_process(rsrust_process::exit::before_exit);
}

/// Turns the outcome of a system call into what libc's wrapper returns.
fn to_libc(outcome: Result<usize>) -> isize {
    outcome
        .inspect_err(|errno| raw::set_errno(errno.raw_os_error()))
        .map_or(-1, |value| value as isize)
}

fn int_outcome(value: c_int) -> Result<usize> {
    raw::outcome(value as isize)
}
