//! fork, exec, spawn and exit. glibc's own calls pass no hook, so each entry point needs one.

use std::ffi::{CStr, c_char, c_int, c_void};

use libc::{FILE, pid_t};
use rsrust_status::Reason;

use super::{load, note, to_libc};
use crate::sockets::descriptors::table;
use crate::sockets::{process, rdma};
use crate::sys;

type Strings = *const *const c_char;

hooks! {
    real, next;

    fn fork() -> pid_t {
        paused(real)
    }

    fn forkpty(
        master: *mut c_int,
        name: *mut c_char,
        terminal: *const c_void,
        size: *const c_void,
    ) -> pid_t {
        let child = paused(real);
        if child == 0 {
            forget_standard_streams();
        }
        child
    }

    fn _Fork() -> pid_t {
        without_handlers(|| real().into()) as pid_t
    }

    fn daemon(keep_folder: c_int, keep_streams: c_int) -> c_int {
        note(process::before_daemon);
        let result = real();
        if result == 0 && keep_streams == 0 {
            forget_standard_streams();
        }
        note(rdma::stock::serve_again);
        result
    }

    fn execve(path: *const c_char, arguments: Strings, environment: Strings) -> c_int {
        exec(real)
    }

    fn execv(path: *const c_char, arguments: Strings) -> c_int {
        exec(real)
    }

    fn execvp(file: *const c_char, arguments: Strings) -> c_int {
        exec(real)
    }

    fn execvpe(file: *const c_char, arguments: Strings, environment: Strings) -> c_int {
        exec(real)
    }

    fn fexecve(fd: c_int, arguments: Strings, environment: Strings) -> c_int {
        exec(real)
    }

    fn execveat(
        folder: c_int,
        path: *const c_char,
        arguments: Strings,
        environment: Strings,
        flags: c_int,
    ) -> c_int {
        exec(real)
    } else {
        let arguments = [folder as _, path as _, arguments as _, environment as _, flags as _];
        // SAFETY: the program's own arguments.
        to_libc(unsafe { sys::raw::syscall(libc::SYS_execveat, arguments) }) as c_int
    }

    fn posix_spawn(
        child: *mut pid_t,
        path: *const c_char,
        actions: *const c_void,
        attributes: *const c_void,
        arguments: Strings,
        environment: Strings,
    ) -> c_int {
        note(|| process::lend_inheritable(None, |_| true));
        real()
    }

    fn posix_spawnp(
        child: *mut pid_t,
        file: *const c_char,
        actions: *const c_void,
        attributes: *const c_void,
        arguments: Strings,
        environment: Strings,
    ) -> c_int {
        note(|| process::lend_inheritable(None, |_| true));
        real()
    }

    fn pidfd_spawn(
        child: *mut c_int,
        path: *const c_char,
        actions: *const c_void,
        attributes: *const c_void,
        arguments: Strings,
        environment: Strings,
    ) -> c_int {
        note(|| process::lend_inheritable(None, |_| true));
        real()
    } else {
        libc::ENOSYS
    }

    fn pidfd_spawnp(
        child: *mut c_int,
        file: *const c_char,
        actions: *const c_void,
        attributes: *const c_void,
        arguments: Strings,
        environment: Strings,
    ) -> c_int {
        note(|| process::lend_inheritable(None, |_| true));
        real()
    } else {
        libc::ENOSYS
    }

    fn posix_spawn_file_actions_adddup2(actions: *mut c_void, fd: c_int, target: c_int) -> c_int {
        if table::affects_waits(fd) {
            note(|| process::hand_over_descriptor(fd, Reason::Exec));
        }
        real()
    }

    fn system(command: *const c_char) -> c_int {
        // SAFETY: the program's own string.
        unsafe { before_shell(command) };
        real()
    }

    fn popen(command: *const c_char, mode: *const c_char) -> *mut FILE {
        // SAFETY: the program's own string.
        unsafe { before_shell(command) };
        real()
    }

    fn wordexp(words: *const c_char, result: *mut c_void, flags: c_int) -> c_int {
        // SAFETY: the program's own string.
        unsafe { before_shell(words) };
        real()
    }

    fn _exit(status: c_int) -> () {
        load::on_exit();
        real();
    }

    fn _Exit(status: c_int) -> () {
        load::on_exit();
        real();
    }

    fn quick_exit(status: c_int) -> () {
        load::on_exit();
        real();
    }
}

/// vfork returns twice on one stack, and the others take any number of arguments.
pub mod irregular {
    use super::{note, process};

    shims! {
        vfork => |_| _ = note(process::fork::before_vfork);
        execl => |_| _ = note(process::before_exec);
        execle => |_| _ = note(process::before_exec);
        execlp => |_| _ = note(process::before_exec);
    }
}

/// Stops the service thread before any fork handler runs: the program's may lock its malloc.
fn paused<T>(fork: impl FnOnce() -> T) -> T {
    let _pause = note(rdma::pause);
    fork()
}

/// A fork for which libc runs no handlers, so we run ours.
pub fn without_handlers(fork: impl FnOnce() -> i64) -> i64 {
    paused(|| {
        load::before_fork();
        let child = fork();
        if child == 0 {
            load::in_child()
        } else {
            load::in_parent()
        }
        child
    })
}

pub fn exec<T>(real: impl FnOnce() -> T) -> T {
    note(process::before_exec);
    real()
}

/// libc has replaced them behind our back.
fn forget_standard_streams() {
    (libc::STDIN_FILENO..=libc::STDERR_FILENO).for_each(super::descriptors::release);
}

/// # Safety
/// `command` must be a C string or null.
unsafe fn before_shell(command: *const c_char) {
    if !command.is_null() {
        // SAFETY: the caller's promise.
        let command = unsafe { CStr::from_ptr(command) }.to_bytes();
        note(|| process::lend_inheritable(None, |fd| process::mentions(command, fd)));
    }
}
