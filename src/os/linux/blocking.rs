//! Calls that may sleep. They go through libc, so that they are cancellation points.

use std::ffi::{c_int, c_void};
use std::os::fd::RawFd;
use std::ptr;

use libc::{epoll_event, msghdr, nfds_t, pollfd, sigset_t, timespec};
use once_cell::sync::Lazy;
use redhook::ld_preload::dlsym_next;

use super::raw::outcome;
use crate::time::{self, NEVER, Nanos};
use crate::{Buffers, Mask, Result};

struct Libc {
    recv: unsafe extern "C" fn(c_int, *mut c_void, usize, c_int) -> isize,
    recvmsg: unsafe extern "C" fn(c_int, *mut msghdr, c_int) -> isize,
    sendmsg: unsafe extern "C" fn(c_int, *const msghdr, c_int) -> isize,
    ppoll: unsafe extern "C" fn(*mut pollfd, nfds_t, *const timespec, *const sigset_t) -> c_int,
    epoll_pwait:
        unsafe extern "C" fn(c_int, *mut epoll_event, c_int, c_int, *const sigset_t) -> c_int,
}

#[allow(clippy::missing_transmute_annotations)]
// SAFETY: every glibc has these functions, with the types above.
static LIBC: Lazy<Libc> = Lazy::new(|| unsafe {
    Libc {
        recv: std::mem::transmute(dlsym_next("recv\0")),
        recvmsg: std::mem::transmute(dlsym_next("recvmsg\0")),
        sendmsg: std::mem::transmute(dlsym_next("sendmsg\0")),
        ppoll: std::mem::transmute(dlsym_next("ppoll\0")),
        epoll_pwait: std::mem::transmute(dlsym_next("epoll_pwait\0")),
    }
});

/// Looks the functions up now, because dlsym is not safe in a signal handler.
pub fn resolve() {
    Lazy::force(&LIBC);
}

/// Waits, as a blocking recv would, until TCP has bytes. Returns how many, up to `limit`.
pub(super) fn peek(fd: RawFd, limit: usize) -> Result<usize> {
    // SAFETY: under MSG_TRUNC, TCP writes nothing.
    outcome(unsafe { (LIBC.recv)(fd, ptr::null_mut(), limit, libc::MSG_PEEK | libc::MSG_TRUNC) })
}

/// Returns the outcome, and how many bytes were asked for.
pub(super) fn recv(
    fd: RawFd,
    into: &Buffers<'_>,
    limit: usize,
    flags: c_int,
) -> (Result<usize>, usize) {
    into.with_message(limit, |message, len| {
        // SAFETY: the message describes memory that `Buffers` vouches for.
        (outcome(unsafe { (LIBC.recvmsg)(fd, message, flags) }), len)
    })
}

/// Returns the outcome, and how many bytes were offered.
pub(super) fn send(
    fd: RawFd,
    from: &Buffers<'_>,
    limit: usize,
    flags: c_int,
) -> (Result<usize>, usize) {
    from.with_message(limit, |message, len| {
        // SAFETY: the message describes memory that `Buffers` vouches for.
        (outcome(unsafe { (LIBC.sendmsg)(fd, message, flags) }), len)
    })
}

pub(super) fn poll(entries: &mut [pollfd], span: Nanos, mask: Mask<'_>) -> Result<usize> {
    let time = time::to_timespec(span);
    let time = if span == NEVER { ptr::null() } else { &raw const time };
    // SAFETY: the pointer and the count describe one slice; the others are valid or null.
    outcome(unsafe {
        (LIBC.ppoll)(entries.as_mut_ptr(), entries.len() as nfds_t, time, pointer(mask))
    } as isize)
}

/// `span` is rounded up to whole milliseconds.
pub(super) fn epoll_wait(
    set: RawFd,
    events: &mut [epoll_event],
    span: Nanos,
    mask: Mask<'_>,
) -> Result<usize> {
    let (count, time) = (events.len() as c_int, time::milliseconds(span));
    // SAFETY: as above.
    outcome(unsafe { (LIBC.epoll_pwait)(set, events.as_mut_ptr(), count, time, pointer(mask)) }
        as isize)
}

fn pointer(mask: Mask<'_>) -> *const sigset_t {
    mask.map_or(ptr::null(), ptr::from_ref)
}
