//! A socket among forked relatives: who holds it, and who has its lane.

use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::Arc;

use rsrust_lanes::timers::SWAP_PATIENCE;
use rsrust_os::{Errno, Os, Result};
use rsrust_status::Reason;

use crate::common::{Common, EntryChange, Sending, StandIn, Standing, Waiters};
use crate::family::{ForkGroup, NewGroup, Shared, Word, persist};
use crate::inheritance::{Inheritance, Snapshot, Stake, names};
use crate::loan::Loan;
use crate::stream::{AfterError, Stream};

pub struct Sharing<'a, O: Os> {
    pub(crate) stream: &'a mut Stream<O>,
    pub(crate) inheritance: &'a mut Inheritance,
}

impl<O: Os> Sharing<'_, O> {
    /// Gives the socket words that children will share, unless it has them or can never have a lane.
    pub fn share(&mut self, group: &mut NewGroup<O>) {
        // The service thread has left such a lane, and would not hear a child ask for it.
        if self.stream.slot.is_only_backlog() {
            self.stream.spill();
        }
        let stream = &mut *self.stream;
        if stream.shared.is_none() && (stream.pinned().is_none() || stream.state().has_lane()) {
            match Shared::new(group) {
                Ok(shared) => self.begin_sharing(shared),
                Err(_) => {
                    stream.pin(Reason::Shared);
                    stream.stop(Reason::Shared);
                }
            }
        }
        self.stream.step_rdma(|lane, _| lane.attend(false));
    }

    fn begin_sharing(&mut self, mut shared: Box<Shared<O>>) {
        let (stream, common) = (self.stream.fd(), &mut self.stream.common);
        common.inode = common.inode.or_else(|| O::inode(stream).ok());
        common.was_shared = true;
        shared.enter();
        shared.look();
        shared.store(Word::Standing, common.standing.to_word());
        shared.store(Word::Spent, common.spent_in);
        if common.is_swapped() {
            shared.note_swapped();
        }
        self.stream.shared = Some(shared);
        if self.stream.state().has_lane() {
            self.stream.publish_lane(false, |_| true);
        }
        self.stream.listen_for_relay();
    }

    /// Lets children have the lane's memory.
    pub fn stake_for_forks(&self) -> Stake<O> {
        let row = self.stream.shared.as_ref().and_then(|shared| shared.row.as_ref());
        let segment = row.map(|(_, row)| Arc::clone(row.segment()));
        Stake { segment: segment.inspect(|it| it.share_with_children()), ..self.stake() }
    }

    /// This and [`Self::snapshot`] change nothing, so the child of a fork that we did not see may ask
    /// them of its parent's socket.
    pub fn stake(&self) -> Stake<O> {
        Stake { group: self.group().cloned(), ..Stake::default() }
    }

    pub fn snapshot(&self) -> Snapshot {
        let Stream { common, shared, .. } = &*self.stream;
        let row = shared.as_ref().and_then(|shared| shared.row.as_ref());
        Snapshot {
            common: *common,
            is_lost: *self.inheritance == Inheritance::Lost
                || shared.is_none() && common.stream.has_lane(),
            place: shared.as_ref().map_or(0, |shared| shared.index()),
            row: row.map_or((0, 0), |(generation, row)| (*generation, row.index())),
        }
    }

    /// For a new socket in a child. Without a snapshot, nothing is known of it.
    pub fn inherit(&mut self, stake: Stake<O>, snapshot: Option<&Snapshot>) {
        let (fd, stream) = (self.stream.fd(), &mut *self.stream);
        let Some(snapshot) = snapshot.filter(|snapshot| !snapshot.is_lost) else {
            stream.pin(Reason::Shared);
            *self.inheritance = Inheritance::Lost;
            return;
        };
        let Common { stream: state, waiters, .. } = snapshot.common;
        let Waiters { evidence, has_asked, has_slept_unseen, .. } = waiters;
        let waiters = Waiters { evidence, has_asked, has_slept_unseen, ..Waiters::default() };
        let (state, sending) = (state.for_child(), Sending::default());
        stream.common = Common { stream: state, waiters, sending, ..snapshot.common };
        stream.common.stream.set_fd(fd);
        *self.inheritance = Inheritance::Unused;
        let Some(mut shared) = stake.shared(snapshot) else {
            stream.common.standing = Standing::Pinned(stream.pinned().unwrap_or(Reason::Shared));
            return;
        };
        shared.facts = stream.common.stream.facts();
        stream.shared = Some(Box::new(shared));
    }

    /// Whether [`Self::take_over`] has anything to do.
    #[inline(always)]
    pub fn is_behind(&self) -> bool {
        self.is_shared() || *self.inheritance != Inheritance::InUse
    }

    /// Takes in what relatives have done, without disturbing their lane.
    #[inline(always)]
    pub fn catch_up(&mut self) {
        self.stream.enter();
    }

    /// Call before this process uses the socket.
    #[inline(always)]
    pub fn take_over(&mut self) {
        self.stream.enter();
        let is_holder = self.stream.shared.as_ref().is_none_or(|shared| shared.is_holder());
        if *self.inheritance != Inheritance::InUse || !is_holder {
            O::on_spare_stack(|| self.begin_to_use());
        }
        self.stream.take_over();
    }

    #[cold]
    fn begin_to_use(&mut self) {
        self.rejoin();
        match std::mem::take(self.inheritance) {
            Inheritance::InUse => {}
            Inheritance::Unused => self.stream.open_report(),
            Inheritance::Lost => {
                // The other holders cannot learn of our error, so they must never see an end of file.
                self.stream.reset_with(Reason::Shared, Errno::CONNRESET, AfterError::NotConnected);
            }
        }
    }

    /// Counts this process among the holders, if it is not.
    pub fn rejoin(&mut self) {
        let Stream { shared: Some(shared), common, context, .. } = &mut *self.stream else {
            return;
        };
        if !shared.is_holder()
            && !context.in_borrowed_memory()
            && !shared.rejoin(common.is_swapped())
        {
            self.stream.shared = None;
            *self.inheritance = Inheritance::Lost;
        }
    }

    /// Whether every relative seems to have let go of a socket that this process uses.
    #[inline(always)]
    pub fn is_last_holder(&self) -> bool {
        let is_last = |shared: &Shared<O>| shared.is_holder() && !shared.has_relatives();
        self.stream.shared.as_deref().is_some_and(is_last)
            && *self.inheritance == Inheritance::InUse
    }

    /// For the last holder, once it has taken over: makes the socket what it was before any fork.
    #[cold]
    pub fn unshare(&mut self) {
        let Stream { shared, common, context, slot, .. } = &mut *self.stream;
        let is_settled = !context.is_vforking() && !slot.is_remote() && !common.must_swap();
        let is_current = |shared: &Shared<O>| shared.reads.is_none_or(|reads| reads.is_current());
        if is_settled
            && shared.take_if(|it| is_current(it) && it.try_unshare(common.is_swapped())).is_some()
        {
            (common.last_change, common.handed_on_at) = (None, O::now());
        }
    }

    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.stream.shared.is_some()
    }

    /// See [`Shared::is_undisturbed_owner`].
    #[inline(always)]
    pub fn is_undisturbed_owner(&self) -> bool {
        self.stream.shared.as_ref().is_some_and(|shared| shared.is_undisturbed_owner())
    }

    /// Whether it has a lane on a link whose memory relatives have too, or a relative's lane there at hand.
    pub fn is_on_shared_link(&self) -> bool {
        let relatives = self.stream.shared.as_ref().and_then(|shared| shared.row.as_ref());
        let mut rows = self.stream.slot.row().into_iter().chain(relatives.map(|(_, row)| row));
        rows.any(|row| row.segment().is_shared_link())
    }

    pub fn has_relatives(&self) -> bool {
        self.stream.shared.as_ref().is_some_and(|shared| shared.has_relatives())
    }

    /// Whether a relative is in the midst of a call, or was stopped or killed there.
    pub fn has_busy_relative(&self) -> bool {
        self.stream.shared.as_ref().is_some_and(|shared| shared.has_other_users())
    }

    /// Whether a relative may be moving the socket's epoll entries to the stand-in that we have already.
    pub fn may_have_swapping_relative(&self) -> bool {
        self.stream.common.is_swapped() && self.has_busy_relative()
    }

    /// On the way to an exec, gives the relatives time to take the stand-in. Returns whether they have.
    pub fn let_relatives_swap_first(&self) -> bool {
        let shared = self.stream.shared.as_ref().filter(|_| self.stream.context.is_execing());
        shared.is_some_and(|it| O::wait_until(SWAP_PATIENCE, || it.have_all_swapped()))
            && self.has_relatives()
    }

    pub fn group(&self) -> Option<&Arc<ForkGroup<O>>> {
        self.stream.shared.as_ref().map(|shared| shared.group())
    }

    /// What tells this process's epoll sets that a relative has replaced the socket.
    pub fn doorbell(&self) -> Option<RawFd> {
        self.group()?.doorbell()
    }

    #[inline]
    pub fn last_change(&self) -> Option<EntryChange> {
        self.stream.common.last_change
    }

    /// One that a relative has made since this step began.
    pub fn take_newer_change(&mut self) -> Option<EntryChange> {
        let latest = EntryChange::from_words(self.stream.shared.as_ref()?.load_all(Word::Change))?;
        (self.stream.common.last_change.replace(latest) != Some(latest)).then_some(latest)
    }

    pub fn note_change(&mut self, change: EntryChange) {
        self.stream.enter();
        if let Some(shared) = &self.stream.shared {
            shared.store_all(Word::Change, &change.to_words());
        }
        // An older one must not outlast the sharing, or it would undo this.
        self.stream.common.last_change = self.is_shared().then_some(change);
    }

    /// Whether a relative has the lane to itself, or this process in borrowed memory must act as if
    /// one had. The latter asks the service thread to let go.
    #[inline]
    pub fn awaits_lane(&mut self, borrowed: bool) -> bool {
        if borrowed && self.stream.slot.is_private() {
            self.stream.common.stream.ask_for_lane();
            self.stream.step_rdma(|lane, _| lane.attend(true));
            return true;
        }
        self.stream.slot.is_remote()
    }

    /// Whether a relative has begun an exec, or its exit.
    pub fn has_leaving_relative(&self) -> bool {
        self.group().is_some_and(|group| group.is_another_leaving())
    }

    /// Whether a relative is starting a relay.
    pub fn awaits_relay(&self) -> bool {
        self.stream.shared.as_ref().is_some_and(|shared| shared.relayer != 0)
    }

    /// Whether a relative is starting a relay, or has started one, by the very latest news.
    pub fn has_unmet_relay(&self) -> bool {
        let has_relay = |it: &Shared<O>| it.load(Word::Relayer) != 0 || it.relay().is_some();
        !self.stream.common.is_swapped() && self.stream.shared.as_deref().is_some_and(has_relay)
    }

    /// This process gives the socket up, and leaves any unread bytes to its relatives. If it is
    /// `leaving` by an exec or its exit, it may yet come back. Returns whether it was the last holder.
    pub fn depart(&mut self, leaving: bool) -> bool {
        if self.has_relatives() {
            self.spill(Reason::Shared);
        }
        self.stream.publish();
        let Stream { shared: Some(shared), common, context, .. } = &mut *self.stream else {
            return true;
        };
        if leaving {
            shared.group().set_leaving(true);
        } else if shared.group().is_outranked() {
            context.owe_review();
        }
        shared.depart(common.is_swapped())
    }

    /// Stops a private lane, and leaves its backlog where it needs no service thread.
    pub fn spill(&mut self, reason: Reason) {
        if self.stream.slot.is_private() {
            self.stream.stop(reason);
            self.stream.spill();
        }
    }

    /// Gives up the words and goes on holding the socket, which must have no lane. Does nothing if it
    /// may get one, of which the relatives would not hear.
    pub fn detach(&mut self) {
        let Stream { shared: Some(shared), common, .. } = &mut *self.stream else { return };
        if common.standing == Standing::Eligible {
            return;
        }
        shared.depart(common.is_swapped());
        self.stream.publish();
        if let Some(mut shared) = self.stream.shared.take() {
            shared.update(Word::Waiters, |all| all.wrapping_sub(shared.waiters.0));
            shared.leave(false);
        }
        if let Standing::Lent(loan) = &mut self.stream.common.standing {
            (*loan, self.stream.common.handed_on_at) = (Loan::FOREIGN, O::now());
        }
    }

    /// Whether `fd` names the kernel's socket that we know. A child of vfork has its own numbers: it
    /// can close and reuse them without telling us, and lacks those that its parent has assigned since.
    pub fn is_named_by(&self, fd: RawFd) -> bool {
        names::<O>(&self.stream.common, fd)
    }

    /// Whether the caller is a child of vfork, whose other numbers we cannot check.
    pub fn is_in_vfork_child(&self) -> bool {
        self.stream.context.in_memory_that_we_lent()
    }

    /// Takes the backlog away from the relatives, who wait until [`Self::note_relayed`] or a reset.
    /// Fails with ERESTART if one of them is in the way.
    pub fn begin_relay(&mut self) -> Result<()> {
        if let Some(shared) = &self.stream.shared {
            if !shared.replace(Word::Relayer, 0, self.stream.context.process_id() as u64) {
                return Err(Errno::RESTART);
            } else if self.stream.slot.is_remote() || !self.stream.seize_reads() {
                if let Some(shared) = &self.stream.shared {
                    shared.store(Word::Relayer, 0);
                }
                return Err(Errno::RESTART);
            }
        }
        self.stream.common.stand_in = StandIn::Coming;
        Ok(())
    }

    /// A relay has taken over the real socket, with these addresses, and `stand_in` leads to it.
    pub fn note_relayed(
        &mut self,
        addresses: (SocketAddr, SocketAddr),
        stand_in: RawFd,
    ) -> Result<()> {
        let has_others = self.has_relatives() || self.stream.context.in_borrowed_memory();
        let inode = O::inode(stand_in)?;
        self.stream.common.stand_in = StandIn::Relay { addresses, inode, is_swapped: false };
        self.stream.publish();
        let Some(shared) = &mut self.stream.shared else {
            return if has_others { Err(Errno::INVAL) } else { Ok(()) };
        };
        if let (Err(errno), true) = (shared.publish_relay(addresses, stand_in), has_others) {
            return Err(errno);
        }
        shared.end_lane();
        shared.store(Word::Relayer, 0);
        shared.ring_doorbell();
        Ok(())
    }

    /// Whether this process has yet to put the relay's socket in place of the real one.
    #[inline(always)]
    pub fn must_swap(&self) -> bool {
        self.stream.common.must_swap()
    }

    pub fn fetch_stand_in(&self) -> Option<O::Transient> {
        let shared = self.stream.shared.as_ref()?;
        persist::<O, _>(|| shared.find_stand_in())
    }

    pub fn note_swapped(&mut self) {
        if let StandIn::Relay { is_swapped, .. } = &mut self.stream.common.stand_in
            && !std::mem::replace(is_swapped, true)
            && let Some(shared) = &self.stream.shared
        {
            shared.note_swapped();
        }
    }
}
