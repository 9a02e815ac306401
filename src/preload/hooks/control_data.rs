//! The control data of a message that is about to be sent.

use std::ffi::c_int;

use libc::msghdr;
use rsrust_status::Reason;

use super::bypass::pin;
use super::{memory, note};
use crate::sockets::descriptors::table;

/// Sockets that are passed on leave our sight, and control data on TCP needs the kernel.
///
/// # Safety
/// The message's control data must be readable.
pub unsafe fn before_send(fd: c_int, message: &msghdr) {
    if message.msg_controllen < size_of::<libc::cmsghdr>()
        || !memory::is_plausible(message.msg_control)
    {
        return;
    }
    leave_to_kernel(fd);
    // SAFETY: the caller's promise.
    let mut rest = unsafe {
        std::slice::from_raw_parts(message.msg_control.cast::<u8>(), message.msg_controllen)
    };
    while let Some((header, body)) = rest.split_first_chunk::<{ size_of::<libc::cmsghdr>() }>() {
        // SAFETY: any bytes of this length are a valid header.
        let header = unsafe { header.as_ptr().cast::<libc::cmsghdr>().read_unaligned() };
        let Some(data) =
            header.cmsg_len.checked_sub(size_of_val(&header)).and_then(|len| body.get(..len))
        else {
            return;
        };
        if (header.cmsg_level, header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
            let passed = data.as_chunks().0.iter().map(|bytes| c_int::from_ne_bytes(*bytes));
            passed.for_each(|fd| pin::because(fd, Reason::Passed));
        }
        rest = body.get(data.len().next_multiple_of(size_of::<usize>())..).unwrap_or_default();
    }
}

pub fn leave_to_kernel(fd: c_int) {
    if let Some(handle) = table::socket(fd) {
        note(|| handle.claim().map(|mut conn| conn.pin_now(Reason::Unsupported)));
    }
}
