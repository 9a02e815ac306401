//! A connection's place for its lane. A lane leaves it only with a [`Proof`] that no byte is lost
//! silently.

use std::os::fd::{AsRawFd, RawFd};

use rsrust_os::{Errno, Os};
use rsrust_status::Failure;

use crate::any::AnyLane;
use crate::candidate::NewLane;
use crate::heartbeat;
use crate::lane::{Effects, Lane};
use crate::options::Overridden;
use crate::remote::RemoteLane;
use crate::resources::Resources;
use crate::resume::AwaitedResume;
use crate::shm::{self, ShmLane};
use crate::state::{Reach, RingState, StreamState};

/// The lane has been read to its end, or both ends of the connection will get an error.
#[must_use]
pub struct Proof(());

pub struct Slot<O: Os> {
    lane: Option<AnyLane<O>>,
    /// The generation of `lane`.
    generation: u32,
}

impl<O: Os> Default for Slot<O> {
    fn default() -> Self {
        Self { lane: None, generation: 0 }
    }
}

impl<O: Os> Slot<O> {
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
        Some((step(lane, state), lane.has_effects()))
    }

    pub fn take_effects(&mut self) -> Option<Effects> {
        self.lane.as_mut()?.take_effects()
    }

    /// The connection must have no lane.
    pub fn install(&mut self, NewLane { lane, challenge }: NewLane<O>, state: &mut StreamState) {
        debug_assert!(!state.has_lane());
        state.overridden.get_or_insert_with(|| Overridden::begin::<O>(state.fd));
        state.read_options::<O>();
        (state.retiring, state.heartbeat_due) = (None, O::after(heartbeat::SHORTEST));
        self.replace(Some(lane), state);
        state.challenge = challenge;
    }

    /// Returns the lane, which must outlive any registration of its channel.
    pub fn remove(&mut self, _: Proof, state: &mut StreamState) -> Option<AnyLane<O>> {
        state.restore_options::<O>();
        state.resume = None;
        self.replace(None, state)
    }

    fn replace(&mut self, lane: Option<AnyLane<O>>, state: &mut StreamState) -> Option<AnyLane<O>> {
        state.reach = match lane {
            None => Reach::NoLane,
            Some(AnyLane::Shm(_)) => Reach::AnyRelative,
            Some(_) => Reach::Owner { process: O::process_id(), wanted: false },
        };
        (state.generation, state.ring) = (state.generation.wrapping_add(1), RingState::default());
        (self.generation, state.challenge) = (state.generation, None);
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
        self.lane.iter_mut().for_each(Lane::abandon);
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

    /// If a relative has ended or replaced the lane, gives up this process's copy of the old one.
    #[inline]
    pub fn take_stale(&mut self, state: &StreamState) -> Option<AnyLane<O>> {
        let stale = std::mem::replace(&mut self.generation, state.generation) != state.generation;
        self.lane.take_if(|_| stale || !state.has_lane())
    }

    /// Whether the connection has a lane that this process has yet to [fetch](Self::fetch).
    #[inline]
    pub fn is_missing(&self, state: &StreamState) -> bool {
        self.lane.is_none() && state.has_lane()
    }

    /// Takes up a lane that a relative made. `file` finds its memory, if it is of a kind that has any.
    pub fn fetch(
        &mut self,
        state: &StreamState,
        resources: &Resources<O>,
        file: impl FnOnce() -> Option<O::Transient>,
    ) -> Option<()> {
        self.lane = Some(match state.reach {
            Reach::Owner { .. } => AnyLane::Remote(Box::new(RemoteLane::new())),
            _ => {
                let rings = O::open_rings(file()?.as_raw_fd()).ok()?;
                AnyLane::Shm(ShmLane::existing(rings, state.role?, &resources.budget))
            }
        });
        Some(())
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

    /// What a child of fork can take over.
    pub fn snapshot(&self) -> Snapshot<O> {
        let lane = match &self.lane {
            Some(AnyLane::Shm(lane)) => Some(lane.snapshot()),
            _ => None,
        };
        Snapshot { lane, generation: self.generation }
    }

    pub fn inherit(
        proof: &O::Forked,
        snapshot: &Snapshot<O>,
        state: &StreamState,
        resources: &Resources<O>,
    ) -> Self {
        let lane = snapshot.lane.as_ref().zip(state.role).map(|(parents, role)| {
            AnyLane::Shm(ShmLane::inherit(proof, parents, role, &resources.budget))
        });
        Self { lane, generation: snapshot.generation }
    }
}

/// Keeps a lane's memory mapped until a fork is over.
pub struct Snapshot<O: Os> {
    lane: Option<shm::Snapshot<O>>,
    generation: u32,
}
