//! The service thread's side of stock connections: listeners, calls and bridges.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use libc::pollfd;
use rsrust_os::time::{MILLISECOND, NEVER, Nanos};
use rsrust_os::{CmEvent, ConnectionManager, Errno, Os, Stream};
use rsrust_rdma::{CmId, Event, ListenerId, Sizes, Space};
use rsrust_status::{Reason, Role};

use super::arrivals;
use super::bridge::{self, Bridge};
use crate::resources::Resources;
use crate::service::{Arrivals, Ends, Order, Reply};
use crate::timers::{BRIDGE_QUIET, BRIDGE_STUCK};

const TURN: Nanos = 10 * MILLISECOND;

enum Pending<O: Os> {
    Dialled(Reply<(CmId, Ends)>),
    Accepted(Arc<Arrivals<O>>),
}

pub struct Proxy<O: Os> {
    resources: Resources<O>,
    listeners: BTreeMap<SocketAddr, (ListenerId, Arc<Arrivals<O>>)>,
    pending: BTreeMap<CmId, Pending<O>>,
    bridges: BTreeMap<CmId, Bridge<O>>,
    /// The bridges' progress when it last changed, and the time then.
    progress: (u64, Nanos),
}

impl<O: Os> Proxy<O> {
    pub fn new(resources: Resources<O>) -> Self {
        let (listeners, pending, bridges) = Default::default();
        Self { resources, listeners, pending, bridges, progress: (0, 0) }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.resources.clone());
    }

    fn sizes(&self) -> Sizes {
        let sizes = O::with_rsocket_settings(Sizes::default());
        let fixed = self.resources.settings.ring_size;
        fixed.map_or(sizes, |ring| Sizes { send_ring: ring, recv_ring: ring, ..sizes })
    }

    pub fn is_busy(&self) -> bool {
        !(self.listeners.is_empty() && self.pending.is_empty() && self.bridges.is_empty())
    }

    pub fn obey(&mut self, order: Order<O>, manager: &mut O::Manager) {
        match order {
            Order::Serve { address, reply, .. } if self.listeners.contains_key(&address) => {
                _ = reply.set(Ok(()))
            }
            Order::Serve { address, arrivals, reply } => {
                let listening = manager.listen(Space::Stock, address);
                let _ = reply
                    .set(listening.map(|id| _ = self.listeners.insert(address, (id, arrivals))));
            }
            Order::Unserve(address) => {
                self.listeners.remove(&address).into_iter().for_each(|(id, _)| manager.unlisten(id))
            }
            Order::Dial { source, peer, reply } => {
                match manager.dial(Space::Stock, source, peer, self.sizes(), &[]) {
                    Ok(cm_id) => _ = self.pending.insert(cm_id, Pending::Dialled(reply)),
                    Err(failure) => _ = reply.set(Err(failure)),
                }
            }
            Order::Attach(cm_id, socket) => match self.bridges.get_mut(&cm_id).zip(socket) {
                Some((bridge, socket)) => bridge.attach(socket),
                None => {
                    self.bridges.remove(&cm_id);
                    manager.hang_up(cm_id);
                }
            },
        }
    }

    /// Returns the event if it is not ours alone.
    pub fn handle(&mut self, event: CmEvent<O>, manager: &mut O::Manager) -> Option<CmEvent<O>> {
        match event {
            Event::Request { listener, cm_id, local, peer, .. }
                if self.arrivals(listener).is_some() =>
            {
                let allowed = self.resources.settings.policy(Role::Server, local, peer).stock;
                match self
                    .arrivals(listener)
                    .filter(|_| allowed && manager.accept(cm_id, self.sizes(), &[]).is_ok())
                {
                    Some(arrivals) => _ = self.pending.insert(cm_id, Pending::Accepted(arrivals)),
                    None => manager.reject(cm_id, &[]),
                }
            }
            Event::Established { cm_id, stream, local, peer, .. }
                if self.pending.contains_key(&cm_id) =>
            {
                if self.establish(cm_id, stream, local, peer).is_none() {
                    manager.hang_up(cm_id);
                }
            }
            Event::Failed { cm_id, failure, .. } if self.pending.contains_key(&cm_id) => {
                if let Some(Pending::Dialled(reply)) = self.pending.remove(&cm_id) {
                    let _ = reply.set(Err(failure));
                }
            }
            Event::Disconnected { cm_id } if self.bridges.contains_key(&cm_id) => {
                self.bridges.get_mut(&cm_id)?.cut()
            }
            Event::DeviceRemoved { ref cm_ids, .. } => {
                self.bridges
                    .iter_mut()
                    .filter(|(cm_id, _)| cm_ids.contains(cm_id))
                    .for_each(|(_, bridge)| bridge.cut());
                self.pending.retain(|cm_id, _| !cm_ids.contains(cm_id));
                return Some(event);
            }
            _ => return Some(event),
        }
        None
    }

    /// Returns when to call again if nothing wakes us.
    pub fn step(&mut self, manager: &mut O::Manager, now: Nanos) -> Nanos {
        self.bridges.retain(|cm_id, bridge| {
            let lives = bridge.step();
            if !lives {
                manager.hang_up(*cm_id);
            }
            lives
        });
        let progress = self.bridges.values().map(Bridge::progress).sum();
        if progress != self.progress.0 {
            self.progress = (progress, now);
        }
        if self.bridges.values().any(Bridge::is_dying) { now + TURN } else { NEVER }
    }

    pub fn awaits(&self) -> impl Iterator<Item = pollfd> {
        self.bridges.values().flat_map(Bridge::awaits)
    }

    /// The service thread must end. Returns when to ask again, or `None` once everything that the
    /// program wrote has been sent.
    pub fn wind_up(&mut self, reason: Reason, since: Nanos, now: Nanos) -> Option<Nanos> {
        let open = self.bridges.values_mut().map(Bridge::wind_up).filter(|open| *open).count();
        let flushed = open == self.bridges.len() && self.bridges.values().all(Bridge::is_flushed);
        let still = now.saturating_sub(self.progress.1.max(since));
        if !self.bridges.is_empty() && still < if flushed { BRIDGE_QUIET } else { BRIDGE_STUCK } {
            return Some(now + TURN);
        }
        if !self.bridges.is_empty() {
            let (count, why) = (self.bridges.len(), reason.name());
            O::complain(format_args!(
                "{count} stock rsocket connection(s) reset: their bridge must end ({why})"
            ));
        }
        self.clear();
        None
    }

    fn arrivals(&self, listener: ListenerId) -> Option<Arc<Arrivals<O>>> {
        self.listeners
            .values()
            .find(|(id, _)| *id == listener)
            .map(|(_, arrivals)| Arc::clone(arrivals))
    }

    fn establish(
        &mut self,
        cm_id: CmId,
        stream: Box<O::Stream>,
        local: SocketAddr,
        peer: SocketAddr,
    ) -> Option<()> {
        let mut name = stream.device_name().bytes();
        let device = std::array::from_fn(|_| name.next().unwrap_or(0));
        let ends = Ends { local, peer, ring_size: stream.sizes().recv_ring, device };
        let socket = match self.pending.remove(&cm_id)? {
            Pending::Dialled(reply) => reply.set(Ok((cm_id, ends))).ok().map(|()| None)?,
            Pending::Accepted(arrivals) => Some(call_listener::<O>(&arrivals, ends).ok()?),
        };
        self.bridges.insert(cm_id, Bridge::new(stream, socket, &self.resources.budget));
        Some(())
    }
}

/// Connects to the program's own listener, leaving word of who is really calling.
fn call_listener<O: Os>(arrivals: &Arrivals<O>, ends: Ends) -> rsrust_os::Result<O::Hidden> {
    let socket = O::bound_near(ends.local, true)?;
    let fd = socket.as_raw_fd();
    // Without the word the program would take a stranger for a local client.
    arrivals::announce::<O>(arrivals, O::local_address(fd)?, ends)?;
    match O::connect(fd, ends.local) {
        Ok(()) | Err(Errno::INPROGRESS) => bridge::own_end::<O>(fd),
        Err(errno) => Err(errno),
    }
}
