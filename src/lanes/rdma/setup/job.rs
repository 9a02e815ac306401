//! One connection's way from a request to a link.

use rsrust_lane::greeting::Greeting;
use rsrust_os::time::{MILLISECOND, Nanos};
use rsrust_os::{ConnectionManager, Os};
use rsrust_rdma::{CmId, Space};
use rsrust_status::{Failure, Reason, Role, Step};

use super::proving::{self, Proving};
use super::rings;
use crate::budget::Grant;
use crate::challenge::Challenge;
use crate::greeting;
use crate::identity::UNPROVEN;
use crate::rdma::lane::RdmaLane;
use crate::resources::Resources;
use crate::service::Request;
use crate::timers::{DIAL_LIFE, PROMPT_ANSWER, RDMA_LISTENER_LIFE, REQUIRED_LIFE, REQUIRED_RETRY};

/// The milliseconds between dials to a client that may be about to listen. Each is about twice all
/// before it, so a client is found within twice the time that it took to start listening.
const RETRIES: [Nanos; 6] = [2, 8, 32, 96, 256, 600];
const LONGEST_LOOK: Nanos = 50 * MILLISECOND;

/// A lane whose handshake is done.
pub type Proved<O> = (Box<RdmaLane<O>>, Challenge);

pub struct Job<O: Os> {
    resources: Resources<O>,
    pub request: Request,
    phase: Phase<O>,
    created: Nanos,
    /// When a server that has the library will have dialled again. See [`RETRIES`].
    dial_due: Nanos,
    /// When the latest attempt began.
    pub began: Nanos,
    retry_at: Nanos,
    /// When to ask for the sequence number again.
    ask_at: Nanos,
    refusals: usize,
    /// The next dial is a real one, and not a probe.
    expects_listener: bool,
}

#[derive(Default)]
enum Phase<O: Os> {
    #[default]
    Waiting,
    Probing(CmId),
    Connecting(CmId, Grant, Greeting),
    Proving(CmId, Grant, Box<Proving<O>>),
}

impl<O: Os> Job<O> {
    /// The time since it was `asked` for went on opening the device and the listener.
    pub fn new(
        resources: Resources<O>,
        request: Request,
        expects_listener: bool,
        asked: Nanos,
    ) -> Self {
        let (phase, now) = (Phase::Waiting, O::now());
        Self {
            resources,
            request,
            phase,
            created: now,
            dial_due: now + (2 * (now - asked)).min(PROMPT_ANSWER),
            began: now,
            retry_at: now,
            ask_at: now,
            refusals: 0,
            expects_listener,
        }
    }

