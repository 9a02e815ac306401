//! Sockets that are about to be used in ways that we do not see.

use std::os::fd::RawFd;

use rsrust_os::time::{MILLISECOND, Nanos, SECOND};
use rsrust_os::{Errno, Os};
use rsrust_readiness::{Guard, epoll, service};
use rsrust_socket::SocketId;
use rsrust_status::Reason;

use crate::{Process, relay};

/// How long we wait for a relative to let go of its lane, when nothing can go on without it.
const OWNER_PATIENCE: Nanos = 15 * SECOND;
/// How long a sleeping reader gets to wake and take a backlog, before a relay does.
const SLEEPER_PATIENCE: Nanos = 100 * MILLISECOND;

/// Makes the kernel's socket tell the whole truth from now on, or puts one in its place that does.
pub fn socket<O: Os>(process: &Process<O>, id: SocketId, reason: Reason) {
    if let Some(mut conn) = stop_lane(process, id, reason) {
        // A receiver could not see the copy that is still on its way to another.
        if reason == Reason::Passed && conn.socket().is_pinned() {
            O::note_many_holders(conn.socket().fd());
        }
        conn.socket().pin(reason);
        relay_backlog(process, conn, reason);
    }
}

/// As [`socket`], but a lane may come again, unless unread bytes have needed a relay.
pub fn for_now<O: Os>(process: &Process<O>, id: SocketId, reason: Reason) {
    if stop_lane(process, id, reason).is_some_and(|mut conn| conn.socket().has_lane()) {
        socket(process, id, reason);
    }
}

/// As [`socket`], for a socket or an epoll set.
pub fn descriptor<O: Os>(process: &Process<O>, fd: RawFd, reason: Reason) {
    process.table().socket(fd).inspect(|id| socket(process, *id, reason));
    process.table().epoll(fd).inspect(|set| epoll::expose(process, set));
}

/// The kernel must have every byte that is sent from now on. The program still reads through us.
pub fn sends<O: Os>(process: &Process<O>, id: SocketId, reason: Reason) {
    if let Some(mut conn) = stop_lane(process, id, reason) {
        conn.socket().pin(reason);
    }
}

/// Hands every socket over, and makes no system call of our own again.
pub fn everything<O: Os>(process: &Process<O>, reason: Reason) {
    let context = process.context();
    if context.is_active() && !context.in_borrowed_memory() {
        service::retire_lanes(process, reason);
        process.ids().for_each(|id| leave(process, id, reason));
        service::stop(process, reason);
        let doorbells = process.each().filter_map(|mut conn| conn.socket().sharing().doorbell());
        let mut doorbells: Vec<_> = doorbells.collect();
        doorbells.dedup();
        process.sets().iter().for_each(|set| set.silence(&doorbells));
        context.stand_down(reason);
    }
}

/// Relatives may have a lane again once this process has let go.
fn leave<O: Os>(process: &Process<O>, id: SocketId, reason: Reason) {
    let Some(mut conn) = stop_lane(process, id, reason) else { return };
    if conn.socket().sharing().has_relatives() {
        conn.socket().lending().lend(Some(O::process_id()), false);
    } else {
        conn.socket().pin(reason);
    }
    relay_backlog(process, conn, reason);
    process.with(id, |conn| conn.socket().depart());
}

/// Claims the connection once its lane, if any, is one that the caller can end. Verbs work only in
/// the process that opened them, which a child of vfork is not.
pub(crate) fn claim_wholly<O: Os>(process: &Process<O>, id: SocketId) -> Option<Guard<'_, O>> {
    let mut conn = process.claim(id)?;
    let borrowed = conn.socket().has_private_lane() && process.context().in_borrowed_memory();
    let mut conn = process.await_lane(conn, OWNER_PATIENCE, borrowed)?;
    if conn.socket().sharing().awaits_lane(borrowed) {
        conn.socket().reset(Reason::Shared);
    }
    Some(conn)
}

/// Only a backlog can be left.
pub(crate) fn stop_lane<O: Os>(
    process: &Process<O>,
    id: SocketId,
    reason: Reason,
) -> Option<Guard<'_, O>> {
    let mut conn = claim_wholly(process, id)?;
    let (socket, members) = conn.parts();
    socket.stop(reason);
    members.restore(socket);
    Some(conn)
}

/// The lane must have been stopped, and no new one be able to come.
pub(crate) fn relay_backlog<'a, O: Os>(
    process: &'a Process<O>,
    mut conn: Guard<'a, O>,
    reason: Reason,
) {
    // A reader that has been woken but has not run yet would fall asleep again, on the wrong socket.
    let (id, deadline) = (conn.socket().id(), O::after(SLEEPER_PATIENCE));
    while conn.socket().has_lane()
        && conn.socket().waiting().has_sleeping_reader()
        && O::until(deadline) > 0
    {
        drop(conn);
        O::nap(MILLISECOND);
        let Some(again) = process.claim(id) else { return };
        conn = again;
    }
    conn.socket().refresh();
    let borrowed = process.context().in_borrowed_memory();
    match conn.socket().has_lane().then(|| relay::start(&mut conn, borrowed)) {
        Some(Err(Errno::RESTART)) => {
            drop(conn);
            return process
                .claim(id)
                .into_iter()
                .for_each(|conn| relay_backlog(process, conn, reason));
        }
        Some(Err(_)) => conn.socket().reset(reason),
        _ => {}
    }
    conn.socket().expose_error();
}
