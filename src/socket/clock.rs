//! The time, for a caller that may ask every few nanoseconds.

use rsrust_os::Os;
use rsrust_os::time::{MICROSECOND, Nanos};

/// In a burst with no other calls between, it is read only now and then, and is never older than a
/// kernel tick.
#[derive(Default)]
pub struct BurstClock {
    time: Nanos,
    tick: u64,
    reuses: u32,
    /// The thread's count of calls at the last use.
    calls: u32,
}

impl BurstClock {
    const REUSES: u32 = 31;

    #[inline]
    pub fn now<O: Os>(&mut self) -> Nanos {
        let calls = O::hook_calls();
        if std::mem::replace(&mut self.calls, calls).wrapping_add(1) != calls {
            (self.time, self.reuses) = (O::now(), 0);
            return self.time;
        } else if self.reuses > 1 && self.tick == O::tick() {
            self.reuses -= 1;
            return self.time;
        }
        let (before, after) = (self.time, O::now());
        let calls = if self.reuses == 0 { 1 } else { Self::REUSES };
        let in_burst = after - before < Nanos::from(calls) * MICROSECOND / 4;
        (self.time, self.reuses) = (after, if in_burst { Self::REUSES } else { 0 });
        if in_burst {
            self.tick = O::tick();
        }
        after
    }
}
