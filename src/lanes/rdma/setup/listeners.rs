//! A client's part in making a link: it listens at the address of a connection that wants a lane.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

use rsrust_lane::greeting::Greeting;
use rsrust_os::time::{NEVER, Nanos};
use rsrust_os::{ConnectionManager, Os};
use rsrust_rdma::{CmId, ListenerId, Space};
use rsrust_status::{Failure, Reason, Step};

use super::{proving, rings};
use crate::budget::Grant;
use crate::greeting;
use crate::resources::Resources;
use crate::service::{Request, is_not_on_rdma};
use crate::timers::{DIAL_LIFE, LISTENER_LINGER, PROMPT_ANSWER, VISIT};

const MOST_LINGERING: usize = 32;
const NO_DESCRIPTOR: Failure =
    Failure::new(Step::Exchange, libc::EMFILE).because(Reason::Descriptors);
const UNFINISHED: Failure = Failure::new(Step::Connect, libc::ETIMEDOUT).because(Reason::PlainPeer);

/// Source ports repeat across destinations, so connections share listeners.
#[derive(Default)]
struct Listener {
    /// One for each space in which it could listen.
    ids: BTreeMap<Space, ListenerId>,
    /// Each with whether it stays although its job has gone.
    requests: Vec<(Request, bool)>,
}

/// One that has been accepted, and is not established yet.
struct Call {
    request: Request,
    grant: Grant,
    began: Nanos,
}

#[derive(Default)]
pub struct Listeners {
    by_address: BTreeMap<SocketAddr, Listener>,
    addresses: BTreeMap<ListenerId, (SocketAddr, Space)>,
    /// Each until its time.
    lingering: VecDeque<(Nanos, Request)>,
    calls: BTreeMap<CmId, Call>,
    /// When a server that has the library will have dialled the latest listener.
    dial_due: Nanos,
    /// The longest that it has taken us to listen.
    start_up: Nanos,
    /// Only the first probe after that is heeded, so that a stranger cannot keep a transfer waiting.
    awaits_probe: bool,
}

impl Listeners {
    pub fn is_empty(&self) -> bool {
        self.by_address.is_empty() && self.calls.is_empty()
    }

    /// The time since it was `asked` for goes on opening the device, and the server's dials thin out
    /// meanwhile. A connection that has lost a lane may have a new server, which must open its own.
    pub fn add<O: Os>(
        &mut self,
        manager: &mut O::Manager,
        request: Request,
        asked: Nanos,
    ) -> Result<(), Failure> {
        let [address, _] = request.meeting_place();
        let listener = self.by_address.entry(address).or_default();
        let mut refusal = None;
        for &space in request.spaces() {
            let Entry::Vacant(vacant) = listener.ids.entry(space) else { continue };
            let is_affordable = space == Space::Lane || O::may_hide_more();
            match if is_affordable { manager.listen(space, address) } else { Err(NO_DESCRIPTOR) } {
                Ok(id) => _ = self.addresses.insert(*vacant.insert(id), (address, space)),
                Err(failure) => {
                    refusal = Some(request.explain(failure));
                    if !is_not_on_rdma(failure) {
                        break;
                    }
                }
            }
        }
        let is_listening = request.spaces().iter().any(|space| listener.ids.contains_key(space));
        listener.requests.push((request, false));
        if let Some(refusal) = refusal.filter(|_| !is_listening) {
            self.remove(manager, &request);
            return Err(refusal);
        }
        let now = O::now();
        self.start_up = self.start_up.max(now - asked);
        let is_handed_over = request.proven && request.persistent;
        let servers_start_up = if is_handed_over { self.start_up } else { now - asked };
        self.dial_due = self.dial_due.max(now + (2 * servers_start_up).min(PROMPT_ANSWER));
        self.awaits_probe = true;
        Ok(())
    }

    /// The server has the library, and will dial as soon as it has made its rings.
    pub fn note_probe(&mut self, now: Nanos) {
        if std::mem::take(&mut self.awaits_probe) {
            self.dial_due = now + PROMPT_ANSWER;
        }
    }

    /// Keeps the request's listener for a while after [`Self::remove`].
    pub fn linger(&mut self, request: &Request, now: Nanos) {
        let listener = self.by_address.get_mut(&request.meeting_place()[0]);
        let mut requests = listener.into_iter().flat_map(|listener| &mut listener.requests);
        if let Some((_, stays)) = requests.find(|(known, _)| known.handle == request.handle) {
            *stays = true;
            self.lingering.push_back((now + LISTENER_LINGER, *request));
        }
    }

    pub fn remove<S>(&mut self, manager: &mut impl ConnectionManager<S>, request: &Request) {
        self.remove_where(manager, request, |stays| !stays);
    }

