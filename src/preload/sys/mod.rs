//! Wrappers of libc and the kernel.
//!
//! Our own system calls go straight to the kernel, so they never re-enter a hook, touch errno or
//! act on a cancellation. Only [`blocking`] goes through libc, because it must do the last.

pub mod allocator;
mod arch;
pub mod blocking;
pub mod buffers;
pub mod clock;
pub mod elf;
pub mod epoll;
pub mod io_uring;
pub mod process;
pub mod raw;
pub mod section;
pub mod shared;
pub mod signals;
pub mod stdio;
pub mod tcp;
pub mod thread;

use std::os::fd::{BorrowedFd, RawFd};

pub use rustix::io::Errno;

pub type Result<T> = std::result::Result<T, Errno>;

/// Borrows one of the program's descriptors for a system call.
pub fn borrow(fd: RawFd) -> BorrowedFd<'static> {
    // SAFETY: the program may have closed the number, but then the call only fails. The value
    // -1, which the type excludes, is turned into another that is never open.
    unsafe { BorrowedFd::borrow_raw(if fd < 0 { RawFd::MAX } else { fd }) }
}

/// Reads the outcome of a libc call that has just returned `value`.
pub fn outcome(value: isize) -> Result<usize> {
    usize::try_from(value).map_err(|_| Errno::from_raw_os_error(errno().clamp(1, 4095)))
}

pub fn errno() -> i32 {
    // SAFETY: the location is valid for the life of the thread.
    unsafe { *libc::__errno_location() }
}

pub fn set_errno(value: i32) {
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = value }
}

/// Makes `target` another name for `source`, as dup3 does.
pub fn replace_fd(source: RawFd, target: RawFd, cloexec: bool) -> Result<()> {
    let flags = if cloexec { libc::O_CLOEXEC } else { 0 };
    // SAFETY: no memory is passed.
    unsafe { raw::syscall(libc::SYS_dup3, [source as usize, target as usize, flags as usize]) }
        .map(drop)
}

/// Closes a descriptor that no `OwnedFd` holds.
pub fn close_fd(fd: RawFd) {
    // SAFETY: no memory is passed.
    let _ = unsafe { raw::syscall(libc::SYS_close, [fd as usize]) };
}

pub fn close_range(first: u32, last: u32, flags: u32) -> Result<()> {
    // SAFETY: no memory is passed.
    unsafe { raw::syscall(libc::SYS_close_range, [first, last, flags].map(|arg| arg as usize)) }
        .map(drop)
}

/// Which of `events`, and of the error events, `fd` has now.
pub fn poll_now(fd: RawFd, events: i16) -> i16 {
    let mut entry = [libc::pollfd { fd, events, revents: 0 }];
    let _ = poll(&mut entry, 0);
    entry[0].revents
}

/// A poll that is no cancellation point. A negative time-out waits for ever.
pub fn poll(entries: &mut [libc::pollfd], milliseconds: i32) -> Result<usize> {
    let args = [entries.as_mut_ptr() as usize, entries.len(), milliseconds as usize];
    // SAFETY: the pointer and the count describe one slice.
    unsafe { raw::syscall(libc::SYS_poll, args) }
}
