//! A socket among forked relatives.

use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::Arc;

use rsrust_lanes::{self as lanes, Lane, Slot};
use rsrust_os::{Errno, Os, Result};
use rsrust_status::Reason;

use crate::common::{Common, EntryChange, StandIn, Standing};
use crate::group::{ForkGroup, SharedSlot};
use crate::stream::Stream;

/// This process's standing among the socket's holders.
#[derive(Clone, Copy, Default)]
pub struct Holding {
    /// No longer counted among them. An exec that fails undoes that.
    departed: bool,
    /// Inherited, and not used yet.
    dormant: bool,
    /// Has the relay's socket in place of the real one.
    swapped: bool,
    /// Inherited with a lane that we could not follow, so that it must not be used.
    poisoned: bool,
}

impl Holding {
    #[inline(always)]
    pub fn is_swapped(self) -> bool {
        self.swapped
    }
}

/// What a child of fork needs in order to take a socket over.
pub struct Snapshot<O: Os> {
    common: Common,
    holding: Holding,
    place: Option<(Arc<ForkGroup<O>>, usize)>,
    lane: lanes::Snapshot<O>,
}

/// A child of fork, while it takes its parent's sockets over.
pub struct Child<'a, O: Os> {
    proof: &'a O::Forked,
    /// Each of the parent's groups, by its address there.
    groups: Vec<(*const ForkGroup<O>, Arc<ForkGroup<O>>)>,
}

impl<'a, O: Os> Child<'a, O> {
    pub fn new(proof: &'a O::Forked) -> Self {
        Self { proof, groups: Vec::new() }
    }

    fn group(&mut self, parents: &Arc<ForkGroup<O>>) -> Arc<ForkGroup<O>> {
        let known = self.groups.iter().position(|(at, _)| *at == Arc::as_ptr(parents));
        let at = known.unwrap_or_else(|| {
            self.groups.push((Arc::as_ptr(parents), Arc::new(parents.inherit(self.proof))));
            self.groups.len() - 1
        });
        Arc::clone(&self.groups[at].1)
    }
}

pub struct Sharing<'a, O: Os> {
    pub(crate) stream: &'a mut Stream<O>,
    pub(crate) own: &'a mut Holding,
}

