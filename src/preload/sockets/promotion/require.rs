//! `require` mode: a connection gets a lane before its first byte, or fails.

use rsrust_settings::Mode;
use rsrust_status::{Failure, Reason, Step};

use crate::runtime::complain;
use crate::sockets::connection::{Connection, Handle, LaneKind};
use crate::sockets::io::Call;
use crate::sys::clock::{self, MILLISECOND, Nanos, SECOND};
use crate::sys::{Errno, Result};

const DEADLINE: Nanos = 5 * SECOND;
/// How long an accept waits for the client, whose connect has only just returned, to listen.
const GREETING: Nanos = 100 * MILLISECOND;

/// The client will send nothing before it has a lane, so the server cannot wait for a reason to
/// make its next call.
pub fn greet(handle: Handle) {
    clock::wait_until(GREETING, || {
        handle
            .claim()
            .is_none_or(|mut conn| conn.try_again() || conn.is_calling() || !conn.is_overdue())
    });
}

#[cold]
pub fn insist(call: &mut Call<'_>) -> Result<()> {
    clock::wait_until(DEADLINE, || {
        let settled = call.conn().map_or(true, Connection::try_again);
        call.unlock();
        settled
    });
    let conn = call.conn()?;
    if !conn.is_overdue() {
        return Ok(());
    }
    let silence = Failure::new(Step::Connect, libc::ETIMEDOUT).because(Reason::PlainPeer);
    let failure = conn.promotion.failure.unwrap_or(silence);
    let hint = match failure.reason {
        Reason::PlainPeer => " (the peer must be preloaded, in eager or require mode)",
        _ => "",
    };
    if let Some(route) = conn.promotion.route.take() {
        complain(format_args!(
            "RSRUST_MODE=require: no lane from {} to {}: {failure}{hint}",
            route.local, route.peer
        ));
    }
    let errno = Errno::from_raw_os_error(failure.errno);
    conn.reset(failure.reason, errno);
    Err(conn.take_error().unwrap_or(errno))
}

impl Connection {
    /// Whether the connection must have a lane and has never had one. A socket that the program
    /// itself put beyond a lane's reach is let off.
    #[inline]
    pub(super) fn is_overdue(&self) -> bool {
        self.promotion.route.as_ref().is_some_and(|route| route.policy.mode == Mode::Require)
            && self.common.generation == 0
            && (self.common.pinned.is_none()
                || self.common.pinned == self.promotion.failure.map(|f| f.reason))
    }

    /// Returns whether there is no point in waiting any longer.
    fn try_again(&mut self) -> bool {
        if self.common.lane == LaneKind::None && self.may_get_lane() {
            self.attempt(clock::now());
        }
        !self.is_overdue()
            || self.promotion.failure.is_some_and(|failure| failure.reason != Reason::PlainPeer)
    }
}
