//! How large a lane's rings may grow, and what they cost the process's budget meanwhile.
//!
//! Each end pays for the part of its outgoing ring that it has used. On a link the pool does that.

use rsrust_lane::Corrupt;
use rsrust_lane::ring::FIRST_EXTENT;
use rsrust_lane::segment::Shape;
use rsrust_os::Os;
use rsrust_status::{Failure, Reason, Step};

use super::segment::Row;
use crate::budget::{Budget, Grant};
use crate::options::Bounds;
use crate::state::StreamState;

/// About what TCP buffers.
const CAPACITY: usize = 4 << 20;
/// Fresh pages cost more than a short wait, so a sender that can wait grows a ring beyond this size
/// only when its reader has paused.
const EAGER_REACH: usize = 1 << 20;
/// All segments together take no more than this part of `ulimit -v`.
const ADDRESS_SPACE_SHARE: u64 = 4;
/// A link has at least one row for each of this much budget, and its pool this much for each row.
const BUDGET_PER_ROW: usize = 128 << 10;
const POOL_PER_ROW: usize = 8 << 10;
/// A pool holds up to this many full rings.
const FULL_RINGS: usize = 32;

pub struct Allowance {
    grant: Grant,
    /// The part of a single lane's outgoing ring that is paid for.
    extent: usize,
}

impl Allowance {
    /// For a new segment: a single lane, or a link with at least so many `rows`.
    pub fn shape<O: Os>(budget: &Budget, rows: Option<usize>) -> Shape {
        let left = spare_address_space::<O>(budget).unwrap_or(0);
        let left = left.min(O::file_size_limit().unwrap_or(u64::MAX) as usize);
        let affordable = (1 << (left / 16).max(rsrust_shm::MIN_RING).ilog2()).min(CAPACITY);
        let capacity = budget.fixed_ring_size().unwrap_or(affordable);
        let link = rows.filter(|_| capacity <= Shape::LARGEST_ON_LINK).map(|rows| {
            let rows = rows.max(budget.limit() / BUDGET_PER_ROW).clamp(2, Shape::MOST_ROWS);
            let least = (4 * capacity).max(rows * POOL_PER_ROW.min(capacity / 8));
            // Only the budget should keep many lanes from each holding what TCP would.
            let ample = (budget.limit() / 2).min(left / 16).min(FULL_RINGS * capacity);
            let pool = least.max(ample.min(Shape::LARGEST_POOL));
            Shape { capacity, rows, pool: pool.next_power_of_two() }
        });
        link.filter(|link| link.size() <= left).unwrap_or(Shape::single(capacity))
    }

    /// Call once a new segment has been counted.
    pub fn check_address_space<O: Os>(budget: &Budget) -> Result<(), Failure> {
        let failure = Failure::new(Step::Map, libc::ENOMEM).because(Reason::Budget);
        spare_address_space::<O>(budget).map(drop).ok_or(failure)
    }

    /// For a lane that cannot be refused.
    pub fn overdraw<O: Os>(budget: &Budget, row: &Row<O>) -> Self {
        Self::with(budget.overdraw(row.segment().shape.row_size()), row)
    }

    pub fn take<O: Os>(budget: &Budget, row: &Row<O>) -> Result<Self, Failure> {
        Ok(Self::with(budget.take(row.segment().shape.row_size())?, row))
    }

    fn with<O: Os>(grant: Grant, row: &Row<O>) -> Self {
        Self { grant, extent: if row.segment().is_link() { usize::MAX } else { FIRST_EXTENT } }
    }

    pub fn budget(&self) -> &Budget {
        self.grant.budget()
    }

    /// The largest extent that the outgoing ring can afford.
    #[inline]
    pub fn reach<O: Os>(&self, row: &Row<O>, state: &StreamState) -> usize {
        if self.extent == usize::MAX {
            return row.reach(state.ring.sender.extent());
        }
        row.capacity().min(1 << (self.extent + self.budget().spare_for_growth()).ilog2())
    }

    /// How far it may grow without being [widened](super::ShmLane::widen).
    #[inline]
    pub fn reach_for<O: Os>(&self, row: &Row<O>, state: &StreamState) -> usize {
        let can_wait = !state.blocking.nonblocking && state.bounds.outgoing == Bounds::NONE;
        self.reach(row, state).min(if can_wait { EAGER_REACH } else { state.bounds.outgoing })
    }

    pub fn can_widen<O: Os>(&self, row: &Row<O>, state: &StreamState) -> bool {
        state.ring.sender.extent() < self.reach(row, state).min(state.bounds.outgoing)
    }

    /// How many of `wanted` bytes fit in the outgoing ring's next record.
    #[inline(never)]
    pub fn room<O: Os>(
        &self,
        row: &Row<O>,
        state: &mut StreamState,
        wanted: usize,
    ) -> Result<usize, Corrupt> {
        let (ring, reach) = (row.outgoing(), self.reach_for(row, state));
        let room = state.ring.sender.room(&ring, wanted, reach)?;
        if !is_beyond_bound(state) {
            return Ok(room);
        }
        Ok(room.min(state.bounds.outgoing.saturating_sub(state.ring.sender.backlog(&ring)?)))
    }

    #[inline]
    pub fn pay_for(&mut self, extent: usize) {
        if extent > self.extent {
            self.extent = extent;
            self.grant.resize(extent + FIRST_EXTENT);
        }
    }
}

/// `None` if too much is mapped already.
fn spare_address_space<O: Os>(budget: &Budget) -> Option<usize> {
    let share = O::address_space_limit().unwrap_or(u64::MAX) / ADDRESS_SPACE_SHARE;
    (share as usize).checked_sub(budget.mapped())
}

/// Whether the outgoing ring has grown to hold more than the program now allows.
#[inline]
pub fn is_beyond_bound(state: &StreamState) -> bool {
    state.ring.sender.extent() > state.bounds.outgoing
}
