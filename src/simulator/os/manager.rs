//! An in-memory stand-in for the RDMA connection manager. It has one port space, which stands for
//! the exchange where the hosts meet on a front-end network.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};

use rsrust_os::time::Nanos;
use rsrust_os::{ConnectionManager, Errno, Verbs};
use rsrust_rdma::{CmId, Event, Extra, ListenerId, PathOptions, Sizes, Space, Tuning};
use rsrust_status::{Failure, Reason, Step};

use super::descriptors::counter;
use super::rings::failed;
use super::stream::{Endpoint, Stream};
use super::{Owned, Sim};
use crate::kernel::{CmMessage, Greeting};
use crate::machine::{self, kernel, syscall};

enum Stage {
    /// A probe has no endpoint.
    Dialling(Option<Endpoint>),
    Requested(Greeting),
    Accepting(Endpoint, Greeting),
    Established,
}

pub struct Manager {
    channel: Owned,
    listeners: BTreeMap<usize, SocketAddr>,
    /// With the local and the peer's address.
    connections: BTreeMap<usize, (Stage, [SocketAddr; 2])>,
}

fn padded(extra: &[u8]) -> Extra {
    std::array::from_fn(|index| extra.get(index).copied().unwrap_or(0))
}

fn check_space(space: Space) -> Result<(), Failure> {
    let absent =
        if kernel(|kernel| kernel.network.has_front_end) { Space::Lane } else { Space::Rail };
    if space == absent {
        Err(failed(Step::Bind)(Errno::NODEV).because(Reason::NoRoute))
    } else {
        Ok(())
    }
}

fn send(id: usize, message: CmMessage) {
    syscall(format_args!("cm_send({id})"), |kernel, _| kernel.cm_send(id, message));
}

fn destroy(id: usize, extra: &[u8]) {
    syscall(format_args!("cm_destroy({id})"), |kernel, _| kernel.cm_destroy(id, padded(extra)));
}

impl Manager {
    fn start(&mut self, route: [SocketAddr; 2], endpoint: Option<Endpoint>, extra: &[u8]) -> CmId {
        let greeting = endpoint.as_ref().map(|endpoint| endpoint.greeting(padded(extra)));
        let id = syscall(format_args!("cm_dial({})", route[1]), |kernel, process| {
            kernel.cm_dial(process, self.channel.file(), route, greeting)
        });
        self.connections.insert(id, (Stage::Dialling(endpoint), route));
        CmId(id as u64)
    }

    fn take_request(&mut self, id: usize, message: CmMessage) -> Option<Event<Stream>> {
        let CmMessage::Request { listener, from: peer, greeting } = message else { return None };
        let Some((&local, greeting)) = self.listeners.get(&listener).zip(greeting) else {
            destroy(id, &[]);
            return None;
        };
        self.connections.insert(id, (Stage::Requested(greeting), [local, peer]));
        let (listener, cm_id) = (ListenerId(listener as u64), CmId(id as u64));
        Some(Event::Request { listener, cm_id, local, peer, extra: greeting.extra })
    }

    fn handle(&mut self, id: usize, message: CmMessage) -> Option<Event<Stream>> {
        let Some((stage, [local, peer])) = self.connections.remove(&id) else {
            return self.take_request(id, message);
        };
        let (cm_id, refused) = (CmId(id as u64), failed(Step::Connect)(Errno::CONNREFUSED));
        let (endpoint, greeting) = match (stage, message) {
            (Stage::Dialling(Some(endpoint)), CmMessage::Reply(greeting)) => {
                send(id, CmMessage::Ready);
                (endpoint, greeting)
            }
            (Stage::Accepting(endpoint, greeting), CmMessage::Ready) => (endpoint, greeting),
            (stage, message) => {
                destroy(id, &[]);
                return Some(match (stage, message) {
                    (Stage::Established, _) => Event::Disconnected { cm_id },
                    (_, CmMessage::HangUp(extra)) => {
                        Event::Failed { cm_id, failure: refused, extra }
                    }
                    _ => {
                        let failure = refused.because(Reason::PlainPeer);
                        Event::Failed { cm_id, failure, extra: Extra::default() }
                    }
                });
            }
        };
        self.connections.insert(id, (Stage::Established, [local, peer]));
        let stream = Box::new(endpoint.connect(greeting));
        Some(Event::Established { cm_id, stream, local, peer, extra: greeting.extra })
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        syscall(format_args!("cm_close"), |kernel, _| kernel.close_manager(self.channel.file()));
    }
}

