//! Chooses the fabric that reaches the peer, and takes its set-up a step further at each attempt.

use std::net::{IpAddr, SocketAddr};

use rsrust_os::Os;
use rsrust_os::time::{MILLISECOND, Nanos, SECOND};
use rsrust_rdma::{PathOptions, RailUse};
use rsrust_settings::{Mode, Policy, Rails};
use rsrust_status::{Failure, Reason, Role, Step};

use crate::candidate::Candidate;
use crate::identity::UNPROVEN;
use crate::options::Bounds;
use crate::path::PathSource;
use crate::protection;
use crate::resources::Resources;
use crate::service::{Command, Request, SocketId, Traffic};
use crate::shm::folder::Pairing;
use crate::shm::namespace::{Addresses, Listener, Meeting, Requests};
use crate::shm::setup::{IN_THE_WAY, NO_ANSWER, Prepared};
use crate::state::StreamState;

/// After this many silent attempts the peer is reported as plain, though we go on trying.
const BENEFIT_OF_DOUBT: u32 = 8;
/// A client gives its links this many attempts before it listens.
const LINKS_TURN: u32 = 3;
/// A server hangs up this often on a client that should be asking on their link.
const DEFERRALS: u32 = 8;
/// How many listeners a client opens on the chance that NAT has kept its connection in this namespace.
const CHANCES: u8 = 3;

/// With v4-mapped addresses unmapped.
#[derive(Clone, Copy)]
pub struct Route {
    pub role: Role,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub policy: Policy,
}

#[derive(Clone, Copy)]
pub struct Attempt {
    pub socket: SocketId,
    pub now: Nanos,
    /// The number of attempts since the last pause, with this one.
    pub count: u32,
    pub is_first_round: bool,
    /// The peer has answered over RDMA before.
    pub has_met_peer: bool,
    /// Relatives hold the socket too.
    pub is_shared: bool,
    /// Otherwise the connection is only worth a lane on a link that exists.
    pub may_make_contact: bool,
    /// It is expected to last long enough for a lane on RDMA, if it is not busy yet.
    pub is_worth_rdma: bool,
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
    /// Where the client meant to connect, if the kernel tracks the connection.
    meant: Option<SocketAddr>,
    stage: Stage,
    requests: Requests<O>,
    listener: Option<Listener<O>>,
    /// How often a server has left its client to ask on their link.
    deferrals: u32,
    /// Beside the stage, as a client cannot see that its connection has been redirected.
    chances: u8,
    /// Beside the stage, as a peer outside this network namespace may or may not be on this host.
    pairing: Option<Box<Pairing<O>>>,
    /// The peer is likely to be a container on this host, and no round of the pairing has failed.
    expects_container: bool,
}

#[derive(Clone, Copy)]
enum Stage {
    Undecided,
    /// The peer is in this network namespace.
    Local,
    /// Whether the service thread is at work for us.
    Rdma {
        requested: bool,
    },
    /// Only the pairing or a redirection can lead to the peer. The failure explains their silence.
    Beside(Failure),
}