    fn remove_where<S>(
        &mut self,
        manager: &mut impl ConnectionManager<S>,
        request: &Request,
        goes: impl Fn(bool) -> bool,
    ) {
        let Entry::Occupied(mut listener) = self.by_address.entry(request.meeting_place()[0])
        else {
            return;
        };
        let requests = &mut listener.get_mut().requests;
        requests.retain(|(known, stays)| known.handle != request.handle || !goes(*stays));
        if requests.is_empty() {
            for id in listener.remove().ids.into_values() {
                manager.unlisten(id);
                self.addresses.remove(&id);
            }
        }
    }

    pub fn clear<S>(&mut self, manager: &mut impl ConnectionManager<S>) {
        let Self { addresses, calls, .. } = std::mem::take(self);
        addresses.into_keys().for_each(|id| manager.unlisten(id));
        calls.into_keys().for_each(|cm_id| manager.hang_up(cm_id));
    }

    /// A call must name one of our connections, and come from that connection's peer. Through the exchange
    /// it need do neither, as NAT may hide the server's address and port from us. If it cannot be
    /// accepted even so, returns why.
    pub fn answer<O: Os>(
        &mut self,
        manager: &mut O::Manager,
        resources: &Resources<O>,
        (listener, cm_id): (ListenerId, CmId),
        from: SocketAddr,
        extra: &[u8],
    ) -> Option<(Request, Failure)> {
        let peer = Greeting::decode(extra);
        let is_named = |request: &Request| {
            request.meeting_place()[1].ip() == from.ip().to_canonical()
                && peer.is_none_or(|greeting| greeting.server_port == request.peer.port())
        };
        let request = self.addresses.get(&listener).and_then(|(address, space)| {
            let requests = self.by_address.get(address)?.requests.iter().map(|(it, _)| *it);
            let is_free =
                |it: &Request| self.calls.values().all(|call| call.request.handle != it.handle);
            let mut free = requests.filter(|it| it.spaces().contains(space) && is_free(it));
            free.clone().find(is_named).or_else(|| free.find(|_| *space == Space::Rail))
        });
        let Some(request) = request else {
            manager.reject(cm_id, &[]);
            return None;
        };
        match accept(manager, resources, (cm_id, &request), peer) {
            Ok(grant) => {
                self.calls.insert(cm_id, Call { request, grant, began: O::now() }).and(None)
            }
            Err(failure) => Some((request, failure)),
        }
    }

    /// For a call that has been established or has failed. A connection makes one link at most.
    pub fn take_call<S>(
        &mut self,
        manager: &mut impl ConnectionManager<S>,
        cm_id: CmId,
    ) -> Option<(Request, Grant)> {
        let Call { request, grant, .. } = self.calls.remove(&cm_id)?;
        self.remove_where(manager, &request, |_| true);
        self.dial_due = 0;
        Some((request, grant))
    }

    /// Returns the requests whose calls were never finished.
    pub fn step<S>(
        &mut self,
        manager: &mut impl ConnectionManager<S>,
        now: Nanos,
    ) -> Vec<(Request, Failure)> {
        while let Some(&(until, request)) = self.lingering.front()
            && (now >= until || self.lingering.len() > MOST_LINGERING)
        {
            self.lingering.pop_front();
            self.remove_where(manager, &request, |stays| stays);
        }
        let mut late = Vec::new();
        self.calls.retain(|cm_id, call| {
            if now >= call.began + DIAL_LIFE {
                manager.hang_up(*cm_id);
                late.push((call.request, UNFINISHED));
            }
            now < call.began + DIAL_LIFE
        });
        late
    }

    pub fn is_under_way(&self, now: Nanos) -> bool {
        now < self.dial_due && !self.by_address.is_empty() || self.is_answered(now)
    }

    pub fn is_answered(&self, now: Nanos) -> bool {
        self.calls.values().any(|call| now < call.began + PROMPT_ANSWER)
    }

    pub fn due(&self, now: Nanos) -> Nanos {
        // Nothing wakes us for a write that stands for a call's lost last packet.
        let call = if self.calls.is_empty() { NEVER } else { now + VISIT };
        let dial = if now < self.dial_due { self.dial_due } else { NEVER };
        self.lingering.front().map_or(NEVER, |(until, _)| *until).min(call).min(dial)
    }
}

/// A refusal that carries our greeting tells the dialler that we are here but cannot.
fn accept<O: Os>(
    manager: &mut O::Manager,
    resources: &Resources<O>,
    (cm_id, request): (CmId, &Request),
    peer: Option<Greeting>,
) -> Result<Grant, Failure> {
    let own = proving::greeting(request, resources).inspect_err(|_| manager.reject(cm_id, &[]))?;
    manager.set_path(cm_id, request.path);
    greeting::agree(own, peer)
        .and_then(|_| rings::provide(request.traffic, resources))
        .and_then(|(sizes, grant)| manager.accept(cm_id, sizes, &own.encode()).map(|()| grant))
        .inspect_err(|_| manager.reject(cm_id, &own.encode()))
}
