//! Other processes, and what a forked child takes over.

use std::ffi::c_int;
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, RawFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::hidden::Transient;
use super::{Linux, hidden, holders, proc, raw, relay};
use crate::time::Nanos;
use crate::{Processes, RelayJob, Result};

/// The byte of a roll on which leaving processes put their marks. No process has this id.
const LEAVING: i32 = 0;

pub struct Forked(());

impl Forked {
    /// # Safety
    /// As [`Processes::Forked`] says.
    pub unsafe fn new() -> Self {
        Self(())
    }
}

impl Processes for Linux {
    type Forked = Forked;
    type Census = holders::Census;

    #[inline]
    fn process_id() -> i32 {
        raw::process_id()
    }

    fn has_ended(id: i32) -> bool {
        <Self as crate::Threads>::on_spare_stack(|| proc::has_ended(id))
    }

    fn latest_process() -> Option<i32> {
        proc::latest_process()
    }

    fn any_may_hold(inode: u64, chosen: &dyn Fn(i32) -> bool) -> bool {
        holders::any_may_hold(inode, chosen)
    }

    fn is_sole_holder(
        fd: RawFd,
        numbers: RangeInclusive<usize>,
        is_known: &dyn Fn(i32) -> bool,
        (census, since): (&mut Self::Census, Nanos),
    ) -> bool {
        holders::is_sole(fd, numbers, is_known, census, since)
    }

    fn note_many_holders(fd: RawFd) {
        holders::note_many(fd);
    }

    fn set_enrolled(roll: RawFd, enrolled: bool) {
        let kind = if enrolled { libc::F_WRLCK } else { libc::F_UNLCK };
        record_lock(roll, libc::F_SETLK, kind, raw::process_id());
    }

    fn is_enrolled(roll: RawFd, id: i32) -> bool {
        record_lock(roll, libc::F_GETLK, libc::F_WRLCK, id).is_some_and(|lock| lock.l_pid == id)
    }

    fn set_leaving(roll: RawFd, leaving: bool) {
        let kind = if leaving { libc::F_RDLCK } else { libc::F_UNLCK };
        record_lock(roll, libc::F_SETLK, kind, LEAVING);
    }

    fn is_another_leaving(roll: RawFd) -> bool {
        let other = record_lock(roll, libc::F_GETLK, libc::F_WRLCK, LEAVING);
        other.is_none_or(|lock| c_int::from(lock.l_type) != libc::F_UNLCK)
    }

    fn start_relay(job: RelayJob<'_>, main: fn(RelayJob<'_>)) -> Result<()> {
        relay::start(job, main)
    }

    fn inherit_hidden(_: &Forked, parents: &Self::Hidden) -> Self::Hidden {
        parents.inherit()
    }

    fn inherit_mapping(_: &Forked, parents: &Self::Mapping) -> Self::Mapping {
        // SAFETY: the proof.
        unsafe { parents.inherit() }
    }

    fn inherit_words(_: &Forked, parents: &Self::Words) -> Self::Words {
        // SAFETY: the proof.
        unsafe { parents.inherit() }
    }

    fn close_uninherited(_: &Forked) {
        hidden::close_ancestors();
    }

    fn complain(message: std::fmt::Arguments<'_>) {
        let line = format!("rsrust: {message}\n");
        let _ = rustix::io::write(raw::borrow(libc::STDERR_FILENO), line.as_bytes());
    }

    /// Opens the file for each line, so that we hold no descriptor and rotation needs no signal.
    fn append_to(path: &Path, line: &str) {
        let flags =
            OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE | OFlags::CLOEXEC | OFlags::NOCTTY;
        // A pipe with no reader must not keep the window open.
        let open = || rustix::fs::open(path, flags | OFlags::NONBLOCK, Mode::RUSR | Mode::WUSR);
        let Ok(file) = Transient::make(open) else { return };
        let _ = rustix::fs::fcntl_setfl(raw::borrow(file.as_raw_fd()), OFlags::APPEND);
        let _ = rustix::io::write(raw::borrow(file.as_raw_fd()), line.as_bytes());
    }
}

/// Nobody ever waits for these locks: they are marks that the kernel removes at an exec or a death.
/// Each process has the byte at its own id. Returns the lock that is in the way, if `command` asks.
fn record_lock(fd: RawFd, command: c_int, kind: c_int, id: i32) -> Option<libc::flock> {
    let (l_type, l_whence) = (kind as _, libc::SEEK_SET as _);
    let mut lock = libc::flock { l_type, l_whence, l_start: id.into(), l_len: 1, l_pid: 0 };
    let args = [fd as usize, command as usize, &raw mut lock as usize];
    // SAFETY: the record outlives the call.
    unsafe { raw::syscall(libc::SYS_fcntl, args) }.ok().map(|_| lock)
}
