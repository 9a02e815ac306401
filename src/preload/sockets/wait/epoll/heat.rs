//! Moves a member between hot, where we look at its lane, and cold, where the kernel reports it.

use super::member::{Membership, READ, WRITE};
use crate::sockets::connection::{Connection, Outlet};
use crate::sockets::lane::Lane;
use crate::sys::clock::{NEVER, Nanos};

impl Connection {
    /// The kernel has just looked at its socket for this member; we look at the lane.
    pub(super) fn reconsider(&mut self, at: usize) {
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

    pub(super) fn count(&mut self, at: usize, counted: bool) {
        if std::mem::replace(&mut self.members[at].counted, counted) != counted {
            self.common.sleepers =
                self.common.sleepers.wrapping_add_signed(if counted { 1 } else { -1 });
            self.sync_gate();
        }
    }

    /// Returns whether that emptied the hot list.
    pub(super) fn unlist(&mut self, at: usize) -> bool {
        let member = &mut self.members[at];
        member.quiet_since = None;
        std::mem::take(&mut member.hot) && member.set.unlist(self.handle)
    }
}
