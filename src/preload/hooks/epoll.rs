//! epoll.

use std::ffi::c_int;
use std::slice;

use libc::{epoll_event, sigset_t, timespec};

use super::readiness::{TOO_MANY, from_milliseconds, is_mask, serve, span_of};
use super::{finish, int_outcome, memory, note, to_libc};
use crate::sockets::descriptors::{self, table};
use crate::sockets::wait;
use crate::sys::clock::{MILLISECOND, NEVER, Nanos};
use crate::sys::section::Section;
use crate::sys::signals::SET_SIZE;
use crate::{runtime, sys};

hooks! {
    real, next;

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
            unsafe { memory::read(event) }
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
    } else {
        let arguments = [set as _, events as _, room as _, timeout as _, mask as _, SET_SIZE];
        // SAFETY: the program's own arguments.
        to_libc(unsafe { sys::raw::syscall(libc::SYS_epoll_pwait2, arguments) }) as c_int
    }
}

fn new_set(fd: c_int) -> c_int {
    if fd >= 0 {
        note(|| descriptors::add_epoll(fd));
    }
    fd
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
    let valid = table::is_epoll(fd)
        && memory::is_plausible(events)
        && is_mask(mask)
        && (1..TOO_MANY as c_int).contains(&room);
    serve(span.filter(|_| valid), real, |section, span| {
        // SAFETY: the caller's promise.
        let (events, mask) =
            unsafe { (slice::from_raw_parts_mut(events, room as usize), mask.as_ref()) };
        let set = table::epoll(fd).ok_or(sys::Errno::BADF)?;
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
