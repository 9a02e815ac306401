//! One connection's way from a request to a lane.

use std::sync::Arc;

use rsrust_os::Os;
use rsrust_os::time::{MILLISECOND, NEVER, Nanos};
use rsrust_status::{Failure, Reason, Role, Step};

use super::proving::Proving;
use crate::challenge::Challenge;
use crate::identity::UNPROVEN;
use crate::rdma::lane::RdmaLane;
use crate::rdma::link::{Course, Link, Substream};
use crate::resources::Resources;
use crate::service::Request;
use crate::timers::{
    ANSWER_PATIENCE, DIAL_LIFE, OFFER_PATIENCE, PROMPT_ANSWER, RDMA_LISTENER_LIFE, REQUIRED_LIFE,
    REQUIRED_RETRY,
};

/// The milliseconds between dials to a client that may be about to listen. Each is about twice all
/// before it, so a client is found within twice the time that it took to start listening.
const RETRIES: [Nanos; 6] = [2, 8, 32, 96, 256, 600];
const LONGEST_LOOK: Nanos = 50 * MILLISECOND;
const NO_ANSWER: Failure = Failure::new(Step::Accept, libc::ETIMEDOUT).because(Reason::PlainPeer);

/// A lane whose handshake is done.
pub type Proved<O> = (Box<RdmaLane<O>>, Challenge);

pub struct Job<O: Os> {
    pub request: Request,
    stage: Stage<O>,
    /// When the stage began.
    since: Nanos,
    /// When to listen or to dial, unless that is in hand.
    contact_at: Nanos,
    /// A server that has made a link for this connection will have taken it up by then.
    answer_due: Nanos,
    /// When to ask for the password again.
    ask_at: Nanos,
    awaits_turn: bool,
    refusals: usize,
}

enum Stage<O: Os> {
    /// With a client's offers.
    Seeking(Vec<Substream<O>>),
    Proving(Box<Proving<O>>),
    Done,
}

pub fn course_of(Request { role, local, peer, path, .. }: &Request) -> Course {
    Course { role: *role, local: local.ip(), peer: peer.ip(), path: *path }
}

impl<O: Os> Job<O> {
    pub fn new(request: Request, now: Nanos) -> Self {
        let stage = Stage::Seeking(Vec::new());
        Self {
            request,
            stage,
            since: now,
            contact_at: request.made,
            answer_due: 0,
            ask_at: now,
            awaits_turn: false,
            refusals: 0,
        }
    }

    pub fn is_seeking(&self) -> bool {
        matches!(self.stage, Stage::Seeking(_))
    }

    pub fn proving(&mut self) -> Option<&mut Proving<O>> {
        if let Stage::Proving(proving) = &mut self.stage { Some(proving) } else { None }
    }

    /// A client offers the connection on the link, and a server takes such an offer up if it is there.
    pub fn try_link(&mut self, link: &Arc<Link<O>>, resources: &Resources<O>, now: Nanos) {
        let Stage::Seeking(offers) = &mut self.stage else { return };
        let (ports, socket) = (self.request.ports(), self.request.handle);
        if self.request.role == Role::Client {
            offers.extend(link.offer(ports, socket));
        } else if let Some(stream) = link.accept(ports, socket) {
            let _ = self.begin_proving(stream, Vec::new(), resources, now);
        }
    }

    /// One of the links that exist may well lead to the peer.
    pub fn wait_for_links(&mut self, now: Nanos) {
        let is_client = self.request.role == Role::Client;
        self.contact_at = now + if is_client { ANSWER_PATIENCE } else { OFFER_PATIENCE };
    }

    /// The server has dialled this client.
    pub fn expect_answer(&mut self, now: Nanos) {
        self.answer_due = now + PROMPT_ANSWER;
    }

    /// Since when it has been time to listen or to dial, if it is.
    pub fn take_turn_for_contact(&mut self, now: Nanos) -> Option<Nanos> {
        let is_due = self.is_seeking() && now >= self.contact_at;
        is_due.then(|| std::mem::replace(&mut self.contact_at, NEVER))
    }

    /// Nobody listens yet. Returns false if it is time to give up.
    pub fn dial_later(&mut self, now: Nanos) -> bool {
        let usual = RETRIES.get(self.refusals).map(|delay| delay * MILLISECOND);
        let delay = match self.request {
            Request { required: true, .. } if now < self.since + REQUIRED_LIFE => {
                Some(usual.unwrap_or(REQUIRED_RETRY).min(REQUIRED_RETRY))
            }
            Request { persistent, .. } => usual.filter(|_| persistent),
        };
        self.refusals += 1;
        self.contact_at = delay.map_or(NEVER, |delay| now + delay);
        delay.is_some()
    }

