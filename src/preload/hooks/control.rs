//! Socket options, fcntl and ioctl.
//!
//! fcntl and ioctl are variadic, which redhook cannot declare. Their one extra argument
//! arrives and leaves in the same register as a fixed one would.

use std::ffi::{c_int, c_ulong, c_void};

use libc::socklen_t;
use rsrust_os::Headers;
use rsrust_os::linux::{Linux, headers};
use rsrust_process::{hand_over, options};
use rsrust_socket::{Decision, SocketId, decide};
use rsrust_status::Reason;

use super::descriptors::duplicate;
use super::memory::is_plausible;
use super::pin;
use super::{control_data, int_outcome, to_libc, with_lane, with_process, with_socket};
use crate::state::Process;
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
        let Some(id) = table::socket(fd) else { return real() };
        match decide(level, name) {
            Decision::Irrelevant => return real(),
            // A lane that came meanwhile may have saved the old value, so then it is set again.
            Decision::Served if table::mature_socket(fd).is_none() => match real() {
                0 if table::mature_socket(fd).is_some() => {}
                result => return result,
            },
            _ => {}
        }
        let has_int = is_plausible(value) && len as c_int >= size_of::<c_int>() as c_int;
        // SAFETY: the program's own value, of at least this length.
        let int = has_int.then(|| unsafe { value.cast::<c_int>().read_unaligned() });
        with_process(|process| options::set(process, id, (level, name), int, || int_outcome(real())))
            .flatten()
            .map_or_else(real, |outcome| to_libc(outcome) as c_int)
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
        let own = || match (level, name) {
            // The program has not asked for SYNs to be saved, so it is not told that we did.
            (libc::IPPROTO_TCP, libc::TCP_SAVE_SYN) if headers::saves_syns_for_us(fd) => Some(Some(([0; 2], 1))),
            _ => with_socket(fd, |socket| socket.options().get(level, name)),
        };
        if (level, name) == (libc::IPPROTO_TCP, libc::TCP_SAVED_SYN) {
            Linux::take_syn(fd);
        }
        let (before, result) = (own(), real());
        // A socket that was young may have got a lane meanwhile, whose value the kernel has shown.
        if let (0, Some(Some((ints, count)))) = (result, before.or_else(own)) {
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

/// A change of the socket's file status flags. Only the kernel can send SIGIO.
fn change_mode(fd: c_int, signals: bool, real: impl Fn() -> c_int) -> c_int {
    let in_process = |work: &dyn Fn(&Process, SocketId)| {
        table::mature_socket(fd).and_then(|id| with_process(|process| work(process, id)))
    };
    if signals {
        in_process(&|process, id| hand_over::for_now(process, id, Reason::Unsupported));
    }
    let result = real();
    in_process(&|process, id| options::flags_were_set(process, id, signals));
    result
}
