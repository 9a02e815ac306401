//! Raises the bound that TCP_USER_TIMEOUT puts on a lane, as TCP would raise its receiver's window.
//!
//! The kernel times only the bytes that it holds, so a lane must not hold those that a TCP receiver
//! would have left with the sender. That receiver takes in twice what it has read in a round trip.

use rsrust_os::time::Nanos;

use crate::options::Bounds;
use crate::timers::AUTOTUNING_PERIOD;

/// When the present period began, and how much the reader had read by then.
#[derive(Default)]
pub struct Autotuning {
    since: Nanos,
    read: u64,
}

impl Autotuning {
    /// Call while the lane is full. Returns whether the bound has risen.
    pub fn follow(&mut self, bounds: &mut Bounds, read: u64, now: Nanos) -> bool {
        let is_in_period = now.saturating_sub(self.since) <= AUTOTUNING_PERIOD;
        let is_fast = is_in_period && read.saturating_sub(self.read) >= bounds.outgoing as u64;
        if is_fast || !is_in_period {
            *self = Self { since: now, read };
        }
        is_fast && bounds.raise()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: usize = 128 << 10;

    /// The bound after a hundred periods, in each of which the reader takes so much.
    fn bound_for(each_period: u64, ceiling: usize) -> usize {
        let mut bounds = Bounds { outgoing: FIRST, ceiling, is_timed: true, ..Bounds::default() };
        let mut autotuning = Autotuning::default();
        for tenth in 0..1000 {
            let (read, now) = (tenth * each_period / 10, tenth * AUTOTUNING_PERIOD / 10);
            autotuning.follow(&mut bounds, read, now);
        }
        bounds.outgoing
    }

    #[test]
    fn a_slow_reader_keeps_the_first_bound() {
        assert_eq!(bound_for(100 << 10, Bounds::NONE), FIRST);
    }

    #[test]
    fn a_fast_reader_gets_up_to_twice_what_it_reads_in_a_period() {
        assert_eq!(bound_for(600 << 10, Bounds::NONE), 1 << 20);
    }

    #[test]
    fn the_send_buffer_still_bounds_the_lane() {
        assert_eq!(bound_for(600 << 10, 2 * FIRST), 2 * FIRST);
    }
}
