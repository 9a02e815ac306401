//! The clocks.

use rustix::time::{ClockId, Timespec, clock_gettime};

use super::Linux;
use crate::Clock;
use crate::time::{Nanos, SECOND};

impl Clock for Linux {
    #[inline]
    fn now() -> Nanos {
        read(ClockId::Monotonic)
    }

    fn thread_time() -> Nanos {
        read(ClockId::ThreadCPUTime)
    }

    fn process_time() -> Nanos {
        read(ClockId::ProcessCPUTime)
    }

    #[inline]
    fn tick() -> u64 {
        clock_gettime(ClockId::MonotonicCoarse).tv_nsec as u64
    }

    fn nap(span: Nanos) {
        let time = Timespec { tv_sec: (span / SECOND) as i64, tv_nsec: (span % SECOND) as i64 };
        let _ = rustix::thread::nanosleep(&time);
    }

    #[inline]
    fn yield_now() {
        rustix::thread::sched_yield();
    }

    #[inline]
    fn relax() {
        std::hint::spin_loop();
    }
}

#[inline(always)]
fn read(clock: ClockId) -> Nanos {
    let time = clock_gettime(clock);
    time.tv_sec as Nanos * SECOND + time.tv_nsec as Nanos
}
