//! How often a sender puts a little of the stream on TCP: one byte on shared memory, one send on RDMA.
//!
//! That keeps NATs and firewalls from forgetting the connection. And since the reader takes bytes in
//! order, the lane's later ones wait for it: if TCP does not get through, the stream stalls, times
//! out or resumes as the kernel decides. A connection that sends nothing has no heartbeat.

use rsrust_os::time::{MILLISECOND, Nanos};

use crate::timers::{LONGEST_HEARTBEAT, SHORTEST_HEARTBEAT};

/// Up to this size a send goes whole there, so that its reader does not get it in two parts.
const LARGEST: usize = 2 << 10;
/// Of a longer send, which is in two parts anyway: enough for any header, in one packet.
const FIRST_PART: usize = 1 << 10;

/// How much of a send of `len` bytes goes as the heartbeat on RDMA.
pub fn part_of(len: usize) -> usize {
    if len <= LARGEST { len } else { FIRST_PART }
}

/// A process with this many lanes sends about a thousand a second, or as few as it may.
pub fn on_shared_memory(lanes: usize) -> Nanos {
    (lanes as Nanos * MILLISECOND).clamp(SHORTEST_HEARTBEAT, LONGEST_HEARTBEAT)
}
