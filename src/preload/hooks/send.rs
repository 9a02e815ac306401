//! The write and send families.

use std::ffi::{c_int, c_uint, c_void};

use libc::{iovec, mmsghdr, msghdr, off_t, sockaddr, socklen_t};
use rsrust_os::linux::raw;
use rsrust_os::{Buffers, Errno};
use rsrust_readiness::blocking::{self, young};

use super::control_data::{self, leave_to_kernel};
use super::vectors::{self, message_flags};
use super::{memory, to_libc, transfer, transfer_while_young, with_process};
use crate::{state, table};

/// Flags whose effect only the kernel can give.
const NEEDS_KERNEL: c_int = libc::MSG_OOB | libc::MSG_ZEROCOPY | libc::MSG_FASTOPEN;

hooks! {
    real, next;

    fn write(fd: c_int, buffer: *const c_void, len: usize) -> isize {
        if table::is_unknown(fd) {
            real()
        } else {
            // SAFETY: the program's own buffer.
            unsafe { transmit(fd, &Buffers::one(buffer, len), 0, real) }
        }
    }

    fn writev(fd: c_int, parts: *const iovec, count: c_int) -> isize {
        // SAFETY: the program's own buffers.
        unsafe { transmit_vector(fd, parts, count as usize, 0, real) }
    }

    fn pwritev2(
        fd: c_int,
        parts: *const iovec,
        count: c_int,
        offset: off_t,
        flags: c_int,
    ) -> isize {
        // SAFETY: the program's own buffers.
        unsafe { write_with_flags(fd, parts, count as usize, offset, flags, real) }
    }

    fn pwritev64v2(
        fd: c_int,
        parts: *const iovec,
        count: c_int,
        offset: off_t,
        flags: c_int,
    ) -> isize {
        // SAFETY: the same function by another name.
        unsafe { pwritev2::hook(fd, parts, count, offset, flags) }
    }

    fn send(fd: c_int, buffer: *const c_void, len: usize, flags: c_int) -> isize {
        // SAFETY: the program's own buffer.
        unsafe { transmit(fd, &Buffers::one(buffer, len), flags, real) }
    }

    fn sendto(
        fd: c_int,
        buffer: *const c_void,
        len: usize,
        flags: c_int,
        to: *const sockaddr,
        to_len: socklen_t,
    ) -> isize {
        if !to.is_null() && table::socket(fd).is_some() && !vectors::is_address(to.cast(), to_len) {
            return real();
        }
        // SAFETY: the program's own buffer. Connected TCP ignores the address.
        unsafe { transmit(fd, &Buffers::one(buffer, len), flags, real) }
    }

    fn sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> isize {
        if state::process().is_none() {
            return real();
        }
        // SAFETY: the program's own message.
        unsafe {
            let Some(message) = memory::reference(message).filter(|message| vectors::is_sendable(message, flags))
            else {
                return real();
            };
            control_data::before_send(fd, message);
            transmit_vector(fd, message.msg_iov, message.msg_iovlen, flags, real)
        }
    }

    fn sendmmsg(fd: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int) -> c_int {
        // SAFETY: the program's own messages.
        unsafe {
            if state::process().is_none() {
                real()
            } else if table::socket(fd).is_none() {
                for message in memory::each(messages, count.min(libc::UIO_MAXIOV as c_uint) as usize) {
                    control_data::before_send(fd, &message.msg_hdr);
                }
                real()
            } else {
                each_message(fd, messages, count, |fd, _, message| {
                    let sent = sendmsg::hook(fd, message, flags);
                    let parts = memory::reference(message)
                        .and_then(|message| vectors::parts(message.msg_iov, message.msg_iovlen))
                        .unwrap_or_default();
                    (sent, sent as usize == parts.iter().map(|part| part.iov_len).sum())
                })
            }
        }
    }
}

/// # Safety
/// As pwritev2.
pub unsafe fn write_with_flags(
    fd: c_int,
    parts: *const iovec,
    count: usize,
    offset: off_t,
    flags: c_int,
    real: impl Fn() -> isize,
) -> isize {
    match message_flags(fd, offset, flags) {
        // SAFETY: the caller's promise.
        Some(flags) => unsafe { transmit_vector(fd, parts, count, flags, real) },
        None => real(),
    }
}

/// The loop of sendmmsg and recvmmsg. `step` returns its call's result, and whether to go on.
///
/// # Safety
/// `messages` must point to `count` messages.
pub unsafe fn each_message(
    fd: c_int,
    messages: *mut mmsghdr,
    count: c_uint,
    step: impl Fn(c_int, usize, *mut msghdr) -> (isize, bool),
) -> c_int {
    // SAFETY: the caller's promise.
    super::batch::hold(fd, count, |fd| unsafe { each_message_on(fd, messages, count, &step) })
}

/// # Safety
/// As [`each_message`].
unsafe fn each_message_on(
    fd: &dyn Fn() -> c_int,
    messages: *mut mmsghdr,
    count: c_uint,
    step: impl Fn(c_int, usize, *mut msghdr) -> (isize, bool),
) -> c_int {
    let (errno, count) = (raw::errno(), count.min(libc::UIO_MAXIOV as c_uint) as usize);
    for index in 0..count {
        let message = messages.wrapping_add(index);
        let (result, go_on) = step(fd(), index, message.cast());
        let length = message.wrapping_byte_add(std::mem::offset_of!(mmsghdr, msg_len));
        // SAFETY: the caller's promise.
        let noted = |len| match unsafe { memory::write(length.cast(), len as c_uint) } {
            true => Ok(()),
            false => Err(Errno::FAULT),
        };
        match raw::outcome(result).and_then(noted) {
            Ok(()) => {}
            Err(failure) if index == 0 => return to_libc(Err(failure)) as c_int,
            Err(failure) => {
                let id = table::socket(fd());
                with_process(|process| process.with_socket(id?, |it| it.keep_error(failure)));
                raw::set_errno(errno);
                return index as c_int;
            }
        }
        if !go_on {
            return index as c_int + 1;
        }
    }
    count as c_int
}

/// # Safety
/// As writev.
#[inline]
unsafe fn transmit_vector(
    fd: c_int,
    parts: *const iovec,
    count: usize,
    flags: c_int,
    real: impl Fn() -> isize,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        match table::socket(fd).and_then(|_| vectors::parts(parts, count)) {
            Some(parts @ [_, ..]) => transmit(fd, parts, flags, real),
            _ => real(),
        }
    }
}

/// # Safety
/// The parts must be readable.
#[inline(always)]
unsafe fn transmit(fd: c_int, parts: &[iovec], flags: c_int, real: impl Fn() -> isize) -> isize {
    if flags & NEEDS_KERNEL != 0 {
        leave_to_kernel(fd);
    }
    let (len, real) = (vectors::total_len(parts), &real);
    transfer_while_young(fd, move |caller, id| {
        young::send(caller, id, len, || raw::outcome(real()))
    })
    // SAFETY: the caller's promise.
    .unwrap_or_else(|| unsafe { transmit_otherwise(fd, parts, flags, real) })
}

/// # Safety
/// As [`transmit`].
#[inline(never)]
unsafe fn transmit_otherwise(
    fd: c_int,
    parts: &[iovec],
    flags: c_int,
    real: impl Fn() -> isize,
) -> isize {
    transfer(fd, &real, |caller, id| {
        // SAFETY: the caller's promise.
        let mut from = unsafe { Buffers::new(parts) }?;
        blocking::send(caller, id, &mut from, flags, Some(&|| raw::outcome(real())))
            .and_then(|sent| from.outcome(sent))
    })
}
