//! Which processes hold a socket. A process that cannot be looked at is taken to.

use std::ops::RangeInclusive;
use std::os::fd::RawFd;

use rustix::fs::Mode;

use super::{Linux, proc, raw};
use crate::time::Nanos;
use crate::{Clock, Errno};

/// The most descriptors that one census looks at, since the program's call waits for it.
const BUDGET: u32 = 20_000;

/// The sockets that some processes held. One answers for all the sockets that a program is handed
/// in a burst.
#[derive(Default)]
pub struct Census {
    began: Nanos,
    /// This process, by the ids of /proc. That may belong to an outer PID namespace.
    own: i32,
    /// An inode and a process for each descriptor, in order.
    sockets: Vec<(u64, i32)>,
    /// Processes that we may not look at, each with its user.
    forbidden: Vec<(i32, Option<u32>)>,
}

impl Census {
    fn take(chosen: &dyn Fn(i32) -> bool) -> Option<Self> {
        let mut census = Self { began: Linux::now(), own: id_in_proc()?, ..Self::default() };
        let mut budget = BUDGET;
        for id in proc::numbered_entries(c"/proc").ok()?.filter(|id| chosen(*id)) {
            match census.add(id, &mut budget) {
                Ok(()) => {}
                Err(_) if census.has_ended(id) || proc::is_kernel_thread(id) => {}
                Err(Errno::ACCESS | Errno::PERM) => {
                    census.forbidden.push((id, proc::real_user(id)))
                }
                Err(_) => return None,
            }
        }
        census.sockets.sort_unstable();
        Some(census)
    }

    fn has_our_ids(&self) -> bool {
        self.own == raw::process_id()
    }

    fn has_ended(&self, id: i32) -> bool {
        if self.has_our_ids() {
            return proc::has_ended(id);
        }
        rustix::fs::stat(format!("/proc/{id}")).err() == Some(Errno::NOENT)
    }

    fn add(&mut self, id: i32, budget: &mut u32) -> crate::Result<()> {
        for fd in proc::numbered_entries(format!("/proc/{id}/fd"))? {
            *budget = budget.checked_sub(1).ok_or(Errno::TOOBIG)?;
            let target = match rustix::fs::readlink(format!("/proc/{id}/fd/{fd}"), Vec::new()) {
                Err(Errno::NOENT) => continue,
                target => target?,
            };
            if let Some(inode) = target.to_str().ok().and_then(socket_inode) {
                self.sockets.try_reserve(1).or(Err(Errno::NOMEM))?;
                self.sockets.push((inode, id));
            }
        }
        Ok(())
    }

    /// A process comes once for each of its numbers.
    fn holders(&self, inode: u64) -> impl Iterator<Item = i32> {
        let first = self.sockets.partition_point(|(other, _)| *other < inode);
        self.sockets[first..].iter().take_while(move |it| it.0 == inode).map(|(_, id)| *id)
    }
}

fn id_in_proc() -> Option<i32> {
    rustix::fs::readlink(c"/proc/self", Vec::new()).ok()?.to_str().ok()?.parse().ok()
}

fn socket_inode(link: &str) -> Option<u64> {
    link.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}

pub(super) fn any_may_hold(inode: u64, chosen: &dyn Fn(i32) -> bool) -> bool {
    let may_hold =
        |census: Census| !census.forbidden.is_empty() || census.holders(inode).next().is_some();
    id_in_proc() != Some(raw::process_id()) || Census::take(chosen).is_none_or(may_hold)
}

/// The mark is a bit of the socket's mode that means nothing there.
pub(super) fn note_many(fd: RawFd) {
    let _ = rustix::fs::fchmod(raw::borrow(fd), Mode::from_raw_mode(0o777) | Mode::SVTX);
}

/// A socket that an ordinary user made is looked for among that user's processes. An init that
/// we may not look at is taken only to start programs, and never to use their sockets.
pub(super) fn is_sole(
    fd: RawFd,
    numbers: RangeInclusive<usize>,
    is_known: &dyn Fn(i32) -> bool,
    census: &mut Census,
    since: Nanos,
) -> bool {
    let Ok(status) = rustix::fs::fstat(raw::borrow(fd)) else { return false };
    if Mode::from_raw_mode(status.st_mode).contains(Mode::SVTX) {
        return false;
    }
    let (inode, maker) = (status.st_ino, status.st_uid);
    let shows_it = |census: &Census| {
        let (own, has_our_ids) = (census.own, census.has_our_ids());
        let is_known = |id| has_our_ids && is_known(id);
        let is_harmless = |&(id, user): &(i32, Option<u32>)| {
            id == 1 || maker != 0 && user.is_some_and(|user| user != maker) || is_known(id)
        };
        numbers.contains(&census.holders(inode).filter(|id| *id == own).count())
            && census.holders(inode).all(|id| id == own || is_known(id))
            && census.forbidden.iter().all(is_harmless)
    };
    if census.began > since && shows_it(census) {
        return true;
    }
    *census = Census::take(&|_| true).unwrap_or_default();
    shows_it(census)
}
