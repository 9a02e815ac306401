//! A lane has one owner. A relative that uses the socket takes the lane away, and ends it.

use std::os::fd::RawFd;

use rsrust_lanes::Facts;
use rsrust_os::{Errno, Os, Result};
use rsrust_status::{Reason, Role};

use super::Stream;
use crate::common::{EntryChange, StandIn, Standing};
use crate::family::{Kind, Ownership, Shared, Word, persist};

/// A process's parts of [`Word::Waiters`].
const WAITER: u64 = 1;
const SLEEPER: u64 = 1 << 32;

impl<O: Os> Stream<O> {
    /// Begins a step on a socket that relatives may hold too.
    #[inline(always)]
    pub fn enter(&mut self) {
        if self.shared.as_mut().is_some_and(|shared| shared.enter()) {
            self.catch_up();
        }
    }

    /// As [`Self::enter`], and takes in what relatives have done since this step began, too.
    pub fn enter_afresh(&mut self) {
        self.enter();
        if self.shared.as_ref().is_some_and(|shared| shared.has_news()) {
            self.catch_up();
        }
    }

    #[inline(always)]
    pub fn leave(&mut self) {
        if self.shared.as_ref().is_some_and(|shared| shared.is_in_step()) {
            self.publish();
            if let Some(shared) = &mut self.shared {
                shared.leave(self.common.stream.is_in_real_call());
            }
        }
    }

    /// Tells the relatives what this step has changed so far.
    #[inline(always)]
    pub fn publish(&mut self) {
        let Some(shared) = &mut self.shared else { return };
        let (facts, waiters) = (self.common.stream.facts(), &self.common.waiters);
        let waiters = WAITER * u64::from(waiters.threads | waiters.members != 0)
            + SLEEPER * u64::from(waiters.threads != 0);
        if facts != shared.facts || waiters != shared.waiters.0 {
            publish_changes(shared, facts, waiters);
        }
    }

    /// Takes in what relatives have done. It leaves their lane alone.
    #[cold]
    #[inline(never)]
    pub fn catch_up(&mut self) {
        O::on_spare_stack(|| {
            self.publish();
            let Some(ownership) = self.shared.as_mut().map(|shared| shared.look()) else { return };
            self.learn_facts();
            self.follow_ownership(ownership);
            self.report_path();
        })
    }

    fn learn_facts(&mut self) {
        let Some(shared) = &mut self.shared else { return };
        let common = &mut self.common;
        common.stream.learn_facts::<O>(shared.latest_facts(), shared.facts);
        shared.facts = common.stream.facts();
        shared.waiters.1 = shared.load(Word::Waiters).wrapping_sub(shared.waiters.0);
        common.standing = Standing::from_word(shared.load(Word::Standing));
        common.last_change = EntryChange::from_words(shared.load_all(Word::Change));
        common.spent_in = shared.load(Word::Spent);
        if let (StandIn::No, Some((addresses, inode))) = (common.stand_in, shared.relay()) {
            common.stand_in = StandIn::Relay { addresses, inode, is_swapped: false };
            common.stream.identity().cancel_probe();
        }
        common.control_data = None;
        common.stream.options_may_have_changed::<O>();
    }

    fn follow_ownership(&mut self, ownership: Ownership) {
        let Some(shared) = &mut self.shared else { return };
        let is_current =
            |generation| ownership.generation() == generation && ownership.kind() != Kind::NoLane;
        shared.row.take_if(|(generation, _)| !is_current(*generation));
        let is_relayed = shared.relayer != 0 || self.common.must_swap();
        let is_held = shared.held.is_some_and(is_current) && !is_relayed;
        if !is_held || ownership.kind() == Kind::Closed {
            (self.common.uncounted, self.common.sending.used_lane) = ([true; 2], false);
        }
        if is_held {
            match ownership.kind() {
                Kind::Closed => self.retire(Reason::Shared),
                Kind::Private if ownership.is_wanted() => self.common.stream.ask_for_lane(),
                _ => {}
            }
            self.follow_reads();
        } else if shared.held.take().is_some() {
            shared.reads = None;
            self.leave_lane_to_relative();
            if is_relayed {
                // The step under way must not go on with the kernel's socket.
                self.slot.wait_for_relative(&mut self.common.stream);
            }
        }
    }

    /// For a process that is about to use the socket: ends a relative's lane, or waits for it to.
    #[inline(always)]
    pub fn take_over(&mut self) {
        let Some(shared) = &self.shared else { return };
        let is_free = shared.seen().kind() == Kind::NoLane && shared.relayer == 0;
        if shared.held.is_none() && (!is_free || self.slot.is_remote()) {
            self.take_from_relative();
        }
    }

