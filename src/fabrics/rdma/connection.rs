//! The steps from a dial or a request to a stream.

use std::mem;

use rdma_sys::rdma_cm_event_type::*;
use rsrust_rsocket::{Hello, Violation};
use rsrust_status::{Failure, Reason, Step};

use crate::devices::Devices;
use crate::endpoint::Endpoint;
use crate::event::extra_from;
use crate::host::failure;
use crate::path::Agreement;
use crate::sys::{CmEvent, Id};
use crate::{Extra, PathOptions, Sizes, Stream};

/// InfiniBand's reasons for a rejection: nobody listens there, or the program said no.
const REJECTED_NO_LISTENER: i32 = 8;
pub(crate) const REJECTED_BY_PEER: i32 = 28;
/// A probe has no queue pair. This number is reserved, so no real connection is taken for stale.
const NO_QUEUE_PAIR: u32 = 1;

/// What the peer sent with its request or its answer.
#[derive(Clone, Copy)]
pub(crate) struct Greeting {
    hello: Hello,
    pub extra: Extra,
}

impl Greeting {
    pub fn decode(private_data: &[u8]) -> Result<Self, Failure> {
        let hello = Hello::decode(private_data).map_err(|violation| match violation {
            Violation::Version(_) => {
                Failure::new(Step::Connect, libc::EPROTONOSUPPORT).because(Reason::Version)
            }
            _ => Failure::new(Step::Connect, libc::EPROTO).because(Reason::Protocol),
        })?;
        Ok(Self { hello, extra: extra_from(private_data.get(Hello::SIZE..).unwrap_or_default()) })
    }
}

pub(crate) enum Stage {
    /// A probe has nothing to offer.
    Resolving(Option<(Sizes, Extra)>),
    Probing,
    /// With the MTU that we stated.
    Connecting(Endpoint, u8),
    Requested(Greeting),
    Accepting(Endpoint, Greeting),
    Established,
}

pub(crate) struct CmConnection {
    pub id: Id,
    pub stage: Stage,
    pub path: PathOptions,
}

impl CmConnection {
    pub fn new(id: Id, stage: Stage) -> Self {
        Self { id, stage, path: PathOptions::default() }
    }

    pub fn accept(
        &mut self,
        devices: &mut Devices,
        sizes: Sizes,
        extra: Extra,
    ) -> Result<(), Failure> {
        let Stage::Requested(greeting) = self.stage else {
            return Err(failure(Step::Accept, libc::EINVAL));
        };
        let (mut endpoint, mtu) = self.prepare(devices, sizes)?;
        endpoint.queue_pair.follow_ece(self.id.peers_ece());
        endpoint.queue_pair.connect(&self.id, self.agreement(mtu, greeting))?;
        if self.id.peers_ece()[0] != 0 {
            self.id.offer_ece(endpoint.queue_pair.ece());
        }
        self.id.accept(endpoint.queue_pair.number(), &private_data(0, &endpoint, mtu, extra))?;
        self.stage = Stage::Accepting(endpoint, greeting);
        Ok(())
    }

    /// Returns whether it is still waiting for the dialler's last packet. Our own dialler writes at
    /// once, and that write serves as well.
    pub fn awaits_traffic(&mut self) -> bool {
        let Stage::Accepting(endpoint, _) = &mut self.stage else { return false };
        let has_come = endpoint.queue_pair.completions.has_any();
        if has_come {
            self.id.notify_of_traffic();
        }
        !has_come
    }

