//! fork and vfork.
//!
//! No lock is held across a fork, since libc and other libraries take theirs in the midst of it. So
//! the child cannot trust its copy of our state, which another thread may have been changing. It
//! starts afresh, from a [`Plan`] that nothing changes and from the table's lock-free front.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::sync::Arc;

use rsrust_lanes::rsocket::Listener;
use rsrust_os::Os;
use rsrust_readiness::epoll;
use rsrust_registry::{
    Connection, Entry, Guard, Heritage, Inherited, KeptPlan, Planned, Set, SocketPlan,
};
use rsrust_socket::{Child, Context, ForkGroup, NewGroup, SocketId, Stake};

use crate::Process;

/// Sockets that have lain idle since earlier forks stay in this many of their groups. Each has descriptors.
const MOST_KEPT_GROUPS: usize = 4;

/// What the child of one fork takes over. It keeps all that it names alive.
pub struct Plan<O: Os> {
    sockets: Planned,
    /// One for each of those.
    stakes: Vec<Stake<O>>,
    sets: Vec<SetPlan>,
    listeners: BTreeMap<RawFd, Arc<Listener<O>>>,
}

struct SetPlan {
    name: u32,
    numbers: Vec<RawFd>,
    is_exposed: bool,
    others: Vec<(RawFd, u64)>,
}

/// Call before the fork, and [`finish`] in the parent afterwards.
pub fn prepare<O: Os>(process: &Process<O>) -> Plan<O> {
    process.context().note_fork(true);
    let sets = process.sets();
    sets.iter().for_each(|set| set.note_fork());
    let (ids, mut listening, mut kept_groups) =
        (Vec::from_iter(process.ids()), Vec::new(), Vec::new());
    let mut group = NewGroup::new(ids.len());
    let planned = ids.into_iter().filter_map(|id| {
        let kept = process.with_kept_plan(id, |kept| renew(kept, &mut kept_groups));
        let KeptPlan { plan, stake } =
            kept.or_else(|| plan_socket(process, id, &mut group, &mut listening))?;
        Some(((id, Some(plan)), stake))
    });
    let (sockets, stakes): (Vec<_>, _) = planned.unzip();
    let sockets = sockets.into();
    process.keep_planned(&sockets);
    let plan_set = |set: &Arc<Set<O>>| {
        let (name, numbers, others) = (set.name(), set.descriptors(), set.others());
        SetPlan { name, numbers, is_exposed: set.is_exposed(), others }
    };
    let table = process.table();
    let listeners = table.numbers().filter(|fd| table.is_listener(*fd));
    let listeners = listeners.filter_map(|fd| Some((fd, table.rsocket_listener(fd)?))).collect();
    process.context().resources().drop_shared_links();
    process.context().resources().mailbox().begin_fork();
    Plan { sockets, stakes, sets: sets.iter().map(plan_set).collect(), listeners }
}

/// Counts one more child of an earlier fork's plan, unless that would keep too many groups.
fn renew<O: Os>(kept: &KeptPlan<O>, groups: &mut Vec<*const ForkGroup<O>>) -> Option<KeptPlan<O>> {
    let group = Arc::as_ptr(kept.stake.group()?);
    if !groups.contains(&group) && groups.len() < MOST_KEPT_GROUPS {
        groups.push(group);
    }
    groups.contains(&group).then(|| for_child(kept))
}

fn for_child<O: Os>(KeptPlan { plan, stake }: &KeptPlan<O>) -> KeptPlan<O> {
    KeptPlan { plan: Arc::clone(plan), stake: stake.for_child(&plan.socket) }
}

