//! A server's part in making a link: it dials the address of a connection's client.
//!
//! It dials a host for one connection at a time, since the link that comes of it may serve the others.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use rsrust_lane::greeting::Greeting;
use rsrust_os::time::{NEVER, Nanos};
use rsrust_os::{ConnectionManager, Os};
use rsrust_rdma::{CmId, Extra, Space};
use rsrust_status::{Failure, Reason, Step};

use super::job::course_of;
use super::{proving, rings};
use crate::budget::Grant;
use crate::greeting;
use crate::rdma::link::Link;
use crate::resources::Resources;
use crate::service::{Request, SocketId};
use crate::timers::{DIAL_LIFE, PROMPT_ANSWER};

const SILENCE: Failure = Failure::new(Step::Connect, libc::ETIMEDOUT).because(Reason::PlainPeer);
const REFUSAL: Failure = Failure { errno: libc::ECONNREFUSED, ..SILENCE };

pub enum Dialled<O: Os> {
    Up(Arc<Link<O>>),
    /// The client may yet listen, or offer the connection.
    NotYet(Failure),
    Failed(Failure),
}

/// How a dial was answered.
pub type Answer<S> = Result<(Box<S>, Extra), (Failure, Extra)>;

struct Dial<O: Os> {
    request: Request,
    stage: Stage<O>,
    /// When the stage began.
    began: Nanos,
}

enum Stage<O: Os> {
    /// Memory and queues are made only for a client that is known to listen.
    Probing,
    Connecting(Grant, Greeting),
    /// The client is offering its waiting connections.
    Listing(Arc<Link<O>>),
}

pub struct Dials<O: Os> {
    dials: BTreeMap<CmId, Dial<O>>,
    waiting: BTreeMap<IpAddr, VecDeque<SocketId>>,
}

