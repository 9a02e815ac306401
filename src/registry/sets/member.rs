//! One socket's place in one epoll set, and its entry in the kernel's.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::sync::Arc;

use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD, EPOLLONESHOT, epoll_event};
use rsrust_os::Os;
use rsrust_os::time::Nanos;
use rsrust_socket::{Socket, Watch};

use super::set::Set;

pub(super) const READ: u32 = (libc::EPOLLIN | libc::EPOLLRDNORM) as u32;
pub(super) const WRITE: u32 = (libc::EPOLLOUT | libc::EPOLLWRNORM) as u32;
pub(super) const DEAD: u32 = (libc::EPOLLERR | libc::EPOLLHUP) as u32;
/// The events that mean nothing but "while this holds".
pub(crate) const PLAIN: u32 = READ | WRITE | DEAD | libc::EPOLLRDHUP as u32;

pub struct Member<O: Os> {
    pub(super) set: Arc<Set<O>>,
    pub(super) fd: RawFd,
    pub(super) events: u32,
    pub(super) data: u64,
    /// False after a one-shot has fired.
    pub(super) armed: bool,
    /// The socket's arrivals at the last report; `None` if there has been none.
    pub(super) seen: Option<u64>,
    pub(super) lag: Lag,
    /// On the set's active list.
    pub(super) active: bool,
    /// Present while the kernel will report new bytes.
    pub(super) watch: Option<Watch>,
    /// The lane's doorbell or its link's channel, as we added it to the kernel's set.
    channel: Option<RawFd>,
    /// The program waits for room on a full lane, which the kernel cannot report.
    pub(super) owes_write: bool,
    /// The latest round that has reported it.
    pub(super) round: u64,
    pub(super) reported_at: Nanos,
    /// A wait up to this time may have reported the connection's end.
    pub(super) may_end_until: Nanos,
    /// Since when it has been active with nothing to report.
    pub(super) quiet_since: Option<Nanos>,
}

/// How the kernel's entry differs from what the program asked for.
///
/// While a level-triggered member is active its lane answers for it, so the kernel is spared the
/// changes that event loops make around every request. It catches up before anyone relies on it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lag {
    None,
    Changed,
    Deleted,
    /// Neither has it any more.
    Gone,
}

impl<O: Os> Member<O> {
    pub(super) fn new(
        set: Arc<Set<O>>,
        fd: RawFd,
        epoll_event { events, u64: data }: epoll_event,
    ) -> Self {
        set.count_member(true);
        let (seen, watch, channel, quiet_since) = (None, None, None, None);
        let (armed, active, owes_write, lag, round) = (true, false, false, Lag::None, 0);
        Self {
            set,
            fd,
            events,
            data,
            armed,
            seen,
            lag,
            active,
            watch,
            channel,
            owes_write,
            round,
            reported_at: 0,
            may_end_until: 0,
            quiet_since,
        }
    }

    /// A time at which the kernel would have told us of the peer's death, or 0.
    #[inline]
    pub(super) fn watched_at(&self) -> Nanos {
        let is_watched = self.events & READ != 0 && !self.has(EPOLLONESHOT) && !self.owes_write;
        let is_ours = self.lag == Lag::None && !self.set.is_forked();
        let time = self.set.drained_at();
        if is_watched && is_ours && time > self.may_end_until { time } else { 0 }
    }

    pub(super) fn is_gone(&self) -> bool {
        self.lag == Lag::Gone
    }

    pub(super) fn has(&self, flag: c_int) -> bool {
        self.events & flag as u32 != 0
    }

    pub(super) fn control(&self, operation: c_int, events: u32) -> rsrust_os::Result<()> {
        O::epoll_control(self.set.fd(), operation, self.fd, events, self.data)
    }

    /// Changes the kernel's entry, which also makes the kernel look at the socket afresh.
    pub(super) fn register(&self, events: u32) {
        // An exclusive entry cannot be modified.
        let _ = match self.has(libc::EPOLLEXCLUSIVE) {
            true => {
                self.control(EPOLL_CTL_DEL, 0).and_then(|()| self.control(EPOLL_CTL_ADD, events))
            }
            false => self.control(EPOLL_CTL_MOD, events),
        };
    }

    /// Returns whether the kernel's set has the watch's channel, if there is one.
    pub(super) fn add_channel(&mut self, watch: Watch, socket: &mut Socket<O>) -> bool {
        let Some(fd) = watch.channel().filter(|new| self.channel != Some(*new)) else {
            return true;
        };
        self.remove_channel();
        let added =
            socket.waiting().channel().is_some_and(|channel| self.set.add_channel(fd, channel));
        self.channel = added.then_some(fd);
        added
    }

    pub(super) fn remove_channel(&mut self) {
        self.channel.take().into_iter().for_each(|fd| self.set.remove_channel(fd));
    }
}

impl<O: Os> Drop for Member<O> {
    fn drop(&mut self) {
        self.set.count_member(false);
    }
}