fn plan_socket<O: Os>(
    process: &Process<O>,
    id: SocketId,
    group: &mut NewGroup<O>,
    listening: &mut Vec<(u32, RawFd)>,
) -> Option<KeptPlan<O>> {
    let mut conn = lock_for_fork(process, id)?;
    // A listener left with the idle relative would swallow the busy one's offer.
    conn.socket().promoter().interrupt();
    // A child of vfork lacks the new group's descriptors, so it could not take a relative's lane.
    if process.context().is_vforking() && !conn.socket().sharing().is_shared() {
        conn.socket().lending().lend(Some(process.context().process_id()), false);
    }
    share(&mut conn, group, listening);
    let stake = conn.socket().sharing().stake_for_forks();
    let kept = KeptPlan { plan: SocketPlan::of(&mut conn), stake };
    let childs = for_child(&kept);
    if !conn.socket().has_private_lane() && !conn.socket().lending().is_relayed() {
        conn.keep_plan(kept);
    }
    Some(childs)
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
    child.context().inherit_service(proof, parent.context());
    let (numbers, mut forked) =
        (numbers_of(parent), Child::new(proof, child.context().resources()));
    let afterwards = OnceCell::new();
    let plan = plan.unwrap_or_else(|| afterwards.get_or_init(|| plan_afterwards(parent, &numbers)));
    let Plan { sockets: planned, stakes, .. } = plan;
    let sockets = take_stakes(&mut forked, (planned, stakes), &numbers);
    let named: usize = sockets.iter().map(|socket| 1 + socket.aliases.len()).sum();
    // The others were made during the fork. The parent has lent them, and we leave them to the kernel.
    let is_planned = |id: &SocketId| planned.binary_search_by_key(id, |it| it.0).is_ok();
    if afterwards.get().is_none()
        && named < numbers.len()
        && !numbers.iter().all(|(id, _)| is_planned(id))
    {
        forked.leave_rolls();
    }
    let sets = adopt_sets(&child, parent, plan);
    child.inherit(Heritage { planned: Arc::clone(planned), sockets, sets });
    adopt_listeners(proof, &child, parent, plan);
    drop(forked);
    O::close_uninherited(proof);
    child
}

/// The numbers of the parent's sockets, in the order of their ids.
fn numbers_of<O: Os>(parent: &Process<O>) -> Vec<(SocketId, RawFd)> {
    let table = parent.table();
    let mut numbers =
        Vec::from_iter(table.numbers().filter_map(|fd| Some((table.socket(fd)?, fd))));
    numbers.sort_unstable();
    numbers
}

fn plan_afterwards<O: Os>(parent: &Process<O>, numbers: &[(SocketId, RawFd)]) -> Plan<O> {
    let ids = numbers.chunk_by(|one, other| one.0 == other.0).map(|same| same[0].0);
    let planned = ids.filter_map(|id| match parent.inspect(id) {
        // A young socket has no lane to lose, and is left to the kernel.
        Some(None) => None,
        Some(Some(KeptPlan { plan, stake })) => Some(((id, Some(plan)), stake)),
        None => Some(((id, None), Stake::default())),
    });
    let (sockets, stakes): (Vec<_>, _) = planned.unzip();
    Plan { sockets: sockets.into(), stakes, sets: Vec::new(), listeners: BTreeMap::new() }
}

fn take_stakes<O: Os>(
    forked: &mut Child<'_, O>,
    (planned, stakes): (&Planned, &[Stake<O>]),
    mut numbers: &[(SocketId, RawFd)],
) -> Vec<Inherited<O>> {
    let mut sockets = Vec::with_capacity(planned.len());
    for (at, ((id, plan), parents)) in planned.iter().zip(stakes).enumerate() {
        let snapshot = plan.as_ref().map(|plan| &plan.socket);
        numbers = &numbers[numbers.iter().take_while(|(other, _)| other < id).count()..];
        let own = numbers.iter().take_while(|(other, _)| other == id).map(|(_, fd)| *fd);
        let mut own = own.filter(|fd| snapshot.is_none_or(|it| it.is_named_by::<O>(*fd)));
        let stake = forked.stake(parents);
        match (own.next(), snapshot) {
            (Some(fd), _) => sockets.push(Inherited { at, fd, aliases: own.collect(), stake }),
            (None, Some(snapshot)) => stake.decline(snapshot),
            (None, None) => {}
        }
    }
    sockets
}

fn adopt_listeners<O: Os>(
    proof: &O::Forked,
    child: &Process<O>,
    parent: &Process<O>,
    plan: &Plan<O>,
) {
    let mut listeners = BTreeMap::new();
    for fd in parent.table().numbers().filter(|fd| parent.table().is_listener(*fd)) {
        let listener = plan.listeners.get(&fd).map(|old| {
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
