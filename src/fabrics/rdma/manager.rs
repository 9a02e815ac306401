//! Listens, dials and accepts on one connection manager channel.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Instant;

use rdma_sys::rdma_cm_event_type::{RDMA_CM_EVENT_DEVICE_REMOVAL, RDMA_CM_EVENT_REJECTED};
use rsrust_status::{Failure, Reason, Step};

use crate::connection::{CmConnection, Greeting, REJECTED_BY_PEER, Stage};
use crate::devices::Devices;
use crate::event::extra_from;
use crate::rails::Exchange;
use crate::sys::{AsyncEvent, Channel, CmEvent, Id};
use crate::{CmId, Descriptors, Event, Extra, ListenerId, PathOptions, Sizes, Space, Tuning};

/// A state machine: when one of its [`fds`](Self::fds) is readable, [`poll`](Self::poll) until `None`.
/// Poll now and then after an `accept` as well, in case the last packet of the handshake is lost.
///
/// Only [`Space::Rail`] has timers, for which poll when it is [due](Self::due). Otherwise a host that never answers fails a dial only after more than a minute.
/// Methods that take the id of a connection or listener that is gone do nothing. A connection manager stops
/// working when the process changes its credentials; make a new one.
pub struct ConnectionManager {
    connections: BTreeMap<CmId, CmConnection>,
    listeners: BTreeMap<ListenerId, Id>,
    /// Accepted, and not known to be established.
    accepted: Vec<CmId>,
    /// Ended by an error of their device, and not yet reported.
    broken: Vec<CmId>,
    exchange: Exchange,
    devices: Devices,
    channel: Arc<Channel>,
    last_token: u64,
    failure: Option<Failure>,
}

impl ConnectionManager {
    pub fn new(descriptors: &'static dyn Descriptors) -> Result<Self, Failure> {
        Ok(Self {
            connections: BTreeMap::new(),
            listeners: BTreeMap::new(),
            accepted: Vec::new(),
            broken: Vec::new(),
            exchange: Exchange::default(),
            devices: Devices::default(),
            channel: Channel::open(descriptors)?,
            last_token: 0,
            failure: None,
        })
    }

    /// Call before the first connection.
    pub fn tune(&mut self, tuning: Tuning) {
        self.devices.tuning = tuning;
    }

    pub fn due(&self) -> Option<Instant> {
        self.exchange.due()
    }

    /// Drops the connection manager, and unloads librdmacm, which is the only way to close the two
    /// descriptors that it keeps on each device.
    pub fn close(self) {
        self.channel.unload_library_when_unused();
    }

    /// The channel, then the error events of each device in use, and the exchange's. Good until a stream is dropped.
    pub fn fds(&self) -> Vec<RawFd> {
        let devices = self.devices.iter().map(|device| device.async_fd().as_raw_fd());
        std::iter::once(self.fd().as_raw_fd()).chain(devices).chain(self.exchange.fd()).collect()
    }