impl<O: Os> Sharing<'_, O> {
    /// Moves the socket's state to where children will share it. `expected` is how many more
    /// sockets may follow.
    pub fn share(&mut self, expected: usize) {
        let stream = &mut *self.stream;
        if stream.shared.is_some() || stream.pinned().is_some() && !stream.state().has_lane() {
            return;
        }
        let Some(mut shared) = stream.context.take_slot(expected) else {
            stream.pin(Reason::Shared);
            return stream.stop(Reason::Shared);
        };
        shared.lock(&mut Common::default());
        stream.shared = Some(shared);
        stream.save();
    }

    /// A child may soon ask the service thread for a private lane. That thread leaves a lane once
    /// it has only a backlog, so such a one is handed over now.
    pub fn prepare_hand_over(&mut self) {
        if self.stream.slot.is_only_backlog() {
            self.stream.spill();
        }
        self.stream.step(|lane, _| lane.attend(false));
    }

    /// Counts the child of a coming fork among the holders.
    pub fn expect_child(&mut self) {
        while !self.own.departed {
            self.stream.common.holders += 1;
            if let StandIn::Relay { unswapped, .. } = &mut self.stream.common.stand_in {
                *unswapped += u32::from(!self.own.swapped);
            }
            if self.stream.save() {
                break;
            }
        }
        if self.stream.shared.is_none() {
            self.stream.common.holders = 1;
        }
    }

    /// Changes nothing, so a child may ask it of its parent's socket.
    pub fn snapshot(&self) -> Snapshot<O> {
        let place = self.stream.shared.as_ref().map(SharedSlot::place);
        Snapshot {
            common: self.stream.common,
            holding: *self.own,
            place: place.map(|(group, index)| (Arc::clone(group), index)),
            lane: self.stream.slot.snapshot(),
        }
    }

    /// For a new socket in a child. Without a snapshot, nothing is known of it. Unless the parent
    /// `expected` the child, it counts itself when it first uses the socket.
    pub fn inherit(
        &mut self,
        forked: &mut Child<'_, O>,
        snapshot: Option<&Snapshot<O>>,
        expected: bool,
    ) {
        let (fd, stream) = (self.stream.fd(), &mut *self.stream);
        let usable = |it: &&Snapshot<O>| it.place.is_some() || !it.common.stream.has_lane();
        let Some(snapshot) = snapshot.filter(usable) else {
            stream.pin(Reason::Shared);
            return self.own.poisoned = true;
        };
        stream.common = snapshot.common;
        stream.common.stream.set_fd(fd);
        *self.own = Holding { dormant: true, ..snapshot.holding };
        match &snapshot.place {
            Some((group, index)) => {
                self.own.departed |= !expected;
                stream.shared = Some(SharedSlot::new(forked.group(group), *index));
                let (state, resources) = (&stream.common.stream, stream.context.resources());
                stream.slot = Slot::inherit(forked.proof, &snapshot.lane, state, resources);
            }
            None => {
                stream.common.standing = Standing::Pinned(stream.pinned().unwrap_or(Reason::Shared))
            }
        }
    }

    /// Whether [`Self::resume`] has anything to do.
    #[inline(always)]
    pub fn is_behind(&self) -> bool {
        self.stream.shared.is_some() || self.own.dormant || self.own.poisoned
    }

    /// Catches up with the relatives, before this process uses the socket.
    pub fn resume(&mut self) {
        if std::mem::take(&mut self.own.poisoned) {
            self.stream.reset(Reason::Shared, Errno::CONNRESET);
            // Only one holder gets the kernel's error, and the others must see no end of file.
            O::disconnect(self.stream.fd());
        }
        self.rejoin();
        self.stream.fetch_lane();
        if std::mem::take(&mut self.own.dormant) {
            self.stream.open_report();
        }
    }

    /// Counts this process among the holders, if it is not.
    #[inline]
    pub fn rejoin(&mut self) {
        if self.own.departed && !self.stream.context.in_borrowed_memory() {
            self.own.departed = false;
            self.stream.common.holders += 1;
            self.stream.shared.iter().for_each(|shared| shared.place().0.set_enrolled(true));
        }
    }

    #[inline]
    pub fn is_shared(&self) -> bool {
        self.stream.shared.is_some()
    }

    pub fn has_relatives(&self) -> bool {
        self.is_shared() && self.stream.common.holders > u32::from(!self.own.departed)
    }

    #[inline]
    pub fn last_change(&self) -> Option<EntryChange> {
        self.stream.common.last_change
    }

    pub fn has_entries_in_doubt(&self) -> bool {
        self.stream.common.entries_in_doubt
    }

    /// The record must outlast a lost turn, or we would follow an older one.
    pub fn note_change(&mut self, change: EntryChange) {
        while self.is_shared() {
            self.stream.common.last_change = Some(change);
            if self.stream.save() {
                break;
            }
        }
    }

    /// What tells this process's epoll sets that a relative has replaced the socket.
    pub fn doorbell(&self) -> Option<RawFd> {
        self.stream.shared.as_ref()?.place().0.doorbell()
    }

    /// Whether a relative has the lane to itself, or this process in borrowed memory must act as if
    /// one had. If so, asks it to let go, and resets the connection if it has died.
    #[inline]
    pub fn awaits_lane(&mut self, borrowed: bool) -> bool {
        if self.stream.slot.is_remote() {
            self.stream.refresh();
        } else if borrowed && self.stream.slot.is_private() {
            self.stream.common.stream.ask_for_lane();
            self.stream.step(|lane, _| lane.attend(true));
            return true;
        }
        self.stream.slot.is_remote()
    }

    /// Whether a relative has already been asked to let go of the lane.
    pub fn has_asked_for_lane(&self) -> bool {
        self.stream.state().is_lane_wanted()
    }

    /// This process stops using the socket, and leaves any unread bytes to its relatives.
    pub fn depart(&mut self) {
        if self.stream.slot.is_private() {
            self.stream.stop(Reason::Shared);
            self.stream.spill();
        }
        if self.is_shared() && !std::mem::replace(&mut self.own.departed, true) {
            self.stream.common.holders = self.stream.common.holders.saturating_sub(1);
            self.note_swapped();
        }
    }

    /// Whether `fd` names the kernel's socket that had the lane. A child of vfork can close and
    /// reuse numbers without telling us.
    pub fn is_named_by(&self, fd: RawFd) -> bool {
        let Common { stream, inode, stand_in, .. } = &self.stream.common;
        let is_stand_in = |now| matches!(stand_in, StandIn::Relay { inode, .. } if *inode == now);
        !stream.has_had_lane() || O::inode(fd).is_ok_and(|now| now == *inode || is_stand_in(now))
    }

    /// The real socket is back.
    pub fn note_recalled(&mut self) {
        self.own.swapped = false;
    }

    /// The backlog is about to be taken for a relay. Fails with ERESTART if a relative had our turn.
    pub fn note_relay_coming(&mut self) -> Result<()> {
        self.stream.common.stand_in = StandIn::Coming;
        self.stream.save().then_some(()).ok_or(Errno::RESTART)
    }

    /// A relay has taken over the real socket, with these addresses, and `stand_in` leads to it.
    pub fn note_relayed(
        &mut self,
        addresses: (SocketAddr, SocketAddr),
        stand_in: RawFd,
    ) -> Result<()> {
        let others = self.has_relatives() || self.stream.context.in_borrowed_memory();
        let common = &mut self.stream.common;
        common.stand_in =
            StandIn::Relay { addresses, inode: O::inode(stand_in)?, unswapped: common.holders };
        if others {
            self.stream.shared.as_ref().ok_or(Errno::INVAL)?.deposit(common, stand_in)?;
            self.stream.save().then_some(()).ok_or(Errno::CONNRESET)?;
            self.doorbell().into_iter().for_each(O::notify);
        }
        Ok(())
    }

    /// Whether this process has yet to put the relay's socket in place of the real one.
    #[inline]
    pub fn must_swap(&self) -> bool {
        matches!(self.stream.common.stand_in, StandIn::Relay { .. }) && !self.own.swapped
    }

    pub fn fetch_stand_in(&self) -> Option<O::Transient> {
        self.stream.shared.as_ref()?.fetch(&self.stream.common)
    }

    /// The group's copy must go with the last holder to need it, or the socket would never close.
    pub fn note_swapped(&mut self) {
        let common = &mut self.stream.common;
        if let StandIn::Relay { unswapped, .. } = &mut common.stand_in
            && !std::mem::replace(&mut self.own.swapped, true)
        {
            *unswapped = unswapped.saturating_sub(1);
            if let (0, Some(shared)) = (*unswapped, &self.stream.shared) {
                shared.withdraw(common);
            }
        }
    }
}
