//! epoll_ctl.

use std::ffi::c_int;
use std::os::fd::RawFd;

use libc::{EPOLL_CTL_DEL, epoll_event};
use rsrust_status::Reason;

use super::Membership;
use crate::sockets::descriptors::table;
use crate::sockets::process;
use crate::sys::Result;

/// `real` makes the program's call.
pub fn control(
    set_fd: RawFd,
    operation: c_int,
    fd: RawFd,
    event: epoll_event,
    real: impl FnOnce() -> Result<usize>,
) -> Result<usize> {
    let Some(handle) = table::socket(fd) else {
        table::epoll(fd).inspect(|inner| inner.expose());
        return real();
    };
    let Some(set) = table::epoll(set_fd) else {
        // We did not see this set being made, and cannot tell who waits on it.
        return real().inspect(|_| process::hand_over(handle, Reason::Unsupported));
    };
    let Some(mut conn) = handle.claim() else { return real() };
    // The socket is named before the kernel can report it, and locked until we have caught up.
    let (events, data) = (event.events, event.u64);
    let known = conn.members.iter().position(|member| member.is(&set, fd));
    let renamed =
        operation != EPOLL_CTL_DEL && known.is_none_or(|at| conn.members[at].data() != data);
    let named = if renamed { set.name(data, handle) } else { Ok(()) };
    let outcome = real();
    match (outcome, known) {
        (Err(_), _) if renamed => set.unname(data, handle),
        (Err(_), _) => {}
        (Ok(_), Some(at)) if operation == EPOLL_CTL_DEL => conn.remove_member(at),
        (Ok(_), None) if operation == EPOLL_CTL_DEL => {}
        (Ok(_), Some(at)) => conn.modify_member(at, events, data),
        (Ok(_), None) => conn.add_member(Membership::new(set, fd, events, data)),
    }
    // Events that cannot be told apart cannot be corrected, so the kernel must be right alone.
    if let Err(other) = named {
        conn.pin(Reason::Unsupported);
        drop(conn);
        other.and_then(|other| other.with(|conn| conn.pin(Reason::Unsupported)));
    }
    outcome
}
