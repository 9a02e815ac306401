//! `syscall()`, through which libuv and others go round libc's own wrappers.

use std::ffi::{c_int, c_long};

use libc::{sigset_t, timespec};
use rsrust_os::Clock;
use rsrust_os::linux::signals::SET_SIZE;
use rsrust_os::linux::{Linux, elf, raw};
use rsrust_os::time::{self, Nanos};

use super::arch::legacy;
use super::bypass::{aio, direct, rings};
use super::{
    before_exit, control, credentials, descriptors, epoll, fork, memory, next, process, readiness,
    recv, seccomp, select, send, signals, socket, splice, to_libc,
};
use crate::{state, table};

type Arguments = [usize; 6];

/// Passes a system call to the hook that takes the same arguments.
macro_rules! forward {
    ($($path:ident)::+, $($argument:ident),*) => {
        // SAFETY: the program's own arguments.
        unsafe { $($path)::+::hook($($argument as _),*) as c_long }
    };
}

hooks! {
    real, next;

    /// Variadic; see [`super::control`].
    fn syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long {
        // SAFETY: the program's own arguments.
        unsafe {
            // A futex is nothing to us. A ring may be set up before the library has started.
            if number != libc::SYS_futex && (state::is_active() || number == libc::SYS_io_uring_setup) {
                route(number, [a, b, c, d, e, f])
            } else {
                call(number, [a, b, c, d, e, f])
            }
        }
    }
}

/// # Safety
/// The arguments must be what the kernel expects for `number`, as in all that follows.
unsafe fn call(number: c_long, [a, b, c, d, e, f]: Arguments) -> c_long {
    // SAFETY: the caller's promise.
    unsafe {
        match syscall::NEXT.get() {
            Some(_) => syscall::function()(number, a, b, c, d, e, f),
            // Allocators call this while they start up, and a look-up may allocate.
            None => to_libc(raw::syscall(number, [a, b, c, d, e, f])) as c_long,
        }
    }
}

/// Each group has a function of its own, so that a call pays for one group's stack frame only.
#[inline]
unsafe fn route(number: c_long, arguments: Arguments) -> c_long {
    // SAFETY: the caller's promise.
    unsafe {
        on_socket(number, arguments)
            .or_else(|| on_descriptors(number, arguments))
            .or_else(|| wait(number, arguments))
            .or_else(|| on_queue(number, arguments))
            .unwrap_or_else(|| on_process(number, arguments))
    }
}

#[inline(never)]
unsafe fn on_socket(number: c_long, arguments @ [a, b, c, d, e, f]: Arguments) -> Option<c_long> {
    // SAFETY: the caller's promise.
    let real = || unsafe { call(number, arguments) as isize };
    Some(match number {
        libc::SYS_sendmsg => forward!(send::sendmsg, a, b, c),
        libc::SYS_sendmmsg => forward!(send::sendmmsg, a, b, c, d),
        libc::SYS_sendfile => forward!(splice::sendfile, a, b, c, d),
        libc::SYS_splice => forward!(splice::splice, a, b, c, d, e, f),
        _ if !table::is_tracked(a as c_int) => return None,
        libc::SYS_connect => forward!(socket::connect, a, b, c),
        libc::SYS_listen => forward!(socket::listen, a, b),
        libc::SYS_shutdown => forward!(socket::shutdown, a, b),
        libc::SYS_getsockname => forward!(socket::getsockname, a, b, c),
        libc::SYS_getpeername => forward!(socket::getpeername, a, b, c),
        libc::SYS_dup => forward!(descriptors::dup, a),
        libc::SYS_fcntl => forward!(control::fcntl, a, b, c),
        libc::SYS_ioctl => forward!(control::ioctl, a, b, c),
        libc::SYS_setsockopt => forward!(control::setsockopt, a, b, c, d, e),
        libc::SYS_getsockopt => forward!(control::getsockopt, a, b, c, d, e),
        libc::SYS_read => forward!(recv::read, a, b, c),
        libc::SYS_readv => forward!(recv::readv, a, b, c),
        libc::SYS_recvfrom => forward!(recv::recvfrom, a, b, c, d, e, f),
        libc::SYS_recvmsg => forward!(recv::recvmsg, a, b, c),
        libc::SYS_recvmmsg => forward!(recv::recvmmsg, a, b, c, d, e),
        libc::SYS_write => forward!(send::write, a, b, c),
        libc::SYS_writev => forward!(send::writev, a, b, c),
        libc::SYS_sendto => forward!(send::sendto, a, b, c, d, e, f),
        // SAFETY: the caller's promise. The fifth argument is for offsets wider than a word.
        libc::SYS_preadv2 => unsafe {
            recv::read_with_flags(a as _, b as _, c, d as _, f as _, real) as _
        },
        // SAFETY: as above.
        libc::SYS_pwritev2 => unsafe {
            send::write_with_flags(a as _, b as _, c, d as _, f as _, real) as _
        },
        _ => return None,
    })
}