    /// Takes the next step. The last one yields the stream and the peer's extra bytes.
    pub fn handle(
        &mut self,
        devices: &mut Devices,
        event: &CmEvent,
    ) -> Result<Option<(Stream, Extra)>, Failure> {
        let id = &self.id;
        let (endpoint, greeting) =
            match (event.kind, mem::replace(&mut self.stage, Stage::Established)) {
                (RDMA_CM_EVENT_ADDR_RESOLVED, stage @ Stage::Resolving(_)) => {
                    self.stage = stage;
                    return id.resolve_route(self.path.tos).map(|()| None);
                }
                (RDMA_CM_EVENT_ROUTE_RESOLVED, Stage::Resolving(None)) => {
                    self.stage = Stage::Probing;
                    return id.connect(NO_QUEUE_PAIR, &[]).map(|()| None);
                }
                (RDMA_CM_EVENT_ROUTE_RESOLVED, Stage::Resolving(Some((sizes, extra)))) => {
                    let (endpoint, mtu) = self.prepare(devices, sizes)?;
                    let request = private_data(id.space.request_header(), &endpoint, mtu, extra);
                    id.offer_ece(endpoint.queue_pair.ece());
                    id.connect(endpoint.queue_pair.number(), &request)?;
                    self.stage = Stage::Connecting(endpoint, mtu);
                    return Ok(None);
                }
                (RDMA_CM_EVENT_CONNECT_RESPONSE, Stage::Connecting(mut endpoint, mtu)) => {
                    let greeting = Greeting::decode(&event.private_data)?;
                    endpoint.queue_pair.follow_ece(id.peers_ece());
                    endpoint.queue_pair.connect(id, self.agreement(mtu, greeting))?;
                    id.establish()?;
                    (endpoint, greeting)
                }
                (RDMA_CM_EVENT_ESTABLISHED, Stage::Accepting(endpoint, greeting)) => {
                    (endpoint, greeting)
                }
                (_, stage) => {
                    let ending = ending(event, &stage);
                    self.stage = stage;
                    return ending.map_or(Ok(None), Err);
                }
            };
        Ok(Some((Stream::new(endpoint, greeting.hello), greeting.extra)))
    }

    /// The endpoint, and the MTU to tell the peer.
    fn prepare(&self, devices: &mut Devices, sizes: Sizes) -> Result<(Endpoint, u8), Failure> {
        let device = devices.open(&self.id)?;
        let mtu = self.path.mtu(device.port(self.id.port())?);
        Ok((Endpoint::new(&device, (&self.id, self.id.token()), sizes)?, mtu))
    }

    fn agreement(&self, own_mtu: u8, peer: Greeting) -> Agreement {
        Agreement { tos: self.path.tos, own_mtu, peer_mtu: peer.hello.mtu }
    }
}

fn private_data(header: usize, endpoint: &Endpoint, mtu: u8, extra: Extra) -> Vec<u8> {
    let hello = Hello { mtu, ..endpoint.config().hello() };
    [&vec![0; header][..], &hello.encode(), &extra].concat()
}

/// Why this event ends the connection, if it does.
fn ending(event: &CmEvent, stage: &Stage) -> Option<Failure> {
    let has_dialled = matches!(stage, Stage::Connecting(..) | Stage::Probing);
    let step = if has_dialled { Step::Connect } else { Step::Accept };
    let errno_or = |usual| if event.status < -1 { event.status.saturating_neg() } else { usual };
    Some(match event.kind {
        RDMA_CM_EVENT_ADDR_ERROR => failure(Step::ResolveAddr, errno_or(libc::ENODEV)),
        RDMA_CM_EVENT_ROUTE_ERROR => failure(Step::ResolveRoute, errno_or(libc::EHOSTUNREACH)),
        RDMA_CM_EVENT_REJECTED if event.status == REJECTED_NO_LISTENER => {
            failure(step, libc::ECONNREFUSED).because(Reason::PlainPeer)
        }
        RDMA_CM_EVENT_REJECTED | RDMA_CM_EVENT_CONNECT_RESPONSE => {
            failure(step, libc::ECONNREFUSED)
        }
        RDMA_CM_EVENT_UNREACHABLE => {
            failure(step, errno_or(libc::ETIMEDOUT)).because(Reason::PlainPeer)
        }
        RDMA_CM_EVENT_CONNECT_ERROR => failure(step, errno_or(libc::ECONNABORTED)),
        RDMA_CM_EVENT_DISCONNECTED => failure(step, libc::ECONNRESET).because(Reason::PeerLeft),
        RDMA_CM_EVENT_ADDR_CHANGE => failure(step, libc::EADDRNOTAVAIL).because(Reason::LinkFailed),
        _ => return None,
    })
}
