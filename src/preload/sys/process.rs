//! Processes: identity, life and detached children.

use std::ffi::CStr;

use rustix::fs::{Dir, Mode, OFlags};
use rustix::process::{self, Pid, PidfdFlags};

use super::raw::syscall;
use super::{Errno, Result};

pub fn id() -> i32 {
    process::getpid().as_raw_nonzero().get()
}

pub fn thread_id() -> i32 {
    rustix::thread::gettid().as_raw_nonzero().get()
}

/// Whether the process is gone, or only waits to be reaped.
pub fn has_ended(id: i32) -> bool {
    use std::os::fd::AsRawFd;
    let Some(pid) = Pid::from_raw(id) else { return true };
    match process::pidfd_open(pid, PidfdFlags::empty()) {
        Ok(pidfd) => super::poll_now(pidfd.as_raw_fd(), libc::POLLIN) != 0,
        Err(_) => process::test_kill_process(pid) == Err(Errno::SRCH),
    }
}

/// Runs `work` in a copy of this process that is not its child, sends it no SIGCHLD and runs no
/// fork handlers. Other threads' locks stay held there, so `work` must not allocate.
pub fn run_detached(work: impl FnOnce()) -> Result<()> {
    let copy = |exit_signal: i32| {
        // SAFETY: without CLONE_VM this is a fork, and the copy never returns from here.
        unsafe { syscall(libc::SYS_clone, [exit_signal as usize]) }
    };
    let child = super::signals::with_all_blocked(|| match copy(0) {
        Ok(0) => exit(match copy(libc::SIGCHLD) {
            Ok(0) => {
                work();
                0
            }
            Ok(_) => 0,
            Err(errno) => errno.raw_os_error(),
        }),
        other => other,
    })?;
    let mut status = 0;
    let args = [child, &raw mut status as usize, libc::__WALL as usize];
    // SAFETY: `status` is valid for the write.
    while unsafe { syscall(libc::SYS_wait4, args) } == Err(Errno::INTR) {}
    match libc::WEXITSTATUS(status) {
        0 => Ok(()),
        errno => Err(Errno::from_raw_os_error(errno)),
    }
}

fn exit(status: i32) -> ! {
    loop {
        // SAFETY: no memory is passed.
        let _ = unsafe { syscall(libc::SYS_exit_group, [status as usize]) };
    }
}

/// Whether the program or one of its libraries defines `symbol`.
pub fn defines(symbol: &CStr) -> bool {
    // SAFETY: the name is a C string.
    !unsafe { libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()) }.is_null()
}

/// The id most recently given to a process.
pub fn latest_process() -> Option<i32> {
    let mut text = [0; 128];
    let file = rustix::fs::open(c"/proc/loadavg", OFlags::CLOEXEC, Mode::empty()).ok()?;
    let len = rustix::io::read(file, &mut text).ok()?;
    str::from_utf8(&text[..len]).ok()?.split_whitespace().last()?.parse().ok()
}

/// The entries of a folder under /proc whose names are numbers.
pub fn numbered_entries<P: rustix::path::Arg>(
    path: P,
) -> Option<impl Iterator<Item = i32> + use<P>> {
    let folder = rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let entries = Dir::new(folder).ok()?.map_while(|entry| entry.ok());
    Some(entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()))
}
