//! The life of the process: fork, exec, exit, and sockets that pass beyond our sight.

pub mod family;
pub mod fork;
mod locker;
mod relay;

use rsrust_status::Reason;
use rustix::io::FdFlags;

use super::connection::{Connection, Guard, Handle, pool, report};
use super::descriptors::table;
use super::lane::Lane;
use super::rdma;
use crate::runtime;
use crate::sys::{self, Errno, tcp};

/// From now on the socket is used in ways that we do not see. Makes the kernel's socket tell the
/// whole truth, or puts one in its place that does.
pub fn hand_over(handle: Handle, reason: Reason) {
    if let Some(mut conn) = without_link(handle, reason) {
        conn.pin(reason);
        conn.relay_backlog(reason);
    }
}

/// As [`hand_over`], for a socket or an epoll set.
pub fn hand_over_descriptor(fd: i32, reason: Reason) {
    table::socket(fd).inspect(|handle| hand_over(*handle, reason));
    table::epoll(fd).inspect(|set| set.expose());
}

/// The program has room for control data, such as a time stamp, which only the kernel can give.
pub fn hand_over_if_stamped(fd: i32) {
    if table::socket(fd).and_then(Handle::claim).is_some_and(|mut conn| conn.owes_control_data()) {
        hand_over_descriptor(fd, Reason::Unsupported);
    }
}

/// Whether a shell command has this descriptor's number in it, as in `<&5` or `/dev/fd/5`.
pub fn mentions(command: &[u8], fd: i32) -> bool {
    command.split(|byte| !byte.is_ascii_digit()).any(|number| number == fd.to_string().as_bytes())
}

/// The program is about to start another, which inherits every socket not marked close-on-exec.
/// Those stay on TCP until that program has let go of them. `may_read` says, from a descriptor's
/// number, whether it could read there; if so it gets the lane's backlog too.
pub fn lend_inheritable(first_borrower: Option<i32>, may_read: impl Fn(i32) -> bool) {
    let mut first = first_borrower;
    for handle in pool::handles() {
        let inherited = handle.with(|conn| conn.inherited_numbers()).unwrap_or_default();
        if inherited.is_empty() {
            continue;
        }
        let Some(mut conn) = without_link(handle, Reason::Exec) else { continue };
        first = first.or_else(|| sys::process::latest_process().map(|latest| latest + 1));
        conn.abandon_promotion();
        match first {
            Some(first) => drop(conn.common.lent_since.get_or_insert(first)),
            None => conn.pin(Reason::Exec),
        }
        if inherited.into_iter().any(&may_read) {
            conn.relay_backlog(Reason::Exec);
        }
    }
}

pub fn before_exec() {
    if runtime::is_active() {
        lend_inheritable(Some(sys::process::id()), |_| true);
        depart(false);
    }
}

/// The parent will exit inside libc, too late to hand its RDMA lanes on.
pub fn before_daemon() {
    rdma::stop(Reason::Shared);
    pool::each().for_each(|mut conn| conn.spill_link());
}

pub fn before_exit() {
    if runtime::is_active() {
        depart(true);
    }
}

/// A seccomp filter may kill us for any call that the program would not make itself.
pub fn before_seccomp() {
    if runtime::is_active() && !runtime::in_borrowed_memory() {
        pool::handles().for_each(|handle| hand_over(handle, Reason::Seccomp));
        rdma::stop(Reason::Seccomp);
        report::write_summary();
        runtime::stand_down();
    }
}

/// The kernel is about to close this process's sockets, unless an exec fails.
fn depart(certain: bool) {
    if runtime::in_borrowed_memory() {
        return;
    }
    for mut conn in pool::each() {
        if certain && conn.common.stock && !conn.has_relatives() {
            // The bridge must see the end of the stream while it can still pass it on.
            let _ = rustix::net::shutdown(sys::borrow(conn.fd), rustix::net::Shutdown::Write);
        } else if certain && !conn.has_relatives() {
            conn.let_go();
        } else {
            conn.leave_family();
        }
    }
    if runtime::settings().has_stock_rules() {
        rdma::stop(if certain { Reason::Shared } else { Reason::Exec });
    }
    report::write_summary();
}

/// Claims the connection and retires its lane. Only a backlog can be left.
fn without_link(handle: Handle, reason: Reason) -> Option<Guard> {
    let mut conn = handle.claim()?;
    if matches!(conn.lane, Some(Lane::Rdma(_))) && runtime::in_borrowed_memory() {
        // Verbs work only in the process that opened them.
        conn = family::await_release(conn)?;
    }
    conn.retire_now(reason);
    conn.restore_members();
    if matches!(&conn.lane, Some(Lane::Rdma(link)) if !link.is_resolved()) {
        conn.reset(Reason::LinkFailed, Errno::CONNRESET);
    }
    Some(conn)
}

impl Connection {
    fn inherited_numbers(&self) -> Vec<i32> {
        let survives = |fd: &i32| {
            rustix::io::fcntl_getfd(sys::borrow(*fd))
                .is_ok_and(|flags| !flags.contains(FdFlags::CLOEXEC))
                && (self.common.generation == 0 || self.is_named_by(*fd))
        };
        self.descriptors().filter(survives).collect()
    }

    /// A child of vfork can close and reuse numbers without telling us.
    fn is_named_by(&self, fd: i32) -> bool {
        tcp::inode(fd) == Ok(self.common.inode)
    }
}
