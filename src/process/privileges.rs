//! Changes of credentials, namespaces and sandboxes.
//!
//! A process that may come to have less privilege than its relatives keeps a fork group's memory
//! only while it holds every socket in that group. It keeps no link. So it can reach no other
//! connection of theirs, and cannot go on with a peer as the user that it was.

use std::sync::Arc;

use rsrust_os::Os;
use rsrust_registry::service;
use rsrust_socket::{ForkGroup, SocketId};
use rsrust_status::Reason;

use crate::{Process, hand_over};

/// Each costs a look at other processes.
const MOST_LOANS: usize = 8;

/// Call before any change. It may be the last moment at which this process can see who else holds its
/// sockets.
pub fn before_change<O: Os>(process: &Process<O>) {
    service::stop(process, Reason::Credentials);
    if !process.context().in_borrowed_memory() {
        process.context().resources().close_links();
        let is_lent = |id: &_| {
            process.lock_if_mature(*id).is_some_and(|mut conn| conn.socket().lending().is_lent())
        };
        for id in process.ids().filter(is_lent).take(MOST_LOANS) {
            process.end_loan_now(id);
        }
    }
}

/// Call before a change that cannot be undone.
pub fn before_loss<O: Os>(process: &Process<O>) {
    if !process.context().in_borrowed_memory() {
        process.context().disown_inherited_boards();
        for (group, _) in groups(process) {
            group.note_outranked();
        }
        leave_links(process);
        review(process);
    }
}

/// No lane is added to a link from now on. One that no relative has holds only our own connections.
fn leave_links<O: Os>(process: &Process<O>) {
    if !process.context().resources().has_links() {
        return;
    }
    process.context().resources().close_links();
    let mut on_links = Vec::new();
    for mut conn in process.each() {
        conn.socket().promoter().interrupt();
        on_links.extend(conn.socket().sharing().is_on_shared_link().then_some(conn.socket().id()));
    }
    for id in on_links {
        hand_over::detach(process, id, Reason::Credentials);
        hand_over::for_now(process, id, Reason::Credentials);
    }
}

/// Call after a close, with no lock held.
#[inline]
pub(crate) fn review_if_due<O: Os>(process: &Process<O>) {
    if process.context().take_review() {
        O::on_spare_stack(|| review(process));
    }
}

fn review<O: Os>(process: &Process<O>) {
    for (group, own) in groups(process) {
        if group.is_outranked() && group.open_sockets() > own.len() {
            for id in own {
                hand_over::detach(process, id, Reason::Credentials);
            }
        }
    }
}

/// Each with the sockets that this process has in it.
fn groups<O: Os>(process: &Process<O>) -> Vec<(Arc<ForkGroup<O>>, Vec<SocketId>)> {
    let mut groups: Vec<(Arc<ForkGroup<O>>, Vec<SocketId>)> = Vec::new();
    for mut conn in process.each() {
        let id = conn.socket().id();
        let Some(group) = conn.socket().sharing().group().cloned() else { continue };
        match groups.iter_mut().find(|(known, _)| Arc::ptr_eq(known, &group)) {
            Some((_, own)) => own.push(id),
            None => groups.push((group, vec![id])),
        }
    }
    groups
}
