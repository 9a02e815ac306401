//! Socket options, fcntl and ioctl.
//!
//! fcntl and ioctl are variadic, which redhook cannot declare. Their one extra argument
//! arrives and leaves in the same register as a fixed one would.

use std::ffi::{c_int, c_ulong, c_void};

use libc::socklen_t;
use rsrust_os::Headers;
use rsrust_os::linux::{Linux, headers};
use rsrust_process::calls;
use rsrust_status::Reason;

use super::descriptors::duplicate;
use super::memory::{self, is_plausible};
use super::pin;
use super::{Preloaded, control_data, int_outcome, to_libc, with_lane};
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
        if (level, name) == (libc::IPPROTO_TCP, libc::TCP_SAVE_SYN) {
            headers::note_program_saves_syns();
        }
        let has_int = || is_plausible(value) && len as c_int >= size_of::<c_int>() as c_int;
        // SAFETY: the program's own value, of at least this length.
        let int = || has_int().then(|| unsafe { value.cast::<c_int>().read_unaligned() });
        to_libc(calls::set_option(Preloaded, fd, (level, name), int, || int_outcome(real()))) as c_int
    }

    fn getsockopt(
        fd: c_int,
        level: c_int,
        name: c_int,
        value: *mut c_void,
        len: *mut socklen_t,
    ) -> c_int {
        if (level, name) == (libc::IPPROTO_TCP, TCP_ZEROCOPY_RECEIVE) {
            pin::because(fd, Reason::Unsupported);
        }
        if (level, name) == (libc::IPPROTO_TCP, libc::TCP_SAVED_SYN) {
            Linux::take_syn(fd);
        }
        let (result, own) = match (level, name) {
            // The program has not asked for SYNs to be saved, so it is not told that we did.
            (libc::IPPROTO_TCP, libc::TCP_SAVE_SYN) if headers::saves_syns_for_us(fd) => (real(), Some(([0; 2], 1))),
            _ => calls::get_option(Preloaded, fd, (level, name), real),
        };
        if let (0, Some((ints, count))) = (result, own) {
            // SAFETY: the kernel has just written `len`, and that many bytes of `value`.
            unsafe {
                let written = (*len as usize).min(count * size_of::<c_int>());
                value.cast::<u8>().copy_from(ints.as_ptr().cast(), written);
            }
        }
        result
    }

    fn fcntl(fd: c_int, command: c_int, argument: usize) -> c_int {
        match command {
            libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => duplicate(fd, None, real),
            libc::F_SETFL if table::socket(fd).is_some() => {
                calls::set_flags(Preloaded, fd, argument as c_int & libc::O_ASYNC != 0, real)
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
            return calls::set_flags(Preloaded, fd, request == libc::FIOASYNC && unsafe { *argument } != 0, real);
        }
        let unread = || if request == libc::FIONREAD { calls::unread(Preloaded, fd) } else { None };
        // SAFETY: the request writes an int. If it cannot, the kernel says why.
        if unread().is_some_and(|count| unsafe { memory::write(argument, count as c_int) }) {
            return 0;
        }
        let result = real();
        if result == 0 && [libc::FIONREAD, libc::TIOCOUTQ, SIOCATMARK].contains(&request) {
            // SAFETY: the kernel has just written this int.
            let answer = unsafe { &mut *argument };
            *answer = match request {
                // A lane may have come up meanwhile.
                libc::FIONREAD => unread().map_or(*answer, |count| count as c_int),
                libc::TIOCOUTQ => *answer + with_lane(fd, |socket| socket.writer().unacknowledged()).unwrap_or(0) as c_int,
                _ => *answer & c_int::from(with_lane(fd, |socket| socket.has_backlog()) != Some(true)),
            };
        }
        result
    }

    fn sockatmark(fd: c_int) -> c_int {
        let mut answer = 0;
        // SAFETY: the request writes one int.
        if unsafe { ioctl::hook(fd, SIOCATMARK, &mut answer) } == 0 { answer } else { -1 }
    }
}
