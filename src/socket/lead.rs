//! A sender's lead, on TCP, over a new lane that its peer has yet to let it use.

use rsrust_lanes::timers::{ADMISSION_PACE, RDMA_STALL};
use rsrust_lanes::{AnyLane, Lane};
use rsrust_os::{Os, Queue};

use crate::common::Standing;
use crate::stream::Stream;

/// A transfer is bulk after this much, and ahead of its reader if this much is unsent.
pub const BULK: u64 = 256 << 10;

impl<O: Os> Stream<O> {
    /// Whether it is the peer's turn to bring the lane into use.
    #[inline]
    pub(crate) fn awaits_admission(&self) -> bool {
        let state = self.state();
        let awaits = match self.lane() {
            Some(AnyLane::Shm(lane)) => lane.awaits_admission(state),
            Some(AnyLane::Rdma(lane)) => lane.awaits_admission(),
            _ => return false,
        };
        (awaits || state.awaits_echo()) && state.retiring().is_none() && !self.owes_nonce()
    }

    pub(crate) fn owes_nonce(&self) -> bool {
        self.lane().is_some_and(|lane| lane.owes_nonce(self.state()))
    }

    /// Whether the reader has more than enough on TCP to come to the lane by.
    pub(crate) fn is_ahead_of_reader(&self) -> bool {
        let state = self.state();
        // A probe must not wait behind other bytes.
        let lead = if state.wants_probe() { 1 } else { BULK };
        self.outruns_lane()
            || O::queued(state.fd(), Queue::Unsent).is_ok_and(|bytes| bytes as u64 >= lead)
    }

    /// A reader's buffer can take megabytes, so that nothing is unsent though it has not run.
    fn outruns_lane(&self) -> bool {
        let (state, lead) = (self.state(), self.common.sending.lead);
        let allowance = match self.lane() {
            // Its looks for an offer thin out, but stay closer than this.
            Some(AnyLane::Shm(lane)) if lane.awaits_peer() => {
                BULK + (state.tcp_sent() + state.tcp().read) / 8
            }
            // A flood would starve it. But it may be blocked in a receive that began earlier, so some
            // bytes must go.
            Some(AnyLane::Rdma(_)) if state.retiring().is_none() => {
                O::now().saturating_sub(lead.lane_came) / (ADMISSION_PACE / BULK)
            }
            _ => return false,
        };
        state.tcp_sent().saturating_sub(lead.sent_before) > allowance
    }

    /// A non-blocking sender cannot pause. So while it is ahead, its new lane counts as full.
    #[inline]
    pub(crate) fn is_held_back(&mut self) -> bool {
        self.awaits_admission() && self.may_be_held_back() && self.hold_back()
    }

    fn may_be_held_back(&self) -> bool {
        let state = self.state();
        // A wait from before the lane may have promised room for one send.
        state.tcp_sent() > self.common.sending.lead.sent_before.max(BULK)
            && state.blocking().nonblocking
            && self.common.standing == Standing::Eligible
            && state.is_open_for_sending()
            && !state.wants_probe()
    }

    /// Like any full lane, it gives way to TCP for a reader that has stalled.
    #[cold]
    fn hold_back(&mut self) -> bool {
        let (now, lead) = (O::now(), self.common.sending.lead);
        let ends = lead.hold_ends.unwrap_or(now + lead.patience.min(RDMA_STALL));
        let holds = now < ends && self.is_ahead_of_reader();
        if holds {
            self.common.sending.lead.hold_ends = Some(ends);
        }
        holds
    }
}
