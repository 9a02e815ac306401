//! Starting other programs, which inherit every socket that is not marked close-on-exec.
//!
//! Such a socket is *lent*: it stays on TCP until that program has let go of it.

use rsrust_os::Os;
use rsrust_readiness::{Locked, service};
use rsrust_socket::SocketId;
use rsrust_status::Reason;

use crate::{Process, exit, hand_over};

/// This process is about to become another program.
pub fn before_exec<O: Os>(process: &Process<O>) {
    let borrowed = process.context().in_borrowed_memory();
    if !borrowed {
        process.context().note_exec();
    }
    lend(process, &mut || Some(O::process_id()), false);
    if borrowed {
        process.context().note_vfork_end();
    } else {
        exit::depart(process, false);
    }
}

/// A thread that is asleep on a socket would not count itself again, and a relative could take
/// itself for the last holder.
pub fn after_failed_exec<O: Os>(process: &Process<O>) {
    if process.context().is_active() && !process.context().in_borrowed_memory() {
        process.each().for_each(|mut conn| conn.socket().sharing().rejoin());
    }
}

/// The sockets lent to a child that libc is starting.
#[must_use]
pub struct Spawn(Vec<SocketId>);

pub fn before_spawn<O: Os>(process: &Process<O>) -> Spawn {
    let mut first = None;
    let mut next_id = || *first.get_or_insert_with(|| O::latest_process().map(|latest| latest + 1));
    Spawn(lend(process, &mut next_id, true))
}

/// The child exists now, if it ever will.
pub fn after_spawn<O: Os>(process: &Process<O>, Spawn(lent): Spawn) {
    for id in lent {
        process.with(id, |conn| conn.socket().lending().note_started());
    }
}

fn lend<O: Os>(
    process: &Process<O>,
    first_borrower: &mut dyn FnMut() -> Option<i32>,
    starting: bool,
) -> Vec<SocketId> {
    let lent: Vec<_> =
        process.ids().filter(|id| process.find(*id).is_some_and(is_inherited)).collect();
    for id in &lent {
        process.with(*id, |conn| {
            conn.socket().lending().lend(first_borrower(), starting);
            // All at once, so that the peers' delays do not add up.
            if conn.socket().has_private_lane() && !process.context().in_borrowed_memory() {
                conn.socket().retire(Reason::Exec);
            }
        });
    }
    for conn in lent.iter().filter_map(|id| hand_over::stop_lane(process, *id, Reason::Exec)) {
        hand_over::relay_backlog(process, conn, Reason::Exec);
    }
    lent
}

fn is_inherited<O: Os>(conn: Locked<'_, O>) -> bool {
    let stays_open = |fd| O::is_close_on_exec(fd) == Ok(false);
    match conn {
        Locked::Young(mut young) => stays_open(young.socket().fd()),
        Locked::Mature(mut conn) => {
            let (numbers, sharing) = (conn.descriptors(), conn.socket().sharing());
            numbers.into_iter().any(|fd| stays_open(fd) && sharing.is_named_by(fd))
        }
    }
}

/// The parent will exit inside libc, too late to hand its RDMA lanes on.
pub fn before_daemon<O: Os>(process: &Process<O>) {
    service::stop(process, Reason::Shared);
}
