//! Monotonic time as plain nanoseconds, which forked relatives can share.

use std::time::Duration;

pub type Nanos = u64;

pub const MICROSECOND: Nanos = 1_000;
pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;
/// A deadline that never comes.
pub const NEVER: Nanos = Nanos::MAX;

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

/// A span as poll and epoll take it: rounded up, and -1 for [`NEVER`].
pub fn milliseconds(span: Nanos) -> i32 {
    if span == NEVER { -1 } else { span.div_ceil(MILLISECOND).try_into().unwrap_or(i32::MAX) }
}