    #[cold]
    #[inline(never)]
    fn take_from_relative(&mut self) {
        O::on_spare_stack(|| {
            let taken = persist::<O, _>(|| {
                self.catch_up();
                self.try_to_take_over()
            });
            if taken.is_none() {
                self.reset(Reason::Shared, Errno::CONNRESET);
            }
        })
    }

    /// Fails if the lane's bytes are out of reach, unless things have moved on meanwhile.
    fn try_to_take_over(&mut self) -> Result<()> {
        let Some(shared) = &mut self.shared else { return Ok(()) };
        let (kind, owner) = (shared.seen().kind(), shared.load(Word::Owner) as i32);
        if shared.relayer != 0 || kind == Kind::Private {
            let keeper = if shared.relayer != 0 { shared.relayer } else { owner };
            shared.change_ownership(Ownership::wanted);
            if !self.slot.is_remote() {
                self.slot.wait_for_relative(&mut self.common.stream);
            }
            return if O::has_ended(keeper) { Err(Errno::SRCH) } else { Ok(()) };
        }
        if self.slot.is_remote() {
            self.leave_lane_to_relative();
            self.repeat_edges();
        }
        if kind == Kind::NoLane { Ok(()) } else { self.close_relatives_lane(owner) }
    }

    fn close_relatives_lane(&mut self, owner: i32) -> Result<()> {
        let Some(shared) = &mut self.shared else { return Ok(()) };
        let role = self.common.stream.role().unwrap_or(Role::Client);
        let row = shared.find_row(role, self.context.resources())?;
        let (state, describe) = (&mut self.common.stream, || shared.load_all(Word::Description));
        self.slot.take_over((row, owner), describe, state, self.context.resources());
        // The owner learns from this that our bytes on TCP have not gone round the hooks.
        shared.held = Some(shared.change_ownership(Ownership::closed).generation());
        self.note_new_lane();
        self.join_reads();
        self.retire(Reason::Shared);
        Ok(())
    }

    /// Tells the relatives that a probe is coming. Fails if one of them is using the socket, or has just
    /// done the same, since they can follow only one.
    pub fn claim_probe(&mut self) -> bool {
        if let Some(shared) = &mut self.shared {
            if shared.has_other_users()
                || !shared.replace(Word::Probe, shared.facts.probe, i64::MAX as u64)
            {
                return false;
            }
            shared.facts.probe = i64::MAX as u64;
        }
        self.common.stream.identity().prepare_probe();
        true
    }

    /// A relative may be about to send a probe, which we must see the end of.
    pub(super) fn await_relatives_probe(&mut self) {
        self.let_relative_probe();
        if self.shared.as_ref().is_some_and(|it| it.load(Word::Probe) != it.facts.probe) {
            self.catch_up();
        }
    }

    /// Waits a moment if a relative is sending a probe, between whose parts no send may come.
    #[inline]
    pub fn let_relative_probe(&mut self) {
        if let Some(shared) = self.shared.as_mut().filter(|it| it.has_other_users()) {
            shared.await_probe();
        }
    }

    /// For a probe that has been claimed. A relative that has handed the socket on during this step
    /// may not see it, and one that is sending could come between its parts.
    pub fn must_cancel_probe(&self) -> bool {
        self.shared.as_ref().is_some_and(|it| {
            Standing::from_word(it.load(Word::Standing)) != self.common.standing
                || it.ownership().users() > 1
        })
    }

    /// Whether a relative may have moved bytes that our counts lack.
    pub fn is_taken_over(&self) -> bool {
        self.shared
            .as_ref()
            .is_some_and(|shared| matches!(shared.ownership().kind(), Kind::Closed | Kind::NoLane))
    }

    /// Whether a lane that came now would be ours alone. If so, [`Self::install`] fails should a
    /// relative come in between.
    pub fn may_own_lane(&mut self) -> bool {
        self.enter_afresh();
        self.shared.as_ref().is_none_or(|shared| {
            !shared.has_other_users() && shared.seen().kind() == Kind::NoLane && shared.is_holder()
        })
    }

    /// Leaves the next lane's file for the relatives. Returns whether it is in the store.
    pub fn deposit_lane(&self, file: impl FnOnce() -> Option<RawFd>) -> Result<bool> {
        let Some((shared, file)) = self.shared.as_ref().and_then(|it| Some((it, file()?))) else {
            return Ok(false);
        };
        match shared.deposit_lane(file) {
            Err(errno) if shared.has_relatives() => Err(errno),
            outcome => Ok(outcome.is_ok()),
        }
    }

