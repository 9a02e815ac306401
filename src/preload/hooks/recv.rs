//! The read and recv families.

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};

use libc::{iovec, mmsghdr, msghdr, off_t, sockaddr, socklen_t, timespec};
use rsrust_os::linux::{Linux, raw};
use rsrust_os::{Buffers, Clock, Errno, Result, time};
use rsrust_readiness::blocking::{self, young};

use super::readiness::span_of;
use super::send::each_message;
use super::vectors::{self, message_flags};
use super::{control_data, inheritance, memory, transfer, transfer_while_young};
use crate::table;

hooks! {
    real, next;

    fn read(fd: c_int, buffer: *mut c_void, len: usize) -> isize {
        if len == 0 || table::is_unknown(fd) {
            real()
        } else {
            // SAFETY: the program's own buffer.
            unsafe { receive(fd, &Buffers::one(buffer, len), 0, real, || Ok(())) }
        }
    }

    fn readv(fd: c_int, parts: *const iovec, count: c_int) -> isize {
        // SAFETY: the program's own buffers.
        unsafe { receive_vector(fd, parts, count as usize, 0, real) }
    }

    fn preadv2(fd: c_int, parts: *const iovec, count: c_int, offset: off_t, flags: c_int) -> isize {
        // SAFETY: the program's own buffers.
        unsafe { read_with_flags(fd, parts, count as usize, offset, flags, real) }
    }

    fn preadv64v2(
        fd: c_int,
        parts: *const iovec,
        count: c_int,
        offset: off_t,
        flags: c_int,
    ) -> isize {
        // SAFETY: the same function by another name.
        unsafe { preadv2::hook(fd, parts, count, offset, flags) }
    }

    fn recv(fd: c_int, buffer: *mut c_void, len: usize, flags: c_int) -> isize {
        // SAFETY: the program's own buffer.
        unsafe { receive(fd, &Buffers::one(buffer, len), flags, real, || Ok(())) }
    }

    fn recvfrom(
        fd: c_int,
        buffer: *mut c_void,
        len: usize,
        flags: c_int,
        from: *mut sockaddr,
        from_len: *mut socklen_t,
    ) -> isize {
        // SAFETY: the program's own buffers. TCP names no sender, and the kernel looks at the room
        // for one only after it has taken the bytes.
        unsafe {
            let no_sender = || match memory::read(from_len.cast::<c_int>()) {
                _ if from.is_null() => Ok(()),
                None => Err(Errno::FAULT),
                Some(..0) => Err(Errno::INVAL),
                Some(_) if memory::write(from_len, 0) => Ok(()),
                Some(_) => Err(Errno::FAULT),
            };
            receive(fd, &Buffers::one(buffer, len), flags, real, no_sender)
        }
    }

    fn recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> isize {
        if table::socket(fd).is_none() {
            let received = real();
            // SAFETY: the program's own message, which the kernel has filled in.
            unsafe {
                if received >= 0 && control_data::has_control_data(&*message) {
                    inheritance::after_receive(&*message);
                }
            }
            return received;
        } else if !memory::is_plausible(message) {
            return real();
        }
        // SAFETY: the program's own message. TCP names no sender.
        unsafe {
            let parts = vectors::parts((*message).msg_iov, (*message).msg_iovlen);
            let Some(parts) = parts.filter(|_| vectors::is_message(&*message, flags)) else {
                return real();
            };
            let counts_unread = control_data::before_receive(fd, (*message).msg_controllen > 0);
            let bare = || {
                if !memory::write(&raw mut (*message).msg_flags, flags & libc::MSG_CMSG_CLOEXEC) {
                    return Err(Errno::FAULT);
                }
                if !(*message).msg_name.is_null() {
                    (*message).msg_namelen = 0;
                }
                if counts_unread {
                    control_data::add_unread(fd, &mut *message);
                } else {
                    (*message).msg_controllen = 0;
                }
                Ok(())
            };
            // Unlike readv, it waits for bytes even with no room for them.
            receive(fd, parts, flags, real, bare)
        }
    }

    fn recvmmsg(
        fd: c_int,
        messages: *mut mmsghdr,
        count: c_uint,
        flags: c_int,
        timeout: *mut timespec,
    ) -> c_int {
        // SAFETY: the program's own time-out.
        let Some(span) = table::socket(fd).and_then(|_| unsafe { span_of(timeout) }) else {
            return real();
        };
        let deadline = Linux::after(span);
        // SAFETY: the program's own messages and time-out.
        unsafe {
            each_message(fd, messages, count, |fd, index, message| {
                let hurry = index > 0 && flags & libc::MSG_WAITFORONE != 0;
                let flags =
                    flags & !libc::MSG_WAITFORONE | if hurry { libc::MSG_DONTWAIT } else { 0 };
                let received = recvmsg::hook(fd, message, flags);
                let left = Linux::until(deadline);
                if !timeout.is_null() {
                    memory::write(timeout, time::to_timespec(left));
                }
                (received, left > 0)
            })
        }
    }

    fn __read_chk(fd: c_int, buffer: *mut c_void, len: usize, room: usize) -> isize {
        // SAFETY: the program's own buffer. libc reports an overflow.
        if len > room { real() } else { unsafe { read::hook(fd, buffer, len) } }
    }

    fn __recv_chk(fd: c_int, buffer: *mut c_void, len: usize, room: usize, flags: c_int) -> isize {
        // SAFETY: as above.
        if len > room { real() } else { unsafe { recv::hook(fd, buffer, len, flags) } }
    }

    fn __recvfrom_chk(
        fd: c_int,
        buffer: *mut c_void,
        len: usize,
        room: usize,
        flags: c_int,
        from: *mut sockaddr,
        from_len: *mut socklen_t,
    ) -> isize {
        if len > room {
            real()
        } else {
            // SAFETY: as above.
            unsafe { recvfrom::hook(fd, buffer, len, flags, from, from_len) }
        }
    }
}

