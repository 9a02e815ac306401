//! The end of a process, or of its program.

use rsrust_os::Os;
use rsrust_registry::service;
use rsrust_status::Reason;

use crate::Process;

/// The program may still use its sockets afterwards, as its other threads and last handlers do.
pub fn before_exit<O: Os>(process: &Process<O>) {
    if !process.context().in_borrowed_memory() {
        process.context().note_exec(true);
        depart(process, true);
        process.context().leave_service();
    }
}

/// The kernel is about to close this process's sockets. Unless that is `certain`, an exec may fail.
pub(crate) fn depart<O: Os>(process: &Process<O>, certain: bool) {
    let context = process.context();
    if !context.is_active() {
        return;
    }
    service::retire_lanes(process, Reason::Shared);
    process.leave_heritage();
    for mut conn in process.each_settled() {
        // The stand-in is kept only for holders, so it would be gone by the time we came back.
        if !certain && conn.socket().sharing().has_unmet_relay() {
            process.follow_any_relay(&mut conn);
        }
        let (socket, members) = conn.parts();
        members.restore(socket);
        if socket.sharing().has_relatives() {
            members.depart(socket);
        }
        if certain { socket.close(true) } else { socket.depart() }
    }
    context.resources().mailbox().await_finished();
    if context.settings().has_stock_rules() {
        service::stop(process, if certain { Reason::Shared } else { Reason::Exec });
    }
    context.write_summary();
}
