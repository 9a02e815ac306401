//! What the service thread does for a lane while the program is not calling on it.

use std::os::fd::RawFd;

use rsrust_status::Reason;

use crate::sockets::connection::Connection;
use crate::sockets::lane::idle;
use crate::sys::clock::{MILLISECOND, Nanos};

pub const HURRIED_TURN: Nanos = MILLISECOND;
pub const TURN: Nanos = 20 * MILLISECOND;
/// For a stopped stream that only waits for the peer or for the program.
const SLOW_TURN: Nanos = 100 * MILLISECOND;

pub enum Care {
    /// Come back at this time, or when this channel fires.
    At(Nanos, Option<RawFd>),
    Done,
}

impl Connection {
    pub(super) fn tend(&mut self, now: Nanos, channel_fired: bool) -> Care {
        if channel_fired {
            self.channel_fired();
        }
        if self.common.wanted {
            self.retire(Reason::Shared);
        }
        self.pump_link();
        if self.common.wanted
            && self.link().is_some_and(|link| link.is_resolved() && link.watchers == 0)
        {
            self.spill_link();
        }
        self.drop_lane_if_spent();

        let (fd, has_relatives) = (self.fd, self.has_relatives());
        let Some(link) = self.link() else { return Care::Done };
        let (moved, sent) =
            (std::mem::take(&mut link.activity.moved), std::mem::take(&mut link.activity.sent));
        let (hurried, retiring, owes_tcp) =
            (link.activity.hurried > 0, link.outbound.is_retiring(), link.owes_tcp());
        link.activity.hurried = link.activity.hurried.saturating_sub(1);
        link.activity.attended = true;
        if moved {
            link.activity.last_moved = now;
        }
        let in_flight = link.live().is_some_and(|stream| {
            stream.push();
            // A sender that has paused needs its confirmations before it can drop its guard.
            if !sent {
                stream.flush();
            }
            !stream.is_settled()
        });
        if sent || in_flight || owes_tcp || link.has_backlog() && link.recovery.is_none() {
            link.guard(fd);
        } else if std::mem::take(&mut link.guarded) {
            self.restore_linger();
        }

        let Some(link) = self.link() else { return Care::Done };
        let idle_at = link.activity.last_moved + idle::PERIOD;
        let turn = match () {
            () if owes_tcp
                || hurried
                || retiring
                    && link.recovery.is_none()
                    && now < link.activity.last_moved + SLOW_TURN =>
            {
                HURRIED_TURN
            }
            () if link.is_over() && !has_relatives => {
                link.activity.attended = false;
                return Care::At(crate::sys::clock::NEVER, None);
            }
            () if link.recovery.is_some() && !has_relatives => SLOW_TURN,
            () if now >= idle_at && !retiring => {
                self.retire(Reason::Idle);
                HURRIED_TURN
            }
            () if moved || sent || in_flight || retiring || has_relatives => TURN,
            () => return self.rest_link(now, idle_at),
        };
        match self.is_in_exposed_set().then(|| self.arm_link()) {
            Some(Ok(channel)) => Care::At(now + turn, channel),
            Some(Err(_)) => Care::At(now + HURRIED_TURN, None),
            None => Care::At(now + turn, None),
        }
    }

    /// An idle lane costs no CPU: the service thread waits for its channel.
    fn rest_link(&mut self, now: Nanos, idle_at: Nanos) -> Care {
        let channel = self.arm_link().ok().flatten();
        match self.link() {
            Some(link) if channel.is_some() && !link.activity.moved => {
                link.activity.attended = false;
                Care::At(idle_at, channel)
            }
            _ => Care::At(now + TURN, None),
        }
    }
}
