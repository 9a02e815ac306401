//! Which processes hold a socket. A process that cannot be looked at is taken to.

use std::cell::Cell;
use std::os::fd::RawFd;

use rustix::fs::Mode;

use super::{proc, raw};
use crate::Errno;

/// The most descriptors that one search looks at, since the program's call waits for it.
const BUDGET: u32 = 20_000;

struct Search {
    link: String,
    left: Cell<u32>,
}

impl Search {
    fn new(inode: u64) -> Self {
        Self { link: format!("socket:[{inode}]"), left: Cell::new(BUDGET) }
    }

    /// Under how many numbers the process has the socket.
    fn count(&self, id: i32) -> crate::Result<usize> {
        proc::numbered_entries(format!("/proc/{id}/fd"))?.try_fold(0, |count, fd| {
            self.left.set(self.left.get().checked_sub(1).ok_or(Errno::TOOBIG)?);
            match rustix::fs::readlink(format!("/proc/{id}/fd/{fd}"), Vec::new()) {
                Err(Errno::NOENT) => Ok(count),
                target => Ok(count + usize::from(target?.as_bytes() == self.link.as_bytes())),
            }
        })
    }

    /// `is_exempt` is asked about the processes that we may not look at.
    fn any(&self, chosen: &dyn Fn(i32) -> bool, is_exempt: impl Fn(i32) -> bool) -> bool {
        let may_hold = |id| match self.count(id) {
            Ok(count) => count > 0,
            Err(Errno::ACCESS | Errno::PERM) if is_exempt(id) => false,
            Err(_) => !proc::has_ended(id) && !proc::is_kernel_thread(id),
        };
        // /proc may be that of another PID namespace.
        let own = rustix::fs::readlink(c"/proc/self", Vec::new());
        !own.is_ok_and(|own| own.to_str() == Ok(&raw::process_id().to_string()))
            || proc::numbered_entries(c"/proc")
                .map_or(true, |ids| ids.filter(|id| chosen(*id)).any(may_hold))
    }
}

pub(super) fn any_may_hold(inode: u64, chosen: &dyn Fn(i32) -> bool) -> bool {
    Search::new(inode).any(chosen, |_| false)
}

/// The mark is a bit of the socket's mode that means nothing there.
pub(super) fn note_many(fd: RawFd) {
    let _ = rustix::fs::fchmod(raw::borrow(fd), Mode::from_raw_mode(0o777) | Mode::SVTX);
}

/// A socket that an ordinary user made is looked for among that user's processes. An init that
/// we may not look at is taken only to start programs, and never to use their sockets.
pub(super) fn is_sole(fd: RawFd, numbers: usize, is_known: &dyn Fn(i32) -> bool) -> bool {
    let Ok(status) = rustix::fs::fstat(raw::borrow(fd)) else { return false };
    let (search, own, maker) = (Search::new(status.st_ino), raw::process_id(), status.st_uid);
    let is_strangers =
        |id| id == 1 || maker != 0 && proc::real_user(id).is_some_and(|user| user != maker);
    !Mode::from_raw_mode(status.st_mode).contains(Mode::SVTX)
        && search.count(own) == Ok(numbers)
        && !search.any(&|id| id != own && !is_known(id), is_strangers)
}