    pub fn cm_id(&self) -> Option<CmId> {
        match self.phase {
            Phase::Waiting => None,
            Phase::Probing(id) | Phase::Connecting(id, ..) | Phase::Proving(id, ..) => Some(id),
        }
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.phase, Phase::Waiting)
    }

    /// Whether a dial or a probe of ours has had no answer yet.
    pub fn is_dialling(&self) -> bool {
        self.request.role == Role::Server
            && matches!(self.phase, Phase::Probing(_) | Phase::Connecting(..))
    }

    pub fn wants_to_dial(&self, now: Nanos) -> bool {
        self.request.role == Role::Server && self.is_waiting() && now >= self.retry_at
    }

    fn expects_dial(&self, now: Nanos) -> bool {
        self.request.role == Role::Client && self.is_waiting() && now < self.dial_due
    }

    /// Whether an attempt is in progress, and young enough that the peer is likely to be there.
    pub fn is_under_way(&self, now: Nanos) -> bool {
        let waits_for_program =
            matches!(&self.phase, Phase::Proving(_, _, it) if it.handshake.needs_password());
        let is_imminent = self.expects_dial(now) || self.refusals == 0 && self.wants_to_dial(now);
        (self.cm_id().is_some() || is_imminent)
            && now < self.began + PROMPT_ANSWER
            && !waits_for_program
    }

    pub fn asks_for_password(&mut self, now: Nanos) -> bool {
        let asks =
            now >= self.ask_at && self.proving().is_some_and(|it| it.handshake.needs_password());
        if asks {
            self.ask_at = self.due(now);
        }
        asks
    }

    pub fn proving(&mut self) -> Option<&mut Proving<O>> {
        match &mut self.phase {
            Phase::Proving(_, _, proving) => Some(proving),
            _ => None,
        }
    }

    pub fn due(&self, now: Nanos) -> Nanos {
        match &self.phase {
            _ if self.expects_dial(now) => self.dial_due,
            Phase::Waiting if self.request.role == Role::Client => {
                self.created + RDMA_LISTENER_LIFE
            }
            Phase::Waiting if self.retry_at > now => self.retry_at,
            // It waits for a free dial, and the end of another job runs every job's step.
            Phase::Waiting => now + 10 * MILLISECOND,
            _ if self.is_dialling() && self.is_under_way(now) => self.began + PROMPT_ANSWER,
            _ if self.is_dialling() => self.began + DIAL_LIFE,
            // Nothing wakes us for the program's traffic, or for a write that stands for a lost packet.
            _ => now + ((now - self.began) / 32).clamp(MILLISECOND, LONGEST_LOOK),
        }
    }

    /// Yields the link once the connection is established and any proof has come.
    pub fn step(&mut self, now: Nanos) -> Result<Option<Proved<O>>, Failure> {
        let silence = |step, reason| Err(Failure::new(step, libc::ETIMEDOUT).because(reason));
        let is_late = now >= self.began + DIAL_LIFE;
        let tokens = match &mut self.phase {
            Phase::Waiting if self.request.role == Role::Client => {
                let is_over = now >= self.created + RDMA_LISTENER_LIFE;
                return if is_over { silence(Step::Accept, Reason::PlainPeer) } else { Ok(None) };
            }
            Phase::Proving(_, _, proving) => match proving.advance()? {
                Some(tokens) => tokens,
                None if is_late => return Err(Failure { step: Step::Accept, ..UNPROVEN }),
                None => return Ok(None),
            },
            Phase::Probing(_) | Phase::Connecting(..) if is_late => {
                return silence(Step::Connect, Reason::PlainPeer);
            }
            _ => return Ok(None),
        };
        let Phase::Proving(cm_id, grant, proving) = std::mem::take(&mut self.phase) else {
            return Ok(None);
        };
        let (mailbox, Proving { stream, token, .. }) = (&self.resources.mailbox, *proving);
        let lane = RdmaLane::new(&self.request, mailbox, (cm_id, stream), token, grant);
        Ok(Some((lane, Challenge::after_handshake(tokens))))
    }

    /// Memory and queues are made only for a client that is known to listen.
    pub fn dial(&mut self, manager: &mut O::Manager, now: Nanos) -> Result<(), Failure> {
        let Request { mut local, peer, path, .. } = self.request;
        local.set_port(0);
        self.began = now;
        self.phase = if std::mem::take(&mut self.expects_listener) {
            let (own, (sizes, grant)) = (
                proving::greeting(&self.request, &self.resources)?,
                rings::provide(&self.request, &self.resources)?,
            );
            let cm_id = manager.dial(Space::Lane, Some(local), peer, sizes, &own.encode())?;
            Phase::Connecting(cm_id, grant, own)
        } else {
            Phase::Probing(manager.probe(local, peer)?)
        };
        self.cm_id().into_iter().for_each(|cm_id| manager.set_path(cm_id, path));
        Ok(())
    }

    /// A refusal that carries our greeting tells the dialler that we are here but cannot.
    pub fn accept(
        &mut self,
        manager: &mut O::Manager,
        cm_id: CmId,
        peer: Option<Greeting>,
        now: Nanos,
    ) -> Result<(), Failure> {
        let own = proving::greeting(&self.request, &self.resources)?;
        manager.set_path(cm_id, self.request.path);
        let accepted = greeting::agree(own, peer)
            .and_then(|_| rings::provide(&self.request, &self.resources))
            .and_then(|(sizes, grant)| manager.accept(cm_id, sizes, &own.encode()).map(|()| grant));
        let grant = accepted.inspect_err(|_| manager.reject(cm_id, &own.encode()))?;
        (self.phase, self.began) = (Phase::Connecting(cm_id, grant, own), now);
        Ok(())
    }

    pub fn refused(&mut self, failure: Failure, extra: &[u8], now: Nanos) -> Result<(), Failure> {
        if failure.errno != libc::ECONNREFUSED || self.request.role == Role::Client {
            return Err(failure);
        }
        match std::mem::take(&mut self.phase) {
            Phase::Probing(_) if failure.reason != Reason::PlainPeer => {
                self.expects_listener = true;
                return Ok(());
            }
            Phase::Connecting(_, _, own) if extra.iter().any(|byte| *byte != 0) => {
                return greeting::agree(own, Greeting::decode(extra))
                    .and(Err(failure.because(Reason::PeerLeft)));
            }
            _ => {}
        }
        let usual = RETRIES.get(self.refusals).map(|delay| delay * MILLISECOND);
        let delay = match self.request {
            Request { required: true, .. } if now < self.created + REQUIRED_LIFE => {
                Some(usual.unwrap_or(REQUIRED_RETRY).min(REQUIRED_RETRY))
            }
            Request { persistent, .. } => usual.filter(|_| persistent),
        };
        self.refusals += 1;
        self.retry_at = now + delay.ok_or(failure.because(Reason::PlainPeer))?;
        Ok(())
    }

    pub fn established(
        &mut self,
        stream: Box<O::Stream>,
        extra: &[u8],
        now: Nanos,
    ) -> Result<(), Failure> {
        let Phase::Connecting(_, _, own) = self.phase else { return Ok(()) };
        let proving = Box::new(Proving::new(&self.request, stream, own, Greeting::decode(extra))?);
        if let Phase::Connecting(cm_id, grant, _) = std::mem::take(&mut self.phase) {
            (self.phase, self.began) = (Phase::Proving(cm_id, grant, proving), now);
        }
        Ok(())
    }
}
