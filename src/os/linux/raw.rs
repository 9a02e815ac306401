//! errno, and the system calls that rustix does not offer in the form we need.

use std::os::fd::{BorrowedFd, RawFd};

use super::arch;
use crate::{Errno, Result};

/// # Safety
/// The arguments must be what the kernel expects for `number`.
#[inline]
pub unsafe fn syscall<const N: usize>(number: libc::c_long, args: [usize; N]) -> Result<usize> {
    let args = std::array::from_fn(|index| args.get(index).copied().unwrap_or(0));
    // SAFETY: the caller's promise.
    decode(unsafe { arch::syscall(number, args) })
}

#[inline]
pub(super) fn decode(result: isize) -> Result<usize> {
    match result {
        result @ -4095..0 => Err(Errno::from_raw_os_error(-result as i32)),
        result => Ok(result as usize),
    }
}

/// Borrows one of the program's descriptors for a system call.
#[inline]
pub fn borrow(fd: RawFd) -> BorrowedFd<'static> {
    // SAFETY: the program may have closed the number, but then the call only fails. The value
    // -1, which the type excludes, is turned into another that is never open.
    unsafe { BorrowedFd::borrow_raw(if fd < 0 { RawFd::MAX } else { fd }) }
}

/// Reads the outcome of a libc call that has just returned `value`.
#[inline]
pub fn outcome(value: isize) -> Result<usize> {
    usize::try_from(value).map_err(|_| Errno::from_raw_os_error(errno().clamp(1, 4095)))
}

#[inline]
pub fn errno() -> i32 {
    // SAFETY: the location is valid for the life of the thread.
    unsafe { *libc::__errno_location() }
}

#[inline]
pub fn set_errno(value: i32) {
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = value }
}

#[inline]
pub fn process_id() -> i32 {
    rustix::process::getpid().as_raw_nonzero().get()
}

pub fn thread_id() -> i32 {
    rustix::thread::gettid().as_raw_nonzero().get()
}

/// Closes a descriptor that no `OwnedFd` holds.
pub fn close_fd(fd: RawFd) {
    // SAFETY: no memory is passed.
    let _ = unsafe { syscall(libc::SYS_close, [fd as usize]) };
}

pub fn close_range(first: u32, last: u32, flags: u32) -> Result<()> {
    // SAFETY: no memory is passed.
    unsafe { syscall(libc::SYS_close_range, [first, last, flags].map(|arg| arg as usize)) }
        .map(drop)
}

/// Makes `target` another name for `source`.
pub(super) fn dup3(source: RawFd, target: RawFd, close_on_exec: bool) -> Result<()> {
    let flags = if close_on_exec { libc::O_CLOEXEC } else { 0 };
    // SAFETY: no memory is passed.
    unsafe { syscall(libc::SYS_dup3, [source, target, flags].map(|arg| arg as usize)) }.map(drop)
}

/// New memory that can be read and written.
pub(super) fn map(len: usize, flags: rustix::mm::MapFlags) -> Result<*mut u8> {
    let access = rustix::mm::ProtFlags::READ | rustix::mm::ProtFlags::WRITE;
    // SAFETY: a new mapping at an address of the kernel's choice.
    unsafe { rustix::mm::mmap_anonymous(std::ptr::null_mut(), len, access, flags) }
        .map(<*mut _>::cast)
}
