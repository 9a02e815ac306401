//! Time, and short waits of our own.

use crate::time::{MICROSECOND, MILLISECOND, NEVER, Nanos};

pub trait Clock {
    fn now() -> Nanos;
    /// A number that is cheaper to read than the time, and changes with each kernel tick.
    fn tick() -> u64;
    /// The CPU time that this thread has used, and the same for the process. Each is a system call.
    fn thread_time() -> Nanos;
    fn process_time() -> Nanos;
    /// A sleep that is no cancellation point.
    fn nap(span: Nanos);
    fn yield_now();
    /// One turn of a busy loop.
    fn relax();

    /// The time `span` from now. Does not read the clock for [`NEVER`].
    #[inline]
    fn after(span: Nanos) -> Nanos {
        if span == NEVER { NEVER } else { Self::now().saturating_add(span) }
    }

    /// The time left before `deadline`. Does not read the clock for [`NEVER`].
    #[inline]
    fn until(deadline: Nanos) -> Nanos {
        if deadline == NEVER { NEVER } else { deadline.saturating_sub(Self::now()) }
    }

    /// Tries `done` until it holds or `limit` has passed, at first eagerly. Returns whether it held.
    fn wait_until(limit: Nanos, mut done: impl FnMut() -> bool) -> bool {
        let (start, mut waited) = (Self::now(), 0);
        while !done() {
            if waited >= limit {
                return false;
            } else if waited < 50 * MICROSECOND {
                Self::yield_now();
            } else {
                Self::nap((waited / 4).min(2 * MILLISECOND));
            }
            // Before the next try, so that a thread which was stopped never gives up on an old answer.
            waited = Self::now() - start;
        }
        true
    }
}
