//! The challenge of a lane on RDMA. Marks say where a nonce record will be, and echo its nonce.

use rsrust_lane::Corrupt;
use rsrust_lane::switch::{Mark, Notice, Route};
use rsrust_os::{Buffers, Os, Stream};
use rsrust_status::Reason;

use super::Link;
use crate::challenge::{Challenge, Grounds};
use crate::identity::WHOLE;
use crate::state::StreamState;

pub(super) fn take_notice(state: &mut StreamState, notice: Notice) -> Result<(), Corrupt> {
    let challenge = state.challenge.as_mut().ok_or(Corrupt)?;
    match notice {
        Notice::NonceAt(offset) => state.expect_nonce(Some(offset)),
        Notice::Echo(nonce) => challenge.check_echo(nonce).then_some(()).ok_or(Corrupt)?,
    }
    Ok(())
}

impl<O: Os> Link<O> {
    /// Looks for the peer's record, and echoes it.
    #[inline]
    pub(super) fn follow_challenge(&mut self, state: &mut StreamState) -> Result<(), Corrupt> {
        if state.is_at_resume() {
            state.look_for_resume::<O>()?;
            if let Some(nonce) = state.challenge.and_then(|challenge| challenge.heard) {
                Mark::echo(nonce).into_iter().for_each(|mark| self.mark(mark));
                self.live_mut().into_iter().for_each(Stream::flush);
                self.effects.get_or_insert_default().taken = true;
            }
        }
        if let Some(challenge) = &mut state.challenge {
            challenge.may_send = challenge.is_echoed;
        }
        Ok(())
    }

    #[inline]
    pub fn owes_nonce(&self, state: &StreamState) -> bool {
        state.challenge.as_ref().is_some_and(|it| it.sent.is_none())
            && state.is_open_for_sending()
            && self.live().is_some()
            && self.outbound.can_start()
    }

    /// The record and some of the program's bytes are held until the peer knows where it will be.
    pub fn send_nonce(&mut self, state: &mut StreamState, from: &mut Buffers<'_>) -> usize {
        let Some(challenge) = &mut state.challenge else { return 0 };
        let Grounds::Handshake(token) = challenge.grounds else { return 0 };
        let Some((nonce, record)) = Challenge::draw::<O>(&token) else { return 0 };
        let taken = self.add_to_held(from, WHOLE.min(from.left()));
        if taken > 0 {
            (challenge.sent, self.nonce_record) = (Some(nonce), Some(record));
            for mark in self.outbound.announce_nonce(state.tcp_sent).into_iter().flatten() {
                self.mark(mark);
            }
            state.reset_on_close::<O>(true);
            self.pump(state);
        }
        taken
    }

    /// After a break the peer may not have heard of the record, so it is not sent.
    pub(super) fn release_nonce_record(&mut self) {
        let record = self.nonce_record.take_if(|_| self.outbound.route() == Route::Tcp);
        if record.is_some_and(|record| self.live().is_some() && !self.outbox.add(&[&record])) {
            self.lose(Reason::Budget);
        }
    }
}
