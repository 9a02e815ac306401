//! Lanes that pass from one relative to another.

use std::sync::Arc;

use rsrust_lane::ring;
use rsrust_lane::segment::Shape;
use rsrust_os::Os;
use rsrust_status::{Failure, Role, Step};

use super::ShmLane;
use super::allowance::Allowance;
use super::end::End;
use super::segment::{Row, Segment};
use crate::budget::Budget;

impl<O: Os> ShmLane<O> {
    /// One that a relative made, and that cannot be refused.
    pub(crate) fn existing(row: Arc<Row<O>>, budget: &Budget) -> Box<Self> {
        let allowance = Allowance::overdraw(budget, &row);
        Self::new(End::new(row), allowance, None)
    }

    /// One that only holds these runs of unread bytes, each with its TCP offset.
    pub(crate) fn closed(
        runs: &[(u64, &[u8])],
        role: Role,
        budget: &Budget,
    ) -> Result<(Box<Self>, O::Transient), Failure> {
        let no_room = Failure::new(Step::Map, libc::ENOSPC);
        let size: u64 = runs.iter().map(|(_, bytes)| ring::footprint(bytes.len() as u64)).sum();
        let capacity = (size as usize).next_power_of_two().max(rsrust_shm::MIN_RING);
        let (segment, file) = Segment::create(Shape::single(capacity), role, budget)?;
        let lane = Self::existing(segment.row(0).ok_or(no_room)?, budget);
        lane.end.preload(runs).ok_or(no_room)?;
        lane.end.close();
        Ok((lane, file))
    }
}
