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
/// A peer on this host that has not come by now is plain.
const TOO_LATE: u64 = 4 << 20;
/// The longest that one call gives way to the RDMA service thread.
const GIVE_WAY: Nanos = 200 * MILLISECOND;
/// The longest that one connection waits, in all, for a reader on this host to catch up.
const CATCH_UP: Nanos = 25 * MILLISECOND;
/// After waiting that long in vain, the whole process does not wait for this long.
const DISCOURAGED: Nanos = 10 * SECOND;

static DISCOURAGED_UNTIL: AtomicU64 = AtomicU64::new(0);

/// With no spare core, a bulk transfer on TCP starves the very work that would take it off TCP.
pub fn give_way(call: &mut Call<'_>) {
    let in_bulk = |conn: &mut Connection| conn.common.tcp_sent + conn.common.tcp.read > BULK;
    let cores = || rustix::thread::sched_getaffinity(None).map_or(u32::MAX, |set| set.count());
    if rdma::is_setting_up() && call.conn().is_ok_and(in_bulk) && cores() <= 2 {
        call.unlock();
        let section = call.section;
        clock::wait_until(GIVE_WAY, || !rdma::is_setting_up() || section.has_deferred_signal());
    }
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
    let Ok(waited) = call.conn().map(|conn| conn.promotion.waited) else { return false };
    let caught_up = clock::wait_until(CATCH_UP.saturating_sub(waited), || {
        let ahead = call.conn().is_ok_and(|conn| {
            conn.promote_if_due();
            conn.is_ahead_of_reader()
        });
        call.unlock();
        !ahead || section.has_deferred_signal()
    });
    if !caught_up {
        DISCOURAGED_UNTIL.store(clock::after(DISCOURAGED), Relaxed);
    }
    call.conn().is_ok_and(|conn| {
        conn.promotion.waited += clock::now() - start;
        conn.room(1).is_some()
    })
}

impl Connection {
    fn is_ahead_of_reader(&mut self) -> bool {
        (BULK..TOO_LATE).contains(&self.common.tcp_sent)
            && self.promotion.waited < CATCH_UP
            && self.promotion.route.is_some_and(|route| route.fabric == Some(Fabric::Shm))
            && self.may_get_lane()
            && self.room(1).is_none()
            && tcp::unacknowledged(self.fd) >= BULK as i64
            && clock::now() >= DISCOURAGED_UNTIL.load(Relaxed)
    }
}
