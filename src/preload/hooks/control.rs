//! Socket options, fcntl and ioctl.
//!
//! fcntl and ioctl are variadic, which redhook cannot declare. Their one extra argument
//! arrives and leaves in the same register as a fixed one would.

use std::ffi::{c_int, c_ulong, c_void};

use libc::socklen_t;
use rsrust_status::Reason;

use super::descriptors::duplicate;
use super::memory::is_plausible;
use super::{finish, int_outcome, note};
use crate::runtime;
use crate::sockets::connection::{Connection, options};
use crate::sockets::descriptors::table;
use crate::sockets::io::recv;
use crate::sockets::process;
use crate::sys::section::Section;

const SIOCATMARK: c_ulong = 0x8905;
/// An option that reads the stream.
const TCP_ZEROCOPY_RECEIVE: c_int = 35;

hooks! {
    real, next;

    fn setsockopt(
        fd: c_int,
        level: c_int,
        name: c_int,
        value: *const c_void,
        len: socklen_t,
    ) -> c_int {
        let Some(handle) =
            table::socket(fd).filter(|_| is_plausible(value) && len > 0 && runtime::is_active())
        else {
            return real();
        };
        // SAFETY: the program's own value, of at least this length.
        let int = (len as usize >= size_of::<c_int>())
            .then(|| unsafe { value.cast::<c_int>().read_unaligned() });
        if options::needs_kernel(level, name, int.unwrap_or(0)) {
            leave_to_kernel(fd);
        }
        let Some((section, int)) = int.and_then(|int| Some((Section::enter()?, int))) else {
            return real();
        };
        let real = || int_outcome(real());
        let outcome =
            handle.with(|conn| conn.set_option(level, name, int, real)).unwrap_or_else(real);
        finish(section, outcome) as c_int
    }

    fn getsockopt(
        fd: c_int,
        level: c_int,
        name: c_int,
        value: *mut c_void,
        len: *mut socklen_t,
    ) -> c_int {
        if (level, name) == (libc::IPPROTO_TCP, TCP_ZEROCOPY_RECEIVE) {
            leave_to_kernel(fd);
        }
        let Some(handle) = table::socket(fd).filter(|_| is_plausible(value) && is_plausible(len)) else {
            return real();
        };
        // SAFETY: the program's own buffer, of which no more than its stated length is written.
        unsafe {
            let own =
                ((*len as c_int) >= 0).then(|| note(|| handle.lock()?.own_option(level, name))?);
            let Some((ints, count)) = own.flatten() else { return real() };
            *len = (*len).min((count * size_of::<c_int>()) as socklen_t);
            value.cast::<u8>().copy_from(ints.as_ptr().cast(), *len as usize);
        }
        0
    }

    fn fcntl(fd: c_int, command: c_int, argument: usize) -> c_int {
        match command {
            libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => duplicate(fd, None, real),
            libc::F_SETFL if table::socket(fd).is_some() => {
                change_mode(fd, argument as c_int & libc::O_ASYNC != 0, real)
            }
            _ => real(),
        }
    }

    fn fcntl64(fd: c_int, command: c_int, argument: usize) -> c_int {
        // SAFETY: the same function by another name.
        unsafe { fcntl::hook(fd, command, argument) }
    }

    fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_int) -> c_int {
        let Some(handle) = table::socket(fd).filter(|_| is_plausible(argument)) else { return real() };
        // The kernel takes the request as 32 bits, whatever a caller left above them.
        let request = request & c_ulong::from(u32::MAX);
        if request == libc::FIONBIO || request == libc::FIOASYNC {
            // SAFETY: both requests take an int.
            return change_mode(fd, request == libc::FIOASYNC && unsafe { *argument } != 0, real);
        }
        let result = real();
        if result == 0 && [libc::FIONREAD, libc::TIOCOUTQ, SIOCATMARK].contains(&request) {
            // SAFETY: the kernel has just written this int.
            let answer = unsafe { &mut *argument };
            note(|| match request {
                libc::FIONREAD => {
                    *answer = recv::unread(handle).map_or(*answer, |bytes| bytes as c_int)
                }
                libc::TIOCOUTQ => {
                    *answer += handle.with(Connection::unacknowledged).unwrap_or(0) as c_int
                }
                _ => *answer &= c_int::from(!handle.claim().is_some_and(|conn| conn.has_backlog())),
            });
        }
        result
    }

    fn sockatmark(fd: c_int) -> c_int {
        let mut answer = 0;
        // SAFETY: the request writes one int.
        if unsafe { ioctl::hook(fd, SIOCATMARK, &mut answer) } == 0 { answer } else { -1 }
    }
}

/// The kernel must have every byte, those already on the lane too.
fn leave_to_kernel(fd: c_int) {
    note(|| process::hand_over_descriptor(fd, Reason::Unsupported));
}

/// A change of the socket's file status flags. Only the kernel can send SIGIO.
fn change_mode(fd: c_int, signals: bool, real: impl Fn() -> c_int) -> c_int {
    if signals {
        leave_to_kernel(fd);
    }
    let result = real();
    table::socket(fd).and_then(|handle| note(|| handle.with(Connection::options_may_have_changed)));
    result
}
