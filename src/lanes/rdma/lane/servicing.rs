//! The service thread's visits to a lane.

use rsrust_os::Os;
use rsrust_os::time::{NEVER, Nanos};
use rsrust_status::Reason;

use super::RdmaLane;
use super::ending::enlarge_send_buffer;
use crate::lane::{Lane, NextVisit};
use crate::rdma::activity::Summary;
use crate::rdma::link::Substream;
use crate::rdma::silence::Silence;
use crate::state::StreamState;
use crate::timers::{
    HURRIED_VISIT, IDLE_PERIOD, LONGEST_NEGLECT, LONGEST_VISIT, NEGLECT_PER_LANE, READER_NEGLECT,
    SLOW_VISIT, VISIT, VISIT_PER_LANE,
};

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
            self.switch.hasten_notice();
            self.retire(state, Reason::Shared);
        }
        if self.switch.effects.is_none() {
            self.switch.release_stream();
        }
        self.switch.is_exposed = watched;
        self.switch.pump(state);
        if self.switch.is_closing() {
            self.limit_ending(state, now);
        }
        if wanted && self.switch.owes_tcp() {
            enlarge_send_buffer::<O>(state);
        }
        if wanted && self.watchers == 0 && self.switch.is_over() {
            return NextVisit::HandOver;
        }

        let usual =
            (self.grant.budget().lanes() as Nanos * VISIT_PER_LANE).clamp(VISIT, LONGEST_VISIT);
        let Summary { moved, sent_lately, last_moved } = self.switch.activity.visit(now, usual);
        if sent_lately && now >= self.next_check {
            self.next_check = now + usual.max(SLOW_VISIT);
            self.check_peer(state);
            self.check_options(state);
        }
        let has_reader_to_watch = self.watch_reader(state, now);
        let in_flight = self.switch.unconfirmed() > 0;
        let (live, owes_tcp) = (self.switch.live().is_some(), self.switch.owes_tcp());
        self.refusal = owes_tcp.then(|| Silence::after(self.refusal, state.tcp_sent, now));
        // A lane that is closed needs no reset for old sends, and its process may be about to exit.
        let may_send_more = live && sent_lately && !self.switch.is_closing();
        state.reset_on_close::<O>(
            in_flight || owes_tcp || may_send_more || live && self.has_backlog(state),
        );

        let (idle_at, retiring) = (last_moved + IDLE_PERIOD, state.retiring.is_some());
        if live && !retiring && now >= idle_at {
            self.retire(state, Reason::Idle);
            return NextVisit::At(now + VISIT);
        }
        let turn = match () {
            () if owes_tcp => self.pause_for_tcp().max(HURRIED_VISIT),
            () if !live && (self.switch.has_stream() || wanted) => HURRIED_VISIT,
            () if shared || live && retiring => VISIT,
            () if !live => SLOW_VISIT,
            () if has_reader_to_watch => usual.min(SLOW_VISIT),
            () if moved || sent_lately || in_flight => usual,
            () => return self.rest(state, now + usual, idle_at),
        };
        let is_done = self.switch.is_over() && self.watchers == 0 && state.resume.is_none();
        let rests = turn == SLOW_VISIT && is_done && self.switch.activity.leave_unattended();
        NextVisit::At(if rests { NEVER } else { now + turn })
    }

    /// Between offers of what TCP is owed. It grows while TCP takes none, as the peer may not read
    /// for hours.
    pub fn pause_for_tcp(&self) -> Nanos {
        let refusal = self.refusal.filter(|_| self.switch.owes_tcp());
        refusal.map_or(0, |refusal| (refusal.length / 8).min(VISIT))
    }

    /// Follows a reader for which bytes wait. Returns whether there are any.
    fn watch_reader(&mut self, state: &mut StreamState, now: Nanos) -> bool {
        let (earlier, place) = (self.neglect.take(), self.switch.position() + state.tcp.read);
        if !self.has_backlog(state) || self.switch.live().is_none() {
            return false;
        }
        let since = earlier.filter(|(then, _)| *then == place).map_or(now, |(_, since)| since);
        self.neglect = Some((place, since));
        if earlier.is_some_and(|(then, _)| then != place) {
            // Or its sender would take a slow reader for one that has stalled, and turn to TCP.
            self.switch.live_mut().into_iter().for_each(Substream::report_if_silent);
        }
        let may_be_asleep =
            self.may_be_unseen && self.switch.is_receiving() && !self.switch.is_closing();
        // A thread with many blocking sockets is more likely to be serving the others in turn.
        let others = if state.blocking.nonblocking { 0 } else { self.grant.budget().lanes() };
        let patience = (others as Nanos * NEGLECT_PER_LANE).clamp(READER_NEGLECT, LONGEST_NEGLECT);
        if may_be_asleep && now >= since + patience && O::poll_now(state.fd, libc::POLLIN) == 0 {
            self.switch.wake_reader_by_tcp(state);
        }
        may_be_asleep || now < since + READER_NEGLECT
    }

    /// An idle lane costs no CPU: its link calls the service thread when there is news.
    fn rest(&mut self, state: &mut StreamState, next_turn: Nanos, idle_at: Nanos) -> NextVisit {
        self.switch.live_mut().into_iter().for_each(Substream::rest);
        self.switch.pump(state);
        NextVisit::At(if self.switch.activity.leave_unattended() { idle_at } else { next_turn })
    }
}
