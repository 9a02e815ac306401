//! The waits with which a lane ends. None lasts long for a dead link or a stopped peer.

use rsrust_os::time::{NEVER, Nanos};
use rsrust_os::{Os, Stream};
use rsrust_status::Reason;

use super::RdmaLane;
use crate::rdma::link::Link;
use crate::state::StreamState;
use crate::timers::{KERNEL_PATIENCE, LAST_ANSWER, LAST_CONFIRMATION};

impl<O: Os> RdmaLane<O> {
    /// Stops a stream whose orderly end is taking too long.
    pub(super) fn limit_ending(&mut self, state: &mut StreamState, now: Nanos) {
        let Some(stream) = self.link.live() else { return };
        let (confirmed, settled) = (stream.confirmed(), stream.is_settled());
        let unchanged = self.ending_since.filter(|(_, then)| *then == confirmed);
        let waited =
            now - self.ending_since.insert(unchanged.unwrap_or((now, confirmed))).0.min(now);
        if settled && waited >= LAST_ANSWER && state.retiring.is_some() {
            self.link.stop(state, None);
        } else if waited >= LAST_CONFIRMATION {
            self.link.give_up(state, libc::ETIMEDOUT);
        }
    }

    /// Pumps until `done` holds or the stream has stopped.
    pub(super) fn pump_until(&mut self, state: &mut StreamState, done: impl Fn(&Link<O>) -> bool) {
        O::wait_until(NEVER, || {
            self.link.live_mut().into_iter().for_each(Stream::flush);
            self.link.pump(state);
            if !done(&self.link) {
                self.limit_ending(state, O::now());
            }
            self.link.live().is_none() || done(&self.link)
        });
        self.ending_since.take_if(|_| state.retiring.is_none());
    }

    pub(super) fn flush_to_kernel(&mut self, state: &mut StreamState) {
        self.link.hasten_notice();
        self.link.pump(state);
        if self.link.owes_tcp() {
            enlarge_send_buffer::<O>(state);
            let flushed = O::wait_until(KERNEL_PATIENCE, || {
                self.link.pump(state);
                !self.link.owes_tcp()
            });
            if !flushed {
                self.link.lose(Reason::LinkFailed);
            }
        }
    }
}

/// Nobody can wait for a slow reader, so the kernel must hold all that it can.
pub(super) fn enlarge_send_buffer<O: Os>(state: &StreamState) {
    O::set_option(state.fd, libc::SOL_SOCKET, libc::SO_SNDBUF, [i32::MAX / 2]);
}
