//! One connection's way from a request to a link.

use std::io::IoSlice;
use std::net::SocketAddr;

use rsrust_lane::greeting::Greeting;
use rsrust_rdma::{CmId, ConnectionManager, Sizes, Space, Stream};
use rsrust_status::{Failure, Reason, Role, Step};
use rustix::rand::{GetRandomFlags, getrandom};

use super::{Request, rings};
use crate::runtime::settings;
use crate::sockets::descriptors::hidden;
use crate::sockets::lane::budget::Grant;
use crate::sockets::rdma::Link;
use crate::sockets::rdma::proof::{self, Transcript};
use crate::sys::clock::{MILLISECOND, Nanos, SECOND};

const LISTENER_LIFE: Nanos = 10 * SECOND;
const PERSISTENCE: Nanos = SECOND;
const FIRST_RETRY: Nanos = 2 * MILLISECOND;
const LONGEST_RETRY: Nanos = 64 * MILLISECOND;
/// A host with no RDMA device would keep a dial waiting for more than a minute.
const CALL_LIFE: Nanos = 4 * SECOND;

/// An answer takes less than this, even on an emulated host.
const PROMPT: Nanos = SECOND;

pub struct Job {
    pub request: Request,
    pub phase: Phase,
    /// When a listener, or a dialler that is being refused, gives up.
    until: Nanos,
    retry_at: Nanos,
    retry_delay: Nanos,
}

#[derive(Default)]
pub enum Phase {
    #[default]
    Waiting,
    Calling(Box<Calling>),
}

pub struct Calling {
    cm_id: CmId,
    began: Nanos,
    own: Greeting,
    grant: Grant,
    /// Once the call is established.
    peer: Option<(Greeting, Box<Stream>)>,
}

impl Job {
    pub fn new(request: Request, now: Nanos) -> Self {
        let life = match request.role {
            Role::Client => LISTENER_LIFE,
            Role::Server if request.required => CALL_LIFE,
            Role::Server if request.persistent => PERSISTENCE,
            Role::Server => 0,
        };
        Self {
            request,
            phase: Phase::Waiting,
            until: now + life,
            retry_at: now,
            retry_delay: FIRST_RETRY,
        }
    }

    pub fn cm_id(&self) -> Option<CmId> {
        match &self.phase {
            Phase::Waiting => None,
            Phase::Calling(calling) => Some(calling.cm_id),
        }
    }

    pub fn is_dialling(&self) -> bool {
        self.request.role == Role::Server && self.cm_id().is_some()
    }

    /// Whether a call is in progress, and young enough that the peer is likely to be there.
    pub fn is_under_way(&self, now: Nanos) -> bool {
        matches!(&self.phase, Phase::Calling(calling) if now < calling.began + PROMPT)
    }

    pub fn due(&self, now: Nanos) -> Nanos {
        match &self.phase {
            Phase::Waiting if self.request.role == Role::Client => self.until,
            Phase::Waiting if self.retry_at > now => self.retry_at,
            // It waits for a free dial, and the end of another job runs every job's step.
            Phase::Waiting => now + 10 * MILLISECOND,
            Phase::Calling(calling) if calling.peer.is_some() => now + MILLISECOND,
            Phase::Calling(calling) if self.is_under_way(now) => calling.began + PROMPT,
            Phase::Calling(calling) => calling.began + CALL_LIFE,
        }
    }

    pub fn step(
        &mut self,
        manager: &mut ConnectionManager,
        now: Nanos,
        free_dials: &mut usize,
    ) -> Result<Option<Box<Link>>, Failure> {
        let silence = |step| Err(Failure::new(step, libc::ETIMEDOUT).because(Reason::PlainPeer));
        match &self.phase {
            Phase::Calling(calling) if now >= calling.began + CALL_LIFE => {
                return silence(Step::Connect);
            }
            Phase::Calling(_) => return self.finish(),
            Phase::Waiting if self.request.role == Role::Client && now >= self.until => {
                return silence(Step::Accept);
            }
            Phase::Waiting if self.request.role == Role::Client => {}
            Phase::Waiting if now < self.retry_at || *free_dials == 0 => {}
            Phase::Waiting => {
                *free_dials -= 1;
                let (own, (sizes, grant)) = (self.greeting()?, provide(&self.request)?);
                let mut source = self.request.local;
                source.set_port(0);
                let cm_id = manager.dial(
                    Space::Lane,
                    Some(source),
                    self.request.peer,
                    sizes,
                    &own.encode(),
                )?;
                self.begin(cm_id, own, grant, now);
            }
        }
        Ok(None)
    }

    /// A refusal that carries our greeting tells the dialler that we are here but cannot.
    pub fn accept(
        &mut self,
        manager: &mut ConnectionManager,
        cm_id: CmId,
        peer: Option<Greeting>,
        now: Nanos,
    ) -> Result<(), Failure> {
        let own = self.greeting()?;
        let accepted = agree(own, peer)
            .and_then(|_| provide(&self.request))
            .and_then(|(sizes, grant)| manager.accept(cm_id, sizes, &own.encode()).map(|()| grant));
        let grant = accepted.inspect_err(|_| manager.reject(cm_id, &own.encode()))?;
        self.begin(cm_id, own, grant, now);
        Ok(())
    }

