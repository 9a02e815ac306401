//! Chooses the fabric that reaches the peer, and takes its set-up a step further at each attempt.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::RawFd;

use rsrust_os::Os;
use rsrust_os::time::{MILLISECOND, Nanos, SECOND};
use rsrust_proof::Opening;
use rsrust_settings::{Mode, Policy};
use rsrust_status::{Failure, Reason, Role, Step};

use crate::candidate::Candidate;
use crate::opening::{MISSED, Recorded};
use crate::options::Bounds;
use crate::path::PathSource;
use crate::protection;
use crate::resources::Resources;
use crate::service::{Command, Request, SocketId, Traffic};
use crate::shm::folder::{Pairing, Syn};
use crate::shm::setup::{self as shm, Listener};
use crate::state::StreamState;

/// After this many silent attempts the peer is reported as plain, though we go on trying.
const BENEFIT_OF_DOUBT: u32 = 8;
/// A descriptor of ours would have got a number that another thread may be counting on.
const IN_THE_WAY: Failure = Failure::new(Step::Listen, libc::EBUSY).because(Reason::Descriptors);
const TRANSLATED: Failure =
    Failure::new(Step::Connect, libc::EADDRNOTAVAIL).because(Reason::Translated);

/// With v4-mapped addresses unmapped.
#[derive(Clone, Copy)]
pub struct Route {
    pub role: Role,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub policy: Policy,
    pub syn: Syn,
}

#[derive(Clone, Copy)]
pub struct Attempt {
    pub socket: SocketId,
    pub now: Nanos,
    /// The number of attempts since the last pause, with this one.
    pub count: u32,
    pub is_first_round: bool,
    pub opening: Recorded,
    /// The peer has answered over RDMA before.
    pub has_met_peer: bool,
}

pub enum Outcome<O: Os> {
    /// Try again soon. The failure says why there is no lane so far.
    Pending(Option<Failure>),
    Ready(Candidate<O>),
    /// Try again after a pause.
    Failed(Failure),
    /// No fabric will ever reach the peer.
    Impossible(Failure),
}

pub struct Setup<O: Os> {
    route: Route,
    stage: Stage<O>,
    /// Beside the stage, as a peer outside this network namespace may or may not be on this host.
    pairing: Option<Box<Pairing<O>>>,
}

enum Stage<O: Os> {
    Undecided,
    Shm(Option<Listener<O>>),
    /// Whether the service thread is at work for us.
    Rdma {
        requested: bool,
    },
    /// Only the pairing can reach the peer. The failure explains its silence.
    Folder(Failure),
}

