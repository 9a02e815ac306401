//! epoll.

use std::ffi::c_int;
use std::slice;

use libc::{epoll_event, sigset_t, timespec};
use rsrust_os::linux::guard::HookGuard;
use rsrust_os::linux::raw;
use rsrust_os::linux::signals::SET_SIZE;
use rsrust_os::time::{self, NEVER, Nanos};
use rsrust_os::{Errno, PAGE};
use rsrust_readiness::epoll::{Control, Request, control, wait};

use super::pin;
use super::readiness::{TOO_MANY, from_milliseconds, is_mask, ppoll, serve, span_of};
use super::{finish, int_outcome, memory, to_libc, with_new_process};
use crate::{state, table};

hooks! {
    real, next;

    fn epoll_create(size: c_int) -> c_int {
        new_set(real())
    }

    fn epoll_create1(flags: c_int) -> c_int {
        new_set(real())
    }

    fn epoll_ctl(set: c_int, operation: c_int, fd: c_int, event: *mut epoll_event) -> c_int {
        let concerns_us = |_: &_| table::affects_waits(fd) || table::is_epoll(set);
        let Some(process) = state::process().filter(concerns_us) else { return real() };
        let Some(guard) = HookGuard::enter() else { return real() };
        let event = if operation == libc::EPOLL_CTL_DEL {
            None
        } else {
            // SAFETY: the program's own event, which a deletion does not read.
            unsafe { memory::read(event) }
        };
        let call = Control { set, operation, fd, event };
        if let Some(outcome) = control(process, call, || int_outcome(real())) {
            return finish(guard, outcome) as c_int;
        }
        drop(guard);
        // We did not see the set being made, so we may not see it being waited on.
        pin::unseen(fd);
        real()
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
        to_libc(unsafe { raw::syscall(libc::SYS_epoll_pwait2, arguments) }) as c_int
    }
}

fn new_set(fd: c_int) -> c_int {
    if fd >= 0 {
        with_new_process(|process| rsrust_process::descriptors::add_epoll(process, fd));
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
    let valid = table::is_epoll(fd) && is_mask(mask) && (1..TOO_MANY as c_int).contains(&room);
    let Some(span) = span.filter(|_| valid) else { return real() };
    let room = usable_room(events, room as usize);
    if room == 0 {
        // SAFETY: the caller's promise.
        return unsafe { wait_with_no_room(fd, span, mask) };
    }
    serve(Some(span), &real, |caller, span| {
        // SAFETY: the caller's promise.
        let (events, mask) = unsafe { (slice::from_raw_parts_mut(events, room), mask.as_ref()) };
        let set = caller.registry.table().epoll(fd).ok_or(Errno::BADF)?;
        let real = &|events: &mut [epoll_event]| {
            // The real call writes to them.
            events.as_mut_ptr().expose_provenance();
            int_outcome(real())
        };
        wait(caller, &set, events, Request { span, mask, real })
    })
}

/// Only the first page's worth is tried: an array may have hundreds, and a wait seldom fills one.
#[inline]
fn usable_room(events: *mut epoll_event, room: usize) -> usize {
    let tried = room.min(PAGE / size_of::<epoll_event>());
    if memory::is_writable(events, tried) {
        return room;
    }
    let in_first_page = (PAGE - events.addr() % PAGE) / size_of::<epoll_event>();
    if memory::is_writable(events, 1) { in_first_page } else { 0 }
}

/// The kernel fails only once it has an event to tell, and keeps that for the next wait.
///
/// # Safety
/// As epoll_pwait.
#[cold]
unsafe fn wait_with_no_room(fd: c_int, span: Nanos, mask: *const sigset_t) -> c_int {
    let mut set = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    let time = time::to_timespec(span);
    let time = if span == NEVER { std::ptr::null() } else { &raw const time };
    // SAFETY: the caller's promise, and the rest is ours.
    match unsafe { ppoll::hook(&mut set, 1, time, mask) } {
        1 => to_libc(Err(Errno::FAULT)) as c_int,
        result => result,
    }
}
