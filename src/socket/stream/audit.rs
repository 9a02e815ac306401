//! Finds bytes that went round the hooks, by the kernel's counts.

use rsrust_os::{Errno, Os};
use rsrust_status::Reason;

use super::Stream;

impl<O: Os> Stream<O> {
    /// Until it is, the peer is not admitted to the lane.
    #[inline(always)]
    pub fn is_read_through_hooks(&self) -> bool {
        self.common.waiters.has_asked || self.state().tcp().read > 0
    }

    /// Checks the reads (0) or the writes (1), if a call kept that from being done before.
    #[inline]
    pub fn check_late(&mut self, direction: usize) {
        if self.common.unchecked[direction] && self.state().has_lane() {
            O::on_spare_stack(|| self.check(direction));
        }
    }

    fn check(&mut self, direction: usize) {
        let matches = self.state().check_counts::<O>()[direction];
        self.common.unchecked[direction] = matches.is_none();
        if matches.is_none() || self.is_taken_over() {
            return;
        }
        if self.common.uncounted[direction] {
            // While bytes arrive, a count that lacks a relative's bytes can pass for a match.
            if matches == Some(false) || !self.state().has_exact_count::<O>(direction) {
                self.retire(Reason::Shared);
            }
        } else if matches == Some(false) {
            self.pin(Reason::UnseenIo);
        }
    }

    /// Takes the kernel's word for what relatives have moved, where no call of ours is under way.
    pub fn count_relatives_bytes(&mut self) {
        let common = &mut self.common;
        if common.uncounted.contains(&true) && !common.stream.has_lane() {
            common.uncounted = common.stream.recount_where::<O>(common.uncounted);
        }
    }

    /// Bytes that went round our hooks have no place among the lane's.
    pub fn audit_writes(&mut self) {
        let (state, sent) = (&mut self.common.stream, self.common.sending.used_lane);
        if sent
            && !state.is_write_shut()
            && state.check_counts::<O>()[1] == Some(false)
            && state.poll::<O>(0) == 0
            && !self.is_taken_over()
        {
            self.reset(Reason::UnseenIo, Errno::CONNRESET);
        }
    }
}
