//! epoll_ctl, and the other ways in which a set changes.

use std::os::fd::RawFd;

use libc::epoll_event;
use rsrust_os::{Errno, Os, Result};
use rsrust_registry::{Control, Entry, Guard, Locked, Owner, Registry, Set, SocketIds};
use rsrust_socket::timed;
use rsrust_status::Reason;

/// `real` makes the program's call. Nothing is done, and `None` returned, for a set that we did not
/// see being made.
#[inline]
pub fn control<O: Os>(
    registry: &Registry<O>,
    call: Control,
    real: impl Fn() -> Result<usize>,
) -> Option<Result<usize>> {
    registry.settle();
    let conn = match registry.table().socket(call.fd).and_then(|id| registry.find(id)) {
        Some(Locked::Young(mut young)) => match young.control(registry.table(), call, &real) {
            None => None,
            done => return done,
        },
        Some(Locked::Mature(mut conn)) => {
            let (socket, members) = conn.parts();
            if members.defer(socket, call) {
                return Some(Ok(0));
            }
            Some(conn)
        }
        None => None,
    };
    let alone = |mut conn: Guard<'_, O>| {
        let (socket, members) = conn.parts();
        members.control_alone(socket, call, &real)
    };
    O::on_spare_stack(|| {
        let apply = || conn.and_then(alone).or_else(|| change(registry, call, &real));
        timed(registry.context(), registry.context().is_observing(), apply)
    })
}

#[inline(never)]
fn change<O: Os>(
    registry: &Registry<O>,
    Control { set, fd, event, .. }: Control,
    real: impl Fn() -> Result<usize>,
) -> Option<Result<usize>> {
    let (table, set) = (registry.table(), registry.table().epoll(set)?);
    // A member whose deletion was deferred still has its data in the kernel's set.
    if let Some(owner) = event.and_then(|event| set.owner(event.u64)) {
        registry.with(owner, |conn| conn.each_in(&set, |it| _ = it.catch_up()));
    }
    table.is_epoll(fd).then(|| table.epoll(fd).inspect(|inner| expose(registry, inner)));
    let Some(mut conn) = table.socket(fd).and_then(|id| registry.claim(id)) else {
        return Some(change_other(registry, &set, fd, event, real));
    };
    let (socket, members) = conn.parts();
    let (mut outcome, mut ambiguous) = members.control(socket, (&set, fd), event, &real);
    let (id, is_shared) = (socket.id(), socket.sharing().is_shared());
    drop(conn);
    // A relative that has just started a relay has moved the entry to a socket that we must now get.
    if outcome == Err(Errno::NOENT)
        && is_shared
        && let Some(mut conn) = registry.claim(id)
    {
        let (socket, members) = conn.parts();
        (outcome, ambiguous) = members.control(socket, (&set, fd), event, &real);
    }
    pin(registry, &ambiguous);
    Some(outcome)
}

/// Events that cannot be told apart cannot be corrected, so the kernel must be right alone.
fn pin<O: Os>(registry: &Registry<O>, ambiguous: &SocketIds) {
    for mut conn in ambiguous.iter().filter_map(|id| registry.lock(*id)) {
        let (socket, members) = conn.parts();
        socket.pin(Reason::Unsupported);
        members.restore(socket);
    }
}

fn change_other<O: Os>(
    registry: &Registry<O>,
    set: &Set<O>,
    fd: RawFd,
    event: Option<epoll_event>,
    real: impl FnOnce() -> Result<usize>,
) -> Result<usize> {
    let name = |event: epoll_event| name_other(registry, set, fd, event.u64);
    // If that is a socket's data, it must be known before the kernel can report it.
    let named = event.filter(|event| set.owner(event.u64).is_some()).map(name);
    real().inspect(|_| match event {
        Some(event) => named.unwrap_or_else(|| name(event)),
        None => set.unname_other(fd),
    })
}

/// The data of other files is followed so that their events are never taken for a socket's.
pub fn name_other<O: Os>(registry: &Registry<O>, set: &Set<O>, fd: RawFd, data: u64) {
    set.unname_other(fd);
    if !registry.table().is_tracked(fd) {
        registry.table().insert(fd, Entry::Watched);
    }
    pin(registry, &set.name_entry(data, Owner::Other(fd)));
}

/// A file that is no socket of ours is being closed.
pub fn forget_other<O: Os>(registry: &Registry<O>, fd: RawFd) {
    registry.sets().iter().for_each(|set| set.unname_other(fd));
}

/// The set is waited on from outside, so from now on the kernel must always know when it is ready.
pub fn expose<O: Os>(registry: &Registry<O>, set: &Set<O>) {
    registry.settle();
    if set.expose() {
        reconsider_all(registry, set);
    }
}

#[cold]
pub(super) fn reconsider_all<O: Os>(registry: &Registry<O>, set: &Set<O>) {
    O::on_spare_stack(|| {
        for mut conn in set.members().into_iter().filter_map(|id| registry.claim_if_mature(id)) {
            conn.each_in(set, |it| {
                if it.catch_up() {
                    it.reconsider();
                }
            });
        }
    })
}

/// One of the set's descriptors is being closed.
pub fn close<O: Os>(registry: &Registry<O>, set: &Set<O>, fd: RawFd) {
    registry.settle();
    if set.is_forked() {
        for mut conn in set.members().into_iter().filter_map(|id| registry.lock_if_mature(id)) {
            conn.each_in(set, |it| it.restore());
        }
    }
    if set.drop_descriptor(fd) {
        for mut conn in set.members().into_iter().filter_map(|id| registry.lock_if_mature(id)) {
            conn.each_in(set, |it| it.leave());
        }
    }
}
