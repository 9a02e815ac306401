//! How often a sender puts a little of the stream on TCP: the last byte of one send.
//!
//! That keeps NATs and firewalls from forgetting the connection. And since the reader takes bytes in
//! order, the lane's later ones wait for it: if TCP does not get through, the stream stalls, times
//! out or resumes as the kernel decides. A connection that sends nothing has no heartbeat.

use rsrust_os::time::{MILLISECOND, Nanos};

use crate::timers::{LONGEST_HEARTBEAT, SHORTEST_HEARTBEAT};

/// A process with this many lanes sends about a thousand a second, or as few as it may.
pub fn period(lanes: usize) -> Nanos {
    (lanes as Nanos * MILLISECOND).clamp(SHORTEST_HEARTBEAT, LONGEST_HEARTBEAT)
}
