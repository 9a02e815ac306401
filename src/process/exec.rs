//! Starting other programs, which inherit every socket that is not marked close-on-exec.
//!
//! Such a socket is *lent*: it stays on TCP until that program has let go of it.

use std::os::fd::RawFd;

use rsrust_os::Os;
use rsrust_readiness::{Connection, service};
use rsrust_socket::SocketId;
use rsrust_status::Reason;

use crate::{Process, exit, hand_over};

/// This process is about to become another program.
pub fn before_exec<O: Os>(process: &Process<O>) {
    let borrowed = process.context().in_borrowed_memory();
    if !borrowed {
        process.context().note_exec();
    }
    lend(process, &mut || Some(O::process_id()), false, &|_| true);
    if !borrowed {
        exit::depart(process, false);
    }
}

/// The sockets lent to a child that libc is starting.
#[must_use]
pub struct Spawn(Vec<SocketId>);

/// `may_read` says, from a descriptor's number, whether the child could read there; if so it gets
/// the lane's backlog too.
pub fn before_spawn<O: Os>(process: &Process<O>, may_read: &dyn Fn(RawFd) -> bool) -> Spawn {
    let mut first = None;
    let mut next_id = || *first.get_or_insert_with(|| O::latest_process().map(|latest| latest + 1));
    Spawn(lend(process, &mut next_id, true, may_read))
}

/// The child exists now, if it ever will.
pub fn after_spawn<O: Os>(process: &Process<O>, Spawn(lent): Spawn) {
    for id in lent {
        process.with(id, |conn| conn.socket().lending().note_started());
    }
}

/// Whether a shell command has this descriptor's number in it, as in `<&5` or `/dev/fd/5`.
pub fn mentions(command: &[u8], fd: RawFd) -> bool {
    command.split(|byte| !byte.is_ascii_digit()).any(|number| number == fd.to_string().as_bytes())
}

fn lend<O: Os>(
    process: &Process<O>,
    first_borrower: &mut dyn FnMut() -> Option<i32>,
    starting: bool,
    may_read: &dyn Fn(RawFd) -> bool,
) -> Vec<SocketId> {
    let numbers = |id| Some((id, process.with(id, inherited_numbers)?));
    let lent: Vec<_> =
        process.ids().filter_map(numbers).filter(|(_, fds)| !fds.is_empty()).collect();
    for (id, _) in &lent {
        process.with(*id, |conn| {
            conn.socket().lending().lend(first_borrower(), starting);
            // All at once, so that the peers' delays do not add up.
            if conn.socket().has_private_lane() && !process.context().in_borrowed_memory() {
                conn.socket().retire(Reason::Exec);
            }
        });
    }
    for (id, fds) in &lent {
        // The standard streams are read by programs that never name them.
        let is_read = fds.iter().any(|fd| *fd == libc::STDIN_FILENO || may_read(*fd));
        if let Some(conn) = hand_over::stop_lane(process, *id, Reason::Exec).filter(|_| is_read) {
            hand_over::relay_backlog(process, conn, Reason::Exec);
        }
    }
    lent.into_iter().map(|(id, _)| id).collect()
}

fn inherited_numbers<O: Os>(conn: &mut Connection<O>) -> Vec<RawFd> {
    let mut numbers = conn.descriptors();
    let sharing = conn.socket().sharing();
    numbers.retain(|fd| O::is_close_on_exec(*fd) == Ok(false) && sharing.is_named_by(*fd));
    numbers
}

/// The parent will exit inside libc, too late to hand its RDMA lanes on.
pub fn before_daemon<O: Os>(process: &Process<O>) {
    service::stop(process, Reason::Shared);
}
