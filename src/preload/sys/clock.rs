//! Monotonic time as plain nanoseconds, which forked relatives can share.

use std::time::Duration;

use rustix::time::{ClockId, Timespec, clock_gettime};

pub type Nanos = u64;

pub const MICROSECOND: Nanos = 1_000;
pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;
/// A deadline that never comes.
pub const NEVER: Nanos = Nanos::MAX;

#[inline]
pub fn now() -> Nanos {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as Nanos * SECOND + time.tv_nsec as Nanos
}

/// The time, for a caller that may ask every few nanoseconds. In such a burst it is read only
/// now and then, and is never older than a kernel tick.
#[derive(Default)]
pub struct BurstClock {
    time: Nanos,
    tick: i64,
    reuses: u32,
}

impl BurstClock {
    const REUSES: u32 = 31;

    #[inline]
    pub fn now(&mut self) -> Nanos {
        let tick = || clock_gettime(ClockId::MonotonicCoarse).tv_nsec;
        if self.reuses > 1 && self.tick == tick() {
            self.reuses -= 1;
            return self.time;
        }
        let (before, after) = (self.time, now());
        let calls = if self.reuses == 0 { 1 } else { Self::REUSES };
        let in_burst = after - before < Nanos::from(calls) * MICROSECOND / 4;
        (self.time, self.reuses) = (after, if in_burst { Self::REUSES } else { 0 });
        if in_burst {
            self.tick = tick();
        }
        after
    }
}

pub fn span(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(NEVER)
}

/// `None` if the kernel would refuse it.
pub fn from_timespec(time: &libc::timespec) -> Option<Nanos> {
    let nanos = Nanos::try_from(time.tv_nsec).ok().filter(|nanos| *nanos < SECOND)?;
    Some(Nanos::try_from(time.tv_sec).ok()?.saturating_mul(SECOND).saturating_add(nanos))
}

pub fn to_timespec(span: Nanos) -> libc::timespec {
    libc::timespec { tv_sec: (span / SECOND) as i64, tv_nsec: (span % SECOND) as i64 }
}

/// The time `span` from now. Does not read the clock for [`NEVER`].
pub fn after(span: Nanos) -> Nanos {
    if span == NEVER { NEVER } else { now().saturating_add(span) }
}

/// The time left before `deadline`. Does not read the clock for [`NEVER`].
pub fn until(deadline: Nanos) -> Nanos {
    if deadline == NEVER { NEVER } else { deadline.saturating_sub(now()) }
}

/// A span as poll and epoll take it: rounded up, and -1 for [`NEVER`].
pub fn milliseconds(span: Nanos) -> i32 {
    if span == NEVER { -1 } else { span.div_ceil(MILLISECOND).try_into().unwrap_or(i32::MAX) }
}

/// A sleep that is no cancellation point.
pub fn nap(span: Nanos) {
    let time = Timespec { tv_sec: (span / SECOND) as i64, tv_nsec: (span % SECOND) as i64 };
    let _ = rustix::thread::nanosleep(&time);
}

/// Tries `done` until it holds or `limit` has passed, at first eagerly. Returns whether it held.
pub fn wait_until(limit: Nanos, mut done: impl FnMut() -> bool) -> bool {
    let start = now();
    while !done() {
        match now() - start {
            waited if waited >= limit => return false,
            waited if waited < 50 * MICROSECOND => rustix::thread::sched_yield(),
            waited => nap((waited / 4).min(2 * MILLISECOND)),
        }
    }
    true
}
