//! Takes back the memory of lanes that nobody uses. There is no timer: waiting threads do it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rsrust_lane::ring::Memory;
use rsrust_status::Reason;

use super::{Lane, budget};
use crate::sockets::connection::pool;
use crate::sys::clock::{self, NEVER, Nanos, SECOND};

/// A lane that carries nothing between two sweeps is retired.
pub const PERIOD: Nanos = 30 * SECOND;

static NEXT_SWEEP: AtomicU64 = AtomicU64::new(0);

/// Sweeps if it is time, and returns how long the caller may sleep. No lock may be held.
pub fn sweep() -> Nanos {
    if budget::used() == 0 {
        return NEVER;
    }
    let (now, due) = (clock::now(), NEXT_SWEEP.load(Relaxed));
    if now < due || NEXT_SWEEP.compare_exchange(due, now + PERIOD, Relaxed, Relaxed).is_err() {
        return due.saturating_sub(now);
    }
    for mut conn in pool::each() {
        let Some(Lane::Shm(shm)) = &conn.lane else { continue };
        let traffic = shm.incoming().gate().tail().wrapping_add(shm.outgoing().gate().tail());
        if conn.swept_at.replace(traffic) == Some(traffic) {
            conn.retire(Reason::Idle);
        }
        conn.refresh();
        conn.drop_lane_if_spent();
    }
    PERIOD
}
