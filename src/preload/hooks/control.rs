//! Socket options, fcntl and ioctl.
//!
//! fcntl and ioctl are variadic, which redhook cannot declare. Their one extra argument
//! arrives and leaves in the same register as a fixed one would.

use std::ffi::{c_int, c_ulong, c_void};

use libc::socklen_t;
use rsrust_status::Reason;

use super::descriptors::duplicate;
use super::memory::is_plausible;
use super::pin;
use super::{control_data, int_outcome, to_libc, with_lane, with_socket};
use crate::table;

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
        control_data::note_option(level, name);
        if table::socket(fd).is_none() || !is_plausible(value) || len == 0 {
            return real();
        }
        // SAFETY: the program's own value, of at least this length.
        let int = (len as usize >= size_of::<c_int>())
            .then(|| unsafe { value.cast::<c_int>().read_unaligned() });
        if rsrust_socket::needs_kernel(level, name, int.unwrap_or(0)) {
            leave_to_kernel(fd);
        }
        if table::mature_socket(fd).is_none() {
            // A lane that came meanwhile may have saved the old value, so then it is set again.
            match real() {
                0 if table::mature_socket(fd).is_some() => {}
                result => return result,
            }
        }
        let set = |int| with_socket(fd, |it| it.options().set(level, name, int, || int_outcome(real())));
        int.and_then(set).map_or_else(real, |outcome| to_libc(outcome) as c_int)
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
        if table::socket(fd).is_none() || !is_plausible(value) || !is_plausible(len) {
            return real();
        }
        // SAFETY: the program's own buffer, of which no more than its stated length is written.
        unsafe {
            let own =
                ((*len as c_int) >= 0).then(|| with_socket(fd, |it| it.options().get(level, name))?);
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
        if table::socket(fd).is_none() || !is_plausible(argument) {
            return real();
        }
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
            with_lane(fd, |socket| match request {
                libc::FIONREAD if socket.has_lane() => *answer = socket.reader().unread() as c_int,
                libc::TIOCOUTQ => *answer += socket.writer().unacknowledged() as c_int,
                SIOCATMARK => *answer &= c_int::from(!socket.has_backlog()),
                _ => {}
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
    pin::because(fd, Reason::Unsupported);
}

/// A change of the socket's file status flags. Only the kernel can send SIGIO.
fn change_mode(fd: c_int, signals: bool, real: impl Fn() -> c_int) -> c_int {
    if signals {
        leave_to_kernel(fd);
    }
    let result = real();
    with_socket(fd, |socket| socket.options().may_have_changed());
    result
}
