//! What /proc and pidfds say of processes.

use std::os::fd::AsRawFd;

use rustix::fs::{Dir, Mode, OFlags};
use rustix::path::Arg;
use rustix::process::{self, Pid, PidfdFlags};

use super::Linux;
use crate::{Errno, Result, Waits};

/// Fields of /proc/PID/stat, counted from the one after the name.
const STATE: usize = 0;
const FLAGS: usize = 6;
const THREADS: usize = 17;
const KERNEL_THREAD: u64 = 0x0020_0000;

pub(super) fn has_ended(id: i32) -> bool {
    let Some(pid) = Pid::from_raw(id) else { return true };
    match process::pidfd_open(pid, PidfdFlags::empty()) {
        Ok(pidfd) => Linux::poll_now(pidfd.as_raw_fd(), libc::POLLIN) != 0,
        Err(_) if process::test_kill_process(pid) == Err(Errno::SRCH) => true,
        Err(_) => {
            Stat::of(id).is_some_and(|stat| stat.field(STATE) == "Z" && stat.field(THREADS) == "1")
        }
    }
}

pub(super) fn is_stopped(id: i32) -> bool {
    Stat::of(id).is_some_and(|stat| matches!(stat.field(STATE), "T" | "t"))
}

/// A main thread that has ended stays counted.
pub(super) fn is_last_thread() -> bool {
    Stat::of("self").is_some_and(|stat| (stat.field(STATE), stat.field(THREADS)) == ("Z", "2"))
}

pub(super) fn latest_process() -> Option<i32> {
    read(c"/proc/loadavg")?.split_whitespace().last()?.parse().ok()
}

pub(super) fn any_may_hold(inode: u64, chosen: &dyn Fn(i32) -> bool) -> bool {
    let link = format!("socket:[{inode}]");
    let is_link = |path: String| match rustix::fs::readlink(path, Vec::new()) {
        Ok(target) => target.as_bytes() == link.as_bytes(),
        Err(errno) => errno != Errno::NOENT,
    };
    let is_kernels = |id| {
        Stat::of(id)
            .and_then(|stat| stat.field(FLAGS).parse::<u64>().ok())
            .is_some_and(|it| it & KERNEL_THREAD != 0)
    };
    let holds = |id: i32| match numbered_entries(format!("/proc/{id}/fd")) {
        Ok(mut numbers) => numbers.any(|fd| is_link(format!("/proc/{id}/fd/{fd}"))),
        Err(_) => !has_ended(id) && !is_kernels(id),
    };
    numbered_entries(c"/proc").map_or(true, |ids| ids.filter(|id| chosen(*id)).any(holds))
}

/// The entries of a folder under /proc whose names are numbers.
pub fn numbered_entries<P: Arg>(path: P) -> Result<impl Iterator<Item = i32> + use<P>> {
    let folder = rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let entries = Dir::new(folder)?.map_while(|entry| entry.ok());
    Ok(entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()))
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

fn read(path: impl Arg) -> Option<String> {
    let mut text = [0; 512];
    let file = rustix::fs::open(path, OFlags::CLOEXEC, Mode::empty()).ok()?;
    let len = rustix::io::read(file, &mut text).ok()?;
    Some(String::from_utf8_lossy(&text[..len]).into_owned())
}
