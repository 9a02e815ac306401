//! `syscall()`, through which libuv and others go round libc's own wrappers.

use std::ffi::{c_int, c_long};

use super::{
    control, credentials, descriptors, load, process, readiness, recv, send, socket, splice,
};
use crate::sockets::descriptors::table;
use crate::{runtime, sys};

/// Passes a system call to the hook that takes the same arguments.
macro_rules! forward {
    ($module:ident :: $name:ident, $($argument:ident),*) => {
        // SAFETY: the program's own arguments.
        unsafe { $module::$name::hook($($argument as _),*) as c_long }
    };
}

/// Variadic; see [`super::control`].
///
/// # Safety
/// As libc's.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    // SAFETY: the program's own arguments.
    let real = || match unsafe { sys::raw::syscall(number, [a, b, c, d, e, f]) } {
        Ok(value) => value as c_long,
        Err(errno) => {
            sys::set_errno(errno.raw_os_error());
            -1
        }
    };
    // Our own locks wait through here.
    if number == libc::SYS_futex || !runtime::is_active() {
        return real();
    }
    match number {
        libc::SYS_socket => forward!(socket::socket, a, b, c),
        libc::SYS_accept => forward!(socket::accept, a, b, c),
        libc::SYS_accept4 => forward!(socket::accept4, a, b, c, d),
        libc::SYS_dup2 => forward!(descriptors::dup2, a, b),
        libc::SYS_dup3 => forward!(descriptors::dup3, a, b, c),
        libc::SYS_close_range => descriptors::close_numbers(a as _, b as _, c as _).into(),
        libc::SYS_close if !table::is_hidden(a as c_int) => {
            descriptors::release(a as c_int);
            real()
        }
        libc::SYS_close => forward!(descriptors::close, a),
        libc::SYS_sendmsg => forward!(send::sendmsg, a, b, c),
        libc::SYS_sendmmsg => forward!(send::sendmmsg, a, b, c, d),
        libc::SYS_sendfile => forward!(splice::sendfile, a, b, c, d),
        libc::SYS_splice => forward!(splice::splice, a, b, c, d, e, f),
        libc::SYS_poll => forward!(readiness::poll, a, b, c),
        libc::SYS_ppoll => forward!(readiness::ppoll, a, b, c, d),
        libc::SYS_select => forward!(readiness::select, a, b, c, d, e),
        libc::SYS_epoll_create => forward!(readiness::epoll_create, a),
        libc::SYS_epoll_create1 => forward!(readiness::epoll_create1, a),
        libc::SYS_epoll_ctl => forward!(readiness::epoll_ctl, a, b, c, d),
        libc::SYS_epoll_wait => forward!(readiness::epoll_wait, a, b, c, d),
        libc::SYS_epoll_pwait => forward!(readiness::epoll_pwait, a, b, c, d, e),
        // SAFETY: the program's own arguments. An older libc has no such function to forward to.
        libc::SYS_epoll_pwait2 => unsafe {
            readiness::epoll_with(
                a as _,
                b as _,
                c as _,
                readiness::span_of(d as _),
                e as _,
                || real() as c_int,
            )
            .into()
        },
        libc::SYS_fork => process::without_handlers(real),
        libc::SYS_clone if a as c_int & (libc::CLONE_VM | libc::CLONE_FILES) == 0 => {
            process::without_handlers(real)
        }
        libc::SYS_execve | libc::SYS_execveat => process::exec(real),
        libc::SYS_exit_group => {
            load::on_exit();
            real()
        }
        libc::SYS_seccomp => {
            let filter = a == libc::SECCOMP_SET_MODE_FILTER as usize && c != 0;
            credentials::before_seccomp(
                filter || (a, b) == (libc::SECCOMP_SET_MODE_STRICT as usize, 0),
                real,
            )
        }
        libc::SYS_prctl => forward!(credentials::prctl, a, b, c, d, e),
        libc::SYS_setuid
        | libc::SYS_setreuid
        | libc::SYS_setresuid
        | libc::SYS_setgid
        | libc::SYS_setregid
        | libc::SYS_setresgid
        | libc::SYS_setgroups
        | libc::SYS_capset
        | libc::SYS_unshare
        | libc::SYS_setns => credentials::change(real),
        // libuv would batch its epoll_ctl calls through the ring, and does without if refused.
        libc::SYS_io_uring_setup if sys::process::defines(c"uv_version") => {
            sys::set_errno(libc::ENOSYS);
            -1
        }
        _ if !table::is_tracked(a as c_int) => real(),
        libc::SYS_connect => forward!(socket::connect, a, b, c),
        libc::SYS_listen => forward!(socket::listen, a, b),
        libc::SYS_shutdown => forward!(socket::shutdown, a, b),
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
        _ => real(),
    }
}
