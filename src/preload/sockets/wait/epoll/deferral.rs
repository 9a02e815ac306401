//! Spares the kernel the changes that event loops make around every request.
//!
//! While a level-triggered member is hot, its lane answers for it, so the kernel's entry may lag.
//! It catches up before anyone relies on it: when the member cools, the kernel reports it, the
//! lane ends, or the process forks.

use std::ffi::c_int;
use std::os::fd::RawFd;

use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD, epoll_event};

use super::member::{READ, WRITE};
use crate::sockets::connection::Connection;
use crate::sys::epoll;

/// The events that mean nothing but "while this holds".
const PLAIN: u32 = READ | WRITE | (libc::EPOLLERR | libc::EPOLLHUP | libc::EPOLLRDHUP) as u32;

/// How the kernel's entry differs from what the program asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lag {
    None,
    Changed,
    Deleted,
}

impl Connection {
    /// Returns whether the call is done. Only one that is certain to succeed is deferred.
    #[inline]
    pub(super) fn defer_control(
        &mut self,
        set_fd: RawFd,
        operation: c_int,
        fd: RawFd,
        event: Option<epoll_event>,
    ) -> bool {
        let on_lane = self.lane.is_some() && self.common.retiring.is_none();
        let Some(member) = self.members.iter_mut().find(|member| member.is_at(set_fd, fd)) else {
            return false;
        };
        // Not counted means that nobody has slept on the set since the member became hot.
        let attended = member.hot && !member.is_counted() && !member.set.is_forked();
        if !(on_lane && attended && member.events & !PLAIN == 0 && !member.owes_write) {
            return false;
        }
        let event =
            event.filter(|event| event.events & !PLAIN == 0 && { event.u64 } == member.data);
        (member.lag, member.events) = match (operation, member.lag == Lag::Deleted, event) {
            (EPOLL_CTL_ADD, true, Some(event)) | (EPOLL_CTL_MOD, false, Some(event)) => {
                (Lag::Changed, event.events)
            }
            (EPOLL_CTL_DEL, false, _) => (Lag::Deleted, 0),
            _ => return false,
        };
        true
    }

    pub fn catch_up_members(&mut self) {
        for at in (0..self.members.len()).rev() {
            self.catch_up(at);
        }
    }

    /// We may not be asked again, so the kernel's entries must be all that the program asked for.
    pub fn restore_members(&mut self) {
        self.catch_up_members();
        for member in self.members.iter().filter(|member| member.owes_write && member.armed) {
            member.register(member.events);
        }
    }

    /// Returns false if that removed the member.
    pub(super) fn catch_up(&mut self, at: usize) -> bool {
        let member = &mut self.members[at];
        match std::mem::replace(&mut member.lag, Lag::None) {
            Lag::None => {}
            Lag::Changed => member.register(member.events),
            Lag::Deleted => {
                let _ = epoll::control(member.set.fd(), EPOLL_CTL_DEL, member.fd, 0, 0);
                self.remove_member(at);
                return false;
            }
        }
        true
    }
}
