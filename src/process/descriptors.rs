//! What each descriptor number means to us, and how that follows socket, dup and close.

use std::ops::RangeInclusive;
use std::os::fd::RawFd;
use std::sync::Arc;

use rsrust_lanes::rsocket::Listener;
use rsrust_os::Os;
use rsrust_readiness::{blocking, epoll};
use rsrust_registry::{Entry, Guard, Locked, service};
use rsrust_socket::SocketId;
use rsrust_status::Reason;

use crate::{Process, exec, hand_over, privileges};

/// Whether libc reads or writes this number without passing our hooks.
pub type IsUnseen = fn(RawFd) -> bool;

/// `fd` is a new TCP socket. One that is not tracked is simply the kernel's. Needs little stack.
#[inline]
pub fn add_socket<O: Os>(process: &Process<O>, fd: RawFd, is_unseen: IsUnseen) -> Option<SocketId> {
    if process.table().is_tracked(fd) {
        forget(process, fd);
    }
    let mut young = (!O::is_short_of_memory()).then(|| process.add(fd))??;
    let (id, is_unseen) = (young.socket().id(), is_unseen(fd));
    if is_unseen || process.context().is_forking() {
        return O::on_spare_stack(|| add_mature(process, young.mature()?, is_unseen));
    }
    let is_tracked = process.table().insert_young(fd, id);
    if !is_tracked {
        young.close();
    }
    is_tracked.then_some(id)
}

fn add_mature<O: Os>(
    process: &Process<O>,
    mut conn: Guard<'_, O>,
    is_unseen: bool,
) -> Option<SocketId> {
    let (fd, id) = (conn.socket().fd(), conn.socket().id());
    if is_unseen {
        conn.socket().pin(Reason::Stdio);
    } else {
        // Too late for the fork's own list, but its child may have the socket all the same. One that
        // exists already has a copy of memory in which the program has yet to hear of the socket.
        conn.socket().lending().lend(O::latest_process().map(|latest| latest + 1), false);
    }
    if !process.table().insert(fd, Entry::Socket(id)) {
        conn.drop_descriptor(fd);
        return None;
    }
    Some(id)
}

pub fn add_listener<O: Os>(process: &Process<O>, fd: RawFd) {
    if !process.table().is_listener(fd) {
        let watched_as = watched_as(process, fd);
        forget(process, fd);
        process.context().add_listener(fd);
        let listener = Listener::open(fd, process.context().resources()).map(Arc::new);
        listener.iter().for_each(|it| it.serve(|| service::start_if_needed(process)));
        process.table().insert(fd, Entry::Listener(listener));
        watched_as.into_iter().for_each(|(set, data)| epoll::name_other(process, &set, fd, data));
    }
}

/// The epoll sets that hold `fd`, each with its data there.
fn watched_as<O: Os>(process: &Process<O>, fd: RawFd) -> Vec<(Arc<rsrust_registry::Set<O>>, u64)> {
    let sets = if process.table().is_tracked(fd) { process.sets() } else { Vec::new() };
    let socket = process.table().socket(fd);
    sets.into_iter().filter_map(|set| set.data_of(fd, socket).map(|data| (set, data))).collect()
}

pub fn add_epoll<O: Os>(process: &Process<O>, fd: RawFd) {
    forget(process, fd);
    if !O::is_short_of_memory() {
        process.table().insert(fd, Entry::Epoll(process.add_set(fd, None)));
    } else if !process.context().in_borrowed_memory() {
        // Waits close idle links, and those on this set will not be seen.
        process.context().resources().close_links();
    }
}

/// Call before `fd` is closed or replaced, while it still names its file. Needs little stack.
#[inline]
pub fn release<O: Os>(process: &Process<O>, fd: RawFd) {
    let (table, context) = (process.table(), process.context());
    let young = table.young_socket(fd).and_then(|id| process.find_young(id));
    // After a vfork that we did not see, the parent would merely keep this socket on TCP.
    if let Some(mut young) = young.filter(|_| !context.in_memory_that_we_lent()) {
        table.remove_young(fd, young.socket().id());
        young.close();
    } else if table.is_tracked(fd) && !context.in_borrowed_memory() {
        let_go(process, fd);
        privileges::review_if_due(process);
    }
}

