//! fork and vfork.

use std::sync::{MutexGuard, RwLockWriteGuard};

use rsrust_status::Reason;

use super::family::Family;
use crate::runtime::{self, leaf};
use crate::sockets::connection::Connection;
use crate::sockets::connection::pool::{self, Frozen};
use crate::sockets::connection::report::{self, Report};
use crate::sockets::descriptors::hidden;
use crate::sockets::lane::Lane;
use crate::sockets::rdma;
use crate::sockets::wait::epoll::Set;
use crate::sys::allocator;
use crate::sys::section::Section;

/// Every lock of ours, held for the instant of a fork. They are released in this order.
pub struct Fork {
    heap: MutexGuard<'static, dlmalloc::Dlmalloc>,
    leaves: Vec<RwLockWriteGuard<'static, ()>>,
    mailbox: rdma::FrozenMailbox,
    connections: Frozen,
    _section: Section,
}

impl Fork {
    pub fn prepare() -> Option<Self> {
        let section = Section::enter()?;
        for mut conn in pool::each() {
            // A listener left with the idle relative would swallow the busy one's offer.
            conn.postpone_promotion();
            conn.catch_up_members();
        }
        let mut connections = pool::freeze();
        seat(&mut connections, |conn| conn.common.pinned.is_none() || conn.lane.is_some());
        for conn in connections.connections() {
            conn.expect_child();
            conn.attend_link();
        }
        let (mailbox, leaves) = (rdma::freeze_mailbox(), leaf::freeze());
        Some(Self { heap: allocator::lock(), leaves, mailbox, connections, _section: section })
    }

    pub fn finish(self, in_child: bool) {
        let Self { heap, leaves, mailbox, mut connections, _section } = self;
        drop(heap);
        drop(leaves);
        if in_child {
            runtime::note_new_process();
            mailbox.forget_service();
            hidden::close_verbs();
            report::drop_board();
            connections.connections().for_each(Connection::inherit);
        } else {
            drop(mailbox);
        }
        Set::note_fork(in_child);
        drop(connections);
    }
}

/// A child of vfork shares our memory but not our descriptors, so it needs the locker too.
pub fn before_vfork() {
    if pool::each().any(|conn| conn.lane.is_some() && conn.seat.is_none()) {
        seat(&mut pool::freeze(), |conn| conn.lane.is_some());
    }
}

fn seat(connections: &mut Frozen, needs_seat: impl Fn(&Connection) -> bool) {
    let mut unseated: Vec<_> =
        connections.connections().filter(|conn| conn.seat.is_none() && needs_seat(conn)).collect();
    if unseated.is_empty() {
        return;
    }
    match Family::with_seats(unseated.len()) {
        Ok((family, first)) => unseated
            .iter_mut()
            .zip(first..)
            .for_each(|(conn, index)| conn.take_seat(&family, index)),
        Err(_) => unseated.into_iter().for_each(|conn| conn.pin_now(Reason::Descriptors)),
    }
}

impl Connection {
    fn inherit(&mut self) {
        self.report = Report::default();
        self.promotion.forget_stage();
        self.forget_calls();
        self.forget_member_state();
        if let Some(seat) = &mut self.seat {
            seat.inherited = true;
        }
        if let Some(Lane::Rdma(link)) = &mut self.lane {
            link.disown();
            self.lane = None;
        }
    }
}
