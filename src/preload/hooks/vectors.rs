//! The kernel's checks of a vector or a message. A call that fails one moves no byte, so it is
//! left to the kernel, which names the error.

use std::ffi::{c_int, c_void};

use libc::{iovec, msghdr, off_t, socklen_t};
use rsrust_os::linux::nowait;
use rsrust_status::Reason;

use super::memory::{is_plausible, is_readable};
use super::pin;
use crate::table;

/// `MSG_CMSG_COMPAT`, which only the kernel's 32-bit entry points may set.
const KERNELS_OWN: c_int = c_int::MIN;
/// The flags of preadv2 and pwritev2 that a socket accepts and ignores.
const IGNORED: c_int = libc::RWF_HIPRI | libc::RWF_DSYNC | libc::RWF_SYNC | libc::RWF_APPEND;

/// # Safety
/// The entries must last for `'a`.
#[inline]
pub unsafe fn parts<'a>(first: *const iovec, count: usize) -> Option<&'a [iovec]> {
    match count {
        0 => Some(&[]),
        _ if count > libc::UIO_MAXIOV as usize || !is_readable(first, count) => None,
        // SAFETY: the caller's promise.
        _ => Some(unsafe { std::slice::from_raw_parts(first, count) }),
    }
}

#[inline(always)]
pub fn total_len(parts: &[iovec]) -> usize {
    parts.iter().fold(0, |len, part| part.iov_len.saturating_add(len))
}

pub fn is_address(address: *const c_void, len: socklen_t) -> bool {
    len == 0
        || len as usize <= size_of::<libc::sockaddr_storage>() && is_readable(address, len as usize)
}

#[inline]
pub fn is_message(message: &msghdr, flags: c_int) -> bool {
    flags & KERNELS_OWN == 0 && (message.msg_name.is_null() || message.msg_namelen as c_int >= 0)
}

#[inline]
pub fn is_sendable(message: &msghdr, flags: c_int) -> bool {
    let msghdr { msg_name, msg_namelen, msg_control, msg_controllen, .. } = *message;
    is_message(message, flags)
        && (msg_name.is_null() || msg_namelen == 0 || is_plausible(msg_name))
        && (msg_controllen == 0
            || msg_controllen <= c_int::MAX as usize && is_readable(msg_control, msg_controllen))
}

/// The message flags that match those of preadv2 and pwritev2, or `None` if the call is the kernel's.
pub fn message_flags(fd: c_int, offset: off_t, flags: c_int) -> Option<c_int> {
    match flags & !IGNORED {
        _ if offset != -1 => None,
        0 => Some(0),
        libc::RWF_NOWAIT => {
            (table::is_tracked(fd) && nowait::sockets_take_nowait()).then_some(libc::MSG_DONTWAIT)
        }
        // Each version of Linux accepts more of the others.
        _ => {
            pin::because(fd, Reason::Unsupported);
            None
        }
    }
}
