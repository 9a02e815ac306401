//! The waits with which a lane ends. None lasts long for a dead link or a stopped peer.

use rsrust_os::Os;
use rsrust_os::time::{NEVER, Nanos};
use rsrust_status::Reason;

use super::RdmaLane;
use crate::rdma::link::Substream;
use crate::rdma::switch::Switch;
use crate::state::StreamState;
use crate::timers::{KERNEL_PATIENCE, LAST_ANSWER, LAST_CONFIRMATION, LINK_SILENCE};

/// A wait for the peer.
#[derive(Clone, Copy)]
pub struct Ending {
    /// When the peer's adapter last lacked any of the lane's frames.
    unconfirmed_at: Nanos,
    /// The link's signs of life, and since when they have stood at that.
    quiet: (u64, Nanos),
}

impl<O: Os> RdmaLane<O> {
    /// Hastens an orderly end that is taking too long. First the peer's link is asked, which needs no
    /// connection's lock. If that does not answer either, its process is stopped or gone.
    pub(super) fn limit_ending(&mut self, state: &mut StreamState, now: Nanos) {
        let Some(stream) = self.switch.live() else { return };
        let (signs, is_confirmed) =
            (stream.signs_of_life(), stream.progress().frames_in_flight == 0);
        let ending = self.ending.get_or_insert(Ending { unconfirmed_at: now, quiet: (signs, now) });
        if ending.quiet.0 != signs {
            ending.quiet = (signs, now);
        }
        if !is_confirmed {
            ending.unconfirmed_at = now;
        }
        let [waited, quiet] =
            [ending.unconfirmed_at, ending.quiet.1].map(|it| now.saturating_sub(it));
        if self.switch.is_closing() && is_confirmed {
            if quiet.min(waited) >= LAST_ANSWER || waited >= LINK_SILENCE {
                self.switch.give_up(state, libc::ETIMEDOUT);
            }
        } else if state.retiring.is_some() && waited >= LAST_ANSWER / 2 {
            self.switch.close();
        } else if quiet >= LAST_CONFIRMATION {
            self.switch.give_up(state, libc::ETIMEDOUT);
        }
    }

    /// Pumps until `done` holds or the stream has stopped.
    pub(super) fn pump_until(
        &mut self,
        state: &mut StreamState,
        done: impl Fn(&Switch<O>) -> bool,
    ) {
        O::wait_until(NEVER, || {
            self.switch.live_mut().into_iter().for_each(Substream::flush);
            self.switch.pump(state);
            if !done(&self.switch) {
                self.limit_ending(state, O::now());
            }
            self.switch.live().is_none() || done(&self.switch)
        });
        self.ending.take_if(|_| state.retiring.is_none());
    }

    pub(super) fn flush_to_kernel(&mut self, state: &mut StreamState) {
        self.switch.hasten_notice();
        self.switch.pump(state);
        if self.switch.owes_tcp() {
            enlarge_send_buffer::<O>(state);
            let flushed = O::wait_until(KERNEL_PATIENCE, || {
                self.switch.pump(state);
                !self.switch.owes_tcp()
            });
            if !flushed {
                self.switch.lose(Reason::LinkFailed);
            }
        }
    }
}

/// Nobody can wait for a slow reader, so the kernel must hold all that it can.
pub(super) fn enlarge_send_buffer<O: Os>(state: &StreamState) {
    O::set_option(state.fd, libc::SOL_SOCKET, libc::SO_SNDBUF, [i32::MAX / 2]);
}
