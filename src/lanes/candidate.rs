//! A lane between its set-up and its use.

use std::os::fd::{AsRawFd, RawFd};

use rsrust_os::{Offer, Os};
use rsrust_status::{Failure, Role};

use crate::any::AnyLane;
use crate::challenge::Challenge;
use crate::resources::Resources;
use crate::shm::setup::{Prepared, Unoffered};
use crate::state::StreamState;

/// A lane, and what its peer has yet to show.
pub struct NewLane<O: Os> {
    pub(crate) lane: AnyLane<O>,
    pub(crate) challenge: Option<Challenge>,
}

/// A lane that is not yet in use. Dropping it tells the peer so.
pub struct Candidate<O: Os> {
    new: Option<NewLane<O>>,
    file: Option<O::Transient>,
    unoffered: Option<Unoffered<O>>,
}

impl<O: Os> Candidate<O> {
    pub(crate) fn private(lane: AnyLane<O>, challenge: Option<Challenge>) -> Self {
        Self { new: Some(NewLane { lane, challenge }), file: None, unoffered: None }
    }

    pub(crate) fn shared(Prepared { lane, challenge, file, unoffered }: Prepared<O>) -> Self {
        let new = NewLane { lane: AnyLane::Shm(lane), challenge: Some(challenge) };
        Self { new: Some(new), file, unoffered }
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
            .map(|(lane, _)| Self::private(AnyLane::Shm(lane), None))
    }

    /// Whether only this process could use the lane.
    pub fn is_private(&self) -> bool {
        matches!(self.new, Some(NewLane { lane: AnyLane::Rdma(_), .. }))
    }

    /// What relatives need in order to use the lane, if they can.
    pub fn file_for_relatives(&self) -> Option<RawFd> {
        if let Some(NewLane { lane: AnyLane::Shm(lane), .. }) = &self.new {
            lane.end.row().segment().share_with_relatives();
        }
        self.file.as_ref().map(AsRawFd::as_raw_fd)
    }

    pub fn take_lane(&mut self) -> Option<NewLane<O>> {
        self.new.take()
    }

    /// Call once the lane is installed, so that our shutdown, if any, is on record before the peer
    /// can look.
    pub fn offer(mut self) -> Result<(), Failure> {
        match (&mut self.unoffered, &self.file) {
            (Some(Unoffered::Call { call, claim, doorbells }), Some(file)) => {
                let doorbells = doorbells.iter().map(AsRawFd::as_raw_fd).collect();
                O::offer(
                    call.as_raw_fd(),
                    &claim.encode(),
                    Offer { memory: file.as_raw_fd(), doorbells },
                )
            }
            (Some(Unoffered::Entry(entry)), _) => entry.answer(),
            _ => Ok(()),
        }
    }
}

impl<O: Os> Drop for Candidate<O> {
    fn drop(&mut self) {
        if let Some(NewLane { lane: AnyLane::Shm(lane), .. }) = &mut self.new {
            lane.abandon();
        }
    }
}
