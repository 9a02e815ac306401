//! Chooses the fabric that reaches the peer, and takes its set-up a step further at each attempt.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};

use rsrust_os::Os;
use rsrust_os::time::{MILLISECOND, Nanos, SECOND};
use rsrust_settings::{Mode, Policy};
use rsrust_status::{Failure, Reason, Role, Step};

use crate::any::AnyLane;
use crate::lane::Lane;
use crate::resources::Resources;
use crate::service::{Command, Request, SocketId, Traffic};
use crate::shm::setup::{self as shm, Listener, NewLane};
use crate::state::StreamState;

/// After this many silent attempts the peer is reported as plain, though we go on trying.
const BENEFIT_OF_DOUBT: u32 = 8;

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

/// A lane that is not yet in use. Dropping it tells the peer so.
pub struct Candidate<O: Os> {
    lane: Option<AnyLane<O>>,
    file: Option<O::Transient>,
    call: Option<O::Transient>,
}

impl<O: Os> Candidate<O> {
    pub(crate) fn private(lane: AnyLane<O>) -> Self {
        Self { lane: Some(lane), file: None, call: None }
    }

    /// What relatives need in order to use the lane, if they can.
    pub fn file(&self) -> Option<RawFd> {
        self.file.as_ref().map(AsRawFd::as_raw_fd)
    }

    pub fn take_lane(&mut self) -> Option<AnyLane<O>> {
        self.lane.take()
    }

    /// Call once the lane is installed, so that our shutdown, if any, is on record before the peer
    /// can look.
    pub fn offer(self) -> Result<(), Failure> {
        let both = self.call.as_ref().zip(self.file());
        both.map_or(Ok(()), |(call, file)| O::offer(call.as_raw_fd(), file))
    }
}

impl<O: Os> Drop for Candidate<O> {
    fn drop(&mut self) {
        self.lane.iter_mut().for_each(Lane::abandon);
    }
}

pub struct Setup<O: Os> {
    route: Route,
    stage: Stage<O>,
}

enum Stage<O: Os> {
    Undecided,
    Shm(Option<Listener<O>>),
    /// Whether the service thread is at work for us.
    Rdma {
        requested: bool,
    },
}

impl<O: Os> Setup<O> {
    pub fn new(route: Route) -> Self {
        Self { route, stage: Stage::Undecided }
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    pub fn step(
        &mut self,
        attempt: Attempt,
        state: &StreamState,
        resources: &Resources<O>,
    ) -> Outcome<O> {
        let Route { role, local, peer, policy } = self.route;
        let (now, doubted) = (attempt.now, attempt.count >= BENEFIT_OF_DOUBT);
        let found = match &mut self.stage {
            Stage::Undecided => match choose(&self.route) {
                Ok(stage) => {
                    self.stage = stage;
                    return self.step(attempt, state, resources);
                }
                Err(failure) => return Outcome::Impossible(failure),
            },
            Stage::Shm(_) if role == Role::Server => {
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
            Stage::Rdma { requested } => {
                let request = Request {
                    handle: attempt.socket,
                    role,
                    local,
                    peer,
                    persistent: attempt.is_first_round,
                    proven: state.has_had_lane(),
                    required: policy.mode == Mode::Require,
                    trusts_hosts: true,
                    path: Default::default(),
                    traffic: Traffic { sent: state.tcp_sent, received: state.tcp.read },
                };
                let submitted = resources.mailbox.submit(Command::Connect(request));
                *requested = submitted.is_ok();
                submitted.map(|()| None)
            }
        };
        match found {
            Ok(None) => Outcome::Pending(None),
            Ok(Some(NewLane { lane, file, call })) => {
                self.finish();
                Outcome::Ready(Candidate { lane: Some(AnyLane::Shm(lane)), file: Some(file), call })
            }
            Err(failure) => {
                self.finish();
                Outcome::Failed(failure)
            }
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
    }

    /// The outcome has come.
    pub fn finish(&mut self) {
        match &mut self.stage {
            Stage::Undecided => {}
            Stage::Shm(listener) => *listener = None,
            Stage::Rdma { requested } => *requested = false,
        }
    }

    pub fn cancel(&mut self, socket: SocketId, resources: &Resources<O>) {
        if self.is_in_background() {
            resources.mailbox.post(Command::Cancel(socket));
        }
        self.finish();
    }

    /// The longest that a bulk sender should wait, in all, for its reader to come to the lane.
    pub fn patience(&self, has_lane: bool) -> Nanos {
        match self.stage {
            Stage::Shm(_) => 25 * MILLISECOND,
            Stage::Rdma { requested } if (requested || has_lane) && O::cores() <= 2 => SECOND,
            _ => 0,
        }
    }
}

fn choose<O: Os>(&Route { role, local, peer, policy }: &Route) -> Result<Stage<O>, Failure> {
    let refuse = |step, errno, reason| Err(Failure::new(step, errno).because(reason));
    let off = if policy.by_rule { Reason::Rule } else { Reason::FabricOff };
    let same_host =
        || local.ip() == peer.ip() || peer.ip().is_loopback() || O::is_same_host(local, peer);
    if policy.fabrics.shm && same_host() {
        Ok(Stage::Shm(None))
    } else if !policy.fabrics.rdma || peer.ip().is_loopback() {
        refuse(Step::ResolveAddr, libc::ENETUNREACH, off)
    } else if !O::has_device() {
        refuse(Step::OpenDevice, libc::ENODEV, Reason::NoDevice)
    } else if role == Role::Server && !policy.dial_public && !is_near::<O>(local, peer) {
        refuse(Step::ResolveAddr, libc::ENETUNREACH, Reason::NoRoute)
    } else {
        Ok(Stage::Rdma { requested: false })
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
