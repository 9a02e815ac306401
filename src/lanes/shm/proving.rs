//! The challenge of a lane in shared memory.
//!
//! Each end states its [`Standing`]. It says that it receives only once its relatives can know so too,
//! since the peer's records follow.

use rsrust_lane::resume::{HEADER, Token};
use rsrust_lane::ring::{Memory, Standing, Word};
use rsrust_os::time::SECOND;
use rsrust_os::{Buffers, Errno, Os};
use rsrust_status::{Failure, Reason};

use super::ShmLane;
use crate::challenge::{Challenge, Evidence, Grounds};
use crate::greeting::{OTHER_VERSION, UNTRUSTED};
use crate::identity::{CROSSED, NO_HEADERS, WHOLE};
use crate::lane::Lane;
use crate::state::StreamState;

fn standing_of(challenge: &Challenge) -> Standing {
    let (has_hearsay, believes) = match challenge.grounds {
        Grounds::Handshake(_) => (false, false),
        Grounds::Owner { evidence, is_trusted, .. } => (evidence == Evidence::Hearsay, is_trusted),
    };
    let flags = [
        (challenge.is_sure || has_hearsay, Standing::VOUCHES),
        (believes, Standing::BELIEVES),
        (challenge.may_receive(), Standing::RECEIVES),
        (challenge.may_send, Standing::SETTLED),
    ];
    Standing(flags.into_iter().filter(|(holds, _)| *holds).map(|(_, flag)| flag).sum())
}

impl<O: Os> ShmLane<O> {
    fn peers_standing(&self) -> Standing {
        Standing(self.end.incoming().load(Word::Standing))
    }

    pub(super) fn state_standing(&self, challenge: &Challenge) {
        if let Some(nonce) = challenge.heard {
            self.end.outgoing().store(Word::Echo, nonce.wrapping_add(1));
        }
        self.end.outgoing().store(Word::Standing, standing_of(challenge).0);
    }

    pub(super) fn expect_nonce(&self, state: &mut StreamState) {
        state.expect_nonce(self.end.incoming().load(Word::NonceAt).checked_sub(1));
    }

    /// Takes in what the peer and the TCP stream have to say.
    #[cold]
    pub(super) fn follow_challenge(&mut self, state: &mut StreamState) {
        O::on_spare_stack(|| {
            self.expect_nonce(state);
            state.collect_looped::<O>();
            if state.retiring.is_none()
                && self.end.peer_has_come()
                && let Err(failure) = self.weigh(state)
            {
                self.retire(state, failure.reason);
                self.effects.get_or_insert_default().failure = Some(failure);
            }
        })
    }

    fn weigh(&mut self, state: &mut StreamState) -> Result<(), Failure> {
        let Some(challenge) = &mut state.challenge else { return Ok(()) };
        if !self.end.peer_has_our_version() {
            return Err(OTHER_VERSION);
        }
        let (peer, echo) = (self.peers_standing(), self.end.incoming().load(Word::Echo));
        if challenge.awaits_echo() && echo != 0 && !challenge.check_echo(echo - 1) {
            return Err(UNTRUSTED);
        }
        if let Grounds::Owner { addresses, is_trusted, .. } = challenge.grounds {
            match state.identity.leaves_with(addresses) {
                Some(false) => return Err(CROSSED),
                Some(true) => challenge.is_sure = true,
                None if is_trusted && peer.has_any(Standing::VOUCHES) => challenge.is_sure = true,
                None if challenge.is_sure => {}
                None if state.identity.can_probe() => state.identity.ask_for_probe(),
                None if !peer.has_any(Standing::RECEIVES) => return Err(NO_HEADERS),
                None => {}
            }
        }
        challenge.may_send =
            challenge.is_sure && !challenge.awaits_echo() && peer.has_any(Standing::RECEIVES);

        let stated = Standing(self.end.outgoing().load(Word::Standing));
        let has_echoed = challenge.heard.is_none() || self.end.outgoing().load(Word::Echo) != 0;
        if stated != standing_of(challenge) || !has_echoed {
            self.effects.get_or_insert_default().challenged = true;
        } else if challenge.may_send && peer.has_any(Standing::SETTLED) {
            state.challenge = None;
        }
        Ok(())
    }

    pub(super) fn needs_nonce(&self, state: &StreamState) -> bool {
        let Some(challenge) = state.challenge.as_ref().filter(|it| it.sent.is_none()) else {
            return false;
        };
        let is_needed = match challenge.grounds {
            Grounds::Handshake(_) => true,
            Grounds::Owner { .. } => {
                challenge.is_sure
                    && !self.peers_standing().has_any(Standing::RECEIVES | Standing::BELIEVES)
            }
        };
        is_needed
            && state.retiring.is_none()
            && state.is_open_for_sending()
            && self.end.outgoing().gate().admits()
            && self.end.peer_has_our_version()
    }

    /// The record goes in one send with some of the program's bytes, so it never makes the peer's
    /// socket readable by itself. Returns how many of those went.
    pub(super) fn put_nonce(&mut self, state: &mut StreamState, from: &mut Buffers<'_>) -> usize {
        let Some(challenge) = state.challenge else { return 0 };
        let drawn = Challenge::draw::<O>(&self.own_token(&challenge));
        let Some((nonce, record)) = drawn.filter(|_| O::has_send_room(state.fd)) else { return 0 };
        let bytes = [&record[..], &from.to_vec(WHOLE)].concat();
        if bytes.len() == HEADER {
            return 0;
        }
        let sent = match self.announce_and_put(state, &bytes) {
            Ok(sent) => sent,
            Err(errno) => {
                state.keep_error(errno);
                return 0;
            }
        };
        if sent < HEADER && !finish_record::<O>(state, &record[sent..]) {
            self.effects.get_or_insert_default().reset = Some(Reason::Protocol);
        }
        state.tcp_sent += sent.max(HEADER) as u64;
        state.challenge = Some(Challenge { sent: Some(nonce), ..challenge });
        from.advance(sent.saturating_sub(HEADER));
        sent.saturating_sub(HEADER)
    }

    fn own_token(&self, challenge: &Challenge) -> Token {
        if let Grounds::Handshake(token) = challenge.grounds {
            return token;
        }
        let halves = [0, 1].map(|half| self.end.outgoing().load(Word::Token(half)).to_ne_bytes());
        std::array::from_fn(|index| halves.as_flattened()[index])
    }

    fn announce_and_put(&self, state: &StreamState, bytes: &[u8]) -> Result<usize, Errno> {
        let ring = self.end.outgoing();
        ring.store(Word::NonceIsDue, 1);
        ring.store(Word::NonceAt, state.tcp_sent + 1);
        self.end.publish_tcp_sent(state.tcp_sent, false);
        // As with a commit, a receiver that closes the gate after this sees the announcement.
        let gate = ring.gate();
        let sent = match gate.admits() && ring.swap_gate(gate, gate).is_ok() {
            true => O::put(state.fd, bytes),
            false => Err(Errno::AGAIN),
        };
        if sent.is_err() {
            ring.store(Word::NonceAt, 0);
        }
        ring.store(Word::NonceIsDue, 0);
        sent
    }
}

/// The kernel splits so short a send only when it is out of memory. No other byte may come between.
fn finish_record<O: Os>(state: &StreamState, mut rest: &[u8]) -> bool {
    O::wait_until(SECOND, || {
        rest = &rest[O::put(state.fd, rest).unwrap_or(0)..];
        rest.is_empty()
    })
}
