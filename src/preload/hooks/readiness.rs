//! poll, select and epoll.

use std::cell::Cell;
use std::ffi::c_int;
use std::slice;

use libc::{epoll_event, fd_set, nfds_t, pollfd, sigset_t, timespec, timeval};

use super::{finish, int_outcome, note};
use crate::runtime;
use crate::sockets::descriptors::{self, table};
use crate::sockets::wait::{self, select::Sets};
use crate::sys::Result;
use crate::sys::clock::{self, MICROSECOND, MILLISECOND, NEVER, Nanos, SECOND};
use crate::sys::section::Section;

/// More than the kernel allows any process, so the call is an error.
const TOO_MANY: usize = 1 << 24;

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

    fn select(
        count: c_int,
        read: *mut fd_set,
        write: *mut fd_set,
        except: *mut fd_set,
        timeout: *mut timeval,
    ) -> c_int {
        // SAFETY: the program's own arguments. Linux leaves the time that is left in the last.
        unsafe {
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
                timeout.as_mut().into_iter().for_each(|time| *time = left);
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
        unsafe { select_with(count, [read, write, except], span_of(timeout), mask, real, |_| ()) }
    }

    fn epoll_create(size: c_int) -> c_int {
        new_set(real())
    }

    fn epoll_create1(flags: c_int) -> c_int {
        new_set(real())
    }

    fn epoll_ctl(set: c_int, operation: c_int, fd: c_int, event: *mut epoll_event) -> c_int {
        let concerns_us =
            runtime::is_active() && (table::affects_waits(fd) || table::is_epoll(set));
        let Some(section) = concerns_us.then(Section::enter).flatten() else { return real() };
        let event = if operation == libc::EPOLL_CTL_DEL {
            None
        } else {
            // SAFETY: the program's own event, which a deletion does not read.
            unsafe { event.as_ref() }.copied()
        };
        let outcome = wait::epoll::control(set, operation, fd, event, || int_outcome(real()));
        finish(section, outcome) as c_int
    }

    fn epoll_wait(set: c_int, events: *mut epoll_event, room: c_int, timeout: c_int) -> c_int {
        // SAFETY: the program's own buffer.
        unsafe {
            epoll_with(set, events, room, Some(from_milliseconds(timeout)), std::ptr::null(), real)
        }
    }

    fn epoll_pwait(
        set: c_int,
        events: *mut epoll_event,
        room: c_int,
        timeout: c_int,
        mask: *const sigset_t,
    ) -> c_int {
        // SAFETY: the program's own arguments.
        unsafe { epoll_with(set, events, room, Some(from_milliseconds(timeout)), mask, real) }
    }

    fn epoll_pwait2(
        set: c_int,
        events: *mut epoll_event,
        room: c_int,
        timeout: *const timespec,
        mask: *const sigset_t,
    ) -> c_int {
        // SAFETY: the program's own arguments.
        unsafe { epoll_with(set, events, room, span_of(timeout), mask, real) }
    }
}

fn from_milliseconds(timeout: c_int) -> Nanos {
    Nanos::try_from(timeout).map_or(NEVER, |timeout| timeout * MILLISECOND)
}

/// `None` if the kernel would refuse it.
///
/// # Safety
/// `timeout` must be readable or null.
pub unsafe fn span_of(timeout: *const timespec) -> Option<Nanos> {
    // SAFETY: the caller's promise.
    unsafe { timeout.as_ref() }.map_or(Some(NEVER), clock::from_timespec)
}

fn new_set(fd: c_int) -> c_int {
    if fd >= 0 {
        note(|| descriptors::add_epoll(fd));
    }
    fd
}

/// Serves a wait that concerns us and has a valid time-out.
#[inline]
fn serve(
    span: Option<Nanos>,
    real: impl Fn() -> c_int,
    wait: impl FnOnce(&Section, Nanos) -> Result<usize>,
) -> c_int {
    match span
        .filter(|_| runtime::is_active())
        .and_then(|span| Some((Section::enter_or_cancel()?, span)))
    {
        Some((section, span)) => {
            let outcome = wait(&section, span);
            finish(section, outcome) as c_int
        }
        None => real(),
    }
}

/// # Safety
/// As ppoll.
unsafe fn poll_with(
    entries: *mut pollfd,
    count: nfds_t,
    span: Option<Nanos>,
    mask: *const sigset_t,
    real: impl Fn() -> c_int,
) -> c_int {
    if entries.is_null() || count as usize > TOO_MANY {
        return real();
    }
    // SAFETY: the caller's promise.
    let (entries, mask) =
        unsafe { (slice::from_raw_parts_mut(entries, count as usize), mask.as_ref()) };
    let span = span.filter(|_| entries.iter().any(|entry| table::affects_waits(entry.fd)));
    serve(span, real, |section, span| wait::poll::poll(section, entries, span, mask))
}

/// # Safety
/// As pselect.
unsafe fn select_with(
    count: c_int,
    sets: [*mut fd_set; 3],
    span: Option<Nanos>,
    mask: *const sigset_t,
    real: impl Fn() -> c_int,
    time_left: impl Fn(Nanos),
) -> c_int {
    let Some(count) = wait::select::effective_count(count) else { return real() };
    // SAFETY: the caller's promise: each set that is given holds `count` bits.
    let words = sets.map(|set| unsafe {
        if set.is_null() {
            &[][..]
        } else {
            slice::from_raw_parts(set.cast::<Cell<u64>>(), count.div_ceil(64))
        }
    });
    // SAFETY: the caller's promise.
    let (sets, mask) = (Sets { count, words }, unsafe { mask.as_ref() });
    serve(span.filter(|_| sets.names_ours()), real, |section, span| {
        let deadline = clock::after(span);
        let outcome = wait::select::select(section, &sets, span, mask);
        time_left(clock::until(deadline));
        outcome
    })
}

/// # Safety
/// As epoll_pwait.
pub unsafe fn epoll_with(
    fd: c_int,
    events: *mut epoll_event,
    room: c_int,
    span: Option<Nanos>,
    mask: *const sigset_t,
    real: impl Fn() -> c_int,
) -> c_int {
    let valid = table::is_epoll(fd) && !events.is_null() && (1..TOO_MANY as c_int).contains(&room);
    serve(span.filter(|_| valid), real, |section, span| {
        // SAFETY: the caller's promise.
        let (events, mask) =
            unsafe { (slice::from_raw_parts_mut(events, room as usize), mask.as_ref()) };
        let set = table::epoll(fd).ok_or(crate::sys::Errno::BADF)?;
        wait::epoll::wait(
            section,
            &set,
            events,
            span,
            span != NEVER && !span.is_multiple_of(MILLISECOND),
            mask,
        )
    })
}
