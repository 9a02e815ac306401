//! fork and vfork.
//!
//! No lock is held across a fork, since libc and other libraries take theirs in the midst of it. So
//! the child cannot trust its copy of our state, which another thread may have been changing. It
//! starts afresh, from a [`Plan`] that nothing changes and from the table's lock-free front.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::sync::Arc;

use rsrust_lanes::rsocket::Listener;
use rsrust_os::Os;
use rsrust_readiness::epoll;
use rsrust_registry::{Connection, Entry, Guard, MemberSnapshot, Set};
use rsrust_socket::{Child, Context, NewGroup, Snapshot, SocketId};

use crate::Process;

/// What the child of one fork takes over. It keeps all that it names alive.
pub struct Plan<O: Os> {
    sockets: BTreeMap<SocketId, SocketPlan<O>>,
    sets: Vec<SetPlan>,
    listeners: BTreeMap<RawFd, Arc<Listener<O>>>,
}

struct SocketPlan<O: Os> {
    socket: Snapshot<O>,
    members: Vec<MemberSnapshot>,
}

struct SetPlan {
    name: u32,
    numbers: Vec<RawFd>,
    is_exposed: bool,
    others: Vec<(RawFd, u64)>,
}

impl<O: Os> SocketPlan<O> {
    fn of(conn: &mut Connection<O>) -> Self {
        let (socket, members) = conn.parts();
        Self { socket: socket.sharing().snapshot(), members: members.snapshot() }
    }
}

/// Call before the fork, and [`finish`] in the parent afterwards.
pub fn prepare<O: Os>(process: &Process<O>) -> Plan<O> {
    process.context().note_fork(true);
    let sets = process.sets();
    sets.iter().for_each(|set| set.note_fork());
    let (mut sockets, mut listening) = (BTreeMap::new(), Vec::new());
    let mut group = NewGroup::new(process.ids().count());
    for id in process.ids() {
        let Some(mut conn) = lock_for_fork(process, id) else { continue };
        // A listener left with the idle relative would swallow the busy one's offer.
        conn.socket().promoter().interrupt();
        // A child of vfork lacks the new group's descriptors, so it could not take a relative's lane.
        if process.context().is_vforking() && !conn.socket().sharing().is_shared() {
            conn.socket().lending().lend(Some(process.context().process_id()), false);
        }
        share(&mut conn, &mut group, &mut listening);
        let (socket, members) = conn.parts();
        let plan =
            SocketPlan { socket: socket.sharing().expect_child(), members: members.snapshot() };
        sockets.insert(socket.id(), plan);
    }
    let plan_set = |set: &Arc<Set<O>>| {
        let (name, numbers, others) = (set.name(), set.descriptors(), set.others());
        SetPlan { name, numbers, is_exposed: set.is_exposed(), others }
    };
    let table = process.table();
    let listeners = table.numbers().filter(|fd| table.is_listener(*fd));
    let listeners = listeners.filter_map(|fd| Some((fd, table.rsocket_listener(fd)?))).collect();
    process.context().resources().mailbox().begin_fork();
    Plan { sockets, sets: sets.iter().map(plan_set).collect(), listeners }
}

/// A relay gives the real socket back only to a sole holder, which this process is about to stop being.
fn lock_for_fork<O: Os>(process: &Process<O>, id: SocketId) -> Option<Guard<'_, O>> {
    let mut conn = process.lock(id)?;
    process.reclaim(&mut conn);
    if !conn.socket().lending().is_relayed() || conn.socket().sharing().must_swap() {
        return Some(conn);
    }
    drop(conn);
    process.end_loan_now(id);
    process.lock(id)
}

pub fn finish<O: Os>(process: &Process<O>, _: Plan<O>) {
    process.context().resources().mailbox().end_fork();
    process.context().note_fork(false);
}

/// A child of vfork shares our memory but not our descriptors, so it needs a way to leave us one. No
/// new lane starts until [`after_vfork`], as the child could not hand it on.
pub fn before_vfork<O: Os>(process: &Process<O>) {
    process.context().note_vfork(true);
    let (mut group, mut listening) = (NewGroup::new(process.ids().count()), Vec::new());
    for mut conn in process.each() {
        if conn.socket().has_lane() || conn.socket().promoter().is_in_background() {
            share(&mut conn, &mut group, &mut listening);
        }
    }
}

/// In the parent, which goes on only once its child has called exec or ended.
pub fn after_vfork<O: Os>(process: &Process<O>) {
    process.context().note_vfork(false);
}

fn share<O: Os>(
    conn: &mut Connection<O>,
    group: &mut NewGroup<O>,
    listening: &mut Vec<(u32, RawFd)>,
) {
    let (socket, members) = conn.parts();
    // A child that goes on with an epoll set knows only what the kernel's entry says.
    members.restore(socket);
    let was_shared = socket.sharing().is_shared();
    socket.sharing().share(group);
    if let Some(doorbell) = socket.sharing().doorbell().filter(|_| !was_shared) {
        members.listen_to_relatives(doorbell, listening);
    }
}

