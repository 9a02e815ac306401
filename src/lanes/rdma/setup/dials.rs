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
use crate::service::{Request, SocketId, is_not_on_rdma};
use crate::timers::{DIAL_LIFE, KNOCK_PATIENCE, PROMPT_ANSWER};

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
    way: Way,
    /// When the stage began.
    began: Nanos,
}

#[derive(Clone, Copy)]
struct Way {
    space: Space,
    /// To be tried if this one leads nowhere.
    next: Option<Space>,
    /// Why the one before did not.
    earlier: Option<Failure>,
}

impl Way {
    /// The usual one, unless it has met with silence.
    fn first<O: Os>(request: &Request, resources: &Resources<O>) -> Self {
        let was_silent =
            || resources.with_hosts(|it| it.was_silent((request.peer.ip(), Space::Lane)));
        let (space, next) = match *request.spaces() {
            [usual, other] if was_silent() => (other, Some(usual)),
            [usual, other] => (usual, Some(other)),
            ref only => (only[0], None),
        };
        Self { space, next, earlier: None }
    }

    /// The next one, or else the failure that says most.
    fn after(self, failure: Failure, request: &Request) -> Result<Self, Failure> {
        use libc::{EADDRNOTAVAIL, EHOSTUNREACH, ENETUNREACH, ENODEV, ETIMEDOUT};
        let leads_nowhere = matches!(
            failure.errno,
            EADDRNOTAVAIL | EHOSTUNREACH | ENETUNREACH | ENODEV | ETIMEDOUT
        );
        let (direct, other) = if self.space == Space::Lane {
            (Some(failure), self.earlier)
        } else {
            (self.earlier, Some(failure))
        };
        match self.next.filter(|_| leads_nowhere) {
            Some(space) => Ok(Self { space, next: None, earlier: Some(failure) }),
            None => Err(direct
                .filter(|it| !is_not_on_rdma(*it))
                .or(other)
                .unwrap_or(request.explain(failure))),
        }
    }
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
        self.dials.values().any(|dial| dial.is_young(now))
    }

    pub fn is_answered(&self, now: Nanos) -> bool {
        self.dials.values().any(|dial| dial.is_young(now) && !matches!(dial.stage, Stage::Probing))
    }

    pub fn due(&self, now: Nanos) -> Nanos {
        let turns = self
            .dials
            .values()
            .flat_map(|dial| [KNOCK_PATIENCE, PROMPT_ANSWER, DIAL_LIFE].map(|it| dial.began + it));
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
        let (mut ended, dials) = (Vec::new(), &mut self.dials);
        for cm_id in
            Vec::from_iter(dials.iter().filter(|(_, it)| it.is_over(now)).map(|(id, _)| *id))
        {
            let Some(dial) = dials.remove(&cm_id) else { continue };
            let end = if let Stage::Listing(_) = dial.stage {
                Some(Dialled::NotYet(REFUSAL))
            } else {
                manager.hang_up(cm_id);
                dial.note_failure(resources, SILENCE, now);
                let next = dial.way.after(SILENCE, &dial.request);
                probe(dials, (manager, resources), dial.request, next, now)
            };
            ended.extend(end.map(|end| (dial.request, end)));
        }
        self.waiting.retain(|host, queue| {
            // Others need not wait long for a client that does not answer.
            let is_in_the_way =
                |dial: &Dial<O>| dial.request.peer.ip() == *host && dial.is_young(now);
            while !dials.values().any(is_in_the_way)
                && let Some(handle) = queue.pop_front()
            {
                let Some(request) = seeker(handle) else { continue };
                let way = Ok(Way::first(&request, resources));
                ended.extend(
                    probe(dials, (manager, resources), request, way, now).map(|end| (request, end)),
                );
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
        let (request, way) = (dial.request, dial.way);
        let mut go_on =
            |cm_id, stage| _ = self.dials.insert(cm_id, Dial { request, stage, way, began: now });
        let end = match (dial.stage, answer) {
            (_, Err((failure, _))) if failure.errno != libc::ECONNREFUSED => probe(
                &mut self.dials,
                (manager, resources),
                request,
                way.after(failure, &request),
                now,
            )?,
            (Stage::Probing, Err((failure, _))) if failure.reason != Reason::PlainPeer => {
                match connect(manager, resources, &request, way.space) {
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
                    Ok(peer) => {
                        resources.with_hosts(|hosts| {
                            hosts.note_link((request.peer.ip(), way.space), now)
                        });
                        let translation = Some([peer.server_port, request.local.port()]);
                        let link = Link::new(
                            (cm_id, stream),
                            (course_of(&request), translation),
                            grant,
                            resources,
                        );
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
    fn is_young(&self, now: Nanos) -> bool {
        let is_knocking = self.way.space == Space::Rail && matches!(self.stage, Stage::Probing);
        now < self.began + if is_knocking { KNOCK_PATIENCE } else { PROMPT_ANSWER }
    }

    fn is_over(&self, now: Nanos) -> bool {
        match &self.stage {
            Stage::Listing(link) => link.is_listed() || now >= self.began + PROMPT_ANSWER,
            _ => now >= self.began + DIAL_LIFE,
        }
    }

    fn note_failure(&self, resources: &Resources<O>, failure: Failure, now: Nanos) {
        let host = (self.request.peer.ip(), self.way.space);
        // The client has answered then, and will choose other rails next time.
        let is_silent = failure.step != Step::ChooseRail
            && (failure.reason == Reason::NoRoute || failure.errno == libc::ETIMEDOUT);
        resources.with_hosts(|hosts| match () {
            () if is_silent && !self.request.proven => {
                hosts.note_silence(host, failure, self.began, now)
            }
            () if failure.reason == Reason::PlainPeer => hosts.note_refusal(host),
            () => {}
        });
    }
}

/// Tries the ways that are left. `None` if a probe is under way.
fn probe<O: Os>(
    dials: &mut BTreeMap<CmId, Dial<O>>,
    (manager, resources): (&mut O::Manager, &Resources<O>),
    request: Request,
    mut next: Result<Way, Failure>,
    now: Nanos,
) -> Option<Dialled<O>> {
    let [mut local, peer] = request.meeting_place();
    local.set_port(0);
    loop {
        let way = match next {
            Ok(way) => way,
            Err(failure) => return Some(Dialled::Failed(failure)),
        };
        let check =
            || resources.with_hosts(|hosts| hosts.check((request.peer.ip(), way.space), now));
        match if request.proven { Ok(()) } else { check() }
            .and_then(|()| manager.probe(way.space, local, peer))
        {
            Ok(cm_id) => {
                manager.set_path(cm_id, request.path);
                dials.insert(cm_id, Dial { request, stage: Stage::Probing, way, began: now });
                return None;
            }
            Err(failure) => next = way.after(failure, &request),
        }
    }
}

fn connect<O: Os>(
    manager: &mut O::Manager,
    resources: &Resources<O>,
    request: &Request,
    space: Space,
) -> Result<(CmId, Stage<O>), Failure> {
    let (Request { path, traffic, .. }, [mut local, peer]) = (*request, request.meeting_place());
    local.set_port(0);
    let (own, (sizes, grant)) =
        (proving::greeting(request, resources)?, rings::provide(traffic, resources)?);
    let cm_id = manager.dial(space, Some(local), peer, sizes, &own.encode())?;
    manager.set_path(cm_id, path);
    Ok((cm_id, Stage::Connecting(grant, own)))
}