impl<O: Os> Setup<O> {
    pub fn new(route: Route) -> Self {
        let (meant, listener, chances, pairing, expects_container) = Default::default();
        Self {
            route,
            meant,
            stage: Stage::Undecided,
            requests: Requests::default(),
            listener,
            deferrals: 0,
            chances,
            pairing,
            expects_container,
        }
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    fn addresses(&self) -> Addresses {
        Addresses { local: self.route.local, peer: self.route.peer, meant: self.meant }
    }

    /// Our address, as the peer's socket has it.
    fn known_as(&self) -> SocketAddr {
        self.meant.filter(|_| self.route.role == Role::Server).unwrap_or(self.route.local)
    }

    pub fn step(
        &mut self,
        attempt: Attempt,
        state: &mut StreamState,
        resources: &Resources<O>,
    ) -> Outcome<O> {
        if matches!(self.stage, Stage::Undecided) {
            self.decide_at_once(state, resources);
        }
        let may_be_here = matches!(self.stage, Stage::Local) || self.chances > 0;
        match may_be_here.then(|| self.use_links(attempt, state, resources)) {
            Some(Ok(Some(lane))) => return self.found_here(lane, attempt, resources),
            Some(Err(failure)) if failure != UNPROVEN => return Outcome::Failed(failure),
            _ => {}
        }
        if matches!(self.stage, Stage::Local) && !self.wants_contact(attempt, resources) {
            return Outcome::Pending(None);
        }
        O::try_making_descriptors(|| self.advance(attempt, state, resources))
            .unwrap_or(Outcome::Pending((attempt.count >= BENEFIT_OF_DOUBT).then_some(IN_THE_WAY)))
    }

    /// Whether a fabric would reach the peer. The peer hears nothing of this. `None` means not now.
    pub fn survey(
        &mut self,
        state: &StreamState,
        resources: &Resources<O>,
    ) -> Option<Result<(), Failure>> {
        self.decide_at_once(state, resources);
        if let Stage::Undecided = self.stage {
            O::try_making_descriptors(|| self.decide(resources))?;
        }
        Some(match self.stage {
            Stage::Beside(failure) if !self.expects_container => Err(failure),
            _ => Ok(()),
        })
    }

    fn meeting<'a>(
        &self,
        attempt: Attempt,
        state: &'a mut StreamState,
        resources: &'a Resources<O>,
    ) -> Meeting<'a, O> {
        let Attempt { now, is_shared, .. } = attempt;
        Meeting { addresses: self.addresses(), state, resources, now, is_shared }
    }

    fn use_links(
        &mut self,
        attempt: Attempt,
        state: &mut StreamState,
        resources: &Resources<O>,
    ) -> Result<Option<Prepared<O>>, Failure> {
        resources.shm_links.note_socket(attempt.socket.index);
        state.collect_looped::<O>();
        let mut meeting = self.meeting(attempt, state, resources);
        if self.route.role == Role::Server {
            meeting.answer()
        } else {
            self.requests.poll(&mut meeting)
        }
    }

    /// Whether it is time to listen or to dial, which costs far more than to ask on a link.
    fn wants_contact(&self, attempt: Attempt, resources: &Resources<O>) -> bool {
        let awaits_link = match self.route.role {
            Role::Client => attempt.count <= LINKS_TURN && self.requests.have_hope(),
            Role::Server => {
                attempt.count == 1 && !attempt.is_shared && !resources.shm_links.is_empty()
            }
        };
        self.listener.is_some() || attempt.may_make_contact && !awaits_link
    }

    fn found_here(
        &mut self,
        lane: Prepared<O>,
        attempt: Attempt,
        resources: &Resources<O>,
    ) -> Outcome<O> {
        self.cancel(attempt.socket, resources);
        (self.stage, self.chances, self.pairing, self.deferrals) = (Stage::Local, 0, None, 0);
        Outcome::Ready(Candidate::shared(lane))
    }

    fn advance(
        &mut self,
        attempt: Attempt,
        state: &mut StreamState,
        resources: &Resources<O>,
    ) -> Outcome<O> {
        if let Stage::Undecided = self.stage {
            self.decide(resources);
            if matches!(self.stage, Stage::Local) {
                return self.step(attempt, state, resources);
            }
        }
        if !attempt.may_make_contact && !matches!(self.stage, Stage::Local | Stage::Rdma { .. }) {
            return Outcome::Pending(None);
        }
        state.collect_looped::<O>();
        let beside = self.catch_redirection(attempt, state, resources);
        if let Some(outcome) = beside.or_else(|| self.pair(attempt, state, resources)) {
            return outcome;
        }
        let doubt =
            |failure| Outcome::Pending((attempt.count >= BENEFIT_OF_DOUBT).then_some(failure));
        match self.stage {
            Stage::Beside(silence) if self.pairing.is_some() => {
                let known = state.identity.learn::<O>(state.fd, self.route.role);
                let refusal = self.pairing.as_ref().and_then(|pairing| pairing.refusal());
                doubt(refusal.or(known.err().filter(|_| self.expects_container)).unwrap_or(silence))
            }
            Stage::Beside(silence) if self.chances == 0 => Outcome::Impossible(silence),
            Stage::Beside(silence) => {
                Outcome::Pending((self.route.policy.mode != Mode::Require).then_some(silence))
            }
            Stage::Local => match self.meet_here(attempt, state, resources) {
                Ok(Some(lane)) => self.found_here(lane, attempt, resources),
                Ok(None) if self.listener.is_some() => doubt(NO_ANSWER),
                Ok(None) => Outcome::Pending(None),
                Err(failure)
                    if failure.step == Step::Connect && failure.reason == Reason::PlainPeer =>
                {
                    doubt(failure)
                }
                Err(failure) => Outcome::Failed(failure),
            },
            Stage::Undecided | Stage::Rdma { requested: true } => Outcome::Pending(None),
            Stage::Rdma { .. } if !attempt.is_worth_rdma => Outcome::Pending(None),
            Stage::Rdma { requested: false } => match self.request(attempt, state, resources) {
                Ok(()) => Outcome::Pending(None),
                Err(UNPROVEN) => doubt(UNPROVEN),
                Err(failure) => Outcome::Failed(failure),
            },
        }
    }

    /// Settles the plainest case, which needs no descriptor.
    fn decide_at_once(&mut self, state: &StreamState, resources: &Resources<O>) {
        let Route { local, peer, policy, .. } = self.route;
        self.meant = O::original_destination(state.fd, local.is_ipv6());
        // Between containers NAT can give both ends one address, so there only the table is believed.
        let is_own = resources.settings.rendezvous.is_none() && local.ip() == peer.ip();
        if policy.fabrics.shm && (peer.ip().is_loopback() || is_own) {
            self.stage = Stage::Local;
        }
    }

    fn decide(&mut self, resources: &Resources<O>) {
        let Route { role, peer, policy, .. } = self.route;
        let folder = resources.settings.rendezvous.as_deref().filter(|_| policy.fabrics.shm);
        if policy.fabrics.shm && O::is_same_host(self.known_as(), peer) {
            return self.stage = Stage::Local;
        }
        let may_be_redirected = policy.fabrics.shm && role == Role::Client && self.meant.is_some();
        self.chances = if may_be_redirected { CHANCES } else { 0 };
        self.pairing = folder.map(|folder| Box::new(Pairing::new(folder, role)));
        self.expects_container = folder.is_some() && O::is_behind_virtual_link(peer.ip());
        self.stage = match check_rdma(&self.route, resources) {
            Ok(()) => Stage::Rdma { requested: false },
            Err(_) if self.expects_container => Stage::Beside(NO_ANSWER),
            Err(failure) => Stage::Beside(self.explain(failure)),
        };
    }

    fn meet_here(
        &mut self,
        attempt: Attempt,
        state: &mut StreamState,
        resources: &Resources<O>,
    ) -> Result<Option<Prepared<O>>, Failure> {
        let (mut meeting, now) = (self.meeting(attempt, state, resources), attempt.now);
        if self.route.role == Role::Server {
            let found = meeting.dial(self.deferrals < DEFERRALS)?;
            self.deferrals += 1;
            return Ok(found);
        }
        let found = match &mut self.listener {
            Some(listener) => listener.poll(&mut meeting),
            // Other connections have all the listeners that we can afford: wait for a turn.
            None if !O::may_hide_more() || !resources.shm_links.may_listen(now) => Ok(None),
            none => Listener::open(meeting.addresses, now).map(|listener| {
                *none = Some(listener);
                None
            }),
        };
        if !matches!(found, Ok(None)) {
            self.listener = None;
        }
        found
    }

    /// `None` leaves the attempt to the pairing and the stage.
    fn catch_redirection(
        &mut self,
        attempt: Attempt,
        state: &mut StreamState,
        resources: &Resources<O>,
    ) -> Option<Outcome<O>> {
        (self.chances > 0 && attempt.may_make_contact).then_some(())?;
        let found = self.meet_here(attempt, state, resources);
        let lane = found.inspect_err(|_| self.chances -= 1).ok()??;
        Some(self.found_here(lane, attempt, resources))
    }

    /// `None` leaves the attempt to the stage.
    fn pair(
        &mut self,
        attempt: Attempt,
        state: &mut StreamState,
        resources: &Resources<O>,
    ) -> Option<Outcome<O>> {
        let (addresses, pairing) = (self.addresses(), self.pairing.as_mut()?);
        state.identity.learn::<O>(state.fd, self.route.role).ok()?;
        let found =
            pairing.step((state.fd, addresses), &mut state.identity, attempt.now, resources);
        self.expects_container &= found.is_ok();
        match (found, self.stage) {
            (Ok(None), _) => pairing.has_call().then_some(Outcome::Pending(None)),
            (Ok(Some(lane)), _) => {
                self.chances = 0;
                self.cancel(attempt.socket, resources);
                Some(Outcome::Ready(Candidate::shared(lane)))
            }
            (Err(failure), Stage::Beside(silence)) => {
                let is_silent = failure == NO_ANSWER;
                // A peer in this namespace is not in the table until it has been accepted.
                if is_silent
                    && !state.identity.has_been_guessed_at()
                    && O::is_same_host(addresses.local, addresses.peer)
                {
                    (self.stage, self.chances, self.pairing) = (Stage::Local, 0, None);
                }
                Some(Outcome::Failed(if is_silent { silence } else { failure }))
            }
            (Err(_), _) => None,
        }
    }

    /// Asks the service thread for a lane on RDMA.
    fn request(
        &mut self,
        attempt: Attempt,
        state: &mut StreamState,
        resources: &Resources<O>,
    ) -> Result<(), Failure> {
        let Route { role, mut local, peer, policy } = self.route;
        let source = PathSource { is_ipv6: peer.is_ipv6(), tos: policy.tos, rails: RailUse::None };
        // Queues would only stand idle, though an eager connection gets them ready once.
        let known = state.identity.password::<O>(state.fd, role, resources.settings);
        let may_wait = policy.mode.is_eager() && !attempt.has_met_peer;
        if known == Err(UNPROVEN) && !may_wait && attempt.count > 1 {
            return Err(UNPROVEN);
        }
        let path = source.read::<O>(state.fd);
        let is_plain = protection::check::<O>(state, [local, peer], path)?;
        let rails = match policy.rails {
            Rails::Auto if is_plain => RailUse::Any,
            Rails::Auto | Rails::Off => RailUse::None,
            Rails::On => RailUse::Any,
            Rails::Device(name) => RailUse::Device(name),
            Rails::Subnet(_) => RailUse::Mapped,
        };
        known.map(drop).or_else(|failure| {
            if may_wait && failure == UNPROVEN { Ok(()) } else { Err(failure) }
        })?;
        local.set_port(self.known_as().port());
        resources.mailbox.submit(Command::Connect(Request {
            made: attempt.now,
            handle: attempt.socket,
            role,
            local,
            peer,
            persistent: attempt.is_first_round,
            proven: state.has_had_lane(),
            hint: known.ok().filter(|_| role == Role::Server).and_then(|it| it.hint()),
            required: policy.mode == Mode::Require,
            source: PathSource { rails, ..source },
            path: PathOptions { rails, ..path },
            rails: policy.rails,
            bounds: Bounds::of::<O>(state.fd, state.options_seen),
            traffic: Traffic { sent: state.tcp_sent, received: state.tcp.read },
        }))?;
        self.stage = Stage::Rdma { requested: true };
        Ok(())
    }

    /// Whether the peer cannot even be found before some bytes have gone over TCP.
    pub fn needs_traffic(&self) -> bool {
        self.expects_container
    }

    /// RDMA is no remedy for a peer that is likely to be a container on this host.
    pub fn explain(&self, failure: Failure) -> Failure {
        let is_out_of_reach = matches!(failure.reason, Reason::NoDevice | Reason::NoRoute)
            && failure.step != Step::ChooseRail;
        match is_out_of_reach && O::is_behind_virtual_link(self.route.peer.ip()) {
            true => failure.because(Reason::OtherNamespace),
            false => failure,
        }
    }

    /// Outside this namespace a close looks like a shutdown, so it counts only from the main sender.
    pub fn has_peer_closed(&self, state: &StreamState) -> bool {
        match self.stage {
            Stage::Local => O::has_peer_closed(self.known_as(), self.route.peer),
            _ => state.tcp.read > state.tcp_sent && O::poll_now(state.fd, libc::POLLRDHUP) != 0,
        }
    }

    /// Whether an outcome will come from the service thread.
    #[inline]
    pub fn is_in_background(&self) -> bool {
        matches!(self.stage, Stage::Rdma { requested: true })
    }

    /// Whether it holds a descriptor or an entry on a link, at which an offer may be waiting.
    pub fn is_listening(&self) -> bool {
        self.listener.is_some()
            || !self.requests.is_empty()
            || self.pairing.as_ref().is_some_and(|pairing| pairing.holds_descriptor())
    }

    /// The outcome has come.
    pub fn finish(&mut self) {
        if let Stage::Rdma { requested } = &mut self.stage {
            *requested = false;
        }
    }

    pub fn cancel(&mut self, socket: SocketId, resources: &Resources<O>) {
        if self.is_in_background() {
            resources.mailbox.post(Command::Cancel(socket));
        }
        self.pairing.iter_mut().for_each(|pairing| pairing.reset());
        (self.listener, self.requests) = (None, Requests::default());
        self.finish();
    }

    /// Whether a handshake through the rendezvous folder is under way.
    pub fn has_call(&self) -> bool {
        self.pairing.as_ref().is_some_and(|pairing| pairing.has_call())
    }

    pub fn is_for_rdma(&self) -> bool {
        matches!(self.stage, Stage::Rdma { .. })
    }

    /// The longest that a bulk sender should wait, in all, for its reader to come to the lane.
    pub fn patience(&self, has_lane: bool) -> Nanos {
        match self.stage {
            Stage::Local => 25 * MILLISECOND,
            Stage::Beside(_) if self.pairing.is_some() => 25 * MILLISECOND,
            Stage::Rdma { requested } if (requested || has_lane) && O::cores() <= 2 => SECOND,
            _ => 0,
        }
    }
}

fn check_rdma<O: Os>(route: &Route, resources: &Resources<O>) -> Result<(), Failure> {
    let Route { role, local, peer, policy } = *route;
    let refuse = |step, errno, reason| Err(Failure::new(step, errno).because(reason));
    let off = if policy.by_rule { Reason::Rule } else { Reason::FabricOff };
    if !policy.fabrics.rdma || peer.ip().is_loopback() {
        refuse(Step::ResolveAddr, libc::ENETUNREACH, off)
    } else if !resources.look_for_device() {
        refuse(Step::OpenDevice, libc::ENODEV, Reason::NoDevice)
    } else if role == Role::Server && !policy.dial_public && !is_near::<O>(local, peer) {
        refuse(Step::ResolveAddr, libc::ENETUNREACH, Reason::NoRoute)
    } else {
        Ok(())
    }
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