    pub fn refused(&mut self, failure: Failure, extra: &[u8], now: Nanos) -> Result<(), Failure> {
        let Phase::Calling(calling) = std::mem::take(&mut self.phase) else { return Ok(()) };
        if failure.errno != libc::ECONNREFUSED || self.request.role == Role::Client {
            return Err(failure);
        } else if extra.iter().any(|byte| *byte != 0) {
            return agree(calling.own, Greeting::decode(extra))
                .and(Err(failure.because(Reason::PeerLeft)));
        }
        self.retry_at = now + self.retry_delay;
        self.retry_delay = (2 * self.retry_delay).min(LONGEST_RETRY);
        if self.retry_at < self.until { Ok(()) } else { Err(failure.because(Reason::PlainPeer)) }
    }

    pub fn established(&mut self, mut stream: Box<Stream>, extra: &[u8]) -> Result<(), Failure> {
        let Phase::Calling(calling) = &mut self.phase else { return Ok(()) };
        let peer = agree(calling.own, Greeting::decode(extra))?;
        let transcript = transcript(&self.request, calling.own, peer, &stream);
        if let Some(proof) =
            settings().secret().and_then(|key| transcript.prove(key, self.request.role))
        {
            stream.send(&[IoSlice::new(&proof)]);
            stream.flush();
        }
        calling.peer = Some((peer, stream));
        Ok(())
    }

    /// Yields the link once the call is established and any proof has come.
    fn finish(&mut self) -> Result<Option<Box<Link>>, Failure> {
        let Phase::Calling(calling) = &mut self.phase else { return Ok(None) };
        let Some((peer, stream)) = &mut calling.peer else { return Ok(None) };
        let transcript = transcript(&self.request, calling.own, *peer, stream);
        if let Some(key) = settings().secret() {
            stream.pump()?;
            let received = stream.readable().concat();
            let Some(proof) = received.get(..proof::SIZE).filter(|_| stream.is_settled()) else {
                return Ok(None);
            };
            let speaker =
                if self.request.role == Role::Client { Role::Server } else { Role::Client };
            if !transcript.verify(key, speaker, proof) {
                return Err(UNTRUSTED);
            }
            stream.consume(proof::SIZE);
        }
        let Phase::Calling(calling) = std::mem::take(&mut self.phase) else { return Ok(None) };
        let (Calling { cm_id, grant, peer, .. }, [listener, dialler]) =
            (*calling, transcript.greetings);
        Ok(peer.map(|(_, stream)| Link::new(cm_id, stream, dialler.token(&listener), grant)))
    }

    fn begin(&mut self, cm_id: CmId, own: Greeting, grant: Grant, now: Nanos) {
        self.phase =
            Phase::Calling(Box::new(Calling { cm_id, began: now, own, grant, peer: None }));
    }

    fn greeting(&self) -> Result<Greeting, Failure> {
        let mut nonce = [0; 12];
        getrandom(&mut nonce, GetRandomFlags::empty())
            .map_err(|errno| Failure::new(Step::Authenticate, errno.raw_os_error()))?;
        let server_port =
            client_first(&self.request, self.request.local, self.request.peer)[1].port();
        Ok(Greeting { keyed: settings().secret().is_some(), server_port, nonce })
    }
}

const UNTRUSTED: Failure =
    Failure::new(Step::Authenticate, libc::EACCES).because(Reason::Untrusted);

fn agree(own: Greeting, peer: Option<Greeting>) -> Result<Greeting, Failure> {
    let peer =
        peer.ok_or(Failure::new(Step::Accept, libc::EPROTONOSUPPORT).because(Reason::Version))?;
    if peer.keyed == own.keyed { Ok(peer) } else { Err(UNTRUSTED) }
}

fn client_first<T>(request: &Request, own: T, peer: T) -> [T; 2] {
    if request.role == Role::Client { [own, peer] } else { [peer, own] }
}

fn transcript(request: &Request, own: Greeting, peer: Greeting, stream: &Stream) -> Transcript {
    let [own_pair, peer_pair] = stream.queue_pair_numbers();
    Transcript {
        addresses: client_first::<SocketAddr>(request, request.local, request.peer),
        greetings: client_first(request, own, peer),
        queue_pairs: client_first(request, own_pair, peer_pair),
    }
}

/// The sizes and the memory for one more lane.
fn provide(request: &Request) -> Result<(Sizes, Grant), Failure> {
    if !hidden::may_grow() {
        return Err(
            Failure::new(Step::CreateCompChannel, libc::EMFILE).because(Reason::Descriptors)
        );
    }
    let sizes = rings::sizes(request.traffic);
    Ok((sizes, Grant::take(sizes.send_ring.midpoint(sizes.recv_ring))?))
}
