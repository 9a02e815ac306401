//! A link: one queue pair between two processes, which carries the lanes of all their connections.
//!
//! Whichever thread looks at it sorts what has arrived for every lane, and wakes their waiters. Its
//! lock is taken after a connection's, and before a waiter's.

mod reputation;
mod substream;
mod tending;
mod waiters;

use std::net::IpAddr;
use std::sync::Arc;

use rsrust_lane::Corrupt;
use rsrust_lane::link::{LaneId, Ports, Table, Wire};
use rsrust_os::{Mutex, Os, Stream};
use rsrust_rdma::{CmId, PathOptions};
use rsrust_status::{Failure, LinkEntry, Reason, Remote, Role, Step};

use self::reputation::Reputation;
pub use self::substream::Substream;
pub use self::tending::LinkVisit;
use self::tending::Tending;
pub use self::waiters::Subscription;
use self::waiters::{Tenant, Watchers};
use crate::budget::Grant;
use crate::resources::Resources;
use crate::service::{Command, Mailbox, SocketId};

const BAD_FRAME: Failure = Failure::new(Step::Complete, libc::EPROTO).because(Reason::Protocol);

/// What a connection must have in common with a link in order to use it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Course {
    pub role: Role,
    pub local: IpAddr,
    pub peer: IpAddr,
    pub path: PathOptions,
}

pub struct Link<O: Os> {
    pub(crate) id: CmId,
    pub(crate) course: Course,
    /// Ours, then the peer's.
    pub(crate) queue_pairs: [u32; 2],
    pub(crate) device: String,
    pub(crate) ring_size: usize,
    /// For a server behind NAT: the port that the client asks for, and the one that it reaches.
    translation: Option<[u16; 2]>,
    process: i32,
    mailbox: Arc<Mailbox<O>>,
    state: Mutex<O, State<O>>,
}

struct State<O: Os> {
    stream: Box<O::Stream>,
    table: Table<Tenant>,
    /// Once it is set, the stream has stopped and the table has all that had arrived.
    failure: Option<Failure>,
    watchers: Watchers,
    tending: Tending,
    /// This step has sent payload that must not wait to be joined.
    wants_push: bool,
    reputation: Reputation,
    /// Lanes that the next visit is to remove.
    released: Vec<LaneId>,
    /// The rings and queues.
    locked: Grant,
    pool: Grant,
    entry: Option<LinkEntry>,
}

impl<O: Os> Link<O> {
    pub(crate) fn new(
        (id, stream): (CmId, Box<O::Stream>),
        (course, translation): (Course, Option<[u16; 2]>),
        locked: Grant,
        resources: &Resources<O>,
    ) -> Arc<Self> {
        Arc::new(Self {
            id,
            course,
            translation,
            queue_pairs: stream.queue_pair_numbers(),
            device: stream.device_name().to_owned(),
            ring_size: stream.window(),
            process: O::process_id(),
            mailbox: Arc::clone(&resources.mailbox),
            state: Mutex::<O, _>::new(State {
                entry: resources.list_link(
                    course.role,
                    Remote::Host(course.peer),
                    stream.device_name(),
                ),
                table: Table::new(course.role == Role::Server, stream.sizes().recv_ring),
                stream,
                failure: None,
                watchers: Watchers::default(),
                tending: Tending::new(O::now()),
                wants_push: false,
                reputation: Reputation::default(),
                released: Vec::new(),
                pool: locked.budget().empty_grant(),
                locked: locked.for_link(),
            }),
        })
    }

    /// Runs one step for the lane `actor`, if any, and tells everyone else what it has brought.
    #[inline]
    fn act<T>(&self, actor: Option<LaneId>, work: impl FnOnce(&mut State<O>) -> T) -> T {
        let state = &mut *self.state.lock();
        let outcome = work(state);
        state.transmit();
        while let Some((id, tenant, is_ending)) = state.table.next_news() {
            if tenant.wake(Some(id) == actor, is_ending) {
                self.mailbox.post(Command::Service(tenant.socket));
            }
        }
        state.pool.resize(state.table.pooled());
        if let Some(entry) = &state.entry {
            entry.set_load(state.table.lanes(), state.locked.bytes() + state.pool.bytes());
        }
        self.call_service_if_needed(state);
        outcome
    }

