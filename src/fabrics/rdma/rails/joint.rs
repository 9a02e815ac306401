//! One end's queue pair on a rail, from its making until it has joined the peer's.

use rsrust_lane::exchange::{Party, RailAddress};
use rsrust_rsocket::Hello;
use rsrust_status::{Failure, Step};
use rustix::rand::{GetRandomFlags, getrandom};

use super::Rail;
use super::sockets::GARBLED;
use crate::devices::Devices;
use crate::endpoint::Endpoint;
use crate::host::failure;
use crate::path::Agreement;
use crate::sys::{Channel, DeviceKey, RailRoute};
use crate::{PathOptions, Sizes, Stream};

pub(super) struct Joint {
    endpoint: Endpoint,
    route: RailRoute,
    mtu: u8,
    tos: Option<u8>,
    pub port: (DeviceKey, u8),
}

impl Joint {
    pub fn new(
        (devices, channel): (&mut Devices, &Channel),
        (rail, peer_address): (&Rail, RailAddress),
        (token, sizes, path): (u64, Sizes, PathOptions),
    ) -> Result<Self, Failure> {
        let mut random = [0; 4];
        getrandom(&mut random, GetRandomFlags::empty())
            .map_err(|errno| failure(Step::Exchange, errno.raw_os_error()))?;
        let Rail { port, gid_index, .. } = *rail;
        let first_packet = u32::from_ne_bytes(random) >> 8;
        let route = RailRoute { port, gid_index, first_packet, peer_address, peer: None };
        let device = devices.open_named(channel, &rail.device)?;
        Ok(Self {
            mtu: PathOptions { ip_mtu: None, ..path }.mtu(device.port(port)?),
            endpoint: Endpoint::new(&device, (&route, token), sizes)?,
            route,
            tos: path.tos,
            port: (device.key(), port),
        })
    }

    pub fn party(&self) -> Party {
        Party {
            queue_pair: self.endpoint.queue_pair.number(),
            first_packet: self.route.first_packet,
            ece: self.endpoint.queue_pair.ece(),
            hello: Hello { mtu: self.mtu, ..self.endpoint.config().hello() }.encode(),
        }
    }

    /// On RoCE the kernel first looks for the peer's MAC address, for up to a second.
    pub fn join(&mut self, peer: Party) -> Result<Hello, Failure> {
        let hello = Hello::decode(&peer.hello).or(Err(GARBLED))?;
        let agreement = Agreement { tos: self.tos, own_mtu: self.mtu, peer_mtu: hello.mtu };
        self.route.peer = Some(peer);
        self.endpoint.queue_pair.follow_ece(peer.ece);
        self.endpoint.queue_pair.connect(&self.route, agreement).map(|()| hello)
    }

    /// Whoever passed the exchange on between two of its own would know the queue pairs' secrets. It
    /// would have another port, so each end's `mark` is one byte of that, for the lanes' proofs to cover.
    pub fn into_stream(self, hello: Hello, marks: [u8; 2]) -> Box<Stream> {
        Box::new(Stream::new(self.endpoint, hello).marked(marks))
    }
}
