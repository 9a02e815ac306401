//! poll, and what all the waits share.

use std::ffi::c_int;
use std::slice;

use libc::{nfds_t, pollfd, sigset_t, timespec};
use rsrust_os::linux::Linux;
use rsrust_os::linux::guard::HookGuard;
use rsrust_os::time::{self, MILLISECOND, NEVER, Nanos};
use rsrust_os::{Errno, Result};
use rsrust_readiness::Caller;

use super::{finish, int_outcome, memory};
use crate::{state, table};

/// More than the kernel allows any process, so the call is an error.
pub const TOO_MANY: usize = 1 << 24;

hooks! {
    real, next;

    fn poll(entries: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int {
        // SAFETY: the program's own entries.
        unsafe {
            poll_with(entries, count, Some(from_milliseconds(timeout)), std::ptr::null(), real)
        }
    }

    fn ppoll(
        entries: *mut pollfd,
        count: nfds_t,
        timeout: *const timespec,
        mask: *const sigset_t,
    ) -> c_int {
        // SAFETY: the program's own arguments.
        unsafe { poll_with(entries, count, span_of(timeout), mask, real) }
    }

    fn __poll_chk(entries: *mut pollfd, count: nfds_t, timeout: c_int, room: usize) -> c_int {
        if count as usize > room / size_of::<pollfd>() {
            real()
        } else {
            // SAFETY: the program's own entries. libc reports an overflow.
            unsafe { poll::hook(entries, count, timeout) }
        }
    }

    fn __ppoll_chk(
        entries: *mut pollfd,
        count: nfds_t,
        timeout: *const timespec,
        mask: *const sigset_t,
        room: usize,
    ) -> c_int {
        if count as usize > room / size_of::<pollfd>() {
            real()
        } else {
            // SAFETY: as above.
            unsafe { ppoll::hook(entries, count, timeout, mask) }
        }
    }
}

pub fn from_milliseconds(timeout: c_int) -> Nanos {
    Nanos::try_from(timeout).map_or(NEVER, |timeout| timeout * MILLISECOND)
}

/// `None` if the kernel would refuse it.
///
/// # Safety
/// `timeout` must be readable or null.
pub unsafe fn span_of(timeout: *const timespec) -> Option<Nanos> {
    if timeout.is_null() {
        return Some(NEVER);
    }
    // With no socket the wait is the kernel's, and a fault could not be caught.
    state::process()?;
    // SAFETY: the caller's promise.
    time::from_timespec(unsafe { memory::reference(timeout) }?)
}

pub fn is_mask(mask: *const sigset_t) -> bool {
    mask.is_null() || memory::is_plausible(mask.cast::<u64>())
}

/// Serves a wait that concerns us and has a valid time-out.
#[inline(always)]
pub fn serve(
    span: Option<Nanos>,
    real: impl Fn() -> c_int,
    wait: impl FnOnce(Caller<'_, Linux>, Nanos) -> Result<usize>,
) -> c_int {
    if let Some(span) = span
        && let Some(process) = state::process()
        && let Some(guard) = HookGuard::enter_or_cancel()
    {
        let outcome = wait(state::caller(process), span);
        return finish(guard, outcome) as c_int;
    }
    real()
}

/// # Safety
/// As ppoll.
pub unsafe fn poll_with(
    entries: *mut pollfd,
    count: nfds_t,
    span: Option<Nanos>,
    mask: *const sigset_t,
    real: impl Fn() -> c_int,
) -> c_int {
    if state::process().is_none()
        || count as usize > TOO_MANY
        || !memory::is_readable(entries, count as usize)
        || !is_mask(mask)
    {
        return real();
    }
    // SAFETY: the caller's promise.
    let (entries, mask) =
        unsafe { (slice::from_raw_parts_mut(entries, count as usize), mask.as_ref()) };
    let span = span.filter(|_| entries.iter().any(|entry| table::affects_waits(entry.fd)));
    serve(span, &real, |caller, span| {
        if !memory::is_writable(entries.as_mut_ptr(), entries.len()) {
            return Err(Errno::FAULT);
        }
        rsrust_readiness::poll::poll(caller, entries, span, mask, &|entries| {
            // The real call writes to them.
            entries.as_mut_ptr().expose_provenance();
            int_outcome(real())
        })
    })
}
