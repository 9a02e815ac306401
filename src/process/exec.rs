//! Starting other programs, which inherit every socket that is not marked close-on-exec.
//!
//! Such a socket is *lent*: it stays on TCP until that program has let go of it.

use std::collections::BTreeSet;
use std::os::fd::RawFd;

use rsrust_os::Os;
use rsrust_readiness::epoll;
use rsrust_registry::{Locked, service};
use rsrust_socket::{Lending, SocketId};
use rsrust_status::Reason;

use crate::{Process, exit, hand_over};

/// This process is about to become another program.
pub fn before_exec<O: Os>(process: &Process<O>) {
    let borrowed = process.context().in_borrowed_memory();
    if !borrowed {
        process.context().note_exec(true);
    }
    lend(process, &inherited(process, false), |lending| lending.lend_to_self());
    if !borrowed {
        exit::depart(process, false);
    }
}

/// A child of vfork is about to copy `fd` to a number that we cannot record.
pub(crate) fn before_copy_for_exec<O: Os>(process: &Process<O>, fd: RawFd) {
    let is_it = |id: &SocketId| process.with(*id, |conn| conn.socket().sharing().is_named_by(fd));
    if let Some(id) = process.table().socket(fd).filter(|id| is_it(id) == Some(true)) {
        lend(process, &[id], |lending| lending.lend_to_self());
    }
    process.table().epoll(fd).inspect(|set| epoll::expose(process, set));
}

/// The file actions of a spawn will copy `fd`.
pub fn before_copy_for_spawn<O: Os>(process: &Process<O>, fd: RawFd) {
    if let Some(id) = process.table().socket(fd) {
        process.with(id, |conn| conn.socket().lending().note_named_for_spawn());
    }
    process.table().epoll(fd).inspect(|set| epoll::expose(process, set));
}

/// A thread that is asleep on a socket would not count itself again, and a relative could take
/// itself for the last holder.
pub fn after_failed_exec<O: Os>(process: &Process<O>) {
    if process.context().is_active() && !process.context().in_borrowed_memory() {
        let mut groups = Vec::new();
        for mut conn in process.each() {
            let (socket, members) = conn.parts();
            socket.sharing().rejoin();
            members.come_back(socket);
            groups.extend(socket.sharing().group().cloned());
        }
        for group in groups {
            group.set_leaving(false);
        }
        process.context().note_exec(false);
    }
}

/// The sockets lent to a child that libc is starting.
#[must_use]
pub struct Spawn(Vec<SocketId>);

pub fn before_spawn<O: Os>(process: &Process<O>) -> Spawn {
    let lent = inherited(process, true);
    if !lent.is_empty() {
        let first = O::latest_process().map(|latest| latest + 1);
        lend(process, &lent, |lending| lending.lend(first, true));
    }
    Spawn(lent)
}

/// The child exists now, if it ever will.
pub fn after_spawn<O: Os>(process: &Process<O>, Spawn(lent): Spawn) {
    for id in lent {
        process.with(id, |conn| conn.socket().lending().note_started());
    }
}

/// `begin` records the loan of each socket.
fn lend<O: Os>(process: &Process<O>, lent: &[SocketId], begin: impl Fn(&mut Lending<'_, O>)) {
    for id in lent {
        process.with(*id, |conn| {
            begin(&mut conn.socket().lending());
            // All at once, so that the peers' delays do not add up.
            if conn.socket().has_private_lane() && !process.context().in_borrowed_memory() {
                conn.socket().retire(Reason::Exec);
            }
        });
    }
    for conn in lent.iter().filter_map(|id| hand_over::stop_lane(process, *id, Reason::Exec)) {
        hand_over::relay_backlog(process, conn, Reason::Exec);
    }
}

fn inherited<O: Os>(process: &Process<O>, is_spawn: bool) -> Vec<SocketId> {
    let is_inherited = |id: &_| process.find(*id).is_some_and(|conn| is_inherited(conn, is_spawn));
    if is_spawn {
        return process.ids().filter(is_inherited).collect();
    }
    // The table spares us the connections that are about to be closed anyway.
    let (table, stays_open) = (process.table(), |fd: &_| O::is_close_on_exec(*fd) == Ok(false));
    let open = table.numbers().filter(stays_open).filter_map(|fd| table.socket(fd));
    BTreeSet::from_iter(open).into_iter().filter(is_inherited).collect()
}

fn is_inherited<O: Os>(conn: Locked<'_, O>, is_spawn: bool) -> bool {
    let stays_open = |fd| O::is_close_on_exec(fd) == Ok(false);
    match conn {
        Locked::Young(mut young) => stays_open(young.socket().fd()),
        Locked::Mature(mut conn) => {
            if is_spawn && conn.socket().lending().is_named_for_spawn() {
                return true;
            }
            let (numbers, sharing) = (conn.descriptors(), conn.socket().sharing());
            numbers.into_iter().any(|fd| stays_open(fd) && sharing.is_named_by(fd))
        }
    }
}

/// The parent will exit inside libc, too late to hand its RDMA lanes on.
pub fn before_daemon<O: Os>(process: &Process<O>) {
    service::stop(process, Reason::Shared);
}
