//! Listens, dials and accepts on one connection manager channel.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use rdma_sys::rdma_cm_event_type::{RDMA_CM_EVENT_DEVICE_REMOVAL, RDMA_CM_EVENT_REJECTED};
use rsrust_status::{Failure, Reason, Step};

use crate::call::{Call, Devices, Greeting, REJECTED_BY_PEER, Stage};
use crate::event::extra_from;
use crate::sys::{Channel, CmEvent, Id};
use crate::{CallId, Descriptors, Event, Extra, ListenerId, Sizes, Space};

/// A state machine: when [`fd`](Self::fd) is readable, [`poll`](Self::poll) until `None`.
///
/// It keeps no timers, and a host that never answers fails a dial only after more than a minute.
/// Methods that take the id of a call or listener that is gone do nothing. A switchboard stops
/// working when the process changes its credentials; make a new one.
pub struct Switchboard {
    calls: BTreeMap<CallId, Call>,
    listeners: BTreeMap<ListenerId, Id>,
    devices: Devices,
    channel: Arc<Channel>,
    last_token: u64,
    failure: Option<Failure>,
}

impl Switchboard {
    pub fn new(descriptors: &'static dyn Descriptors) -> Result<Self, Failure> {
        Ok(Self {
            calls: BTreeMap::new(),
            listeners: BTreeMap::new(),
            devices: Devices::default(),
            channel: Channel::open(descriptors)?,
            last_token: 0,
            failure: None,
        })
    }

    /// Drops the switchboard, and unloads librdmacm, which is the only way to close the two
    /// descriptors that it keeps on each device. librdmacm leaks some heap each time.
    pub fn close(self) {
        self.channel.unload_library_when_unused();
    }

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
        let id = self.channel.create_id(space, listener.0)?;
        id.listen(address)?;
        self.listeners.insert(listener, id);
        Ok(listener)
    }

    /// Calls that have already been reported go on.
    pub fn unlisten(&mut self, listener: ListenerId) {
        self.listeners.remove(&listener);
    }

    /// Ends in [`Event::Established`] or [`Event::Failed`]. At most 16 bytes of `extra` are sent.
    pub fn dial(
        &mut self,
        space: Space,
        source: Option<SocketAddr>,
        destination: SocketAddr,
        sizes: Sizes,
        extra: &[u8],
    ) -> Result<CallId, Failure> {
        let call = CallId(self.next_token());
        let id = self.channel.create_id(space, call.0)?;
        id.resolve_address(source, destination)?;
        let stage = Stage::Resolving { sizes, extra: extra_from(extra) };
        self.calls.insert(call, Call { id, stage });
        Ok(call)
    }

    /// Ends in [`Event::Established`] or [`Event::Failed`]. After an error here the request is
    /// still open: [`reject`](Self::reject) it.
    pub fn accept(&mut self, call: CallId, sizes: Sizes, extra: &[u8]) -> Result<(), Failure> {
        let gone = Failure::new(Step::Accept, libc::ECONNABORTED).because(Reason::PeerLeft);
        self.calls.get_mut(&call).ok_or(gone)?.accept(&mut self.devices, sizes, extra_from(extra))
    }

    pub fn reject(&mut self, call: CallId, extra: &[u8]) {
        if let Some(call) = self.calls.remove(&call) {
            call.id.reject(&extra_from(extra));
        }
    }

    /// Cancels, refuses or disconnects. The call's stream may be dropped before or after.
    pub fn hang_up(&mut self, call: CallId) {
        self.calls.remove(&call);
    }

    pub fn poll(&mut self) -> Option<Event> {
        loop {
            let mut event = match self.channel.next_event() {
                Ok(event) => event,
                Err(failure) => {
                    self.failure = (failure.errno != libc::EAGAIN).then_some(failure);
                    return None;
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

    fn next_token(&mut self) -> u64 {
        self.last_token += 1;
        self.last_token
    }

    /// A request that is not rsocket version 1 is refused by dropping its id.
    fn handle_request(&mut self, mut id: Id, event: &CmEvent) -> Option<Event> {
        let listener = ListenerId(event.token);
        let space = self.listeners.get(&listener)?.space;
        let greeting = Greeting::decode(event.private_data.get(space.request_header()..)?).ok()?;
        let call = CallId(self.next_token());
        id.assign(space, call.0);
        let [local, peer] = id.addresses();
        self.calls.insert(call, Call { id, stage: Stage::Ringing(greeting) });
        Some(Event::Request { listener, call, local, peer, extra: greeting.extra })
    }

    fn handle_progress(&mut self, event: &CmEvent) -> Option<Event> {
        let call = CallId(event.token);
        let state = self.calls.get_mut(&call)?;
        let was_established = matches!(state.stage, Stage::Established);
        let failure = match state.handle(&mut self.devices, event) {
            Ok(progress) => {
                let (stream, extra) = progress?;
                let [local, peer] = state.id.addresses();
                return Some(Event::Established {
                    call,
                    stream: Box::new(stream),
                    local,
                    peer,
                    extra,
                });
            }
            Err(failure) => failure,
        };
        self.calls.remove(&call);
        if was_established {
            return Some(Event::Disconnected { call });
        }
        let refused = event.kind == RDMA_CM_EVENT_REJECTED && event.status == REJECTED_BY_PEER;
        let extra = if refused { extra_from(&event.private_data) } else { Extra::default() };
        Some(Event::Failed { call, failure, extra })
    }

    /// The kernel waits until every id and context on the device is gone.
    fn handle_removal(&mut self, token: u64) -> Option<Event> {
        let call = self.calls.get(&CallId(token)).map(|call| &call.id);
        let id = call.or_else(|| self.listeners.get(&ListenerId(token)))?;
        id.let_go_of_device();
        let device = id.device();
        let is_lost =
            |own: u64, id: &Id| own == token || (device.is_some() && id.device() == device);
        let (mut calls, mut listeners) = (Vec::new(), Vec::new());
        calls.extend(
            self.calls.iter().filter(|(key, call)| is_lost(key.0, &call.id)).map(|(key, _)| *key),
        );
        listeners.extend(
            self.listeners.iter().filter(|(key, id)| is_lost(key.0, id)).map(|(key, _)| *key),
        );
        calls.iter().for_each(|call| self.hang_up(*call));
        listeners.iter().for_each(|listener| self.unlisten(*listener));
        Some(Event::DeviceRemoved { calls, listeners })
    }
}
