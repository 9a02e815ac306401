//! epoll in the program's own terms: libc's event type and flag bits.

use std::ffi::c_int;
use std::os::fd::RawFd;

use libc::epoll_event;

use super::Result;
use super::raw::syscall;

pub fn control(set: RawFd, operation: c_int, fd: RawFd, events: u32, data: u64) -> Result<()> {
    let event = epoll_event { events, u64: data };
    let args = [set as usize, operation as usize, fd as usize, &raw const event as usize];
    // SAFETY: the event outlives the call.
    unsafe { syscall(libc::SYS_epoll_ctl, args) }.map(drop)
}

/// Takes the events that are ready now.
pub fn take(set: RawFd, events: &mut [epoll_event]) -> Result<usize> {
    // SAFETY: the pointer and the count describe one slice.
    unsafe {
        syscall(libc::SYS_epoll_wait, [set as usize, events.as_mut_ptr() as usize, events.len(), 0])
    }
}