/// Builds a child's state. `parent` is its copy of the parent's, which must never be used or dropped
/// again. There is no `plan` after a fork that we did not see coming.
pub fn adopt<O: Os>(
    proof: &O::Forked,
    parent: &Process<O>,
    plan: Option<&Plan<O>>,
) -> Arc<Process<O>> {
    let context = Context::new(parent.context().settings(), Some(parent.context()));
    let child = Process::new(context);
    if !child.context().is_active() {
        return child;
    }
    let sets = plan.map(|plan| adopt_sets(&child, parent, plan)).unwrap_or_default();
    let mut forked = Child::new(proof);
    match plan {
        Some(plan) => adopt_planned(&child, parent, &mut forked, plan, &sets),
        None => adopt_unplanned(&child, parent, &mut forked),
    }
    adopt_listeners(proof, &child, parent, plan);
    drop(forked);
    O::close_uninherited(proof);
    child
}

/// Each of the parent's sockets, with its numbers.
fn sockets_of<O: Os>(parent: &Process<O>) -> BTreeMap<SocketId, Vec<RawFd>> {
    let mut sockets = BTreeMap::<_, Vec<_>>::new();
    for fd in parent.table().numbers() {
        if let Some(id) = parent.table().socket(fd) {
            sockets.entry(id).or_default().push(fd);
        }
    }
    sockets
}

fn adopt_planned<O: Os>(
    child: &Process<O>,
    parent: &Process<O>,
    forked: &mut Child<'_, O>,
    plan: &Plan<O>,
    sets: &[Arc<Set<O>>],
) {
    let mut found = sockets_of(parent);
    for (id, planned) in &plan.sockets {
        let mut numbers = found.remove(id).unwrap_or_default();
        numbers.retain(|fd| planned.socket.is_named_by(*fd));
        if adopt_socket(child, forked, &numbers, Some(planned), sets).is_none() {
            forked.decline(&planned.socket);
        }
    }
    // The others were made during the fork. The parent has lent them, and we leave them to the kernel.
    if !found.is_empty() {
        forked.leave_rolls();
    }
}

fn adopt_unplanned<O: Os>(child: &Process<O>, parent: &Process<O>, forked: &mut Child<'_, O>) {
    for (id, numbers) in sockets_of(parent) {
        match parent.inspect(id, SocketPlan::of) {
            // A young socket has no lane to lose, and is left to the kernel.
            Some(None) => {}
            found => _ = adopt_socket(child, forked, &numbers, found.flatten().as_ref(), &[]),
        }
    }
}

fn adopt_listeners<O: Os>(
    proof: &O::Forked,
    child: &Process<O>,
    parent: &Process<O>,
    plan: Option<&Plan<O>>,
) {
    let mut listeners = BTreeMap::new();
    for fd in parent.table().numbers().filter(|fd| parent.table().is_listener(*fd)) {
        let listener = plan.and_then(|plan| plan.listeners.get(&fd)).map(|old| {
            let inherit = || Arc::new(old.inherit(proof, child.context().resources()));
            Arc::clone(listeners.entry(Arc::as_ptr(old)).or_insert_with(inherit))
        });
        child.table().insert(fd, Entry::Listener(listener));
    }
}

fn adopt_sets<O: Os>(child: &Process<O>, parent: &Process<O>, plan: &Plan<O>) -> Vec<Arc<Set<O>>> {
    let adopt = |old: &SetPlan| {
        let mut numbers = old.numbers.iter().copied().filter(|fd| parent.table().is_epoll(*fd));
        let set = child.add_set(numbers.next()?, Some(old.name));
        set.note_fork();
        numbers.for_each(|fd| set.add_descriptor(fd));
        for fd in set.descriptors() {
            child.table().insert(fd, Entry::Epoll(Arc::clone(&set)));
        }
        old.others.iter().for_each(|(fd, data)| epoll::name_other(child, &set, *fd, *data));
        if old.is_exposed {
            set.expose_later();
        }
        Some(set)
    };
    plan.sets.iter().filter_map(adopt).collect()
}

fn adopt_socket<O: Os>(
    child: &Process<O>,
    forked: &mut Child<'_, O>,
    numbers: &[RawFd],
    plan: Option<&SocketPlan<O>>,
    sets: &[Arc<Set<O>>],
) -> Option<()> {
    let (first, others) = numbers.split_first()?;
    let id = child.add_inherited(*first, |conn| {
        for fd in others {
            conn.add_descriptor(*fd);
        }
        let (socket, members) = conn.parts();
        socket.sharing().inherit(forked, plan.map(|plan| &plan.socket));
        for member in plan.iter().flat_map(|plan| &plan.members) {
            if let Some(set) = sets.iter().find(|set| set.name() == member.set) {
                members.inherit(socket, set, *member);
            }
        }
    })?;
    for fd in numbers {
        child.table().insert(*fd, Entry::Socket(id));
    }
    Some(())
}