#[inline(never)]
unsafe fn on_descriptors(
    number: c_long,
    arguments @ [a, b, c, d, ..]: Arguments,
) -> Option<c_long> {
    // SAFETY: the caller's promise.
    let real = || unsafe { call(number, arguments) as c_int };
    Some(match number {
        libc::SYS_socket => forward!(socket::socket, a, b, c),
        libc::SYS_accept => forward!(socket::accept, a, b, c),
        libc::SYS_accept4 => forward!(socket::accept4, a, b, c, d),
        legacy::DUP2 => forward!(descriptors::dup2, a, b),
        libc::SYS_dup3 => forward!(descriptors::dup3, a, b, c),
        libc::SYS_pidfd_getfd => forward!(direct::copies::pidfd_getfd, a, b, c),
        libc::SYS_close_range => descriptors::close_numbers(a as _, b as _, c as _).into(),
        libc::SYS_close => descriptors::close_number(a as c_int, real).into(),
        legacy::EPOLL_CREATE => forward!(epoll::epoll_create, a),
        libc::SYS_epoll_create1 => forward!(epoll::epoll_create1, a),
        libc::SYS_epoll_ctl => forward!(epoll::epoll_ctl, a, b, c, d),
        _ => return None,
    })
}

/// Unlike libc's wrappers, the kernel takes the size of a mask, and writes back the time left.
#[inline(never)]
unsafe fn wait(number: c_long, arguments @ [a, b, c, d, e, f]: Arguments) -> Option<c_long> {
    let is_whole = |mask: usize, size: usize| mask == 0 || size == SET_SIZE;
    // SAFETY: the caller's promise. A time-out is written only after it has been read.
    let (real, write_back) = unsafe {
        let write_back = |timeout: usize, left: Nanos| {
            if timeout != 0 {
                memory::write(timeout as *mut timespec, time::to_timespec(left));
            }
        };
        (|| call(number, arguments) as c_int, write_back)
    };
    Some(match number {
        legacy::POLL => forward!(readiness::poll, a, b, c),
        legacy::SELECT => forward!(select::select, a, b, c, d, e),
        legacy::EPOLL_WAIT => forward!(epoll::epoll_wait, a, b, c, d),
        libc::SYS_epoll_pwait if is_whole(e, f) => forward!(epoll::epoll_pwait, a, b, c, d, e),
        libc::SYS_epoll_pwait2 if is_whole(e, f) => forward!(epoll::epoll_pwait2, a, b, c, d, e),
        // SAFETY: the caller's promise.
        libc::SYS_ppoll if is_whole(d, e) => unsafe {
            let span = readiness::span_of(c as _);
            let deadline = span.filter(|span| *span > 0).map(Linux::after);
            let result = readiness::poll_with(a as _, b as u32 as _, span, d as _, real);
            deadline.inspect(|deadline| write_back(c, Linux::until(*deadline)));
            result.into()
        },
        // SAFETY: the caller's promise. The last argument points to a mask and its size.
        libc::SYS_pselect6 => unsafe {
            let [mask, size] = if f == 0 { [0, 0] } else { memory::read(f as *const [usize; 2])? };
            let (sets, span) = ([b, c, d].map(|set| set as _), readiness::span_of(e as _));
            let real = |count| call(number, [count as usize, b, c, d, e, f]) as c_int;
            let (span, mask) = (span.filter(|_| is_whole(mask, size)), mask as *const sigset_t);
            let time_left =
                |left| span.filter(|span| *span > 0).into_iter().for_each(|_| write_back(e, left));
            select::select_with(a as _, sets, span, mask, real, time_left).into()
        },
        _ => return None,
    })
}

