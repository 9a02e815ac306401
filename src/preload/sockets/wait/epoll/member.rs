//! One socket's place in one epoll set.

use std::os::fd::RawFd;
use std::sync::Arc;

use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD};

use super::deferral::Lag;
use super::{OURS, Set};
use crate::sockets::connection::Connection;
use crate::sys::clock::Nanos;
use crate::sys::epoll;

pub(super) const READ: u32 = (libc::EPOLLIN | libc::EPOLLRDNORM) as u32;
pub(super) const WRITE: u32 = (libc::EPOLLOUT | libc::EPOLLWRNORM) as u32;

pub struct Membership {
    pub(super) set: Arc<Set>,
    pub(super) fd: RawFd,
    pub(super) events: u32,
    pub(super) data: u64,
    pub(super) lag: Lag,
    /// On the set's hot list.
    pub(super) hot: bool,
    /// One of the connection's `sleepers`, so the kernel will report new bytes.
    pub(super) counted: bool,
    /// False after a one-shot has fired.
    pub(super) armed: bool,
    /// The program waits for room on a full lane, which the kernel cannot report.
    pub(super) owes_write: bool,
    /// The lane's arrivals at the last report; `None` if there has been none.
    pub(super) seen: Option<u64>,
    pub(super) round: u64,
    /// Since when it has been hot with nothing to report.
    pub(super) quiet_since: Option<Nanos>,
    /// The completion channel that we added to the kernel's set.
    channel: Option<RawFd>,
}

impl Membership {
    pub(super) fn new(set: Arc<Set>, fd: RawFd, events: u32, data: u64) -> Self {
        Self {
            set,
            fd,
            events,
            data,
            lag: Lag::None,
            hot: false,
            counted: false,
            armed: true,
            owes_write: false,
            seen: None,
            round: 0,
            quiet_since: None,
            channel: None,
        }
    }

    pub(super) fn is(&self, set: &Arc<Set>, fd: RawFd) -> bool {
        Arc::ptr_eq(&self.set, set) && self.fd == fd
    }

    pub(super) fn is_at(&self, set_fd: RawFd, fd: RawFd) -> bool {
        self.fd == fd && self.set.fd() == set_fd
    }

    pub fn is_counted(&self) -> bool {
        self.counted
    }

    pub(super) fn has(&self, flag: i32) -> bool {
        self.events & flag as u32 != 0
    }

    /// Changes the kernel's entry, which also makes the kernel look at the socket afresh.
    pub(super) fn register(&self, events: u32) {
        let control =
            |operation| epoll::control(self.set.fd(), operation, self.fd, events, self.data);
        // An exclusive entry cannot be modified.
        if self.has(libc::EPOLLEXCLUSIVE) {
            let _ = control(EPOLL_CTL_DEL).and_then(|()| control(EPOLL_CTL_ADD));
        } else {
            let _ = control(EPOLL_CTL_MOD);
        }
    }

    pub(super) fn set_channel(&mut self, channel: Option<RawFd>, index: u32) {
        if self.channel != channel {
            let control = |operation, fd| {
                epoll::control(self.set.fd(), operation, fd, READ, OURS | u64::from(index))
            };
            let _ = self.channel.map(|old| control(EPOLL_CTL_DEL, old));
            let _ = channel.map(|new| control(EPOLL_CTL_ADD, new));
            self.channel = channel;
        }
    }
}

impl Connection {
    pub(super) fn add_member(&mut self, member: Membership) {
        self.common.waits_seen = true;
        self.members.reserve_exact(1);
        self.members.push(member);
        self.reconsider(self.members.len() - 1);
    }

    pub(super) fn modify_member(&mut self, at: usize, events: u32, data: u64) {
        let member = &mut self.members[at];
        if member.data != data {
            member.set.unname(member.data, self.handle);
        }
        (member.events, member.data, member.armed) = (events, data, true);
        (member.owes_write, member.seen) = (false, None);
        self.reconsider(at);
    }

    pub(super) fn remove_member(&mut self, at: usize) {
        self.count(at, false);
        self.unlist(at);
        let mut member = self.members.swap_remove(at);
        member.set_channel(None, 0);
        member.set.unname(member.data, self.handle);
    }

    pub fn leave_all_sets(&mut self) {
        (0..self.members.len()).rev().for_each(|at| self.remove_member(at));
    }

    pub(super) fn leave_set(&mut self, set: &Arc<Set>) {
        while let Some(at) = self.members.iter().position(|member| Arc::ptr_eq(&member.set, set)) {
            self.remove_member(at);
        }
    }

    pub(super) fn set_exposed(&mut self, set: &Arc<Set>) {
        self.catch_up_members();
        self.each_in(set, Self::reconsider);
    }

    pub(super) fn rouse_in(&mut self, set: &Arc<Set>) {
        self.each_in(set, Self::rouse);
    }

    pub(super) fn each_in(&mut self, set: &Arc<Set>, mut visit: impl FnMut(&mut Self, usize)) {
        // Backwards, because a visit may remove its member.
        for at in (0..self.members.len()).rev() {
            if Arc::ptr_eq(&self.members[at].set, set) {
                visit(self, at);
            }
        }
    }

    /// Whether a set that is waited on from outside holds this socket.
    pub fn is_in_exposed_set(&self) -> bool {
        self.members.iter().any(|member| member.set.is_exposed())
    }

    /// After a fork the parent's counts stay the parent's.
    pub fn forget_member_state(&mut self) {
        for member in &mut self.members {
            (member.hot, member.counted, member.channel) = (false, false, None);
        }
    }

    /// This process is leaving, and must not hold up a relative. If it stays after all, its next
    /// wait looks at these members again.
    pub fn uncount_members(&mut self) {
        for at in 0..self.members.len() {
            if self.members[at].counted {
                self.count(at, false);
                self.rouse(at);
            }
        }
    }

    /// Registers each membership again, after the descriptors came to name another socket.
    pub fn rejoin_sets(&mut self, operation: i32) {
        for member in &self.members {
            let events = if member.armed { member.events } else { libc::EPOLLONESHOT as u32 };
            let _ = epoll::control(member.set.fd(), operation, member.fd, events, member.data);
        }
    }
}
