//! What /proc and pidfds say of processes.

use std::os::fd::AsRawFd;

use rustix::fs::{Mode, OFlags, RawDir};
use rustix::path::Arg;
use rustix::process::{self, Pid, PidfdFlags};

use super::hidden::Transient;
use super::window::Window;
use super::{Linux, raw};
use crate::{Errno, Result, Waits};

/// Fields of /proc/PID/stat, counted from the one after the name.
const STATE: usize = 0;
const FLAGS: usize = 6;
const THREADS: usize = 17;
const KERNEL_THREAD: u64 = 0x0020_0000;

pub(super) fn has_ended(id: i32) -> bool {
    let Some(pid) = Pid::from_raw(id) else { return true };
    let _window = Window::open();
    match process::pidfd_open(pid, PidfdFlags::empty()) {
        Ok(pidfd) => Linux::poll_now(pidfd.as_raw_fd(), libc::POLLIN) != 0,
        Err(_) if process::test_kill_process(pid) == Err(Errno::SRCH) => true,
        Err(_) => {
            Stat::of(id).is_some_and(|stat| stat.field(STATE) == "Z" && stat.field(THREADS) == "1")
        }
    }
}

/// A main thread that has ended stays counted, and has no program. That is asked first, since
/// opening a file would take the program's lowest free number for an instant.
pub(super) fn is_last_thread() -> bool {
    rustix::fs::readlink(c"/proc/self/exe", Vec::new()).is_err()
        && Stat::of("self")
            .is_some_and(|stat| (stat.field(STATE), stat.field(THREADS)) == ("Z", "2"))
}

pub(super) fn latest_process() -> Option<i32> {
    read(c"/proc/loadavg")?.split_whitespace().last()?.parse().ok()
}

pub(super) fn is_kernel_thread(id: i32) -> bool {
    let flags = Stat::of(id).and_then(|stat| stat.field(FLAGS).parse::<u64>().ok());
    flags.is_some_and(|flags| flags & KERNEL_THREAD != 0)
}

pub(super) fn real_user(id: i32) -> Option<u32> {
    let status = read(format!("/proc/{id}/status"))?;
    status.split_once("\nUid:")?.1.split_whitespace().next()?.parse().ok()
}

/// The entries of a folder under /proc whose names are numbers.
pub fn numbered_entries<P: Arg>(path: P) -> Result<impl Iterator<Item = i32> + use<P>> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let folder = Transient::make(|| rustix::fs::open(path, flags, Mode::empty()))?;
    let mut buffer = Vec::<u8>::with_capacity(4096);
    let next_batch = move || {
        let mut entries = RawDir::new(raw::borrow(folder.as_raw_fd()), buffer.spare_capacity_mut());
        let mut numbers = Vec::new();
        loop {
            let entry = entries.next()?.ok()?;
            numbers.extend(entry.file_name().to_str().ok().and_then(|it| it.parse::<i32>().ok()));
            if entries.is_buffer_empty() {
                return Some(numbers);
            }
        }
    };
    Ok(std::iter::from_fn(next_batch).flatten())
}

struct Stat(String);

impl Stat {
    fn of(process: impl std::fmt::Display) -> Option<Self> {
        read(format!("/proc/{process}/stat")).map(Self)
    }

    fn field(&self, index: usize) -> &str {
        self.0.rsplit(')').next().and_then(|rest| rest.split_whitespace().nth(index)).unwrap_or("")
    }
}

/// The first page of a file.
pub(super) fn read(path: impl Arg) -> Option<String> {
    let mut text = vec![0; 4096];
    let _window = Window::open();
    let file = rustix::fs::open(path, OFlags::CLOEXEC, Mode::empty()).ok()?;
    let len = rustix::io::read(file, &mut text).ok()?;
    Some(String::from_utf8_lossy(&text[..len]).into_owned())
}
