//! Tells when a bulk transfer is outrunning its own set-up.

use rsrust_lanes::Lane;
use rsrust_lanes::timers::ADMISSION_PACE;
use rsrust_os::time::Nanos;
use rsrust_os::{Os, Queue};

use super::Promoter;

/// A transfer is bulk after this much, and ahead of its reader if this much is unsent.
const BULK: u64 = 256 << 10;
/// A peer that has given no sign by now is plain.
const TOO_LATE: u64 = 4 << 20;

impl<O: Os> Promoter<'_, O> {
    /// Whether so much has gone by that set-up could be starved by it.
    pub fn is_in_bulk(&self) -> bool {
        self.tcp_traffic() > BULK
    }

    pub(super) fn tcp_traffic(&self) -> u64 {
        self.stream.state().tcp_sent() + self.stream.state().tcp().read
    }

    /// How much longer a send may wait for its reader, if the kernel is queueing megabytes before
    /// that reader has even run. The lane must not be taking bytes.
    #[inline]
    pub fn lead_over_reader(&self) -> Option<Nanos> {
        let (state, setup) = (self.stream.state(), self.own.setup.as_ref()?);
        (state.tcp_sent() >= BULK && self.may_gain_by_waiting()).then_some(())?;
        let left = setup.patience(state.has_lane()).checked_sub(self.own.waited + 1)?;
        // A probe must not wait behind other bytes.
        let lead = if state.wants_probe() { 1 } else { BULK };
        let is_ahead = self.outruns_offer()
            || self.outruns_admission()
            || O::queued(state.fd(), Queue::Unsent).is_ok_and(|bytes| bytes as u64 >= lead);
        (is_ahead && !self.stream.context.is_pacing_stopped()).then_some(left)
    }

    #[inline]
    fn may_gain_by_waiting(&self) -> bool {
        let state = self.stream.state();
        let has_hope = state.tcp_sent() < TOO_LATE
            || self.stream.shm().is_some_and(|lane| lane.awaits_admission())
            || self.awaits_rdma_admission();
        let is_our_turn = || self.stream.lane().is_some_and(|lane| lane.owes_nonce(state));
        has_hope && self.may_get_lane() && !is_our_turn()
    }

    /// A reader's buffer can take megabytes, so that nothing is unsent though it has not run. Its
    /// looks for an offer thin out, but are never a quarter of the traffic apart.
    fn outruns_offer(&self) -> bool {
        let since_offer = self.stream.state().tcp_sent().saturating_sub(self.own.lane_came.1);
        self.stream.shm().is_some_and(|lane| lane.awaits_peer())
            && since_offer > BULK + self.tcp_traffic() / 4
    }

    /// A flood on TCP would starve the reader that has yet to admit us to a new RDMA lane. But that
    /// may be blocked in a receive that began earlier, so some bytes must go.
    fn outruns_admission(&self) -> bool {
        let (state, (time, sent)) = (self.stream.state(), self.own.lane_came);
        let allowance = || O::now().saturating_sub(time) / (ADMISSION_PACE / BULK);
        self.stream.rdma().is_some()
            && state.retiring().is_none()
            && state.tcp_sent().saturating_sub(sent) > allowance()
    }

    fn awaits_rdma_admission(&self) -> bool {
        self.stream.rdma().is_some_and(|lane| lane.awaits_admission(self.stream.state()))
    }

    /// Whether the peer has shown that it has the library, and its next calls may bring a lane into use.
    pub fn expects_lane(&self) -> bool {
        let is_local = self.own.setup.as_ref().is_some_and(|setup| !setup.is_for_rdma());
        is_local && self.stream.state().has_had_lane() || self.awaits_rdma_admission()
    }

    pub fn note_waited(&mut self, span: Nanos) {
        self.own.waited += span;
    }
}
