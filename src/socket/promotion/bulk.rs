//! Tells when a bulk transfer is outrunning its own set-up.

use rsrust_os::Os;
use rsrust_os::time::Nanos;

use super::Promoter;
use crate::lead::BULK;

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
        let (stream, setup) = (&*self.stream, self.own.setup.as_ref()?);
        let sent = stream.state().tcp_sent();
        let has_hope = sent >= BULK && (sent < TOO_LATE || stream.awaits_admission());
        (has_hope && self.may_get_lane() && !stream.owes_nonce()).then_some(())?;
        let left = setup.patience(stream.state().has_lane()).checked_sub(self.own.waited + 1)?;
        (stream.is_ahead_of_reader() && !stream.context.is_pacing_stopped()).then_some(left)
    }

    /// Whether the peer is on this host, and has shown that it has the library. A sender that has
    /// been held back has given it time enough.
    pub fn expects_local_lane(&self) -> bool {
        let is_local = self.own.setup.as_ref().is_some_and(|setup| !setup.is_for_rdma());
        let was_held_back = self.stream.common.sending.lead.hold_ends.is_some();
        is_local && self.stream.state().has_had_lane() && !was_held_back
    }

    pub fn note_waited(&mut self, span: Nanos) {
        self.own.waited += span;
    }
}
