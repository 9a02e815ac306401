//! Lanes that pass from one relative to another.

use std::sync::Arc;

use rsrust_lane::ring;
use rsrust_os::{Os, Rings};
use rsrust_status::{Failure, Role, Step};

use super::ShmLane;
use super::allowance::Allowance;
use super::end::End;
use crate::budget::Budget;

impl<O: Os> ShmLane<O> {
    /// One that a relative made, and that cannot be refused.
    pub(crate) fn existing(rings: Arc<O::Rings>, role: Role, budget: &Budget) -> Box<Self> {
        let allowance = Allowance::overdraw(budget, rings.capacity());
        Self::new(End::new(rings, role), allowance, None)
    }

    /// One that only holds these runs of unread bytes, each with its TCP offset.
    pub(crate) fn closed(
        runs: &[(u64, &[u8])],
        role: Role,
        budget: &Budget,
    ) -> Result<(Box<Self>, O::Transient), Failure> {
        let size: u64 = runs.iter().map(|(_, bytes)| ring::footprint(bytes.len() as u64)).sum();
        let capacity = (size as usize).next_power_of_two().max(rsrust_shm::MIN_RING);
        let (rings, file) = O::create_rings(capacity)?;
        let lane = Self::existing(Arc::new(rings), role, budget);
        lane.end.preload(runs).ok_or(Failure::new(Step::Map, libc::ENOSPC))?;
        lane.end.close();
        Ok((lane, file))
    }
}