impl<O: Os> Setup<O> {
    pub fn new(route: Route) -> Self {
        Self { route, stage: Stage::Undecided, pairing: None }
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    pub fn step(
        &mut self,
        attempt: Attempt,
        state: &StreamState,
        opening: &mut dyn FnMut() -> Opening,
        resources: &Resources<O>,
    ) -> Outcome<O> {
        let outcome =
            O::try_making_descriptors(|| self.advance(attempt, state, opening, resources));
        outcome
            .unwrap_or(Outcome::Pending((attempt.count >= BENEFIT_OF_DOUBT).then_some(IN_THE_WAY)))
    }

    fn advance(
        &mut self,
        attempt: Attempt,
        state: &StreamState,
        opening: &mut dyn FnMut() -> Opening,
        resources: &Resources<O>,
    ) -> Outcome<O> {
        let Route { role, local, peer, policy, .. } = self.route;
        let (now, doubted) = (attempt.now, attempt.count >= BENEFIT_OF_DOUBT);
        if let Some(outcome) = self.pair(attempt, opening, resources) {
            return outcome;
        }
        let needs_opening = resources.settings.secret().is_none() && !policy.trust_hosts;
        let lacks_proof = needs_opening && attempt.opening != Recorded::Enough;
        let found = match &mut self.stage {
            Stage::Undecided => match self.decide(resources) {
                Ok(()) => return self.advance(attempt, state, opening, resources),
                Err(failure) => return Outcome::Impossible(failure),
            },
            Stage::Folder(silence) => return Outcome::Pending(doubted.then_some(*silence)),
            Stage::Shm(_) if role == Role::Server => {
                if is_translated::<O>(state.fd, local) {
                    return Outcome::Impossible(TRANSLATED);
                }
                match shm::dial([local, peer], now, &resources.budget) {
                    Err(failure) if failure.reason == Reason::PlainPeer => {
                        return Outcome::Pending(doubted.then_some(failure));
                    }
                    dialled => dialled.map(Some),
                }
            }
            Stage::Shm(Some(listener)) => {
                match listener.poll([local, peer], now, &resources.budget) {
                    Ok(None) => return Outcome::Pending(doubted.then_some(shm::NO_ANSWER)),
                    polled => polled,
                }
            }
            // Other connections have all the listeners that we can afford: wait for a turn.
            Stage::Shm(None) if !O::may_hide_more() => Ok(None),
            Stage::Shm(none) => Listener::open(local, peer, now).map(|listener| {
                *none = Some(listener);
                None
            }),
            Stage::Rdma { requested: true } => Ok(None),
            Stage::Rdma { .. } if lacks_proof && attempt.opening == Recorded::Gap => Err(MISSED),
            // Queues would only stand idle, though an eager connection gets them ready once.
            Stage::Rdma { .. }
                if lacks_proof && (policy.mode == Mode::Auto || attempt.has_met_peer) =>
            {
                return Outcome::Pending(doubted.then_some(MISSED.because(Reason::NotBusy)));
            }
            Stage::Rdma { requested } => {
                let source = PathSource { is_ipv6: peer.is_ipv6(), tos: policy.tos };
                let path = source.read::<O>(state.fd);
                if let Err(failure) = protection::check::<O>(state, [local, peer], path) {
                    return Outcome::Failed(failure);
                }
                let request = Request {
                    handle: attempt.socket,
                    role,
                    local,
                    peer,
                    persistent: attempt.is_first_round,
                    proven: state.has_had_lane(),
                    required: policy.mode == Mode::Require,
                    trusts_hosts: policy.trust_hosts,
                    source,
                    path,
                    bounds: Bounds::of::<O>(state.fd, state.options_seen),
                    traffic: Traffic { sent: state.tcp_sent, received: state.tcp.read },
                };
                let submitted = resources.mailbox.submit(Command::Connect(request));
                *requested = submitted.is_ok();
                submitted.map(|()| None)
            }
        };
        match found {
            Ok(None) => Outcome::Pending(None),
            Ok(Some(lane)) => {
                self.finish();
                Outcome::Ready(Candidate::shared(lane))
            }
            Err(failure) => {
                self.finish();
                Outcome::Failed(failure)
            }
        }
    }

    fn decide(&mut self, resources: &Resources<O>) -> Result<(), Failure> {
        let Route { local, peer, policy, syn, .. } = self.route;
        let folder = resources.settings.rendezvous.as_deref();
        // NAT can give both ends one address, so only the kernel's table is believed.
        let is_outside = || policy.fabrics.shm && !O::is_same_host(local, peer);
        let Some(folder) = folder.filter(|_| syn != Syn::Untagged && is_outside()) else {
            self.stage = choose(&self.route, resources).map_err(|failure| self.explain(failure))?;
            return Ok(());
        };
        self.pairing = Some(Box::new(Pairing::new(folder, syn)));
        self.stage = choose_rdma(&self.route, resources).unwrap_or_else(|failure| {
            Stage::Folder(if O::is_behind_virtual_link(peer.ip()) {
                shm::NO_ANSWER
            } else {
                failure
            })
        });
        Ok(())
    }

    /// `None` leaves the attempt to the stage.
    fn pair(
        &mut self,
        attempt: Attempt,
        opening: &mut dyn FnMut() -> Opening,
        resources: &Resources<O>,
    ) -> Option<Outcome<O>> {
        let (pairing, Route { local, peer, .. }) = (self.pairing.as_mut()?, self.route);
        match (pairing.step([local, peer], attempt.now, opening, resources), &self.stage) {
            (Ok(None), _) => pairing.has_call().then_some(Outcome::Pending(None)),
            (Ok(Some(lane)), _) => {
                self.cancel(attempt.socket, resources);
                Some(Outcome::Ready(Candidate::shared(lane)))
            }
            (Err(failure), &Stage::Folder(silence)) => {
                let is_silent = failure == shm::NO_ANSWER;
                // A peer in this namespace is not in the table until it has been accepted.
                if is_silent && !pairing.has_been_guessed_at() {
                    (self.stage, self.pairing) = (Stage::Undecided, None);
                }
                Some(Outcome::Failed(if is_silent { silence } else { failure }))
            }
            (Err(_), _) => None,
        }
    }

    /// RDMA is no remedy for a peer that is likely to be a container on this host.
    pub fn explain(&self, failure: Failure) -> Failure {
        let is_out_of_reach = matches!(failure.reason, Reason::NoDevice | Reason::NoRoute);
        match is_out_of_reach && O::is_behind_virtual_link(self.route.peer.ip()) {
            true => failure.because(Reason::OtherNamespace),
            false => failure,
        }
    }

    /// Outside this namespace a close looks like a shutdown, so it counts only from the main sender.
    pub fn has_peer_closed(&self, state: &StreamState) -> bool {
        match self.stage {
            Stage::Shm(_) => O::has_peer_closed(self.route.local, self.route.peer),
            _ => state.tcp.read > state.tcp_sent && O::poll_now(state.fd, libc::POLLRDHUP) != 0,
        }
    }

    /// Whether an outcome will come from the service thread.
    #[inline]
    pub fn is_in_background(&self) -> bool {
        matches!(self.stage, Stage::Rdma { requested: true })
    }

    /// Whether it holds a descriptor, at which an offer may be waiting.
    pub fn is_listening(&self) -> bool {
        matches!(self.stage, Stage::Shm(Some(_)))
            || self.pairing.as_ref().is_some_and(|pairing| pairing.holds_descriptor())
    }

    /// The outcome has come.
    pub fn finish(&mut self) {
        match &mut self.stage {
            Stage::Undecided | Stage::Folder(_) => {}
            Stage::Shm(listener) => *listener = None,
            Stage::Rdma { requested } => *requested = false,
        }
    }

    pub fn cancel(&mut self, socket: SocketId, resources: &Resources<O>) {
        if self.is_in_background() {
            resources.mailbox.post(Command::Cancel(socket));
        }
        self.pairing.iter_mut().for_each(|pairing| pairing.reset());
        self.finish();
    }

    /// The longest that a bulk sender should wait, in all, for its reader to come to the lane.
    pub fn patience(&self, has_lane: bool) -> Nanos {
        match self.stage {
            Stage::Shm(_) | Stage::Folder(_) => 25 * MILLISECOND,
            Stage::Rdma { requested } if (requested || has_lane) && O::cores() <= 2 => SECOND,
            _ => 0,
        }
    }
}

fn choose<O: Os>(route: &Route, resources: &Resources<O>) -> Result<Stage<O>, Failure> {
    let Route { local, peer, policy, .. } = *route;
    let same_host =
        || local.ip() == peer.ip() || peer.ip().is_loopback() || O::is_same_host(local, peer);
    if policy.fabrics.shm && same_host() {
        Ok(Stage::Shm(None))
    } else {
        choose_rdma(route, resources)
    }
}

fn choose_rdma<O: Os>(route: &Route, resources: &Resources<O>) -> Result<Stage<O>, Failure> {
    let Route { role, local, peer, policy, .. } = *route;
    let refuse = |step, errno, reason| Err(Failure::new(step, errno).because(reason));
    let off = if policy.by_rule { Reason::Rule } else { Reason::FabricOff };
    if !policy.fabrics.rdma || peer.ip().is_loopback() {
        refuse(Step::ResolveAddr, libc::ENETUNREACH, off)
    } else if !resources.look_for_device() {
        refuse(Step::OpenDevice, libc::ENODEV, Reason::NoDevice)
    } else if role == Role::Server && !policy.dial_public && !is_near::<O>(local, peer) {
        refuse(Step::ResolveAddr, libc::ENETUNREACH, Reason::NoRoute)
    } else {
        Ok(Stage::Rdma { requested: false })
    }
}

/// Then the name that the server would dial is not its client's, but may well be another's.
fn is_translated<O: Os>(fd: RawFd, local: SocketAddr) -> bool {
    O::original_destination(fd, local.is_ipv6())
        .is_some_and(|meant| (meant.ip(), meant.port()) != (local.ip(), local.port()))
}

/// Whether the peer's address is private or on-link, so that a dial stays off the internet.
fn is_near<O: Os>(local: SocketAddr, peer: SocketAddr) -> bool {
    match (local.ip(), peer.ip()) {
        (_, IpAddr::V4(ip)) => ip.is_private() || ip.is_link_local() || O::is_on_link(peer),
        (IpAddr::V6(own), IpAddr::V6(ip)) => {
            let same_subnet = own.segments()[..4] == ip.segments()[..4];
            ip.is_unique_local() || ip.is_unicast_link_local() || same_subnet
        }
        _ => false,
    }
}