pub fn release_range<O: Os>(process: &Process<O>, range: RangeInclusive<RawFd>) {
    if !process.context().in_borrowed_memory() {
        process
            .table()
            .numbers()
            .filter(|fd| range.contains(fd))
            .for_each(|fd| let_go(process, fd));
        privileges::review_if_due(process);
    }
}

#[inline(never)]
fn let_go<O: Os>(process: &Process<O>, fd: RawFd) {
    O::on_spare_stack(|| {
        blocking::before_close(process, fd);
        let conn = process.table().mature_socket(fd).and_then(|id| process.lock_if_mature(id));
        if let Some(mut conn) = conn {
            if conn.socket().has_lane() || conn.socket().sharing().is_shared() {
                process.table().note_closing(fd);
            } else {
                process.table().remove(fd);
            }
            conn.drop_descriptor(fd);
        } else {
            forget(process, fd);
        }
    });
}

/// `fd` no longer means what we recorded, if anything.
#[inline(never)]
pub fn forget<O: Os>(process: &Process<O>, fd: RawFd) {
    O::on_spare_stack(|| match process.table().remove(fd) {
        None => {}
        Some(Entry::Socket(id)) => match process.find(id) {
            Some(Locked::Young(young)) => young.close(),
            Some(Locked::Mature(mut conn)) => conn.drop_descriptor(fd),
            None => {}
        },
        Some(other) => {
            if let Entry::Epoll(set) = other {
                epoll::close(process, &set, fd);
            }
            epoll::forget_other(process, fd);
        }
    });
}

/// Call before `source` is duplicated. `target` is the number asked for, if any.
pub fn before_dup<O: Os>(
    process: &Process<O>,
    source: RawFd,
    target: Option<RawFd>,
    is_unseen: IsUnseen,
) {
    if process.table().affects_waits(source) && process.context().in_borrowed_memory() {
        // We cannot record the new number, and its only use is after an exec.
        exec::before_copy_for_exec(process, source);
    } else if let Some(id) =
        process.table().socket(source).filter(|_| target.is_some_and(is_unseen))
    {
        hand_over::socket(process, id, Reason::Stdio);
    }
    target.into_iter().for_each(|target| release(process, target));
}

pub fn after_dup<O: Os>(process: &Process<O>, source: RawFd, target: RawFd, is_unseen: IsUnseen) {
    if process.context().in_borrowed_memory() {
        return;
    }
    forget(process, target);
    let Some(entry) = process.table().get(source) else { return };
    if let Entry::Socket(id) = entry
        && process.with(id, |conn| conn.add_copy(source, target)).is_none()
    {
        return;
    }
    let is_tracked = process.table().insert(target, entry.clone());
    match entry {
        Entry::Socket(id) => {
            if !is_tracked || is_unseen(target) {
                let reason = if is_tracked { Reason::Stdio } else { Reason::Descriptors };
                hand_over::socket(process, id, reason);
            }
        }
        Entry::Epoll(set) if is_tracked => set.add_descriptor(target),
        Entry::Epoll(set) => epoll::expose(process, &set),
        Entry::Listener(_) | Entry::Watched => {}
    }
}

/// The program ran out of descriptors: give ours back. Returns whether trying again may help.
pub fn shed<O: Os>(process: &Process<O>) -> bool {
    let before = O::hidden_count();
    if before > 0 {
        process.each().for_each(|mut conn| conn.socket().shed());
        if !process.context().in_borrowed_memory() {
            process.context().resources().close_links();
        }
        // That would reset connections with stock peers.
        if !process.context().settings().has_stock_rules() {
            service::stop(process, Reason::Descriptors);
        }
    }
    O::hidden_count() < before
}
