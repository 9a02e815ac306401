//! Functions of libc that read, write or copy a descriptor by system calls of their own.

use std::ffi::{c_int, c_uint};

use rsrust_os::linux::raw;
use rsrust_status::Reason;

use crate::hooks::pin;
use crate::hooks::to_libc;

pub fn resolve(each: &mut dyn FnMut(&std::ffi::CStr, usize)) {
    copies::resolve(each);
    transfers::resolve(each);
}

mod transfers {
    use super::*;

    shims! {
        dprintf => |[fd, ..]| pin::because(fd as c_int, Reason::Stdio);
        vdprintf => |[fd, ..]| pin::because(fd as c_int, Reason::Stdio);
        __dprintf_chk => |[fd, ..]| pin::because(fd as c_int, Reason::Stdio);
        __vdprintf_chk => |[fd, ..]| pin::because(fd as c_int, Reason::Stdio);
        backtrace_symbols_fd => |[_, _, fd, _]| pin::unseen(fd as c_int);
        __backtrace_symbols_fd => |[_, _, fd, _]| pin::unseen(fd as c_int);
        perror => |_| pin::because(libc::STDERR_FILENO, Reason::Stdio);
        psiginfo => |_| pin::because(libc::STDERR_FILENO, Reason::Stdio);
        herror => |_| pin::because(libc::STDERR_FILENO, Reason::Stdio);
        openlog => |[_, options, ..]| pin::note_log_options(options as c_int);
        eventfd_read => |[fd, ..]| pin::unseen(fd as c_int);
        eventfd_write => |[fd, ..]| pin::unseen(fd as c_int);
    }
}

pub mod copies {
    use super::*;

    hooks! {
        real, next;

        /// The process may be this one.
        fn pidfd_getfd(process: c_int, fd: c_int, flags: c_uint) -> c_int {
            pin::because(fd, Reason::Passed);
            real()
        } else {
            let arguments = [process as usize, fd as usize, flags as usize];
            // SAFETY: no memory is passed.
            to_libc(unsafe { raw::syscall(libc::SYS_pidfd_getfd, arguments) }) as c_int
        }
    }
}
