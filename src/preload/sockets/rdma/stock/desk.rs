//! The service thread's side of stock connections: listeners, calls and bridges.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use libc::pollfd;
use rsrust_rdma::{CmId, ConnectionManager, Event, ListenerId, Sizes, Space, Stream};
use rsrust_status::{Failure, Reason, Role};
use rustix::net::{self, SocketFlags};

use super::bridge::{Bridge, Socket};
use super::{Arrivals, Ends, Reply};
use crate::runtime::{complain, settings};
use crate::sys::clock::{MILLISECOND, NEVER, Nanos, SECOND};
use crate::sys::{self, Errno, tcp};

const TURN: Nanos = 10 * MILLISECOND;
/// When the process leaves: how long a connection that is still open must be quiet, and how long
/// a peer may take nothing before we stop waiting for it.
const QUIET: Nanos = 100 * MILLISECOND;
const STUCK: Nanos = 10 * SECOND;

pub enum Order {
    Serve {
        address: SocketAddr,
        arrivals: Arc<Arrivals>,
        reply: Reply<()>,
    },
    Unserve(SocketAddr),
    Dial {
        source: Option<SocketAddr>,
        peer: SocketAddr,
        reply: Reply<(CmId, Ends)>,
    },
    /// Our end of the program's connection, if it could be made.
    Attach(CmId, Option<Socket>),
}

enum Pending {
    Dialled(Reply<(CmId, Ends)>),
    Accepted(Arc<Arrivals>),
}

#[derive(Default)]
pub struct Desk {
    listeners: BTreeMap<SocketAddr, (ListenerId, Arc<Arrivals>)>,
    pending: BTreeMap<CmId, Pending>,
    bridges: BTreeMap<CmId, Bridge>,
    /// The bridges' progress when it last changed, and the time then.
    progress: (u64, Nanos),
}

impl Order {
    pub fn refuse(self, failure: Failure) {
        match self {
            Self::Serve { reply, .. } => _ = reply.set(Err(failure)),
            Self::Dial { reply, .. } => _ = reply.set(Err(failure)),
            Self::Unserve(_) | Self::Attach(..) => {}
        }
    }
}

impl Desk {
    pub fn is_busy(&self) -> bool {
        !(self.listeners.is_empty() && self.pending.is_empty() && self.bridges.is_empty())
    }

    pub fn obey(&mut self, order: Order, manager: &mut ConnectionManager) {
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
                match manager.dial(Space::Stock, source, peer, sizes(), &[]) {
                    Ok(cm_id) => _ = self.pending.insert(cm_id, Pending::Dialled(reply)),
                    Err(failure) => _ = reply.set(Err(failure)),
                }
            }
            Order::Attach(cm_id, socket) => match self.bridges.get_mut(&cm_id).zip(socket) {
                Some((bridge, socket)) => bridge.socket = Some(socket),
                None => {
                    self.bridges.remove(&cm_id);
                    manager.hang_up(cm_id);
                }
            },
        }
    }

    /// Returns the event if it is not ours alone.
    pub fn handle(&mut self, event: Event, manager: &mut ConnectionManager) -> Option<Event> {
        match event {
            Event::Request { listener, cm_id, local, peer, .. }
                if self.arrivals(listener).is_some() =>
            {
                let allowed = settings().policy(Role::Server, local, peer).stock;
                match self
                    .arrivals(listener)
                    .filter(|_| allowed && manager.accept(cm_id, sizes(), &[]).is_ok())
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
    pub fn step(&mut self, manager: &mut ConnectionManager, now: Nanos) -> Nanos {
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
        if !self.bridges.is_empty() && still < if flushed { QUIET } else { STUCK } {
            return Some(now + TURN);
        }
        if !self.bridges.is_empty() {
            let (count, why) = (self.bridges.len(), reason.name());
            complain(format_args!(
                "{count} stock rsocket connection(s) reset: their bridge must end ({why})"
            ));
        }
        *self = Self::default();
        None
    }

    fn arrivals(&self, listener: ListenerId) -> Option<Arc<Arrivals>> {
        self.listeners
            .values()
            .find(|(id, _)| *id == listener)
            .map(|(_, arrivals)| Arc::clone(arrivals))
    }

    fn establish(
        &mut self,
        cm_id: CmId,
        stream: Box<Stream>,
        local: SocketAddr,
        peer: SocketAddr,
    ) -> Option<()> {
        let mut name = stream.device_name().bytes();
        let device = std::array::from_fn(|_| name.next().unwrap_or(0));
        let ends = Ends { local, peer, ring_size: stream.sizes().recv_ring, device };
        let socket = match self.pending.remove(&cm_id)? {
            Pending::Dialled(reply) => reply.set(Ok((cm_id, ends))).ok().map(|()| None)?,
            Pending::Accepted(arrivals) => Some(call_listener(&arrivals, ends).ok()?),
        };
        self.bridges.insert(cm_id, Bridge::new(stream, socket));
        Some(())
    }
}

/// Connects to the program's own listener, leaving word of who is really calling.
fn call_listener(arrivals: &Arrivals, ends: Ends) -> sys::Result<Socket> {
    use std::os::fd::AsRawFd;
    let socket = tcp::bound_near(ends.local, SocketFlags::NONBLOCK)?;
    let source = tcp::local_address(socket.as_raw_fd())?;
    arrivals.with(0, |all| {
        // Without the word the program would take a stranger for a local client.
        *all.iter_mut().find(|one| one.is_none()).ok_or(Errno::NOBUFS)? = Some((source, ends));
        Ok(())
    })?;
    match net::connect(&socket, &ends.local) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(Socket::new(socket)),
        Err(errno) => Err(errno),
    }
}

fn sizes() -> Sizes {
    let sizes = Sizes::default().with_rsocket_settings();
    settings().ring_size.map_or(sizes, |ring| Sizes { send_ring: ring, recv_ring: ring, ..sizes })
}