#[inline(never)]
unsafe fn on_queue(number: c_long, arguments @ [a, b, c, d, ..]: Arguments) -> Option<c_long> {
    // SAFETY: the caller's promise.
    unsafe {
        match number {
            libc::SYS_io_submit => aio::before_submit(b as _, c as _),
            libc::SYS_io_uring_enter => rings::before_enter(a as _, b as _, d as _),
            libc::SYS_io_uring_register => rings::before_register(b as _, c, d as _),
            // libuv would batch its epoll_ctl calls through the ring, and does without if refused.
            libc::SYS_io_uring_setup if state::is_active() && elf::is_defined(c"uv_version") => {
                return Some(next::unsupported());
            }
            libc::SYS_io_uring_setup => {
                let ring = call(number, arguments);
                if ring >= 0 {
                    rings::after_setup(ring as c_int, b as _);
                }
                return Some(ring);
            }
            _ => {}
        }
    }
    None
}

#[inline(never)]
unsafe fn on_process(number: c_long, arguments @ [a, b, c, d, e, f]: Arguments) -> c_long {
    // SAFETY: the caller's promise.
    let real = || unsafe { call(number, arguments) };
    match number {
        legacy::FORK => fork::without_handlers(0, real),
        libc::SYS_clone => fork::without_handlers(a as c_int, real),
        // SAFETY: the caller's promise. The record begins with the flags.
        libc::SYS_clone3 => match unsafe { memory::read(a as *const u64) } {
            Some(flags) => fork::without_handlers(flags as c_int, real),
            None => real(),
        },
        // SAFETY: the caller's promise.
        libc::SYS_execve => unsafe {
            process::exec_by_name(a as _, false, b as _, Some(c as _), real)
        },
        libc::SYS_execveat => process::exec(real),
        libc::SYS_exit_group => {
            before_exit();
            real()
        }
        libc::SYS_seccomp => {
            match a as _ {
                libc::SECCOMP_SET_MODE_STRICT if b == 0 => seccomp::before_strict_mode(),
                // SAFETY: the caller's promise.
                libc::SECCOMP_SET_MODE_FILTER => unsafe { seccomp::before_filter(c as _) },
                _ => {}
            }
            real()
        }
        libc::SYS_prctl => forward!(credentials::prctl, a, b, c, d, e),
        libc::SYS_setresuid if c as libc::uid_t == credentials::UNCHANGED => {
            credentials::change(real)
        }
        libc::SYS_setuid
        | libc::SYS_setreuid
        | libc::SYS_setresuid
        | libc::SYS_capset
        | libc::SYS_unshare
        | libc::SYS_setns => credentials::change_for_good(real),
        libc::SYS_setgid
        | libc::SYS_setregid
        | libc::SYS_setresgid
        | libc::SYS_setfsuid
        | libc::SYS_setfsgid
        | libc::SYS_setgroups => credentials::change(real),
        // SAFETY: the caller's promise, with only the handler changed in a copy.
        libc::SYS_rt_sigaction => unsafe {
            let real = |action| call(number, [a, action as usize, c, d, e, f]);
            signals::kernel_sigaction(a as _, b as _, c as _, d, real)
        },
        // SAFETY: the caller's promise.
        libc::SYS_rt_sigprocmask => unsafe { signals::change_mask(a as _, b as _, c as _, real) },
        _ => real(),
    }
}
