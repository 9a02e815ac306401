//! The service thread's visits to a lane.

use rsrust_os::time::{NEVER, Nanos};
use rsrust_os::{Os, Stream};
use rsrust_status::Reason;

use super::RdmaLane;
use super::ending::enlarge_send_buffer;
use crate::lane::{Lane, NextVisit, Wake};
use crate::rdma::activity::Summary;
use crate::rdma::link::is_prompt;
use crate::state::StreamState;
use crate::timers::{HURRIED_VISIT, IDLE_PERIOD, LINK_SILENCE, READER_NEGLECT, SLOW_VISIT, VISIT};

/// A wait for a count to move.
#[derive(Clone, Copy)]
pub struct Silence {
    count: u64,
    length: Nanos,
    last_visit: Nanos,
}

impl Silence {
    /// Time in which this process was stopped does not count.
    fn after(earlier: Option<Self>, count: u64, now: Nanos) -> Self {
        let so_far = |it: Self| it.length + now.saturating_sub(it.last_visit).min(SLOW_VISIT);
        let length = earlier.filter(|it| it.count == count).map_or(0, so_far);
        Self { count, length, last_visit: now }
    }
}

impl<O: Os> RdmaLane<O> {
    pub(super) fn visit(
        &mut self,
        state: &mut StreamState,
        now: Nanos,
        shared: bool,
        watched: bool,
    ) -> NextVisit {
        let wanted = state.is_lane_wanted();
        if wanted {
            self.link.hasten_notice();
            self.retire(state, Reason::Shared);
        }
        if self.watchers == 0 && self.link.effects.is_none() {
            self.link.release_stream();
        }
        self.link.pump(state);
        if wanted && self.link.owes_tcp() {
            enlarge_send_buffer::<O>(state);
        }
        if wanted && self.watchers == 0 && self.link.is_over() {
            return NextVisit::HandOver;
        }

        let Summary { moved, sent, hurried, last_moved } = self.link.activity.visit(now);
        if sent && now >= self.next_check {
            self.next_check = now + SLOW_VISIT;
            self.check_peer(state);
            self.check_options(state);
        }
        let is_neglected = self.watch_reader(state, now);
        let in_flight = self.await_confirmation(state, now, sent) || self.link.unconfirmed() > 0;
        let (live, owes_tcp) = (self.link.live().is_some(), self.link.owes_tcp());
        self.refusal = owes_tcp.then(|| Silence::after(self.refusal, state.tcp_sent, now));
        // A link that has stopped needs no reset for old sends, and its process may be about to exit.
        state.reset_on_close::<O>(
            in_flight || owes_tcp || live && (sent || self.has_backlog(state)),
        );

        let (idle_at, retiring) = (last_moved + IDLE_PERIOD, state.retiring.is_some());
        let turn = match () {
            () if owes_tcp => self.pause_for_tcp().max(HURRIED_VISIT),
            () if hurried || retiring && now < last_moved + SLOW_VISIT => HURRIED_VISIT,
            () if shared => VISIT,
            () if !live => SLOW_VISIT,
            () if now >= idle_at && !retiring => {
                self.retire(state, Reason::Idle);
                HURRIED_VISIT
            }
            () if moved || sent || in_flight || retiring || is_neglected => VISIT,
            () => return self.rest(state, now, idle_at),
        };
        let is_done = self.link.is_over() && self.watchers == 0 && state.resume.is_none();
        if turn == SLOW_VISIT && is_done && self.link.activity.leave_unattended() {
            return NextVisit::At(NEVER, None);
        } else if shared && !retiring && now >= idle_at {
            self.retire(state, Reason::Idle);
        }
        // Bytes that wait for a completion then go when it comes, and not at the next turn.
        match (watched || hurried && is_prompt(state)).then(|| self.arm(state)) {
            Some(Wake::Channel(channel)) => NextVisit::At(now + turn, Some(channel)),
            Some(Wake::After(_)) => NextVisit::At(now + HURRIED_VISIT, None),
            _ => NextVisit::At(now + turn, None),
        }
    }

    /// Between offers of what TCP is owed. It grows while TCP takes none, as the peer may not read
    /// for hours.
    pub fn pause_for_tcp(&self) -> Nanos {
        let refusal = self.refusal.filter(|_| self.link.owes_tcp());
        refusal.map_or(0, |refusal| (refusal.length / 8).min(VISIT))
    }

    /// Returns whether anything is unconfirmed.
    fn await_confirmation(&mut self, state: &mut StreamState, now: Nanos, sent: bool) -> bool {
        let Some(stream) = self.link.live_mut() else { return false };
        let silence = Silence::after(self.silence.take(), stream.confirmed(), now);
        stream.push();
        // A sender that has paused needs its confirmations before its death can be a clean one.
        if !sent || silence.length >= SLOW_VISIT {
            stream.flush();
        }
        if stream.is_settled() {
            return false;
        } else if silence.length >= LINK_SILENCE {
            self.link.give_up(state, libc::ETIMEDOUT);
        }
        self.silence = Some(silence);
        true
    }

    /// Returns whether bytes wait for a reader that may be asleep on the kernel's socket.
    fn watch_reader(&mut self, state: &mut StreamState, now: Nanos) -> bool {
        let earlier = self.neglect.take();
        if !(self.may_be_unseen && self.has_backlog(state) && self.link.is_receiving()) {
            return false;
        }
        let neglect = Silence::after(earlier, self.link.position(), now);
        if neglect.length < READER_NEGLECT {
            self.neglect = Some(neglect);
        } else if O::poll_now(state.fd, libc::POLLIN) == 0 {
            self.link.wake_reader_by_tcp(state);
        }
        true
    }

    /// An idle lane costs no CPU: the service thread waits for its channel.
    fn rest(&mut self, state: &mut StreamState, now: Nanos, idle_at: Nanos) -> NextVisit {
        match self.arm(state) {
            Wake::Channel(channel) if self.link.activity.leave_unattended() => {
                NextVisit::At(idle_at, Some(channel))
            }
            _ => NextVisit::At(now + VISIT, None),
        }
    }
}
