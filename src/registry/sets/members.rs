//! All of one socket's places in epoll sets.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::sync::Arc;

use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD, epoll_event};
use rsrust_os::{Os, Result};
use rsrust_socket::{Effects, EntryChange, Socket};

use super::member::{Lag, Member};
use super::membership::Membership;
use super::set::{Owner, Set, SocketIds};

/// An epoll_ctl. There is no `event` for a deletion, or if it was null.
#[derive(Clone, Copy)]
pub struct Control {
    pub set: RawFd,
    pub operation: c_int,
    pub fd: RawFd,
    pub event: Option<epoll_event>,
}

pub struct Members<O: Os>(Vec<Member<O>>);

/// What a child of fork needs to know of one.
#[derive(Clone, Copy)]
pub struct MemberSnapshot {
    /// The [`Set::name`].
    pub set: u32,
    fd: RawFd,
    event: epoll_event,
}

impl<O: Os> Default for Members<O> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<O: Os> Members<O> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a set that is waited on from outside holds the socket.
    pub fn any_exposed(&self) -> bool {
        self.0.iter().any(|member| member.set.is_exposed())
    }

    /// Visits those in `set`, or all. A visit may restate an entry, so it must know the latest.
    #[inline(always)]
    pub fn each(
        &mut self,
        socket: &mut Socket<O>,
        set: Option<&Set<O>>,
        visit: impl FnMut(&mut Membership<'_, O>),
    ) {
        self.follow_relatives(socket);
        self.visit(socket, set, visit);
    }

    #[inline(always)]
    fn visit(
        &mut self,
        socket: &mut Socket<O>,
        set: Option<&Set<O>>,
        mut visit: impl FnMut(&mut Membership<'_, O>),
    ) {
        for at in (0..self.0.len()).rev() {
            let member = &mut self.0[at];
            if set.is_none_or(|set| std::ptr::eq(&*member.set, set)) {
                visit(&mut Membership { member, socket });
                if member.is_gone() {
                    self.remove(at);
                }
            }
        }
    }

    #[cold]
    fn remove(&mut self, at: usize) {
        self.0.swap_remove(at);
    }

    #[inline(never)]
    pub fn apply(&mut self, socket: &mut Socket<O>, effects: &Effects<O>) {
        self.each(socket, None, |it| {
            if effects.channel_closed {
                it.member.remove_channel();
            }
            if effects.edges_lost {
                it.repeat_edges();
            }
            if effects.look_again {
                it.look_again();
            }
            if effects.arrived {
                it.note_arrival();
            }
        });
    }

    /// Spares the socket its own question about the peer, if a wait has just had the answer.
    #[inline(always)]
    pub fn vouch_for_peer(&self, socket: &mut Socket<O>) {
        if let [member, ..] = &self.0[..] {
            socket.reader().note_peer_alive(member.watched_at());
        }
    }

    #[inline]
    pub fn after_read(&mut self, socket: &mut Socket<O>) {
        self.each(socket, None, |it| it.after_read());
        socket.waiting().invite();
    }

    pub fn after_short_send(&mut self, socket: &mut Socket<O>) {
        socket.writer().note_lane_full();
        self.each(socket, None, |it| it.after_short_send());
    }

    fn catch_up(&mut self, socket: &mut Socket<O>) {
        self.each(socket, None, |it| _ = it.catch_up());
    }

    /// Catches up the entries of `fd`, in `set` or in all. Another's lag may stand in for a kick.
    pub fn catch_up_entries(&mut self, socket: &mut Socket<O>, set: Option<&Set<O>>, fd: RawFd) {
        self.each(socket, set, |it| _ = it.member.fd == fd && it.catch_up());
    }

    pub fn restore(&mut self, socket: &mut Socket<O>) {
        self.each(socket, None, |it| it.restore());
    }

    /// Returns whether the call is done, and the kernel will hear of it later. Needs little stack.
    #[inline]
    pub fn defer(&mut self, socket: &mut Socket<O>, call: Control) -> bool {
        let Some(member) = self.named_by(call) else { return false };
        let is_done = (Membership { member, socket }).defer(call.operation, call.event);
        if is_done {
            note_change(socket, &member.set, call.fd, call.event);
        }
        is_done
    }

    /// An epoll_ctl that concerns one member and nothing else. `None` for any other.
    #[inline]
    pub fn control_alone(
        &mut self,
        socket: &mut Socket<O>,
        call: Control,
        real: impl FnOnce() -> Result<usize>,
    ) -> Option<Result<usize>> {
        let member = self.named_by(call)?;
        let keeps_data = call.event.is_none_or(|event| { event.u64 } == member.data);
        let is_alone = keeps_data && member.lag == Lag::None && !socket.sharing().is_shared();
        let set = is_alone.then(|| Arc::clone(&member.set))?;
        Some(self.control(socket, (&set, call.fd), call.event, real).0)
    }

    #[inline]
    fn named_by(&mut self, Control { set, fd, .. }: Control) -> Option<&mut Member<O>> {
        self.0.iter_mut().find(|it| it.fd == fd && it.set.fd() == set)
    }

    /// An epoll_ctl, which `real` makes. Also returns the sockets whose events can no longer be told
    /// from another entry's.
    pub fn control(
        &mut self,
        socket: &mut Socket<O>,
        (set, fd): (&Arc<Set<O>>, RawFd),
        event: Option<epoll_event>,
        real: impl FnOnce() -> Result<usize>,
    ) -> (Result<usize>, SocketIds) {
        self.catch_up_entries(socket, Some(set), fd);
        let known = self.0.iter().position(|it| Arc::ptr_eq(&it.set, set) && it.fd == fd);
        let (id, old_data) = (socket.id(), known.map(|at| self.0[at].data));
        // The socket is named before the kernel can report it, and locked until we have caught up.
        let new_data = event.map(|event| event.u64).filter(|data| old_data != Some(*data));
        let ambiguous = new_data.map(|data| set.name_entry(data, Owner::Socket(id)));
        let is_contested = socket.sharing().may_have_swapping_relative();
        if let Some(at) = known.filter(|_| is_contested) {
            // It may have taken the entry from the real socket, and not yet given it to the stand-in.
            Membership { member: &mut self.0[at], socket }.add_again();
        }
        let outcome = real();
        if outcome.is_ok() {
            note_change(socket, set, fd, event);
            if is_contested {
                // It repeats a change that it finds noted, but may have undone this one just before.
                repeat(set, fd, event.map(|event| (event.events, event.u64)));
            }
        }
        match (outcome, known, event) {
            (Err(_), ..) => {
                new_data.into_iter().for_each(|data| set.unname_socket(data, id));
                return (outcome, SocketIds::new());
            }
            (Ok(_), Some(at), None) => {
                Membership { member: &mut self.0[at], socket }.leave();
                self.remove(at);
            }
            (Ok(_), _, Some(event)) => {
                new_data.and(old_data).into_iter().for_each(|data| set.unname_socket(data, id));
                if known.is_none() {
                    self.0.reserve_exact(1);
                    self.0.push(Member::new(Arc::clone(set), fd, event));
                    socket.sharing().doorbell().inspect(|it| set.listen_to_relatives(*it));
                }
                let at = known.unwrap_or(self.0.len() - 1);
                Membership { member: &mut self.0[at], socket }.renew(event);
            }
            (Ok(_), None, None) => {}
        }
        (outcome, ambiguous.unwrap_or_default())
    }

    /// Makes a member of the entry that the socket had while it was young.
    pub fn take_over(
        &mut self,
        socket: &mut Socket<O>,
        (set, fd): (Arc<Set<O>>, RawFd),
        event: epoll_event,
    ) {
        self.0.reserve_exact(1);
        self.0.push(Member::new(set, fd, event));
        self.each(socket, None, |it| it.renew(event));
    }

    /// Takes over a relative's change to an entry that we have too.
    #[inline]
    pub fn follow_relatives(&mut self, socket: &mut Socket<O>) {
        if let Some(change) = socket.sharing().last_change() {
            self.follow_on_spare_stack(socket, change);
        }
    }

    /// Out of line, so that it adds nothing to its many callers' frames.
    #[cold]
    #[inline(never)]
    fn follow_on_spare_stack(&mut self, socket: &mut Socket<O>, change: EntryChange) {
        O::on_spare_stack(|| self.follow(socket, change));
    }

    fn follow(&mut self, socket: &mut Socket<O>, EntryChange { set, fd, entry }: EntryChange) {
        self.visit(socket, None, |it| {
            let (member, id) = (&mut *it.member, it.socket.id());
            match entry {
                _ if member.fd != fd || member.set.name() != set || !member.set.is_forked() => {}
                // Our own deletion, which the kernel has yet to hear of.
                None if member.lag == Lag::Deleted => {}
                None => it.leave(),
                Some(entry) if entry == (member.events, member.data) => {}
                Some((events, data)) => {
                    member.set.unname_socket(member.data, id);
                    member.set.name_entry(data, Owner::Socket(id));
                    (member.events, member.data, member.seen) = (events, data, None);
                }
            }
        });
    }

    /// The socket has just come to be shared with relatives, who may replace it.
    pub fn listen_to_relatives(&self, doorbell: RawFd, done: &mut Vec<(u32, RawFd)>) {
        for set in self.0.iter().map(|member| &member.set) {
            if !done.contains(&(set.name(), doorbell)) {
                done.push((set.name(), doorbell));
                set.listen_to_relatives(doorbell);
            }
        }
    }

    /// This process is leaving, and must not hold up a relative.
    pub fn depart(&mut self, socket: &mut Socket<O>) {
        self.each(socket, None, |it| {
            it.member.remove_channel();
            it.unwatch();
        });
    }

    /// It stays after all.
    pub fn come_back(&mut self, socket: &mut Socket<O>) {
        self.each(socket, None, |it| {
            if !it.member.set.is_dormant() && it.catch_up() {
                it.reconsider();
            }
        });
    }

    /// Moves the entries of the `numbers` along, while `replace` makes those name another socket.
    pub fn swap(
        &mut self,
        socket: &mut Socket<O>,
        numbers: &[RawFd],
        replace: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        // The relative that waits on a set has just been woken, and may delete an entry that we would
        // then bring back. So we move its entries only if it stays idle.
        let is_relatives = |member: &Member<O>| member.set.is_forked() && member.set.is_dormant();
        let they_have =
            self.0.iter().any(is_relatives) && socket.sharing().let_relatives_swap_first();
        self.catch_up(socket);
        // An entry that is missing has been deleted by a relative, or moved already, unless one
        // was cut short as it moved it.
        let in_doubt = socket.sharing().has_busy_relative();
        let was_there = |member: &Member<O>| {
            member.control(EPOLL_CTL_DEL, 0).is_ok() || in_doubt && !member.set.is_dormant()
        };
        let is_moving = |member: &Member<O>| {
            numbers.contains(&member.fd)
                && !(they_have && is_relatives(member))
                && was_there(member)
        };
        let mut moving: Vec<_> = self.0.iter().map(is_moving).collect();
        let outcome = replace();
        self.each(socket, None, |it| {
            let is_moved = moving.pop() == Some(true) && it.add_again();
            if !is_moved && numbers.contains(&it.member.fd) && !it.member.set.is_dormant() {
                // The relative that moved it may not have known of our latest change.
                it.repeat_change();
            }
        });
        self.repeat_newer_changes(socket);
        outcome
    }

    /// Call after restating the entries, which may have undone what a relative did meanwhile.
    fn repeat_newer_changes(&mut self, socket: &mut Socket<O>) {
        while let Some(EntryChange { set, fd, entry }) = socket.sharing().take_newer_change() {
            let is_named = |it: &&Member<O>| it.fd == fd && it.set.name() == set;
            if let Some(Member { set, .. }) = self.0.iter().find(is_named) {
                repeat(set, fd, entry);
            }
        }
        self.follow_relatives(socket);
    }

    /// A relative has taken the socket out of the sets that we share, and we cannot follow it.
    pub fn rejoin(&mut self, socket: &mut Socket<O>) {
        self.catch_up(socket);
        self.each(socket, None, |it| {
            if !it.add_again() {
                it.repeat_change();
            }
        });
        self.repeat_newer_changes(socket);
    }

    pub fn snapshot(&self) -> Vec<MemberSnapshot> {
        let event = |member: &Member<O>| epoll_event { events: member.events, u64: member.data };
        self.0
            .iter()
            .map(|it| MemberSnapshot { set: it.set.name(), fd: it.fd, event: event(it) })
            .collect()
    }

    /// The parent's watches stay the parent's.
    pub fn inherit(&mut self, socket: &Socket<O>, set: &Arc<Set<O>>, snapshot: MemberSnapshot) {
        set.name_entry(snapshot.event.u64, Owner::Socket(socket.id()));
        self.0.push(Member::new(Arc::clone(set), snapshot.fd, snapshot.event));
    }
}

/// Makes a change to an entry once more, whatever has become of the entry since. `None` deletes it.
fn repeat<O: Os>(set: &Set<O>, fd: RawFd, entry: Option<(u32, u64)>) {
    let (events, data) = entry.unwrap_or_default();
    let control = |operation| O::epoll_control(set.fd(), operation, fd, events, data);
    let _ = match entry {
        Some(_) => control(EPOLL_CTL_ADD).or_else(|_| control(EPOLL_CTL_MOD)),
        None => control(EPOLL_CTL_DEL),
    };
}

#[inline]
fn note_change<O: Os>(socket: &mut Socket<O>, set: &Set<O>, fd: RawFd, event: Option<epoll_event>) {
    // Relatives learn only of the latest change, so one that concerns none of them must not hide it.
    if set.is_forked() {
        let entry = event.map(|event| (event.events, event.u64));
        socket.sharing().note_change(EntryChange { set: set.name(), fd, entry });
    }
}
