//! Empties a stopped lane for a relay.

use rsrust_lanes::AwaitedResume;
use rsrust_lanes::timers::BACKLOG_IN_FLIGHT;
use rsrust_os::time::MICROSECOND;
use rsrust_os::{Buffers, Errno, Os, Result};

use super::{Reader, Receive};

/// More than the largest ring and TCP's buffers hold: the peer has reopened a closed gate.
const MOST_BACKLOG: usize = 128 << 20;

impl<O: Os> Reader<'_, O> {
    /// Reads a stopped lane to its end, and all TCP bytes that come before that.
    pub fn take_backlog(&mut self) -> Result<(Vec<u8>, Option<AwaitedResume>)> {
        const PIECE: usize = 64 << 10;
        let (mut backlog, deadline) = (Vec::new(), O::after(BACKLOG_IN_FLIGHT));
        while self.stream.lane().is_some() {
            let start = backlog.len();
            if start > MOST_BACKLOG || backlog.try_reserve(PIECE).is_err() {
                return Err(Errno::NOBUFS);
            }
            // The relay passes a wake byte on like any other, so its record need not wait for it.
            self.stream.common.stream.learn_waiting(1);
            backlog.resize(start + PIECE, 0);
            let (ended, len) = Buffers::over(&mut backlog[start..], |into| {
                (self.fill(into, Receive::Take, true), into.done())
            });
            backlog.truncate(start + len);
            let state = &mut self.stream.common.stream;
            if let Some((proof, resume)) = self.stream.slot.drained_up_to_resume(state) {
                self.stream.remove(proof);
                return Ok((backlog, Some(resume)));
            } else if len == 0 && self.stream.lane().is_some() {
                // A record is waiting for TCP bytes, which will never come once TCP has ended.
                if self.stream.has_backlog() && (ended || O::until(deadline) == 0) {
                    return Err(Errno::CONNRESET);
                }
                // Nor will a record that the peer has announced further on.
                if ended && self.stream.state().awaits_record() {
                    return Err(Errno::CONNRESET);
                }
                O::nap(100 * MICROSECOND);
            }
        }
        Ok((backlog, None))
    }
}
