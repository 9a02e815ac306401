//! How large a lane's rings may grow, and what they cost the process's budget meanwhile.
//!
//! Each end pays for the part of its outgoing ring that it has used.

use rsrust_lane::Corrupt;
use rsrust_lane::ring::{FIRST_EXTENT, Memory};
use rsrust_status::Failure;

use crate::budget::{Budget, Grant};
use crate::options::Bounds;
use crate::state::StreamState;

/// About what TCP buffers.
const DEEP: usize = 4 << 20;
const MIDDLING: usize = 256 << 10;
const SHALLOW: usize = 32 << 10;
/// Fresh pages cost more than a short wait, so a sender that can wait grows a ring beyond this size
/// only when its reader has paused.
const EAGER_REACH: usize = 1 << 20;

pub struct Allowance {
    grant: Grant,
    capacity: usize,
    /// The part of the outgoing ring that is paid for.
    extent: usize,
}

impl Allowance {
    /// The capacity for a new lane. A program that locks all its memory pays for all of that, so
    /// only some lanes are deep.
    pub fn capacity(budget: &Budget) -> usize {
        let (mapped, limit) = (budget.mapped(), budget.limit());
        let deep_until = limit.saturating_mul(2);
        match () {
            () if budget.has_fixed_size() => budget.ring_size(DEEP),
            () if mapped + 2 * DEEP <= deep_until => DEEP,
            () if mapped + 2 * MIDDLING <= deep_until.saturating_add(limit / 2) => MIDDLING,
            () => SHALLOW,
        }
    }

    /// For a lane that cannot be refused.
    pub fn overdraw(budget: &Budget, capacity: usize) -> Self {
        let grant = budget.overdraw(2 * FIRST_EXTENT).mapping(2 * capacity);
        Self { grant, capacity, extent: FIRST_EXTENT }
    }

    pub fn take(budget: &Budget, capacity: usize) -> Result<Self, Failure> {
        let grant = budget.take(2 * FIRST_EXTENT)?.mapping(2 * capacity);
        Ok(Self { grant, capacity, extent: FIRST_EXTENT })
    }

    pub fn budget(&self) -> &Budget {
        self.grant.budget()
    }

    /// The largest extent that the outgoing ring can afford. The last quarter of the budget is for
    /// new lanes.
    #[inline]
    pub fn reach(&self) -> usize {
        let spare = (self.budget().limit() / 4 * 3).saturating_sub(self.budget().used());
        self.capacity.min(1 << (self.extent + spare).ilog2())
    }

    /// How far it may grow without being [widened](crate::Lane::widen).
    #[inline]
    pub fn reach_for(&self, state: &StreamState) -> usize {
        let can_wait = !state.blocking.nonblocking && state.bounds.outgoing == Bounds::NONE;
        self.reach().min(if can_wait { EAGER_REACH } else { state.bounds.outgoing })
    }

    pub fn can_widen(&self, state: &StreamState) -> bool {
        state.ring.sender.extent() < self.reach().min(state.bounds.outgoing)
    }

    /// How many of `wanted` bytes fit in the outgoing ring's next record.
    #[inline(never)]
    pub fn room(
        &self,
        ring: &impl Memory,
        state: &mut StreamState,
        wanted: usize,
    ) -> Result<usize, Corrupt> {
        let reach = self.reach_for(state);
        let room = state.ring.sender.room(ring, wanted, reach)?;
        if !is_beyond_bound(state) {
            return Ok(room);
        }
        Ok(room.min(state.bounds.outgoing.saturating_sub(state.ring.sender.backlog(ring)?)))
    }

    #[inline]
    pub fn pay_for(&mut self, extent: usize) {
        if extent > self.extent {
            self.extent = extent;
            self.grant.raise_to(extent + FIRST_EXTENT);
        }
    }
}

/// Whether the outgoing ring has grown to hold more than the program now allows.
#[inline]
pub fn is_beyond_bound(state: &StreamState) -> bool {
    state.ring.sender.extent() > state.bounds.outgoing
}