    /// For a client.
    pub(crate) fn offer(self: &Arc<Self>, ports: Ports, socket: SocketId) -> Option<Substream<O>> {
        self.add_lane(|table| table.offer(ports, Tenant::new(socket)))
    }

    /// For a server. `None` unless the client has offered such a connection.
    pub(crate) fn accept(self: &Arc<Self>, ports: Ports, socket: SocketId) -> Option<Substream<O>> {
        let asked_for =
            self.translation.filter(|[_, own]| *own == ports[1]).map(|[it, _]| [ports[0], it]);
        self.add_lane(|table| table.accept(asked_for.unwrap_or(ports), Tenant::new(socket)))
    }

    /// An offer's ports, as the server's socket has them.
    pub(crate) fn as_received(&self, [client, server]: Ports) -> Ports {
        [
            client,
            self.translation.filter(|[asked, _]| *asked == server).map_or(server, |[_, own]| own),
        ]
    }

    fn add_lane(
        self: &Arc<Self>,
        add: impl FnOnce(&mut Table<Tenant>) -> Option<LaneId>,
    ) -> Option<Substream<O>> {
        let id = self.act(None, |state| {
            let is_usable = state.failure.is_none() && !state.reputation.is_suspect();
            is_usable.then(|| add(&mut state.table))?
        });
        Some(Substream::new(Arc::clone(self), id?))
    }

    /// Verbs do not work in a child of vfork, which so leaves the lane to the service thread.
    fn release(&self, lane: LaneId) {
        if O::process_id() == self.process {
            return self.act(None, |state| state.remove(lane));
        }
        self.state.lock().released.push(lane);
        self.mailbox.post(Command::Tend(self.id));
    }

    pub(crate) fn end_list(&self) {
        self.act(None, |state| state.table.end_list());
    }

    /// Whether the client will offer no more of the connections that were waiting when it began.
    pub(crate) fn is_listed(&self) -> bool {
        let state = self.state.lock();
        state.table.is_listed() || state.failure.is_some()
    }

    /// A handshake has succeeded. If it tells that the peer serves a `port`, that is noted too.
    pub(crate) fn note_proof(&self, port: Option<u16>) {
        self.state.lock().reputation.note_proof(port);
    }

    pub(crate) fn note_guess(&self) {
        self.state.lock().reputation.note_guess();
    }

    pub(crate) fn runs_service(&self, port: u16) -> bool {
        self.state.lock().reputation.runs_service(port)
    }

    /// Sends all its lanes back to TCP.
    pub(crate) fn fail(&self, failure: Failure) {
        self.act(None, |state| state.fail(failure));
    }
}

impl<O: Os> State<O> {
    /// Takes in completions and frames. The `spared` lane's unread bytes stay in the ring.
    #[inline]
    fn pump(&mut self, spared: Option<LaneId>) {
        if self.failure.is_some() {
            return;
        }
        let (wire, table) = (&mut *self.stream, &mut self.table);
        let working = wire.pump();
        table.confirm(wire);
        match table.receive(wire).map_err(|Corrupt| BAD_FRAME).and(working) {
            Ok(()) => table.make_room(wire, spared, table.pooled() + self.pool.budget().spare()),
            Err(failure) => self.fail(failure),
        }
    }

    #[inline]
    fn transmit(&mut self) {
        if self.failure.is_none() {
            let has_queue = self.table.has_queue();
            self.table.transmit(&mut *self.stream);
            let wants_push = std::mem::take(&mut self.wants_push) || has_queue;
            if self.table.take_flush() {
                self.stream.flush();
            } else if wants_push {
                self.stream.push();
            }
        }
    }

    fn remove(&mut self, lane: LaneId) {
        if let Some(tenant) = self.table.remove(&mut *self.stream, lane) {
            self.tending.prompt_lanes -= u32::from(tenant.is_prompt);
            self.watchers.remove_all(tenant);
        }
    }

    #[cold]
    fn fail(&mut self, failure: Failure) {
        if self.failure.is_some() {
            return;
        }
        self.stream.abort();
        self.table.confirm(&*self.stream);
        let is_sound = failure != BAD_FRAME && self.table.receive_last(&mut *self.stream).is_ok();
        self.failure = Some(if is_sound { failure } else { BAD_FRAME });
        self.table.stop_all();
    }
}
