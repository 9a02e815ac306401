//! poll and epoll, in the program's own terms: libc's types and flag bits.

use std::ffi::c_int;
use std::os::fd::RawFd;

use libc::{epoll_event, pollfd};

use super::raw::{self, syscall};
use super::{Linux, arch, blocking};
use crate::time::Nanos;
use crate::{Mask, Result, Waits};

impl Waits for Linux {
    #[inline]
    fn poll(entries: &mut [pollfd], span: Nanos) -> Result<usize> {
        raw::decode(arch::poll(entries, span))
    }

    #[inline]
    fn blocking_poll(entries: &mut [pollfd], span: Nanos, mask: Mask<'_>) -> Result<usize> {
        blocking::poll(entries, span, mask)
    }

    fn epoll_control(
        set: RawFd,
        operation: c_int,
        fd: RawFd,
        events: u32,
        data: u64,
    ) -> Result<()> {
        let event = epoll_event { events, u64: data };
        let args = [set as usize, operation as usize, fd as usize, &raw const event as usize];
        // SAFETY: the event outlives the call.
        unsafe { syscall(libc::SYS_epoll_ctl, args) }.map(drop)
    }

    #[inline]
    fn epoll_take(set: RawFd, events: &mut [epoll_event]) -> Result<usize> {
        let args = [set as usize, events.as_mut_ptr() as usize, events.len()];
        // SAFETY: the pointer and the count describe one slice. The time-out and any mask are 0.
        unsafe { syscall(arch::EPOLL_WAIT, args) }
    }

    #[inline]
    fn blocking_epoll_wait(
        set: RawFd,
        events: &mut [epoll_event],
        span: Nanos,
        mask: Mask<'_>,
    ) -> Result<usize> {
        blocking::epoll_wait(set, events, span, mask)
    }
}
