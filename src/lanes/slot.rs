//! A connection's place for its lane. A lane leaves it only with a [`Proof`] that no byte is lost
//! silently.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use rsrust_lane::Corrupt;
use rsrust_lane::ring::Receiver;
use rsrust_os::{Errno, Os};
use rsrust_status::Failure;

use crate::any::AnyLane;
use crate::candidate::NewLane;
use crate::lane::{Effects, Lane};
use crate::options::Overridden;
use crate::resources::Resources;
use crate::resume::AwaitedResume;
use crate::shm::{Row, ShmLane};
use crate::state::{Description, RingState, StreamState};

/// The lane has been read to its end, or both ends of the connection will get an error.
#[must_use]
pub struct Proof(());

pub struct LaneSlot<O: Os> {
    lane: Option<AnyLane<O>>,
}

impl<O: Os> Default for LaneSlot<O> {
    fn default() -> Self {
        Self { lane: None }
    }
}

impl<O: Os> LaneSlot<O> {
    #[inline(always)]
    pub fn get(&self) -> Option<&AnyLane<O>> {
        self.lane.as_ref()
    }

    /// Runs one step of the lane, if there is one, and says too whether it left effects.
    #[inline(always)]
    pub fn step<T>(
        &mut self,
        state: &mut StreamState,
        step: impl FnOnce(&mut AnyLane<O>, &mut StreamState) -> T,
    ) -> Option<(T, bool)> {
        let lane = self.lane.as_mut()?;
        Some((step(lane, state), lane.effects().is_some()))
    }

    pub fn take_effects(&mut self) -> Option<Effects> {
        self.lane.as_mut()?.effects().take()
    }

    /// The connection must have no lane.
    pub fn install(&mut self, NewLane { lane, challenge }: NewLane<O>, state: &mut StreamState) {
        debug_assert!(!state.has_lane());
        state.overridden.get_or_insert_with(|| Overridden::begin::<O>(state.fd));
        state.read_options::<O>();
        state.retiring = None;
        state.plan_heartbeat(O::now(), 1);
        self.replace(Some(lane), state);
        state.challenge = challenge;
    }

    /// Returns the lane, which must outlive any registration of its channel.
    pub fn remove(&mut self, _: Proof, state: &mut StreamState) -> Option<AnyLane<O>> {
        state.restore_options::<O>();
        self.leave_to_relative(state)
    }

    /// As [`Self::remove`], for a lane that a relative has ended or taken away, and so answers for.
    pub fn leave_to_relative(&mut self, state: &mut StreamState) -> Option<AnyLane<O>> {
        state.resume = None;
        self.replace(None, state)
    }

    fn replace(&mut self, lane: Option<AnyLane<O>>, state: &mut StreamState) -> Option<AnyLane<O>> {
        (state.has_lane, state.is_lane_wanted, state.challenge) = (lane.is_some(), false, None);
        (state.generation, state.ring) = (state.generation.wrapping_add(1), RingState::default());
        std::mem::replace(&mut self.lane, lane)
    }

    #[inline]
    pub fn drained(&self, state: &StreamState) -> Option<Proof> {
        let lane = self.lane.as_ref().filter(|_| state.retiring.is_some())?;
        (state.resume.is_none() && lane.is_drained(state)).then_some(Proof(()))
    }

    /// As [`Self::drained`], for a reader that takes the search for a resume record with it.
    pub fn drained_up_to_resume(&self, state: &mut StreamState) -> Option<(Proof, AwaitedResume)> {
        self.lane.as_ref().filter(|lane| state.is_at_resume() && lane.is_drained(state))?;
        Some((Proof(()), state.take_resume()?))
    }

    /// Resets the connection. The program gets `errno`, if it did not end the connection itself.
    pub fn reset(&mut self, state: &mut StreamState, errno: Option<Errno>) -> Proof {
        if errno.is_some() {
            O::disconnect(state.fd);
            state.error = errno;
        }
        if let Some(AnyLane::Shm(lane)) = &mut self.lane {
            lane.abandon();
        }
        Proof(())
    }

    /// The last descriptor is closing. As in the kernel, unread bytes make that a reset, unless they
    /// are read before then.
    pub fn reset_if_unread(&self, state: &mut StreamState) {
        if self.lane.as_ref().is_some_and(|lane| lane.has_backlog(state)) {
            state.reset_on_close::<O>(true);
        }
    }

    /// Whether a private lane has nothing left but its backlog.
    pub fn is_only_backlog(&self) -> bool {
        matches!(&self.lane, Some(AnyLane::Rdma(lane)) if lane.remains().is_some())
    }

    /// Closes the shared-memory lane of the relative `owner`, in order to read what is left in it.
    /// `describe` is asked only then, as until then the description can change.
    pub fn take_over(
        &mut self,
        (row, owner): (Arc<Row<O>>, i32),
        describe: impl FnOnce() -> Description,
        state: &mut StreamState,
        resources: &Resources<O>,
    ) {
        let lane = ShmLane::existing(row, &resources.budget);
        lane.end.take_over();
        self.replace(Some(AnyLane::Shm(lane)), state);
        state.assume(describe());
        state.read_options::<O>();
        (state.retiring, state.ring.former_owner) = (None, Some((owner, O::now())));
    }

    /// Holds every transfer back until [`Self::leave_to_relative`].
    pub fn wait_for_relative(&mut self, state: &mut StreamState) {
        self.replace(Some(AnyLane::Remote(Box::default())), state);
        state.read_options::<O>();
    }

    /// The memory of a shared-memory lane.
    #[inline]
    pub fn row(&self) -> Option<&Arc<Row<O>>> {
        if let Some(AnyLane::Shm(lane)) = &self.lane { Some(lane.end.row()) } else { None }
    }

    /// Moves the reader to the place in the ring at which a relative has left it.
    pub fn follow_reader(&self, word: u64, state: &mut StreamState) -> Result<(), Corrupt> {
        if let Some(AnyLane::Shm(lane)) = &self.lane {
            state.ring.receiver = Receiver::from_word(word, &lane.end.incoming())?;
        }
        Ok(())
    }

    /// Whether only a relative can use the lane.
    #[inline]
    pub fn is_remote(&self) -> bool {
        matches!(self.lane, Some(AnyLane::Remote(_)))
    }

    /// Whether only this process can use the lane.
    pub fn is_private(&self) -> bool {
        matches!(self.lane, Some(AnyLane::Rdma(_)))
    }

    /// Moves what is left of a private lane that has stopped into one that any relative can map.
    /// `publish` gets its file. Returns the old lane, or `None` if it is too early.
    pub fn spill(
        &mut self,
        state: &mut StreamState,
        resources: &Resources<O>,
        publish: impl FnOnce(RawFd) -> Result<(), Failure>,
    ) -> Result<Option<AnyLane<O>>, Failure> {
        let (Some(AnyLane::Rdma(lane)), Some(role)) = (&self.lane, state.role) else {
            return Ok(None);
        };
        let Some(backlog) = lane.remains() else { return Ok(None) };
        let (closed, file) = ShmLane::<O>::closed(&backlog, role, &resources.budget)?;
        publish(file.as_raw_fd())?;
        state.restore_options::<O>();
        Ok(self.replace(Some(AnyLane::Shm(closed)), state))
    }
}