    /// Whether it is young enough that the peer is likely to be there, and waits for nothing but that peer.
    pub fn is_under_way(&self, now: Nanos) -> bool {
        let is_young = now < self.since + PROMPT_ANSWER;
        match &self.stage {
            Stage::Seeking(_) if now < self.answer_due => true,
            Stage::Seeking(_) => is_young && self.refusals == 0 && self.contact_at != NEVER,
            Stage::Proving(proving) => is_young && !proving.needs_password(),
            Stage::Done => false,
        }
    }

    pub fn is_answered(&self, now: Nanos) -> bool {
        self.is_under_way(now) && (!self.is_seeking() || now < self.answer_due)
    }

    pub fn asks_for_password(&mut self, now: Nanos) -> bool {
        let asks = now >= self.ask_at && self.proving().is_some_and(|it| it.needs_password());
        if asks {
            // Nothing wakes us for the program's traffic.
            self.ask_at = now + ((now - self.since) / 32).clamp(MILLISECOND, LONGEST_LOOK);
        }
        asks
    }

    pub fn due(&self, now: Nanos) -> Nanos {
        match &self.stage {
            _ if self.awaits_turn => now,
            Stage::Seeking(_) if self.request.role == Role::Client => {
                let answer = if now < self.answer_due { self.answer_due } else { NEVER };
                self.contact_at.min(self.since + RDMA_LISTENER_LIFE).min(answer)
            }
            Stage::Seeking(_) => self.contact_at,
            Stage::Proving(proving) if proving.needs_password() => self.ask_at,
            _ if self.is_under_way(now) => self.since + PROMPT_ANSWER,
            _ => self.since + DIAL_LIFE,
        }
    }

    /// Yields the lane once the peer has proved itself. One job in a turn may begin a full proof.
    pub fn step(
        &mut self,
        resources: &Resources<O>,
        now: Nanos,
        may_prove_in_full: &mut bool,
    ) -> Result<Option<Proved<O>>, Failure> {
        self.awaits_turn = false;
        if let Some((stream, answer)) = self.take_answer() {
            self.begin_proving(stream, answer, resources, now)?;
        }
        let is_client = self.request.role == Role::Client;
        let (tokens, resume_token) = match &mut self.stage {
            Stage::Seeking(_) if is_client && now >= self.since + RDMA_LISTENER_LIFE => {
                return Err(NO_ANSWER);
            }
            // Each takes long, and those that are under way may spare the others.
            Stage::Proving(proving)
                if !proving.needs_password()
                    && proving.needs_full_proof(&self.request)
                    && !std::mem::take(may_prove_in_full) =>
            {
                self.awaits_turn = true;
                return Ok(None);
            }
            Stage::Proving(proving) => match proving.advance(&self.request)? {
                Some(tokens) => tokens,
                None if now >= self.since + DIAL_LIFE => {
                    return Err(Failure { step: Step::Accept, ..UNPROVEN });
                }
                None => return Ok(None),
            },
            _ => return Ok(None),
        };
        let Stage::Proving(proving) = std::mem::replace(&mut self.stage, Stage::Done) else {
            return Ok(None);
        };
        proving.note_success(&self.request);
        let lane = RdmaLane::new(&self.request, resources, proving.stream, resume_token)?;
        Ok(Some((lane, Challenge::after_handshake(tokens))))
    }

    /// The first of a client's offers that a server has taken up, with what it has said.
    fn take_answer(&mut self) -> Option<(Substream<O>, Vec<u8>)> {
        let Stage::Seeking(offers) = &mut self.stage else { return None };
        offers.retain_mut(|offer| {
            offer.set_prompt(true);
            offer.pump().is_ok()
        });
        let answers = offers.iter_mut().map(Substream::take_handshake);
        let (at, answer) = answers.enumerate().find(|(_, answer)| !answer.is_empty())?;
        Some((offers.swap_remove(at), answer))
    }

    fn begin_proving(
        &mut self,
        stream: Substream<O>,
        input: Vec<u8>,
        resources: &Resources<O>,
        now: Nanos,
    ) -> Result<(), Failure> {
        let proving = Proving::new(&self.request, resources, stream, input)?;
        (self.stage, self.since, self.ask_at) = (Stage::Proving(Box::new(proving)), now, now);
        Ok(())
    }

    /// Returns whether the peer has had our proof, and given no right one.
    pub fn end_as_guess(mut self) -> bool {
        let guess = self.proving().filter(|proving| proving.has_shown_proof());
        guess.inspect(|proving| proving.stream.link().note_guess()).is_some()
    }
}
