//! The service thread, which sets RDMA lanes up and waits on those that the program is not calling on.

use std::sync::Arc;

use rsrust_lanes::timers::PROMPT_SWITCH_CHECK;
use rsrust_lanes::{NextVisit, Task, Worker};
use rsrust_os::Os;
use rsrust_settings::Switch;
use rsrust_status::Reason;

use crate::registry::Registry;

/// Call, with no lock held, after a step that may have given the thread its first work.
#[inline]
pub fn start_if_needed<O: Os>(registry: &Registry<O>) {
    if registry.context().resources().mailbox().needs_thread() {
        O::on_spare_stack(|| start(registry));
    }
}

fn start<O: Os>(registry: &Registry<O>) {
    let Some(shared) = registry.share() else { return };
    let mailbox = registry.context().resources().mailbox();
    if let Err((failure, waiting)) = mailbox.start_thread(move |doorbell| run(&shared, doorbell)) {
        for id in waiting {
            registry.with(id, |conn| conn.socket().promoter().conclude(Err(failure)));
        }
    }
}

/// Retires every lane that needs the thread, and ends it. Verbs objects do not survive a change of
/// credentials, and some calls fail in a process with more than one thread. Busy lanes come back.
pub fn stop<O: Os>(registry: &Registry<O>, reason: Reason) {
    let mailbox = registry.context().resources().mailbox();
    if mailbox.has_started() && !registry.context().in_borrowed_memory() {
        start_if_needed(registry);
        stop_lanes(registry, reason);
        mailbox.await_finished();
        mailbox.end_thread(reason);
    }
}

/// Starts to end them all at once, so that the peers' delays do not add up.
pub fn retire_lanes<O: Os>(registry: &Registry<O>, reason: Reason) {
    for mut conn in registry.each_settled() {
        if conn.socket().has_private_lane() {
            conn.socket().retire(reason);
        }
    }
}

fn stop_lanes<O: Os>(registry: &Registry<O>, reason: Reason) {
    retire_lanes(registry, reason);
    registry.each().for_each(|mut conn| conn.socket().sharing().spill(reason));
}

fn run<O: Os>(registry: &Registry<O>, doorbell: Arc<O::Hidden>) {
    let mut worker = Worker::new(registry.context().resources(), doorbell);
    let mut followed = Switch::ON;
    loop {
        let switch = registry.context().switch(O::now(), PROMPT_SWITCH_CHECK);
        if std::mem::replace(&mut followed, switch) != switch && switch != Switch::ON {
            registry.each_settled().for_each(|mut conn| conn.socket().follow_switch(O::now()));
        }
        for task in worker.work() {
            let (id, outcome) = match task {
                Task::Install(id, candidate) => (id, Ok(candidate)),
                Task::Fail(id, failure) => (id, Err(failure)),
                Task::FetchPassword(id) => {
                    let known = registry.with(id, |conn| conn.socket().promoter().meet_peer());
                    known.flatten().into_iter().for_each(|password| worker.supply(id, password));
                    continue;
                }
                Task::Visit(id) => {
                    worker.visited(id, visit(registry, id));
                    continue;
                }
                Task::RetireAll => {
                    stop_lanes(registry, Reason::Idle);
                    continue;
                }
            };
            registry.with(id, |conn| {
                worker.conclude(id);
                conn.socket().promoter().conclude(outcome);
                conn.socket().waiting().invite();
            });
        }
        if !worker.sleep() {
            return;
        }
    }
}

/// `None` if the program has the connection's lock.
fn visit<O: Os>(registry: &Registry<O>, id: rsrust_socket::SocketId) -> Option<NextVisit> {
    let Some(mut conn) = registry.try_lock(id)? else { return Some(NextVisit::Done) };
    let (socket, members) = conn.parts();
    socket.refresh();
    let watched = members.any_exposed();
    // The lane may leave its link now, whose channel must then have left the epoll sets.
    conn.apply_effects();
    Some(conn.socket().service(O::now(), watched))
}
