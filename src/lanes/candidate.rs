//! A lane between its set-up and its use.

use std::os::fd::{AsRawFd, RawFd};

use rsrust_os::{Offer, Os};
use rsrust_status::{Failure, Role};

use crate::any::AnyLane;
use crate::lane::Lane;
use crate::resources::Resources;
use crate::shm::setup::NewLane;
use crate::state::StreamState;

/// A lane that is not yet in use. Dropping it tells the peer so.
pub struct Candidate<O: Os> {
    lane: Option<AnyLane<O>>,
    file: Option<O::Transient>,
    call: Option<Box<dyn AsRawFd>>,
    doorbells: Option<[O::Transient; 2]>,
}

impl<O: Os> Candidate<O> {
    pub(crate) fn private(lane: AnyLane<O>) -> Self {
        Self { lane: Some(lane), file: None, call: None, doorbells: None }
    }

    pub(crate) fn shared(NewLane { lane, file, call, doorbells }: NewLane<O>) -> Self {
        Self { lane: Some(AnyLane::Shm(lane)), file: Some(file), call, doorbells }
    }

    /// One that is closed, and only holds the stream's next bytes.
    pub fn holding(
        bytes: &[u8],
        state: &StreamState,
        resources: &Resources<O>,
    ) -> Result<Self, Failure> {
        let runs: Vec<_> = bytes.chunks(64 << 10).map(|run| (state.tcp.read, run)).collect();
        let role = state.role.unwrap_or(Role::Client);
        crate::shm::ShmLane::closed(&runs, role, &resources.budget)
            .map(|(lane, _)| Self::private(AnyLane::Shm(lane)))
    }

    /// What relatives need in order to use the lane, if they can.
    pub fn file(&self) -> Option<RawFd> {
        self.file.as_ref().map(AsRawFd::as_raw_fd)
    }

    pub fn take_lane(&mut self) -> Option<AnyLane<O>> {
        self.lane.take()
    }

    /// Call once the lane is installed, so that our shutdown, if any, is on record before the peer
    /// can look.
    pub fn offer(self) -> Result<(), Failure> {
        let both = self.call.as_ref().zip(self.file());
        let doorbells = self.doorbells.as_ref().map(|it| it.each_ref().map(AsRawFd::as_raw_fd));
        both.map_or(Ok(()), |(call, memory)| {
            O::offer(call.as_raw_fd(), Offer { memory, doorbells })
        })
    }
}

impl<O: Os> Drop for Candidate<O> {
    fn drop(&mut self) {
        self.lane.iter_mut().for_each(Lane::abandon);
    }
}
