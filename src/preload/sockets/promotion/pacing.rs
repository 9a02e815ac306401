//! Keeps a bulk transfer from running ahead of its lane's set-up.
//!
//! Neither wait here is for a peer that may never answer: one lasts only while our own set-up
//! needs the processor, and the other only while TCP has more queued than it can deliver.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::route::Fabric;
use crate::sockets::connection::Connection;
use crate::sockets::io::Call;
use crate::sockets::rdma;
use crate::sys::clock::{self, MILLISECOND, Nanos, SECOND};
use crate::sys::tcp;

const BULK: u64 = 256 << 10;
/// A peer that has not come by now is plain.
const TOO_LATE: u64 = 4 << 20;
/// The longest that one call gives way to the RDMA service thread.
const GIVE_WAY: Nanos = 200 * MILLISECOND;
/// The longest that one connection waits, in all, for its reader to catch up.
const CATCH_UP_SHM: Nanos = 25 * MILLISECOND;
const CATCH_UP_RDMA: Nanos = SECOND;
/// After waiting in vain, the whole process does not wait for this many times as long.
const DISCOURAGEMENT: Nanos = 400;

static DISCOURAGED_UNTIL: AtomicU64 = AtomicU64::new(0);

/// With no spare core, a bulk transfer on TCP starves the very work that would take it off TCP.
pub fn give_way(call: &mut Call<'_>) {
    let in_bulk = |conn: &mut Connection| conn.common.tcp_sent + conn.common.tcp.read > BULK;
    if rdma::is_setting_up() && call.conn().is_ok_and(in_bulk) && has_no_spare_core() {
        call.unlock();
        let section = call.section;
        clock::wait_until(GIVE_WAY, || !rdma::is_setting_up() || section.has_deferred_signal());
    }
}

fn has_no_spare_core() -> bool {
    rustix::thread::sched_getaffinity(None).is_ok_and(|cores| cores.count() <= 2)
}

/// Call before a send on TCP. The kernel would queue megabytes before the reader has even run.
/// Returns whether a lane takes bytes now.
#[inline]
pub fn let_reader_catch_up(call: &mut Call<'_>) -> bool {
    call.conn().is_ok_and(|conn| conn.is_ahead_of_reader()) && catch_up(call)
}

#[cold]
fn catch_up(call: &mut Call<'_>) -> bool {
    let (start, section) = (clock::now(), call.section);
    let Ok((waited, patience)) = call.conn().map(|conn| (conn.promotion.waited, conn.patience()))
    else {
        return false;
    };
    let caught_up = clock::wait_until(patience.saturating_sub(waited), || {
        let ahead = call.conn().is_ok_and(|conn| {
            conn.promote_if_due();
            conn.is_ahead_of_reader()
        });
        call.unlock();
        !ahead || section.has_deferred_signal()
    });
    if !caught_up {
        DISCOURAGED_UNTIL.store(clock::after(DISCOURAGEMENT * patience), Relaxed);
    }
    call.conn().is_ok_and(|conn| {
        conn.promotion.waited += clock::now() - start;
        conn.room(1).is_some()
    })
}

impl Connection {
    fn patience(&self) -> Nanos {
        match self.promotion.route().and_then(|route| route.fabric) {
            Some(Fabric::Shm) => CATCH_UP_SHM,
            Some(Fabric::Rdma)
                if (self.is_calling() || self.lane.is_some()) && has_no_spare_core() =>
            {
                CATCH_UP_RDMA
            }
            _ => 0,
        }
    }

    fn is_ahead_of_reader(&mut self) -> bool {
        (BULK..TOO_LATE).contains(&self.common.tcp_sent)
            && self.may_get_lane()
            && self.promotion.waited < self.patience()
            && self.room(1).is_none()
            && tcp::unsent(self.fd) >= BULK as i64
            && clock::now() >= DISCOURAGED_UNTIL.load(Relaxed)
    }
}
