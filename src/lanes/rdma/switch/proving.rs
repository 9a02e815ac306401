//! The challenge of a lane on RDMA. Marks say where a nonce record will be, and echo its nonce.

use rsrust_lane::Corrupt;
use rsrust_lane::switch::{Mark, Route};
use rsrust_os::{Buffers, Os};
use rsrust_status::Reason;

use super::Switch;
use crate::challenge::{Challenge, Grounds};
use crate::identity::WHOLE;
use crate::state::StreamState;

pub(super) fn take_mark(state: &mut StreamState, mark: Mark) -> Result<(), Corrupt> {
    let challenge = state.challenge.as_mut().ok_or(Corrupt)?;
    match mark {
        Mark::Nonce(offset) => state.expect_nonce(Some(offset)),
        Mark::Echo(nonce) if !challenge.check_echo(nonce) => return Err(Corrupt),
        _ => {}
    }
    Ok(())
}

impl<O: Os> Switch<O> {
    /// Looks for the peer's record, and echoes it.
    #[inline]
    pub(super) fn follow_challenge(&mut self, state: &mut StreamState) -> Result<(), Corrupt> {
        if state.is_at_resume() {
            state.look_for_resume::<O>()?;
            if let Some(nonce) = state.challenge.and_then(|challenge| challenge.heard) {
                self.mark(Mark::Echo(nonce));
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
            self.outbound
                .announce_nonce(state.tcp_sent)
                .into_iter()
                .for_each(|mark| self.mark(mark));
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
