//! epoll_ctl.

use std::ffi::c_int;
use std::os::fd::RawFd;

use libc::{EPOLL_CTL_DEL, epoll_event};
use rsrust_status::Reason;

use super::Membership;
use crate::sockets::connection::Connection;
use crate::sockets::descriptors::table;
use crate::sockets::process;
use crate::sys::Result;

/// `real` makes the program's call. There is no `event` for a deletion, or if it was null.
pub fn control(
    set_fd: RawFd,
    operation: c_int,
    fd: RawFd,
    event: Option<epoll_event>,
    real: impl FnOnce() -> Result<usize>,
) -> Result<usize> {
    let handle = table::socket(fd);
    let defer = |conn: &mut Connection| conn.defer_control(set_fd, operation, fd, event);
    if handle.and_then(|handle| handle.with(defer)) == Some(true) {
        return Ok(0);
    }
    let set = table::epoll(set_fd);
    // A member whose deletion was deferred still has its data in the kernel's set.
    if let Some(owner) = set.as_ref().zip(event).and_then(|(set, event)| set.owner(event.u64)) {
        owner.with(Connection::catch_up_members);
    }
    let Some(handle) = handle else {
        table::epoll(fd).inspect(|inner| inner.expose());
        return real();
    };
    let Some(set) = set else {
        // We did not see this set being made, and cannot tell who waits on it.
        return real().inspect(|_| process::hand_over(handle, Reason::Unsupported));
    };
    let Some(mut conn) = handle.claim() else { return real() };
    conn.catch_up_members();

    // The socket is named before the kernel can report it, and locked until we have caught up.
    let known = conn.members.iter().position(|member| member.is(&set, fd));
    let new_name = event.map(|event| event.u64);
    let new_name = new_name.filter(|data| known.is_none_or(|at| conn.members[at].data != *data));
    let named = new_name.map_or(Ok(()), |data| set.name(data, handle));
    let outcome = real();
    match (outcome, known, event) {
        (Err(_), ..) => new_name.into_iter().for_each(|data| set.unname(data, handle)),
        (Ok(_), Some(at), _) if operation == EPOLL_CTL_DEL => conn.remove_member(at),
        (Ok(_), Some(at), Some(event)) => conn.modify_member(at, event.events, event.u64),
        (Ok(_), None, Some(event)) => {
            conn.add_member(Membership::new(set, fd, event.events, event.u64));
        }
        (Ok(_), _, None) => {}
    }
    // Events that cannot be told apart cannot be corrected, so the kernel must be right alone.
    if let Err(other) = named {
        conn.pin(Reason::Unsupported);
        drop(conn);
        other.and_then(|other| other.with(|conn| conn.pin(Reason::Unsupported)));
    }
    outcome
}
