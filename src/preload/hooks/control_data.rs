//! The control data of messages.

use std::ffi::c_int;

use libc::msghdr;
use rsrust_socket::{ControlData, TCP_INQ};
use rsrust_status::Reason;

use super::bypass::pin;
use super::{memory, note, with_lane};
use crate::{state, table};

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
    if let Some(id) = table::socket(fd) {
        note(|process| rsrust_process::hand_over::sends(process, id, Reason::Unsupported));
    }
}

/// The program has room for control data. Returns whether we must say how much is left to read.
#[inline(never)]
pub fn before_receive(fd: c_int) -> bool {
    let wanted = with_lane(fd, |socket| socket.options().control_data());
    if wanted == Some(ControlData::Timestamps) {
        pin::because(fd, Reason::Unsupported);
    }
    wanted == Some(ControlData::Unread)
}

/// Writes TCP_INQ's control message, as much of it as fits. Call inside the receive's guard.
///
/// # Safety
/// The message's room for control data must be writable.
#[inline(never)]
pub unsafe fn add_unread(fd: c_int, message: &mut msghdr) {
    #[repr(C)]
    struct Unread(libc::cmsghdr, c_int);
    const WHOLE: usize = size_of::<libc::cmsghdr>() + size_of::<c_int>();

    let fits = memory::is_plausible(message.msg_control)
        && message.msg_controllen >= size_of::<libc::cmsghdr>();
    let room = if fits { message.msg_controllen } else { 0 };
    let conn = state::process().and_then(|process| process.claim(process.table().socket(fd)?));
    let unread = conn.map_or(0, |mut conn| conn.socket().reader().left_after_receive());
    let header =
        libc::cmsghdr { cmsg_len: WHOLE.min(room), cmsg_level: libc::SOL_TCP, cmsg_type: TCP_INQ };
    let record = Unread(header, unread as c_int);
    if fits {
        // SAFETY: the caller's promise, and no more than the room is written.
        unsafe {
            message.msg_control.cast::<u8>().copy_from((&raw const record).cast(), header.cmsg_len)
        };
    }
    message.msg_flags |= if room < WHOLE { libc::MSG_CTRUNC } else { 0 };
    message.msg_controllen = size_of::<Unread>().min(room);
}
