//! How relatives take turns at a stream, and what follows when one is cut short.

use rsrust_lanes::Lane;
use rsrust_os::{Errno, Interruption, Os};
use rsrust_status::Reason;

use super::Stream;
use crate::common::{StandIn, Standing};

impl<O: Os> Stream<O> {
    /// Takes our turn among the relatives.
    #[inline(never)]
    pub fn check_out(&mut self) {
        let Some(shared) = &mut self.shared else { return };
        let fd = self.common.stream.fd();
        let interruption = shared.lock(&mut self.common);
        self.common.stream.set_fd(fd);
        self.begin_turn(interruption);
    }

    fn begin_turn(&mut self, interruption: Option<Interruption>) {
        if let Some(mut stale) = self.slot.take_stale(&self.common.stream) {
            // Only a lane that is over, or that relatives never heard of, can be left behind.
            stale.abandon();
            self.arrivals = self.arrivals.wrapping_add(stale.arrivals() + 1);
            self.discard(Some(stale));
        }
        self.note_published();
        if let Some(cause) = interruption {
            O::on_spare_stack(|| self.recover_from(cause));
        }
    }

    #[inline(never)]
    pub fn check_in(&mut self) {
        while self.shared.as_mut().is_some_and(|shared| !shared.unlock(&self.common))
            && self.published.is_some()
        {
            self.retake_turn();
        }
    }

    #[inline]
    fn note_published(&mut self) {
        match self.slot.is_private() {
            true => **self.published.get_or_insert_default() = self.common.stream,
            false => self.published = None,
        }
    }

    /// A relative took our turn. What a private lane has done cannot be undone, so it stands unless
    /// that relative has reset the connection. Returns whether it stands, and has been saved.
    #[cold]
    fn retake_turn(&mut self) -> bool {
        let (Some(mut base), Some(shared)) = (self.published.take(), &mut self.shared) else {
            self.check_out();
            return false;
        };
        loop {
            let own = self.common;
            let interruption = shared.lock(&mut self.common);
            let theirs = self.common.stream;
            let stands = theirs.generation() == base.generation();
            if stands {
                let common = &mut self.common;
                (common.stream, common.sending, common.deposits) =
                    (own.stream, own.sending, own.deposits);
                common.stream.merge(&base, &theirs);
            }
            self.common.stream.set_fd(own.stream.fd());
            if !stands || shared.save(&self.common) {
                self.begin_turn(interruption);
                return stands;
            }
            *base = theirs;
        }
    }

    /// Lets relatives count on all that we have done so far. Returns false if we were stopped for so
    /// long that one has taken our turn: all since the last save is then undone.
    #[inline]
    pub fn save(&mut self) -> bool {
        let Some(shared) = &mut self.shared else { return true };
        if shared.save(&self.common) {
            self.note_published();
        } else if !self.retake_turn() {
            self.fetch_lane();
            return false;
        }
        true
    }

    /// Takes up a lane that a relative made.
    #[inline]
    pub fn fetch_lane(&mut self) {
        if self.slot.is_missing(&self.common.stream) {
            O::on_spare_stack(|| {
                let file = || self.shared.as_ref()?.fetch(&self.common);
                match self.slot.fetch(&self.common.stream, self.context.resources(), file) {
                    Some(()) => self.report_path(),
                    // While we were stopped, a relative may have ended the lane and withdrawn it.
                    None if self.save() => self.reset(Reason::Shared, Errno::CONNRESET),
                    None => {}
                }
            })
        }
    }

    /// A relative was cut short, and its last step is not in the counts.
    fn recover_from(&mut self, cause: Interruption) {
        if matches!(self.common.stand_in, StandIn::Coming) {
            return self.reset(Reason::Shared, Errno::CONNRESET);
        }
        self.common.entries_in_doubt |= matches!(self.common.stand_in, StandIn::Relay { .. });
        if matches!(cause, Interruption::Stopped(_)) {
            // When it goes on, its stale picture of this lane must find no new one.
            self.common.counts_in_doubt = true;
            self.common.standing = Standing::Pinned(self.pinned().unwrap_or(Reason::Shared));
            self.report_path();
        }
        if self.state().has_lane() && !self.state().has_private_lane() {
            self.common.sending.used_lane = false;
            self.fetch_lane();
            self.common.stream.recount::<O>();
            self.step(|lane, state| lane.recover_from(state, cause));
            self.remove_if_drained();
        }
        self.save();
    }
}
