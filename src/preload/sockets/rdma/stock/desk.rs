//! The service thread's side of stock connections: listeners, calls and bridges.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use libc::pollfd;
use rsrust_rdma::{CallId, Event, ListenerId, Sizes, Space, Stream, Switchboard};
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
        reply: Reply<(CallId, Ends)>,
    },
    /// Our end of the program's connection, if it could be made.
    Attach(CallId, Option<Socket>),
}

enum Pending {
    Dialled(Reply<(CallId, Ends)>),
    Accepted(Arc<Arrivals>),
}

#[derive(Default)]
pub struct Desk {
    listeners: BTreeMap<SocketAddr, (ListenerId, Arc<Arrivals>)>,
    pending: BTreeMap<CallId, Pending>,
    bridges: BTreeMap<CallId, Bridge>,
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

    pub fn obey(&mut self, order: Order, switchboard: &mut Switchboard) {
        match order {
            Order::Serve { address, reply, .. } if self.listeners.contains_key(&address) => {
                _ = reply.set(Ok(()))
            }
            Order::Serve { address, arrivals, reply } => {
                let listening = switchboard.listen(Space::Stock, address);
                let _ = reply
                    .set(listening.map(|id| _ = self.listeners.insert(address, (id, arrivals))));
            }
            Order::Unserve(address) => self
                .listeners
                .remove(&address)
                .into_iter()
                .for_each(|(id, _)| switchboard.unlisten(id)),
            Order::Dial { source, peer, reply } => {
                match switchboard.dial(Space::Stock, source, peer, sizes(), &[]) {
                    Ok(call) => _ = self.pending.insert(call, Pending::Dialled(reply)),
                    Err(failure) => _ = reply.set(Err(failure)),
                }
            }
            Order::Attach(call, socket) => match self.bridges.get_mut(&call).zip(socket) {
                Some((bridge, socket)) => bridge.socket = Some(socket),
                None => {
                    self.bridges.remove(&call);
                    switchboard.hang_up(call);
                }
            },
        }
    }

    /// Returns the event if it is not ours alone.
    pub fn handle(&mut self, event: Event, switchboard: &mut Switchboard) -> Option<Event> {
        match event {
            Event::Request { listener, call, local, peer, .. }
                if self.arrivals(listener).is_some() =>
            {
                let allowed = settings().policy(Role::Server, local, peer).stock;
                match self
                    .arrivals(listener)
                    .filter(|_| allowed && switchboard.accept(call, sizes(), &[]).is_ok())
                {
                    Some(arrivals) => _ = self.pending.insert(call, Pending::Accepted(arrivals)),
                    None => switchboard.reject(call, &[]),
                }
            }
            Event::Established { call, stream, local, peer, .. }
                if self.pending.contains_key(&call) =>
            {
                if self.establish(call, stream, local, peer).is_none() {
                    switchboard.hang_up(call);
                }
            }
            Event::Failed { call, failure, .. } if self.pending.contains_key(&call) => {
                if let Some(Pending::Dialled(reply)) = self.pending.remove(&call) {
                    let _ = reply.set(Err(failure));
                }
            }
            Event::Disconnected { call } if self.bridges.contains_key(&call) => {
                self.bridges.get_mut(&call)?.cut()
            }
            Event::DeviceRemoved { ref calls, .. } => {
                self.bridges
                    .iter_mut()
                    .filter(|(call, _)| calls.contains(call))
                    .for_each(|(_, bridge)| bridge.cut());
                self.pending.retain(|call, _| !calls.contains(call));
                return Some(event);
            }
            _ => return Some(event),
        }
        None
    }

    /// Returns when to call again if nothing wakes us.
    pub fn step(&mut self, switchboard: &mut Switchboard, now: Nanos) -> Nanos {
        self.bridges.retain(|call, bridge| {
            let lives = bridge.step();
            if !lives {
                switchboard.hang_up(*call);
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
        call: CallId,
        stream: Box<Stream>,
        local: SocketAddr,
        peer: SocketAddr,
    ) -> Option<()> {
        let mut name = stream.device_name().bytes();
        let device = std::array::from_fn(|_| name.next().unwrap_or(0));
        let ends = Ends { local, peer, ring_size: stream.sizes().recv_ring, device };
        let socket = match self.pending.remove(&call)? {
            Pending::Dialled(reply) => reply.set(Ok((call, ends))).ok().map(|()| None)?,
            Pending::Accepted(arrivals) => Some(call_listener(&arrivals, ends).ok()?),
        };
        self.bridges.insert(call, Bridge::new(stream, socket));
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
