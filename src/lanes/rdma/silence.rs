//! A wait for a count to move, as the service thread sees it.

use rsrust_os::time::Nanos;

use crate::timers::SLOW_VISIT;

#[derive(Clone, Copy)]
pub struct Silence {
    count: u64,
    pub length: Nanos,
    last_visit: Nanos,
}

impl Silence {
    /// Time in which this process was stopped does not count.
    pub fn after(earlier: Option<Self>, count: u64, now: Nanos) -> Self {
        let so_far = |it: Self| it.length + now.saturating_sub(it.last_visit).min(SLOW_VISIT);
        let length = earlier.filter(|it| it.count == count).map_or(0, so_far);
        Self { count, length, last_visit: now }
    }
}
