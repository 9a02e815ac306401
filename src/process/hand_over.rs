//! Sockets that are about to be used in ways that we do not see.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use rsrust_lanes::timers::{OWNER_PATIENCE, SLEEPER_PATIENCE};
use rsrust_os::time::MILLISECOND;
use rsrust_os::{Errno, Os};
use rsrust_readiness::epoll;
use rsrust_registry::{Guard, service};
use rsrust_socket::SocketId;
use rsrust_status::Reason;

use crate::{Process, relay};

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
        let groups = process.each().filter_map(|mut conn| conn.socket().sharing().group().cloned());
        let mut groups: Vec<_> = groups.collect();
        groups.dedup_by(|one, other| Arc::ptr_eq(one, other));
        process.ids().for_each(|id| leave(process, id, reason));
        service::stop(process, reason);
        let doorbells: Vec<_> = groups.iter().filter_map(|group| group.doorbell()).collect();
        process.sets().iter().for_each(|set| set.silence(&doorbells));
        context.disown_inherited_boards();
        context.stand_down(reason);
    }
}

fn leave<O: Os>(process: &Process<O>, id: SocketId, reason: Reason) {
    detach(process, id, reason);
    socket(process, id, reason);
}

/// Gives up what this process shares with relatives for a socket that it goes on holding. They may
/// have a lane again once it has let go.
pub(crate) fn detach<O: Os>(process: &Process<O>, id: SocketId, reason: Reason) {
    // Another thread may end the loan between two of these steps, and then they must be repeated.
    while let Some(mut conn) = process.claim_if_mature(id)
        && conn.socket().sharing().is_shared()
    {
        conn.socket().lending().lend_to_self();
        drop(conn);
        if let Some(conn) = stop_lane(process, id, reason) {
            relay_backlog(process, conn, reason);
        }
        process.with_claimed(id, |socket| socket.sharing().detach());
    }
}

/// Claims the connection once its lane, if any, is one that the caller can end. Verbs work only in
/// the process that opened them, which a child of vfork is not.
pub(crate) fn claim_wholly<O: Os>(process: &Process<O>, id: SocketId) -> Option<Guard<'_, O>> {
    let mut conn = process.claim(id)?;
    let borrowed = conn.socket().has_private_lane() && process.context().in_borrowed_memory();
    let mut conn = process.await_lane(conn, OWNER_PATIENCE, borrowed)?;
    // A relative that was stopped as it started a relay has the unread bytes, and will pass them on.
    while conn.socket().sharing().awaits_lane(borrowed) && conn.socket().sharing().awaits_relay() {
        conn = process.await_lane(conn, OWNER_PATIENCE, borrowed)?;
    }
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
    let fd = socket.fd();
    if process.context().in_memory_that_we_lent() && !socket.sharing().is_named_by(fd) {
        return None;
    }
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
    let (id, deadline) = (conn.socket().id(), O::after(SLEEPER_PATIENCE));
    loop {
        let socket = conn.socket();
        socket.refresh();
        // A reader that has been woken but has not run yet would fall asleep again, on the wrong socket.
        // A relative whose exec is about to fail would come back to find no stand-in.
        let is_early = O::until(deadline) > 0
            && socket.has_lane()
            && (socket.waiting().has_sleeping_reader() || socket.sharing().has_leaving_relative());
        if !socket.has_lane() {
            break;
        } else if !is_early && !socket.awaits_relative() {
            match relay::start(&mut conn, process.context().in_borrowed_memory()) {
                Ok(stand_in) => {
                    conn.socket().expose_error();
                    drop(conn);
                    return relay::await_listener::<O>(stand_in.as_raw_fd());
                }
                Err(Errno::RESTART) => {}
                Err(_) => break conn.socket().reset(reason),
            }
        }
        drop(conn);
        O::nap(MILLISECOND);
        let Some(again) = claim_wholly(process, id) else { return };
        conn = again;
    }
    conn.socket().expose_error();
}