impl<O: Os> Dials<O> {
    pub fn new() -> Self {
        Self { dials: BTreeMap::new(), waiting: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.dials.is_empty() && self.waiting.is_empty()
    }

    pub fn has(&self, cm_id: CmId) -> bool {
        self.dials.contains_key(&cm_id)
    }

    pub fn enqueue(&mut self, request: &Request) {
        self.waiting.entry(request.peer.ip()).or_default().push_back(request.handle);
    }

    pub fn clear(&mut self, manager: &mut O::Manager) {
        self.waiting.clear();
        std::mem::take(&mut self.dials).into_keys().for_each(|cm_id| manager.hang_up(cm_id));
    }

    /// Whether a dial is young enough that its peer is likely to be there.
    pub fn is_under_way(&self, now: Nanos) -> bool {
        self.dials.values().any(|dial| now < dial.began + PROMPT_ANSWER)
    }

    pub fn due(&self, now: Nanos) -> Nanos {
        let turns = self
            .dials
            .values()
            .flat_map(|dial| [PROMPT_ANSWER, DIAL_LIFE].map(|it| dial.began + it));
        turns.filter(|time| *time > now).min().unwrap_or(NEVER)
    }

    /// Ends the dials that are over, and begins those whose turn has come. `seeker` gives the request of
    /// a connection that still has no peer.
    pub fn step(
        &mut self,
        manager: &mut O::Manager,
        resources: &Resources<O>,
        seeker: impl Fn(SocketId) -> Option<Request>,
        now: Nanos,
    ) -> Vec<(Request, Dialled<O>)> {
        let mut ended = Vec::new();
        self.dials.retain(|cm_id, dial| {
            let end = match &dial.stage {
                Stage::Listing(link) if link.is_listed() || now >= dial.began + PROMPT_ANSWER => {
                    Dialled::NotYet(REFUSAL)
                }
                _ if now >= dial.began + DIAL_LIFE => {
                    manager.hang_up(*cm_id);
                    dial.note_failure(resources, SILENCE, now);
                    Dialled::Failed(SILENCE)
                }
                _ => return true,
            };
            ended.push((dial.request, end));
            false
        });
        let dials = &mut self.dials;
        self.waiting.retain(|host, queue| {
            // Others need not wait long for a client that does not answer.
            let is_in_the_way = |dial: &Dial<O>| {
                dial.request.peer.ip() == *host && now < dial.began + PROMPT_ANSWER
            };
            while !dials.values().any(is_in_the_way)
                && let Some(handle) = queue.pop_front()
            {
                let Some(request) = seeker(handle) else { continue };
                match probe(manager, resources, &request, now) {
                    Ok(cm_id) => {
                        _ = dials.insert(cm_id, Dial { request, stage: Stage::Probing, began: now })
                    }
                    Err(failure) => ended.push((request, Dialled::Failed(failure))),
                }
            }
            !queue.is_empty()
        });
        ended
    }

    /// `None` if the dial goes on.
    pub fn handle(
        &mut self,
        manager: &mut O::Manager,
        resources: &Resources<O>,
        (cm_id, answer): (CmId, Answer<O::Stream>),
        now: Nanos,
    ) -> Option<(Request, Dialled<O>)> {
        let dial = self.dials.remove(&cm_id)?;
        if let Err((failure, _)) = &answer {
            dial.note_failure(resources, *failure, now);
        }
        let request = dial.request;
        let mut go_on =
            |cm_id, stage| _ = self.dials.insert(cm_id, Dial { request, stage, began: now });
        let end = match (dial.stage, answer) {
            (_, Err((failure, _))) if failure.errno != libc::ECONNREFUSED => {
                Dialled::Failed(failure)
            }
            (Stage::Probing, Err((failure, _))) if failure.reason != Reason::PlainPeer => {
                match connect(manager, resources, &request) {
                    Ok((cm_id, stage)) => {
                        go_on(cm_id, stage);
                        return None;
                    }
                    Err(failure) => Dialled::Failed(failure),
                }
            }
            (Stage::Connecting(_, own), Err((failure, extra))) if extra != Extra::default() => {
                let mismatch = greeting::agree(own, Greeting::decode(&extra)).err();
                Dialled::Failed(mismatch.unwrap_or(failure.because(Reason::PeerLeft)))
            }
            (Stage::Connecting(grant, own), Ok((stream, extra))) => {
                match greeting::agree(own, Greeting::decode(&extra)) {
                    Ok(_) => {
                        let link =
                            Link::new((cm_id, stream), course_of(&request), grant, resources);
                        go_on(cm_id, Stage::Listing(Arc::clone(&link)));
                        Dialled::Up(link)
                    }
                    Err(failure) => {
                        manager.hang_up(cm_id);
                        Dialled::Failed(failure)
                    }
                }
            }
            _ => Dialled::NotYet(REFUSAL),
        };
        Some((request, end))
    }
}

impl<O: Os> Dial<O> {
    fn note_failure(&self, resources: &Resources<O>, failure: Failure, now: Nanos) {
        let host = self.request.peer.ip();
        let is_silent = failure.reason == Reason::NoRoute || failure.errno == libc::ETIMEDOUT;
        resources.with_hosts(|hosts| match () {
            () if is_silent && !self.request.proven => {
                hosts.note_silence(host, failure, self.began, now)
            }
            () if failure.reason == Reason::PlainPeer => hosts.note_refusal(host),
            () => {}
        });
    }
}

fn probe<O: Os>(
    manager: &mut O::Manager,
    resources: &Resources<O>,
    request: &Request,
    now: Nanos,
) -> Result<CmId, Failure> {
    let Request { mut local, peer, path, proven, .. } = *request;
    if !proven {
        resources.with_hosts(|hosts| hosts.check(peer.ip(), now))?;
    }
    local.set_port(0);
    manager.probe(local, peer).inspect(|cm_id| manager.set_path(*cm_id, path))
}

fn connect<O: Os>(
    manager: &mut O::Manager,
    resources: &Resources<O>,
    request: &Request,
) -> Result<(CmId, Stage<O>), Failure> {
    let Request { mut local, peer, path, traffic, .. } = *request;
    local.set_port(0);
    let (own, (sizes, grant)) =
        (proving::greeting(request, resources)?, rings::provide(traffic, resources)?);
    let cm_id = manager.dial(Space::Lane, Some(local), peer, sizes, &own.encode())?;
    manager.set_path(cm_id, path);
    Ok((cm_id, Stage::Connecting(grant, own)))
}