    /// Makes the lane in the slot known to the relatives, if the word still `allows` that.
    pub fn publish_lane(&mut self, is_stored: bool, allows: impl Fn(Ownership) -> bool) -> bool {
        self.describe_lane();
        self.begin_reads();
        self.publish();
        let Some(shared) = &mut self.shared else { return true };
        let kind = if self.slot.is_private() { Kind::Private } else { Kind::Open };
        let generation = shared.next_generation();
        shared.store(Word::Owner, self.context.process_id() as u64);
        let old = shared.change_ownership(|now| {
            if allows(now) { now.with_new_lane(kind, is_stored) } else { now }
        });
        if !allows(old) {
            shared.reads = None;
            if is_stored {
                shared.withdraw(generation);
            }
            return false;
        }
        shared.held = Some(generation);
        shared.row = self.slot.row().map(|row| (generation, row.clone()));
        if old.is_wanted() {
            shared.ring_doorbell();
        }
        true
    }

    /// Call before the peer can learn that we take its records, since a relative must then do so too.
    pub fn describe_lane(&self) {
        if let Some(shared) = &self.shared {
            shared.store_all(Word::Description, &self.state().describe());
        }
    }

    /// The last holder has closed the socket, though one whose exec fails may yet come back for it.
    pub fn note_last_close(&mut self, leaving: bool) {
        // A child that we never saw would take a record on TCP for the program's bytes.
        let spoils_stream = self.has_backlog() || self.state().may_get_record();
        let Some(shared) = self.shared.as_mut().filter(|_| !leaving) else { return };
        if spoils_stream {
            shared.store(Word::Error, libc::ECONNRESET as u64);
            if shared.seen().is_stored() {
                shared.withdraw(shared.seen().generation());
            }
        } else {
            shared.end_lane();
        }
    }

    /// Changes whether the socket may get a lane, for all relatives.
    pub fn change_standing(&mut self, change: impl Fn(Standing) -> Standing) {
        self.enter();
        let old = match &self.shared {
            Some(shared) => Standing::from_word(
                shared.update(Word::Standing, |word| change(Standing::from_word(word)).to_word()),
            ),
            None => self.common.standing,
        };
        self.common.standing = change(old);
    }

    /// Whether a relative waits for the kernel's socket, where only a wake byte would reach it.
    #[inline(always)]
    pub fn has_waiting_relative(&self) -> bool {
        self.shared.as_ref().is_some_and(|shared| shared.waiters.1 != 0)
    }

    pub fn has_sleeping_reader(&self) -> bool {
        self.common.waiters.threads > 0 || self.has_sleeping_relative()
    }

    pub fn has_sleeping_relative(&self) -> bool {
        self.shared.as_ref().is_some_and(|shared| {
            shared.load(Word::Waiters).wrapping_sub(shared.waiters.0) >= SLEEPER
        })
    }

    /// A relative's relay takes the wake byte of a sleeper that is slow to run. Returns whether the
    /// thread that holds the lane's doorbell will hear of that.
    pub fn listen_for_relay(&self) -> bool {
        let doorbell = self.shared.as_ref().and_then(|shared| shared.group().doorbell());
        self.thread_hold.as_ref().zip(doorbell).inspect(|(hold, it)| hold.listen_to(*it)).is_some()
    }

    fn leave_lane_to_relative(&mut self) {
        self.note_ending();
        self.step_shm(|lane, _| lane.abandon());
        let lane = self.slot.leave_to_relative(&mut self.common.stream);
        self.discard(lane);
        self.effects().look_again = true;
    }
}

#[cold]
#[inline(never)]
fn publish_changes<O: Os>(shared: &mut Shared<O>, facts: Facts, waiters: u64) {
    let old = std::mem::replace(&mut shared.facts, facts);
    if facts.flags != old.flags {
        shared.update(Word::Flags, |flags| flags | facts.flags);
    }
    for (word, old, new) in [
        (Word::Error, old.error, facts.error),
        (Word::Overridden, old.overridden, facts.overridden),
        (Word::Probe, old.probe, facts.probe),
    ] {
        if new != old {
            shared.store(word, new);
        }
    }
    let change = waiters.wrapping_sub(std::mem::replace(&mut shared.waiters.0, waiters));
    if change != 0 {
        shared.update(Word::Waiters, |all| all.wrapping_add(change));
    }
}
