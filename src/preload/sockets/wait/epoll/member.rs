//! One socket's place in one epoll set.

use std::os::fd::RawFd;
use std::sync::Arc;

use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD};

use super::deferral::Lag;
use super::{OURS, Set};
use crate::sockets::connection::{Connection, Outlet};
use crate::sockets::lane::Lane;
use crate::sys::clock::{NEVER, Nanos};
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
    counted: bool,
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

    fn set_channel(&mut self, channel: Option<RawFd>, index: u32) {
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

    /// The kernel has just looked at its socket for this member; we look at the lane.
    fn reconsider(&mut self, at: usize) {
        let exposed = self.members[at].set.is_exposed();
        if exposed {
            self.members[at].set_channel(None, 0);
            self.attend_link_now();
        }
        if exposed || !self.members[at].hot {
            self.count(at, true);
        }
        if self.lane.is_some() {
            self.members[at].set.state.with(|state| state.patience = Default::default());
            self.refresh();
            if self.lane_is_readable() || !exposed && matches!(self.lane, Some(Lane::Rdma(_))) {
                self.rouse(at);
            }
        }
    }

    /// Makes the set look at this member now, waking a sleeper if there is one.
    pub(super) fn rouse(&mut self, at: usize) {
        let member = &mut self.members[at];
        let asleep = member.set.state.with(|state| {
            if !std::mem::replace(&mut member.hot, true) {
                state.hot.push(self.handle);
            }
            state.sleepers > 0
        });
        if asleep || member.set.is_exposed() {
            member.set.kick(true);
        }
    }

    /// Something arrived that a sleeping set may have missed.
    pub fn rouse_members(&mut self) {
        for at in 0..self.members.len() {
            let Membership { hot, set, .. } = &self.members[at];
            if !hot && !set.is_dormant() && !set.is_exposed() {
                self.rouse(at);
            }
        }
    }

    /// New bytes came by RDMA, of which an outer wait knows nothing.
    pub fn rouse_exposed_members(&mut self) {
        for at in 0..self.members.len() {
            let member = &self.members[at];
            if member.set.is_exposed() && member.armed && member.events & READ != 0 {
                self.rouse(at);
            }
        }
    }

    pub fn rouse_members_for_new_lane(&mut self) {
        if matches!(self.lane, Some(Lane::Rdma(_))) {
            self.rouse_members();
        }
    }

    /// The lane's channel is going away.
    pub fn release_members(&mut self) {
        self.members.iter_mut().for_each(|member| member.set_channel(None, 0));
    }

    /// The program is reading, so more will come: let it come without a bell, where nobody sleeps.
    #[inline]
    pub fn after_read(&mut self) {
        for at in 0..self.members.len() {
            let member = &mut self.members[at];
            member.quiet_since = None;
            if member.hot && !member.counted || member.set.is_dormant() {
                continue;
            }
            let exposed = member.set.is_exposed();
            let attended = !exposed
                && member.set.state.with(|state| {
                    if state.sleepers == 0 && !std::mem::replace(&mut member.hot, true) {
                        state.hot.push(self.handle);
                    }
                    state.sleepers == 0
                });
            if attended {
                self.count(at, false);
            } else if self.lane_is_readable() {
                self.rouse(at);
            } else if exposed && self.unlist(at) {
                self.members[at].set.kick(false);
            }
        }
        self.sync_gate();
    }

    /// A send found the lane full. The kernel's socket never was, so it has no edge to give.
    pub fn after_short_send(&mut self) {
        self.common.outlet = Outlet::Lane;
        for at in 0..self.members.len() {
            let member = &mut self.members[at];
            if member.events & WRITE == 0 || !member.armed || member.owes_write {
            } else if member.set.is_exposed() {
                member.register(member.events);
            } else {
                member.owes_write = true;
                self.rouse(at);
            }
        }
    }

    /// Hands the member back to the kernel. Returns how long the set may sleep on its account.
    pub(super) fn cool(&mut self, at: usize) -> Nanos {
        if !self.catch_up(at) {
            return NEVER;
        }
        self.count(at, true);
        let Ok(channel) = self.arm_link() else { return 0 };
        let index = self.handle.index;
        let member = &mut self.members[at];
        // The channel also fires for acknowledgements, which an outer wait must not see. There
        // the service thread watches it, and kicks the set.
        member.set_channel(channel.filter(|_| !member.set.is_exposed()), index);
        let glance = self.glance(at);
        if glance.events != 0 {
            return 0;
        }
        if !self.members[at].owes_write {
            self.unlist(at);
        }
        if glance.ask_kernel || self.members[at].owes_write { glance.nap } else { NEVER }
    }

    /// After a fork the parent's counts stay the parent's.
    pub fn forget_member_state(&mut self) {
        for member in &mut self.members {
            (member.hot, member.counted, member.channel) = (false, false, None);
        }
    }

    /// This process no longer waits for the socket, though a relative may.
    pub fn uncount_members(&mut self) {
        (0..self.members.len()).for_each(|at| self.count(at, false));
    }

    /// Registers each membership again, after the descriptors came to name another socket.
    pub fn rejoin_sets(&mut self, operation: i32) {
        for member in &self.members {
            let events = if member.armed { member.events } else { libc::EPOLLONESHOT as u32 };
            let _ = epoll::control(member.set.fd(), operation, member.fd, events, member.data);
        }
    }

    fn count(&mut self, at: usize, counted: bool) {
        if std::mem::replace(&mut self.members[at].counted, counted) != counted {
            self.common.sleepers =
                self.common.sleepers.wrapping_add_signed(if counted { 1 } else { -1 });
            self.sync_gate();
        }
    }

    /// Returns whether that emptied the hot list.
    fn unlist(&mut self, at: usize) -> bool {
        let member = &mut self.members[at];
        member.quiet_since = None;
        std::mem::take(&mut member.hot) && member.set.unlist(self.handle)
    }
}
