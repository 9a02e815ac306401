//! exec, spawn and exit. glibc's own calls pass no hook, so each entry point needs one.

use std::ffi::{c_char, c_int, c_void};

use libc::{FILE, pid_t};
use rsrust_go::Exec;
use rsrust_os::linux::{raw, signals};
use rsrust_process::calls;
use rsrust_process::exec::before_copy_for_spawn;

use super::go::through_launcher;
use super::{Preloaded, before_exit, to_libc, with_process};

pub type Strings = *const *const c_char;

unsafe extern "C" {
    static mut environ: Strings;
}

hooks! {
    real, next;

    fn execve(path: *const c_char, arguments: Strings, environment: Strings) -> c_int {
        // SAFETY: the program's own arguments.
        unsafe { exec_by_name(path, false, arguments, Some(environment), real) }
    }

    fn execv(path: *const c_char, arguments: Strings) -> c_int {
        // SAFETY: the program's own arguments.
        unsafe { exec_by_name(path, false, arguments, None, real) }
    }

    fn execvp(file: *const c_char, arguments: Strings) -> c_int {
        // SAFETY: the program's own arguments.
        unsafe { exec_by_name(file, true, arguments, None, real) }
    }

    fn execvpe(file: *const c_char, arguments: Strings, environment: Strings) -> c_int {
        // SAFETY: the program's own arguments.
        unsafe { exec_by_name(file, true, arguments, Some(environment), real) }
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
        to_libc(unsafe { raw::syscall(libc::SYS_execveat, arguments) }) as c_int
    }

    fn posix_spawn(
        child: *mut pid_t,
        path: *const c_char,
        actions: *const c_void,
        attributes: *const c_void,
        arguments: Strings,
        environment: Strings,
    ) -> c_int {
        let program = Exec { name: path, searches: false, arguments, environment };
        // SAFETY: the program's own arguments, with the launcher's path and arguments.
        unsafe {
            let launch = |path, arguments| next()(child, path, actions, attributes, arguments, environment);
            through_launcher(program, |path, list| spawn(|| launch(path, list))).unwrap_or_else(|| spawn(real))
        }
    }

    fn posix_spawnp(
        child: *mut pid_t,
        file: *const c_char,
        actions: *const c_void,
        attributes: *const c_void,
        arguments: Strings,
        environment: Strings,
    ) -> c_int {
        let program = Exec { name: file, searches: true, arguments, environment };
        // SAFETY: as above. That path has a slash.
        unsafe {
            let launch = |path, arguments| next()(child, path, actions, attributes, arguments, environment);
            through_launcher(program, |path, list| spawn(|| launch(path, list))).unwrap_or_else(|| spawn(real))
        }
    }

    fn pidfd_spawn(
        child: *mut c_int,
        path: *const c_char,
        actions: *const c_void,
        attributes: *const c_void,
        arguments: Strings,
        environment: Strings,
    ) -> c_int {
        spawn(real)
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
        spawn(real)
    } else {
        libc::ENOSYS
    }

    fn posix_spawn_file_actions_adddup2(actions: *mut c_void, fd: c_int, target: c_int) -> c_int {
        with_process(|process| before_copy_for_spawn(process, fd));
        real()
    }

    fn system(command: *const c_char) -> c_int {
        spawn(real)
    }

    fn popen(command: *const c_char, mode: *const c_char) -> *mut FILE {
        spawn(real)
    }

    fn wordexp(words: *const c_char, result: *mut c_void, flags: c_int) -> c_int {
        spawn(real)
    }

    fn _exit(status: c_int) -> () {
        before_exit();
        real();
    }

    fn _Exit(status: c_int) -> () {
        before_exit();
        real();
    }

    fn quick_exit(status: c_int) -> () {
        before_exit();
        real();
    }
}

/// These take any number of arguments, and become the calls that take an array of them.
pub mod irregular {
    use super::{Strings, execv, execve, execvp};

    variadics! {
        // SAFETY: the program's own arguments.
        execl => |path, list| unsafe { execv::hook(path, list) };
        // SAFETY: the program's own arguments.
        execlp => |file, list| unsafe { execvp::hook(file, list) };
        // SAFETY: the program's own arguments.
        execle => |path, list| unsafe { execve::hook(path, list, environment(list)) };
    }

    /// # Safety
    /// The list is execle's, whose null pointer the environment follows.
    unsafe fn environment(list: Strings) -> Strings {
        // SAFETY: the caller's promise.
        unsafe {
            let count = (0..).take_while(|at| !list.add(*at).read().is_null()).count();
            list.add(count + 1).read().cast()
        }
    }
}

/// Without an `environment` it has the process's own. Should the launcher not start, `real` is tried.
///
/// # Safety
/// The pointers must be those of `real`.
pub unsafe fn exec_by_name<T>(
    name: *const c_char,
    searches: bool,
    arguments: Strings,
    environment: Option<Strings>,
    real: impl FnOnce() -> T,
) -> T {
    // SAFETY: the caller's promise.
    unsafe {
        let environment = environment.unwrap_or(environ);
        let launch = |path, list| exec(|| execve::function()(path, list, environment));
        through_launcher(Exec { name, searches, arguments, environment }, launch);
    }
    exec(real)
}

pub fn exec<T>(real: impl FnOnce() -> T) -> T {
    calls::exec(Preloaded, || signals::around_exec(real))
}

fn spawn<T>(real: impl FnOnce() -> T) -> T {
    calls::spawn(Preloaded, || signals::around_exec(real))
}
