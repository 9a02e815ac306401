//! When a sender puts a little of the stream on TCP: the last byte of one send.
//!
//! That keeps NATs and firewalls from forgetting the connection. And since the reader takes bytes in
//! order, the lane's later ones wait for it: if TCP does not get through, the stream stalls, times
//! out or resumes as the kernel decides. A connection that sends nothing has no heartbeat.
//!
//! TCP_USER_TIMEOUT times only a socket's own bytes. If its peer's were the first to be held up, it
//! would wait for a reply for ever. So such a socket sends its heartbeats sooner than any other.

use rsrust_os::time::{MILLISECOND, Nanos};

use crate::state::StreamState;
use crate::timers::{LONGEST_HEARTBEAT, SHORTEST_HEARTBEAT};

/// A socket with a user time-out has this many heartbeats for another's one.
const TIMED_RATE: Nanos = 10;
/// It also has one for this many of its peer's bytes on TCP, which may be wake bytes. With one for
/// each, two such sockets would answer each other without end.
const BYTES_ANSWERED: u64 = 2;

#[derive(Clone, Copy, Default)]
pub struct Heartbeat {
    /// The next is due at this time, or when this much of TCP has been read.
    time: Nanos,
    tcp_read: u64,
}

impl Heartbeat {
    pub const AT_ONCE: Self = Self { time: 0, tcp_read: 0 };
}

impl StreamState {
    #[inline(always)]
    pub(crate) fn is_heartbeat_due(&self, now: Nanos) -> bool {
        (now >= self.heartbeat.time) | (self.tcp.read >= self.heartbeat.tcp_read)
    }

    /// A process with this many `lanes` sends about a thousand a second, or as few as it may.
    pub(crate) fn plan_heartbeat(&mut self, now: Nanos, lanes: usize) {
        let period = (lanes as Nanos * MILLISECOND).clamp(SHORTEST_HEARTBEAT, LONGEST_HEARTBEAT);
        let (period, tcp_read) = match self.bounds.is_timed {
            true => (period / TIMED_RATE, self.tcp.read + BYTES_ANSWERED),
            false => (period, u64::MAX),
        };
        self.heartbeat = Heartbeat { time: now + period, tcp_read };
    }
}
