//! Tells when a bulk transfer is outrunning its own set-up.

use rsrust_lanes::timers::ADMISSION_PACE;
use rsrust_os::time::Nanos;
use rsrust_os::{Os, Queue};

use super::Promoter;

/// A transfer is bulk after this much, and ahead of its reader if this much is unsent.
const BULK: u64 = 256 << 10;
/// A peer that has not come by now is plain.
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
        ((BULK..TOO_LATE).contains(&state.tcp_sent()) && self.may_get_lane()).then_some(())?;
        let left = setup.patience(state.has_lane()).checked_sub(self.own.waited + 1)?;
        // A probe must not wait behind other bytes.
        let lead = if state.wants_probe() { 1 } else { BULK };
        let is_ahead = self.outruns_admission()
            || O::queued(state.fd(), Queue::Unsent).is_ok_and(|bytes| bytes as u64 >= lead);
        (is_ahead && !self.stream.context.is_pacing_stopped()).then_some(left)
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

    /// Whether the peer is on this host, and has shown that it has the library.
    pub fn expects_local_lane(&self) -> bool {
        let is_local = self.own.setup.as_ref().is_some_and(|setup| !setup.is_for_rdma());
        is_local && self.stream.state().has_had_lane()
    }

    pub fn note_waited(&mut self, span: Nanos) {
        self.own.waited += span;
    }
}
