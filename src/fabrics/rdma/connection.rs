//! The steps from a dial or a request to a stream.

use std::mem;
use std::sync::{Arc, Weak};

use rdma_sys::rdma_cm_event_type::*;
use rsrust_rsocket::{Hello, Violation};
use rsrust_status::{Failure, Reason, Step};

use crate::endpoint::Endpoint;
use crate::event::extra_from;
use crate::host::failure;
use crate::sys::{CmEvent, Device, Id};
use crate::{Extra, Sizes, Stream};

/// InfiniBand's reasons for a rejection: nobody listens there, or the program said no.
const REJECTED_NO_LISTENER: i32 = 8;
pub(crate) const REJECTED_BY_PEER: i32 = 28;

/// The devices that streams are using. Each closes with its last stream.
#[derive(Default)]
pub(crate) struct Devices(Vec<Weak<Device>>);

impl Devices {
    fn open(&mut self, id: &Id) -> Result<Arc<Device>, Failure> {
        self.0.retain(|device| device.strong_count() > 0);
        let mut open = self.0.iter().filter_map(Weak::upgrade);
        if let Some(device) = open.find(|device| Some(device.key()) == id.device()) {
            return Ok(device);
        }
        let device = Arc::new(Device::open(id)?);
        self.0.push(Arc::downgrade(&device));
        Ok(device)
    }
}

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
    Resolving { sizes: Sizes, extra: Extra },
    Connecting(Endpoint),
    Ringing(Greeting),
    Accepting(Endpoint, Greeting),
    Established,
}

pub(crate) struct CmConnection {
    pub id: Id,
    pub stage: Stage,
}

impl CmConnection {
    pub fn accept(
        &mut self,
        devices: &mut Devices,
        sizes: Sizes,
        extra: Extra,
    ) -> Result<(), Failure> {
        let Stage::Ringing(greeting) = self.stage else {
            return Err(failure(Step::Accept, libc::EINVAL));
        };
        let mut endpoint = Endpoint::new(&devices.open(&self.id)?, &self.id, sizes)?;
        endpoint.queue_pair.connect(&self.id)?;
        self.id.accept(endpoint.queue_pair.number(), &private_data(0, &endpoint, extra))?;
        self.stage = Stage::Accepting(endpoint, greeting);
        Ok(())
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
                (RDMA_CM_EVENT_ADDR_RESOLVED, stage @ Stage::Resolving { .. }) => {
                    self.stage = stage;
                    return id.resolve_route().map(|()| None);
                }
                (RDMA_CM_EVENT_ROUTE_RESOLVED, Stage::Resolving { sizes, extra }) => {
                    let endpoint = Endpoint::new(&devices.open(id)?, id, sizes)?;
                    let request = private_data(id.space.request_header(), &endpoint, extra);
                    id.connect(endpoint.queue_pair.number(), &request)?;
                    self.stage = Stage::Connecting(endpoint);
                    return Ok(None);
                }
                (RDMA_CM_EVENT_CONNECT_RESPONSE, Stage::Connecting(mut endpoint)) => {
                    let greeting = Greeting::decode(&event.private_data)?;
                    endpoint.queue_pair.connect(id)?;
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
}

fn private_data(header: usize, endpoint: &Endpoint, extra: Extra) -> Vec<u8> {
    [&vec![0; header][..], &endpoint.config().hello().encode(), &extra].concat()
}

/// Why this event ends the connection, if it does.
fn ending(event: &CmEvent, stage: &Stage) -> Option<Failure> {
    let step = if matches!(stage, Stage::Connecting(_)) { Step::Connect } else { Step::Accept };
    let errno_or = |usual| if event.status < -1 { event.status.saturating_neg() } else { usual };
    Some(match event.kind {
        RDMA_CM_EVENT_ADDR_ERROR => failure(Step::ResolveAddr, errno_or(libc::ENODEV)),
        RDMA_CM_EVENT_ROUTE_ERROR => failure(Step::ResolveRoute, errno_or(libc::EHOSTUNREACH)),
        RDMA_CM_EVENT_REJECTED if event.status == REJECTED_NO_LISTENER => {
            failure(step, libc::ECONNREFUSED).because(Reason::PlainPeer)
        }
        RDMA_CM_EVENT_REJECTED => failure(step, libc::ECONNREFUSED),
        RDMA_CM_EVENT_UNREACHABLE => {
            failure(step, errno_or(libc::ETIMEDOUT)).because(Reason::PlainPeer)
        }
        RDMA_CM_EVENT_CONNECT_ERROR => failure(step, errno_or(libc::ECONNABORTED)),
        RDMA_CM_EVENT_DISCONNECTED => failure(step, libc::ECONNRESET).because(Reason::PeerLeft),
        _ => return None,
    })
}