    /// The channel alone, for a caller that polls at intervals anyway.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.channel.fd()
    }

    /// Why the channel could not be read at the last `poll`. It may then stay readable for ever.
    pub fn failure(&self) -> Option<Failure> {
        self.failure
    }

    /// Resolves a host name through librdmacm, to an address with port 0. This alone may block.
    pub fn look_up(&self, name: Option<&CStr>, passive: bool) -> Result<SocketAddr, Failure> {
        self.channel.look_up(name, passive)
    }

    pub fn listen(&mut self, space: Space, address: SocketAddr) -> Result<ListenerId, Failure> {
        let listener = ListenerId(self.next_token());
        if space == Space::Rail {
            let shared = (&mut self.devices, &*self.channel);
            return self.exchange.listen(listener, address, shared).map(|()| listener);
        }
        let id = self.channel.create_id(space, listener.0)?;
        id.listen(address)?;
        self.listeners.insert(listener, id);
        Ok(listener)
    }

    /// Connections that have already been reported go on.
    pub fn unlisten(&mut self, listener: ListenerId) {
        self.listeners.remove(&listener);
        self.exchange.unlisten(listener);
    }

    /// Ends in [`Event::Established`] or [`Event::Failed`]. At most 16 bytes of `extra` are sent.
    pub fn dial(
        &mut self,
        space: Space,
        source: Option<SocketAddr>,
        destination: SocketAddr,
        sizes: Sizes,
        extra: &[u8],
    ) -> Result<CmId, Failure> {
        self.start(space, source, destination, Some((sizes, extra_from(extra))))
    }

    /// Asks whether anyone listens for lanes there, with no device, queue or memory of our own. It
    /// ends in [`Event::Failed`]: ECONNREFUSED if the host answered, and then for the reason
    /// `PlainPeer` if nobody listens. The listener reports nothing.
    pub fn probe(
        &mut self,
        space: Space,
        source: SocketAddr,
        destination: SocketAddr,
    ) -> Result<CmId, Failure> {
        self.start(space, Some(source), destination, None)
    }

    /// Call it right after `dial` or `probe`, or before `accept`.
    pub fn set_path(&mut self, cm_id: CmId, path: PathOptions) {
        self.connections.entry(cm_id).and_modify(|connection| connection.path = path);
        self.exchange.set_path(cm_id, path);
    }

    /// Ends in [`Event::Established`] or [`Event::Failed`]. After an error here the request is
    /// still open: [`reject`](Self::reject) it.
    pub fn accept(&mut self, cm_id: CmId, sizes: Sizes, extra: &[u8]) -> Result<(), Failure> {
        if self.exchange.has(cm_id) {
            return self.exchange.accept(
                cm_id,
                sizes,
                extra_from(extra),
                (&mut self.devices, &self.channel),
            );
        }
        let gone = Failure::new(Step::Accept, libc::ECONNABORTED).because(Reason::PeerLeft);
        let connection = self.connections.get_mut(&cm_id).ok_or(gone)?;
        connection.accept(&mut self.devices, sizes, extra_from(extra))?;
        self.accepted.push(cm_id);
        Ok(())
    }

    pub fn reject(&mut self, cm_id: CmId, extra: &[u8]) {
        self.exchange.reject(cm_id, extra_from(extra));
        if let Some(cm_id) = self.connections.remove(&cm_id) {
            cm_id.id.reject(&extra_from(extra));
        }
    }

    /// Cancels, refuses or disconnects. The connection's stream may be dropped before or after.
    pub fn hang_up(&mut self, cm_id: CmId) {
        self.connections.remove(&cm_id);
        self.exchange.hang_up(cm_id);
    }

    pub fn poll(&mut self) -> Option<Event> {
        loop {
            let mut event = match self.channel.next_event() {
                Ok(event) => event,
                Err(failure) => {
                    self.failure = (failure.errno != libc::EAGAIN).then_some(failure);
                    self.accepted.retain(|cm_id| {
                        self.connections.get_mut(cm_id).is_some_and(CmConnection::awaits_traffic)
                    });
                    return self.next_breakage().or_else(|| self.poll_exchange());
                }
            };
            let report = match event.request.take() {
                Some(id) => self.handle_request(id, &event),
                None if event.kind == RDMA_CM_EVENT_DEVICE_REMOVAL => {
                    self.handle_removal(event.token)
                }
                None => self.handle_progress(&event),
            };
            if report.is_some() {
                return report;
            }
        }
    }

    fn poll_exchange(&mut self) -> Option<Event> {
        self.exchange.poll((&mut self.devices, &self.channel), || {
            self.last_token += 1;
            self.last_token
        })
    }

    fn next_token(&mut self) -> u64 {
        self.last_token += 1;
        self.last_token
    }

    /// An overrun completion queue or a dead device need not fail any request, so their streams
    /// would wait for ever, and a port that is down does so only after seven time-outs.
    fn next_breakage(&mut self) -> Option<Event> {
        for device in self.devices.iter() {
            while let Some(event) = device.next_async_event() {
                let port = match event {
                    AsyncEvent::QueueFailed(token) => {
                        self.broken.push(CmId(token));
                        continue;
                    }
                    AsyncEvent::DeviceFailed => None,
                    AsyncEvent::PortDown(port) => Some(port),
                    AsyncEvent::Other => continue,
                };
                let all = self.connections.iter();
                let all =
                    all.filter_map(|(cm_id, it)| Some((*cm_id, (it.id.device()?, it.id.port()))));
                let lost =
                    all.chain(self.exchange.ports()).filter(|(_, (its_device, its_port))| {
                        *its_device == device.key() && port.is_none_or(|port| port == *its_port)
                    });
                self.broken.extend(lost.map(|(cm_id, _)| cm_id));
            }
        }
        loop {
            let cm_id = self.broken.pop()?;
            if let Some(event) = self.exchange.fail(cm_id, (&mut self.devices, &self.channel)) {
                return Some(event);
            }
            let Some(connection) = self.connections.remove(&cm_id) else { continue };
            let failure = Failure::new(Step::Complete, libc::EIO).because(Reason::LinkFailed);
            return Some(match connection.stage {
                Stage::Established => Event::Disconnected { cm_id },
                _ => Event::Failed { cm_id, failure, extra: Extra::default() },
            });
        }
    }

    fn start(
        &mut self,
        space: Space,
        source: Option<SocketAddr>,
        destination: SocketAddr,
        offer: Option<(Sizes, Extra)>,
    ) -> Result<CmId, Failure> {
        let cm_id = CmId(self.next_token());
        if space == Space::Rail {
            let source = source.ok_or(Failure::new(Step::Exchange, libc::EINVAL))?;
            let shared = (&mut self.devices, &*self.channel);
            return self.exchange.dial(cm_id, [source, destination], offer, shared).map(|()| cm_id);
        }
        let id = self.channel.create_id(space, cm_id.0)?;
        id.resolve_address(source, destination)?;
        self.connections.insert(cm_id, CmConnection::new(id, Stage::Resolving(offer)));
        Ok(cm_id)
    }

    /// A request that is not rsocket version 1 is refused by dropping its id.
    fn handle_request(&mut self, mut id: Id, event: &CmEvent) -> Option<Event> {
        let listener = ListenerId(event.token);
        let space = self.listeners.get(&listener)?.space;
        let data = event.private_data.get(space.request_header()..)?;
        let Ok(greeting) = Greeting::decode(data) else {
            return space.is_for_lanes().then_some(Event::Probed);
        };
        let cm_id = CmId(self.next_token());
        id.assign(space, cm_id.0);
        let [local, peer] = id.addresses();
        self.connections.insert(cm_id, CmConnection::new(id, Stage::Requested(greeting)));
        Some(Event::Request { listener, cm_id, local, peer, extra: greeting.extra })
    }

    fn handle_progress(&mut self, event: &CmEvent) -> Option<Event> {
        let cm_id = CmId(event.token);
        let state = self.connections.get_mut(&cm_id)?;
        let was_established = matches!(state.stage, Stage::Established);
        let failure = match state.handle(&mut self.devices, event) {
            Ok(progress) => {
                let (stream, extra) = progress?;
                let [local, peer] = state.id.addresses();
                return Some(Event::Established {
                    cm_id,
                    stream: Box::new(stream),
                    local,
                    peer,
                    extra,
                });
            }
            Err(failure) => failure,
        };
        self.connections.remove(&cm_id);
        if was_established {
            return Some(Event::Disconnected { cm_id });
        }
        let refused = event.kind == RDMA_CM_EVENT_REJECTED && event.status == REJECTED_BY_PEER;
        let extra = if refused { extra_from(&event.private_data) } else { Extra::default() };
        Some(Event::Failed { cm_id, failure, extra })
    }

    /// The kernel waits until every id and context on the device is gone.
    fn handle_removal(&mut self, token: u64) -> Option<Event> {
        let cm_id = self.connections.get(&CmId(token)).map(|cm_id| &cm_id.id);
        let id = cm_id.or_else(|| self.listeners.get(&ListenerId(token)))?;
        id.let_go_of_device();
        let device = id.device();
        let is_lost =
            |own: u64, id: &Id| own == token || (device.is_some() && id.device() == device);
        let (mut cm_ids, mut listeners) = (Vec::new(), Vec::new());
        cm_ids.extend(
            self.connections
                .iter()
                .filter(|(key, cm_id)| is_lost(key.0, &cm_id.id))
                .map(|(key, _)| *key),
        );
        listeners.extend(
            self.listeners.iter().filter(|(key, id)| is_lost(key.0, id)).map(|(key, _)| *key),
        );
        cm_ids.iter().for_each(|cm_id| self.hang_up(*cm_id));
        listeners.iter().for_each(|listener| self.unlisten(*listener));
        Some(Event::DeviceRemoved { cm_ids, listeners })
    }
}