impl ConnectionManager<Stream> for Manager {
    fn close(self) {}

    fn fds(&self) -> Vec<RawFd> {
        vec![self.channel.as_raw_fd()]
    }

    fn due_in(&self) -> Option<Nanos> {
        None
    }

    fn failure(&self) -> Option<Failure> {
        None
    }

    fn listen(&mut self, space: Space, address: SocketAddr) -> Result<ListenerId, Failure> {
        check_space(space)?;
        let id = syscall(format_args!("cm_listen({address})"), |kernel, process| {
            kernel.cm_listen(process, self.channel.file(), address)
        });
        let id = id.map_err(failed(Step::Bind))?;
        self.listeners.insert(id, address);
        Ok(ListenerId(id as u64))
    }

    fn unlisten(&mut self, listener: ListenerId) {
        if self.listeners.remove(&(listener.0 as usize)).is_some() {
            destroy(listener.0 as usize, &[]);
        }
    }

    fn dial(
        &mut self,
        _: Space,
        source: Option<SocketAddr>,
        peer: SocketAddr,
        sizes: Sizes,
        extra: &[u8],
    ) -> Result<CmId, Failure> {
        let process = machine::current_process();
        let anywhere = SocketAddr::new(kernel(|kernel| kernel.process(process).host), 0);
        Ok(self.start([source.unwrap_or(anywhere), peer], Some(Endpoint::new(sizes)?), extra))
    }

    fn probe(
        &mut self,
        space: Space,
        source: SocketAddr,
        peer: SocketAddr,
    ) -> Result<CmId, Failure> {
        check_space(space)?;
        Ok(self.start([source, peer], None, &[]))
    }

    fn set_path(&mut self, _: CmId, _: PathOptions) {}

    fn accept(&mut self, id: CmId, sizes: Sizes, extra: &[u8]) -> Result<(), Failure> {
        let id = id.0 as usize;
        let Some(&(Stage::Requested(greeting), route)) = self.connections.get(&id) else {
            return Err(failed(Step::Accept)(Errno::CONNABORTED).because(Reason::PeerLeft));
        };
        let endpoint = Endpoint::new(sizes)?;
        send(id, CmMessage::Reply(endpoint.greeting(padded(extra))));
        self.connections.insert(id, (Stage::Accepting(endpoint, greeting), route));
        Ok(())
    }

    fn reject(&mut self, id: CmId, extra: &[u8]) {
        if self.connections.remove(&(id.0 as usize)).is_some() {
            destroy(id.0 as usize, extra);
        }
    }

    fn hang_up(&mut self, id: CmId) {
        self.reject(id, &[]);
    }

    fn poll(&mut self) -> Option<Event<Stream>> {
        loop {
            machine::step();
            let (id, message) = kernel(|kernel| kernel.cm_take(self.channel.file()))?;
            if let Some(event) = self.handle(id, message) {
                return Some(event);
            }
        }
    }
}

impl Verbs for Sim {
    type Stream = Stream;
    type Manager = Manager;

    fn has_device() -> bool {
        kernel(|kernel| kernel.network.has_rdma)
    }

    fn memlock_limit() -> Option<u64> {
        None
    }

    fn with_rsocket_settings(sizes: Sizes) -> Sizes {
        sizes
    }

    fn open_manager(_: Tuning) -> Result<Manager, Failure> {
        let channel = counter(0).map_err(failed(Step::CreateChannel))?;
        Ok(Manager { channel, listeners: BTreeMap::new(), connections: BTreeMap::new() })
    }

    fn random(bytes: &mut [u8]) -> rsrust_os::Result<()> {
        kernel(|kernel| kernel.rng.fill(bytes));
        Ok(())
    }
}