/// # Safety
/// As preadv2.
pub unsafe fn read_with_flags(
    fd: c_int,
    parts: *const iovec,
    count: usize,
    offset: off_t,
    flags: c_int,
    real: impl Fn() -> isize,
) -> isize {
    match message_flags(fd, offset, flags) {
        // SAFETY: the caller's promise.
        Some(flags) => unsafe { receive_vector(fd, parts, count, flags, real) },
        None => real(),
    }
}

/// # Safety
/// As readv.
#[inline]
unsafe fn receive_vector(
    fd: c_int,
    parts: *const iovec,
    count: usize,
    flags: c_int,
    real: impl Fn() -> isize,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        match table::socket(fd).and_then(|_| vectors::parts(parts, count)) {
            Some(parts) if parts.iter().any(|part| part.iov_len > 0) => {
                receive(fd, parts, flags, real, || Ok(()))
            }
            _ => real(),
        }
    }
}

/// `served` runs after a success that was not the real call's.
///
/// # Safety
/// The parts must be writable.
#[inline(always)]
unsafe fn receive(
    fd: c_int,
    parts: &[iovec],
    flags: c_int,
    real: impl Fn() -> isize,
    served: impl Fn() -> Result<()>,
) -> isize {
    let (len, real) = (vectors::total_len(parts), &real);
    transfer_while_young(fd, move |caller, id| {
        young::recv(caller, id, len, flags, || raw::outcome(real()))
    })
    // SAFETY: the caller's promise.
    .unwrap_or_else(|| unsafe { receive_otherwise(fd, parts, flags, real, served) })
}

/// # Safety
/// As [`receive`].
#[inline(never)]
unsafe fn receive_otherwise(
    fd: c_int,
    parts: &[iovec],
    flags: c_int,
    real: impl Fn() -> isize,
    served: impl Fn() -> Result<()>,
) -> isize {
    transfer(fd, &real, |caller, id| {
        let was_real = Cell::new(false);
        let real = || {
            was_real.set(true);
            raw::outcome(real())
        };
        if flags & (libc::MSG_OOB | libc::MSG_ERRQUEUE) != 0 {
            return real();
        }
        let discarding = flags & libc::MSG_TRUNC != 0;
        let mut into = match discarding {
            true => Buffers::counting(vectors::total_len(parts)),
            // SAFETY: the caller's promise.
            false => unsafe { Buffers::new(parts) }?,
        };
        let received = blocking::recv(caller, id, &mut into, flags, Some(&real))?;
        let len = into.outcome(received)?;
        if was_real.get() { Ok(len) } else { served().map(|()| len) }
    })
}
