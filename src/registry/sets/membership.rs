//! Whether we or the kernel watch a member, and how it passes from one to the other.

use std::ffi::c_int;
use std::sync::Arc;

use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD, EPOLLONESHOT, epoll_event};
use rsrust_os::Os;
use rsrust_os::time::{MICROSECOND, MILLISECOND, NEVER, Nanos};
use rsrust_socket::{Socket, Watch};

use super::member::{Lag, Member, PLAIN, READ, WRITE};
use crate::patience::Patience;

/// An active member with nothing to report for this long is parked.
const PARK_AFTER: Nanos = 5 * MILLISECOND;
/// Among many, each waits longer for its turn. So a set that gets a message this often keeps all its
/// members active, which costs less than waking it for each.
const TURN: Nanos = 30 * MICROSECOND;

/// A member, with its socket.
pub struct Membership<'a, O: Os> {
    pub(super) member: &'a mut Member<O>,
    pub(super) socket: &'a mut Socket<O>,
}

impl<O: Os> Membership<'_, O> {
    pub fn data(&self) -> u64 {
        self.member.data
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.member.active
    }

    #[inline]
    pub(super) fn is_armed(&mut self) -> bool {
        let shared = self.member.has(EPOLLONESHOT) && self.socket.waiting().shares_one_shots();
        if shared {
            !self.socket.waiting().is_spent_in(self.member.set.name())
        } else {
            self.member.armed
        }
    }

    pub(super) fn set_armed(&mut self, armed: bool) {
        self.member.armed = armed;
        if self.member.has(EPOLLONESHOT) {
            self.socket.waiting().note_spent_in(self.member.set.name(), !armed);
        }
    }

    /// The kernel has just taken the program's `event` for this member.
    pub(super) fn renew(&mut self, event: epoll_event) {
        let member = &mut *self.member;
        (member.events, member.data, member.owes_write, member.seen) =
            (event.events, event.u64, false, None);
        self.set_armed(true);
        self.reconsider();
    }

    /// The kernel has just looked at its socket for this member; we look at the lane.
    pub fn reconsider(&mut self) {
        let exposed = self.member.set.is_exposed();
        if exposed {
            self.member.remove_channel();
            self.socket.waiting().attend(true);
        }
        if exposed || !self.member.active && self.member.watch.is_none() {
            self.watch(false);
        }
        if self.socket.has_lane() {
            self.member.set.set_patience(Patience::NEW);
            self.socket.refresh_for_wait();
            let is_blind = self.socket.waiting().needs_channel()
                && !self.member.watch.is_some_and(Watch::is_reachable);
            if self.socket.reader().lane_is_readable() || is_blind && !exposed {
                self.activate();
            }
        }
    }

    /// Makes the set look at this member now, waking a sleeper if there is one.
    pub fn activate(&mut self) {
        let Member { set, active, .. } = self.member;
        if set.list(self.socket.id(), active, false) || set.is_exposed() {
            O::on_spare_stack(|| self.wake_set());
        }
    }

    fn wake_set(&mut self) {
        let set = &self.member.set;
        if set.kick(true) {
            return;
        }
        set.note_failed_kick();
        // With no descriptor to spare, we do the sleeper's work. If that is not enough, the kernel's
        // socket wakes it: beside a lane it has room.
        let is_parked = self.socket.has_private_lane() && self.park() == NEVER;
        if !is_parked && self.catch_up() && self.is_armed() {
            self.member.register(self.member.events | WRITE);
            self.member.lag = Lag::Changed;
        }
    }

    /// The lane's doorbell has been rung, or its link has news for it.
    pub fn hear_news(&mut self) {
        // A doorbell fires once, so the member no longer counts on the kernel.
        if self.member.watch.is_some_and(Watch::has_doorbell) {
            self.unwatch();
        }
        self.activate();
    }

    /// Something happened that a parked member would miss.
    pub(super) fn look_again(&mut self) {
        let set = &self.member.set;
        if !self.member.active && !set.is_dormant() && !set.is_exposed() {
            self.activate();
        }
    }

    pub(super) fn repeat_edges(&mut self) {
        if self.member.has(libc::EPOLLET) && !self.member.set.is_dormant() && self.is_armed() {
            self.member.seen = None;
            self.member.register(self.member.events);
        }
    }

    /// Bytes came of which an outer wait knows nothing. If they wait for a byte that is still on its
    /// way by TCP, the kernel will report that.
    pub(super) fn note_arrival(&mut self) {
        let wanted = self.member.set.is_exposed() && self.member.events & READ != 0;
        if wanted
            && self.is_armed()
            && (self.socket.reader().lane_is_readable() || self.has_edge_behind_tcp())
        {
            self.activate();
        }
    }

    /// The program is reading, so more will come: let it come with no wake-up, where nobody sleeps.
    #[inline]
    pub(super) fn after_read(&mut self) {
        let Member { set, active, watch, quiet_since, .. } = self.member;
        *quiet_since = None;
        if *active && watch.is_none() || set.is_dormant() {
            return;
        }
        let exposed = set.is_exposed();
        if !exposed && !set.list(self.socket.id(), active, true) {
            self.unwatch();
        } else if self.socket.reader().lane_is_readable() {
            self.activate();
        } else if exposed {
            let listings = self.member.set.listings();
            if self.unlist() {
                self.member.set.withdraw_kick(listings);
            }
        }
    }

    /// A send found the lane full. The kernel's socket never was, so it has no edge to give.
    pub(super) fn after_short_send(&mut self) {
        if self.member.events & WRITE == 0 || self.member.owes_write || !self.is_armed() {
        } else if self.member.set.is_exposed() || self.member.set.is_dormant() {
            self.member.register(self.member.events);
        } else {
            self.member.owes_write = true;
            self.activate();
        }
    }

    /// Hands the member back to the kernel. Returns how long the set may sleep on its account.
    pub fn park(&mut self) -> Nanos {
        if !self.catch_up() {
            return NEVER;
        }
        // The channel also fires for acknowledgements, which an outer wait must not see. There the
        // service thread watches it, and kicks the set.
        let is_reading = self.member.events & READ != 0 && self.is_armed();
        let wants_channel = is_reading || self.socket.waiting().needs_channel();
        let mut watch = self.watch(wants_channel && !self.member.set.is_exposed());
        if !self.member.add_channel(watch, self.socket) && watch.has_doorbell() {
            watch = self.watch(false);
        }
        let glance = self.glance();
        if glance.events != 0 {
            return 0;
        }
        let stays = self.member.owes_write || watch.longest_sleep() != NEVER;
        if !stays {
            self.unlist();
        }
        watch.longest_sleep().min(if glance.ask_kernel || stays { glance.nap } else { NEVER })
    }

    /// Parks a member that has had nothing to report for a while. `active` is the length of the list.
    #[inline]
    pub fn park_if_quiet(&mut self, now: Nanos, active: usize) {
        let patience = PARK_AFTER.max(active as Nanos * TURN);
        if now.saturating_sub(*self.member.quiet_since.get_or_insert(now)) > patience {
            O::on_spare_stack(|| self.park());
        }
    }

    fn watch(&mut self, with_channel: bool) -> Watch {
        let set = &self.member.set;
        let watch = self
            .socket
            .waiting()
            .park(with_channel, set.name(), || set.can_kick().then(|| Arc::clone(set) as _));
        if let Some(old) = self.member.watch.replace(watch) {
            self.socket.waiting().unwatch(old, false);
        }
        watch
    }

    pub(super) fn unwatch(&mut self) {
        if let Some(watch) = self.member.watch.take() {
            self.socket.waiting().unwatch(watch, false);
        }
    }

    /// Returns whether that emptied the active list.
    fn unlist(&mut self) -> bool {
        self.member.quiet_since = None;
        std::mem::take(&mut self.member.active) && self.member.set.unlist(self.socket.id())
    }

    /// The kernel's entry is gone, or about to go.
    pub fn leave(&mut self) {
        self.unwatch();
        self.unlist();
        self.member.remove_channel();
        self.member.set.unname_socket(self.member.data, self.socket.id());
        self.member.lag = Lag::Gone;
    }

    /// Returns whether the program's call is done. Only one that is certain to succeed is deferred.
    #[inline]
    pub(super) fn defer(&mut self, operation: c_int, event: Option<epoll_event>) -> bool {
        let member = &mut *self.member;
        let on_lane = self.socket.has_lane() && self.socket.state().retiring().is_none();
        // With no watch, nobody has slept on the set since the member became active.
        let attended = member.active && member.watch.is_none() && !member.set.is_forked();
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

    #[inline]
    pub fn is_deleted(&self) -> bool {
        self.member.lag == Lag::Deleted
    }

    /// Tells the kernel what was deferred. Returns false if that removed the member.
    pub fn catch_up(&mut self) -> bool {
        // The child may lack the set. The member is still active, so its parent will see to it.
        if self.member.lag != Lag::None && self.socket.sharing().is_in_vfork_child() {
            return self.member.lag == Lag::Changed;
        }
        match std::mem::replace(&mut self.member.lag, Lag::None) {
            Lag::None => {}
            Lag::Changed => self.member.register(self.member.events),
            Lag::Deleted | Lag::Gone => {
                let _ = self.member.control(EPOLL_CTL_DEL, 0);
                self.leave();
            }
        }
        !self.member.is_gone()
    }

    /// We may not be asked again, so the kernel's entry must be all that the program asked for. Nothing
    /// is owed after that: by the next time, the entry may be a relative's.
    pub fn restore(&mut self) {
        if self.catch_up() && self.member.owes_write && self.is_armed() {
            self.member.register(self.member.events);
            // A child of vfork may lack the number, so its parent must still see to it.
            self.member.owes_write = self.socket.sharing().is_in_vfork_child();
        }
    }

    /// Call after the descriptors came to name another socket. Returns false if a relative was first.
    pub(super) fn add_again(&mut self) -> bool {
        self.restate(EPOLL_CTL_ADD).is_ok()
    }

    /// Makes the kernel's entry, if there is one, ask for what we know the program to want.
    pub(super) fn repeat_change(&mut self) {
        let _ = self.restate(EPOLL_CTL_MOD);
    }

    fn restate(&mut self, operation: c_int) -> rsrust_os::Result<()> {
        let events = if self.is_armed() { self.member.events } else { EPOLLONESHOT as u32 };
        self.member.control(operation, events)
    }
}
