//! select and pselect.

use std::cell::Cell;
use std::ffi::c_int;
use std::slice;

use libc::{FD_SETSIZE, fd_set, sigset_t, timespec, timeval};
use rsrust_os::linux::{Linux, proc, raw};
use rsrust_os::time::{MICROSECOND, NEVER, Nanos, SECOND};
use rsrust_os::{Clock, Descriptors, Errno};
use rsrust_readiness::select::Sets;

use super::readiness::{is_mask, serve, span_of};
use super::{int_outcome, memory, with_process};
use crate::{state, table};

hooks! {
    real, next;

    fn select(
        count: c_int,
        read: *mut fd_set,
        write: *mut fd_set,
        except: *mut fd_set,
        timeout: *mut timeval,
    ) -> c_int {
        // SAFETY: the program's own arguments. Linux leaves the time that is left in the last.
        unsafe {
            if state::process().is_none() || !timeout.is_null() && !memory::is_plausible(timeout) {
                return real();
            }
            let real = |count| next()(count, read, write, except, timeout);
            let span = timeout.as_ref().map_or(Some(NEVER), |time| {
                let micros = Nanos::try_from(time.tv_usec).ok()?.saturating_mul(MICROSECOND);
                Some(
                    Nanos::try_from(time.tv_sec)
                        .ok()?
                        .saturating_mul(SECOND)
                        .saturating_add(micros),
                )
            });
            let time_left = |left: Nanos| {
                let left = timeval {
                    tv_sec: (left / SECOND) as i64,
                    tv_usec: (left % SECOND / MICROSECOND) as i64,
                };
                if !timeout.is_null() {
                    memory::write(timeout, left);
                }
            };
            select_with(count, [read, write, except], span, std::ptr::null(), real, time_left)
        }
    }

    fn pselect(
        count: c_int,
        read: *mut fd_set,
        write: *mut fd_set,
        except: *mut fd_set,
        timeout: *const timespec,
        mask: *const sigset_t,
    ) -> c_int {
        // SAFETY: the program's own arguments.
        unsafe {
            let real = |count| next()(count, read, write, except, timeout, mask);
            select_with(count, [read, write, except], span_of(timeout), mask, real, |_| ())
        }
    }
}

/// `real` makes the program's call with another count.
///
/// # Safety
/// As pselect.
pub unsafe fn select_with(
    count: c_int,
    sets: [*mut fd_set; 3],
    span: Option<Nanos>,
    mask: *const sigset_t,
    real: impl Fn(c_int) -> c_int,
    time_left: impl Fn(Nanos),
) -> c_int {
    let count = match usize::try_from(count) {
        Ok(count @ ..=FD_SETSIZE) => count,
        Ok(count) => with_process(|_| effective_count(count)).unwrap_or(count),
        Err(_) => return real(count),
    };
    let real = || real(count as c_int);
    let given = || sets.iter().filter(|set| !set.is_null()).map(|set| set.cast::<u64>());
    let length = count.div_ceil(64);
    if state::process().is_none()
        || !given().all(|set| memory::is_readable(set, length))
        || !is_mask(mask)
    {
        return real();
    }
    // SAFETY: the caller's promise: each set that is given holds `count` bits.
    let words = sets.map(|set| unsafe {
        if set.is_null() { &[][..] } else { slice::from_raw_parts(set.cast::<Cell<u64>>(), length) }
    });
    // SAFETY: the caller's promise.
    let (sets, mask) = (Sets { count, words }, unsafe { mask.as_ref() });
    serve(span.filter(|_| sets.any(table::affects_waits)), real, |caller, span| {
        if !given().all(|set| memory::is_writable(set, length)) {
            return Err(Errno::FAULT);
        }
        let deadline = Linux::after(span);
        let outcome =
            rsrust_readiness::select::select(caller, &sets, span, mask, &|| int_outcome(real()));
        time_left(Linux::until(deadline));
        outcome
    })
}

/// Programs pass their whole descriptor limit with sets of the usual size. That works because the
/// kernel reads no further than its table reaches, but our own descriptors have made that longer.
#[cold]
fn effective_count(count: usize) -> usize {
    let is_programs =
        |fd: &c_int| !table::is_hidden(*fd) && rustix::io::fcntl_getfd(raw::borrow(*fd)).is_ok();
    // A count that was worked out from the sets ends at an open descriptor.
    if is_programs(&(count as c_int - 1)) {
        return count;
    }
    let list = || proc::numbered_entries(c"/proc/thread-self/fd");
    let highest = match Linux::try_making_descriptors(list) {
        Some(Ok(numbers)) => numbers.filter(is_programs).max(),
        _ => (FD_SETSIZE as c_int..count.min(1 << 16) as c_int).rfind(is_programs),
    };
    count.min((highest.unwrap_or(0) as usize + 1).next_power_of_two().max(FD_SETSIZE))
}
