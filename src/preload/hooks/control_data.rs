//! The control data of messages.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::{cmsghdr, msghdr};
use rsrust_socket::{ControlData, TCP_INQ};
use rsrust_status::Reason;

use super::pin;
use super::{memory, with_lane, with_process};
use crate::{state, table};

/// Spares other programs the question whether a receive with no room must say MSG_CTRUNC.
static CONTROL_DATA_WANTED: AtomicBool = AtomicBool::new(false);

/// Sockets that are passed on leave our sight, and control data on TCP needs the kernel.
///
/// # Safety
/// The message's control data must be readable.
#[inline]
pub unsafe fn before_send(fd: c_int, message: &msghdr) {
    if has_control_data(message) {
        leave_to_kernel(fd);
        // SAFETY: the caller's promise.
        unsafe { passed(message) }.for_each(|fd| pin::because(fd, Reason::Passed));
    }
}

#[inline]
pub fn has_control_data(message: &msghdr) -> bool {
    message.msg_controllen >= size_of::<cmsghdr>()
        && memory::is_readable(message.msg_control, message.msg_controllen)
}

/// The descriptors in a message.
///
/// # Safety
/// It must [have control data](has_control_data), which must be readable.
pub unsafe fn passed(message: &msghdr) -> impl Iterator<Item = c_int> {
    // SAFETY: the caller's promise.
    let mut rest = unsafe {
        std::slice::from_raw_parts(message.msg_control.cast::<u8>(), message.msg_controllen)
    };
    let records = std::iter::from_fn(move || {
        let (header, body) = rest.split_first_chunk::<{ size_of::<cmsghdr>() }>()?;
        // SAFETY: any bytes of this length are a valid header.
        let header = unsafe { header.as_ptr().cast::<cmsghdr>().read_unaligned() };
        let data = body.get(..header.cmsg_len.checked_sub(size_of_val(&header))?)?;
        rest = body.get(data.len().next_multiple_of(size_of::<usize>())..).unwrap_or_default();
        Some(((header.cmsg_level, header.cmsg_type), data))
    });
    let rights = records.filter(|(kind, _)| *kind == (libc::SOL_SOCKET, libc::SCM_RIGHTS));
    rights.flat_map(|(_, data)| data.as_chunks().0).map(|bytes| c_int::from_ne_bytes(*bytes))
}

pub fn leave_to_kernel(fd: c_int) {
    if let Some(id) = table::socket(fd) {
        with_process(|process| rsrust_process::hand_over::sends(process, id, Reason::Unsupported));
    }
}

/// Returns whether we must say how much is left to read.
#[inline]
pub fn before_receive(fd: c_int, has_room: bool) -> bool {
    let wanted = CONTROL_DATA_WANTED.load(Relaxed) || has_room;
    match wanted.then(|| with_lane(fd, |socket| socket.options().control_data())).flatten() {
        Some(ControlData::Timestamps) if has_room => pin::because(fd, Reason::Unsupported),
        Some(ControlData::Unread) => return true,
        _ => {}
    }
    false
}

pub fn note_option(level: c_int, name: c_int) {
    if (level, name) == (libc::SOL_TCP, TCP_INQ) {
        CONTROL_DATA_WANTED.store(true, Relaxed);
    }
}

/// Writes TCP_INQ's control message, as much of it as fits. Call inside the receive's guard.
///
/// # Safety
/// The message's room for control data must be writable.
#[inline(never)]
pub unsafe fn add_unread(fd: c_int, message: &mut msghdr) {
    #[repr(C)]
    struct Unread(cmsghdr, c_int);
    const WHOLE: usize = size_of::<cmsghdr>() + size_of::<c_int>();

    let fits = message.msg_controllen >= size_of::<cmsghdr>()
        && memory::is_writable(message.msg_control, message.msg_controllen.min(WHOLE));
    let room = if fits { message.msg_controllen } else { 0 };
    let conn = state::process().and_then(|process| process.claim(process.table().socket(fd)?));
    let unread = conn.map_or(0, |mut conn| conn.socket().reader().left_after_receive());
    let header =
        cmsghdr { cmsg_len: WHOLE.min(room), cmsg_level: libc::SOL_TCP, cmsg_type: TCP_INQ };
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
