//! An epoll set in which one thread sleeps on a socket and its lane's doorbell, which poll cannot watch.

use std::os::fd::{AsRawFd, RawFd};

use libc::{EPOLL_CTL_ADD, EPOLLIN, epoll_event};
use rsrust_os::time::Nanos;
use rsrust_os::{DOORBELL_EVENTS, Os, Result};

const SOCKET: u64 = 0;
const DOORBELL: u64 = 1;

pub struct SleepSet<O: Os> {
    set: O::Hidden,
    /// A ring wakes only one thread, so any other must sleep on the socket.
    pub(crate) is_taken: bool,
    /// Its lane has ended, and it must go when its sleeper has woken.
    pub(crate) is_stale: bool,
}

impl<O: Os> SleepSet<O> {
    #[cold]
    pub(crate) fn new(socket: RawFd, doorbell: RawFd) -> Option<Box<Self>> {
        if !O::may_hide_more() {
            return None;
        }
        let set = O::try_making_descriptors(O::epoll)?.ok()?;
        for (fd, events, data) in
            [(socket, EPOLLIN as u32, SOCKET), (doorbell, DOORBELL_EVENTS, DOORBELL)]
        {
            O::epoll_control(set.as_raw_fd(), EPOLL_CTL_ADD, fd, events, data).ok()?;
        }
        Self::drain(set.as_raw_fd());
        Some(Box::new(Self { set, is_taken: false, is_stale: false }))
    }

    pub(crate) fn fd(&self) -> RawFd {
        self.set.as_raw_fd()
    }

    /// For a sleeper that has watched the set by poll.
    pub(crate) fn drain(set: RawFd) {
        let _ = O::epoll_take(set, &mut [epoll_event { events: 0, u64: 0 }; 2]);
    }

    /// To be called outside the hook guard. Returns the socket's events, as poll would.
    #[inline]
    pub fn sleep(set: RawFd, span: Nanos) -> Result<i16> {
        let mut events = [epoll_event { events: 0, u64: DOORBELL }; 2];
        O::blocking_epoll_wait(set, &mut events, span, None)?;
        Ok(events
            .iter()
            .find(|event| { event.u64 } == SOCKET)
            .map_or(0, |event| event.events as i16))
    }
}
