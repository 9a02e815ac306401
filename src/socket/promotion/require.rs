//! `require` mode: a connection that gets no lane fails.

use rsrust_lanes::timers::SWITCH_CHECK;
use rsrust_lanes::{Route, Setup};
use rsrust_os::{Errno, Os};
use rsrust_settings::Mode;
use rsrust_status::{Failure, Reason, Step};

use super::Promoter;
use crate::common::Standing;

impl<O: Os> Promoter<'_, O> {
    /// Whether the connection must have a lane and has never had one. A socket that the program
    /// itself put beyond a lane's reach is let off, and so is one that is switched off, or whose
    /// proof needs bytes on TCP first.
    #[inline]
    pub fn is_overdue(&self) -> bool {
        self.own
            .setup
            .as_ref()
            .is_some_and(|it| it.route().policy.mode == Mode::Require && !it.needs_traffic())
            && !self.stream.state().has_had_lane()
            && !self.stream.common.is_adopted
            && !self.stream.is_switched_off(O::now(), SWITCH_CHECK)
            && !self.is_kept_by_options()
            && self.stream.failure().is_none_or(|failure| failure.reason != Reason::Shared)
            && !matches!(self.stream.common.standing, Standing::Lent(_))
            && (!self.own.has_met_peer
                || self.stream.failure().is_some_and(|it| it.reason == Reason::Untrusted))
            && self.stream.pinned().is_none_or(|pinned| {
                self.stream.failure().is_some_and(|failure| failure.reason == pinned)
            })
    }

    /// Makes an attempt now. Returns whether there is no point in waiting any longer.
    pub fn insist(&mut self) -> bool {
        if !self.stream.state().has_lane() && self.may_get_lane() {
            self.attempt(O::now());
        }
        let failure = self.stream.failure();
        !self.is_overdue() || failure.is_some_and(|failure| failure.reason != Reason::PlainPeer)
    }

    /// Resets a connection that is overdue, and returns the program's error.
    pub fn refuse(&mut self) -> Errno {
        let silence = Failure::new(Step::Connect, libc::ETIMEDOUT).because(Reason::PlainPeer);
        let failure = self.stream.failure().unwrap_or(silence);
        let hint = match failure.reason {
            Reason::PlainPeer => " (the peer must be preloaded, in eager or require mode)",
            _ => "",
        };
        self.cancel();
        if let Some(&Route { local, peer, .. }) = self.own.setup.take().as_deref().map(Setup::route)
        {
            O::complain(format_args!(
                "RSRUST_MODE=require: no lane from {local} to {peer}: {failure}{hint}"
            ));
        }
        // EPIPE would say that the peer has merely closed, and that nothing it sent is lost.
        // After the other two the program would call again, and find a clean end of file.
        let errno = match Errno::from_raw_os_error(failure.errno) {
            Errno::PIPE | Errno::AGAIN | Errno::INTR => Errno::CONNRESET,
            errno => errno,
        };
        self.stream.reset(failure.reason, errno);
        self.stream.common.stream.take_error::<O>().unwrap_or(errno)
    }
}
