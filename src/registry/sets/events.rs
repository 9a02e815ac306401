//! What a member's lane adds to the kernel's events, and takes away.

use libc::{EPOLLET, EPOLLONESHOT, epoll_event};
use rsrust_os::Os;
use rsrust_os::time::{MILLISECOND, NEVER, Nanos};
use rsrust_socket::Writable;

use super::member::{DEAD, Lag, Member, READ, WRITE};
use super::membership::Membership;
use super::set::Round;
use crate::survey::survey;

pub struct Glance {
    /// What the lane has to report.
    pub events: u32,
    pub ask_kernel: bool,
    pub(super) nap: Nanos,
}

impl<O: Os> Membership<'_, O> {
    /// When the lane's oldest unread bytes came, if that is known; perhaps after `now`. As in the
    /// kernel, a member that has been reported goes to the back of the queue.
    #[inline]
    pub fn arrival(&self, now: Nanos) -> Option<Nanos> {
        let limit = now + 100 * MILLISECOND;
        self.socket.stamp().map(|stamp| stamp.time(limit).max(self.reported_by(now)))
    }

    /// When it was last reported. Another thread's report since `now` does not make its bytes new.
    #[inline]
    pub fn reported_by(&self, now: Nanos) -> Nanos {
        self.member.reported_at.min(now)
    }

    /// Looks at an active member without reporting it.
    #[inline(always)]
    pub fn glance(&mut self) -> Glance {
        let Member { lag, events, owes_write, .. } = *self.member;
        let only_reads = !owes_write && (lag == Lag::None || events & WRITE == 0);
        match only_reads && self.socket.reader().is_silent() {
            true => Glance { events: 0, ask_kernel: false, nap: NEVER },
            false => self.look_closely(),
        }
    }

    #[inline(never)]
    fn look_closely(&mut self) -> Glance {
        let Member { lag, events, owes_write, .. } = *self.member;
        let mut glance = Glance { events: 0, ask_kernel: false, nap: NEVER };
        if lag == Lag::Deleted {
            return glance;
        }
        // The kernel does not know yet that the program wants to write.
        let answers_write = lag == Lag::Changed && events & WRITE != 0;
        let lane = survey(self.socket, true, owes_write || answers_write);
        let writable = lane.is_some_and(|lane| lane.writable == Writable::Yes);
        glance.ask_kernel = lane.is_some_and(|lane| lane.ask_kernel);
        if lag == Lag::Changed
            && (lane.is_none() || glance.ask_kernel || answers_write && !writable)
        {
            self.catch_up();
            glance.ask_kernel = true;
        }
        let armed = self.is_armed();
        match lane.map(|lane| lane.writable) {
            Some(Writable::NotFor(nap)) => glance.nap = nap,
            _ if std::mem::take(&mut self.member.owes_write) && armed => {
                self.member.register(events);
                glance.ask_kernel = true;
            }
            _ => {}
        }
        let edge = self.member.has(EPOLLET);
        if armed && (!edge || self.member.seen != Some(self.socket.arrivals())) {
            if lane.is_some_and(|lane| lane.readable) {
                glance.events = events & READ;
            } else if self.has_edge_behind_tcp() {
                (glance.events, glance.ask_kernel) = (events & READ, true);
            }
        }
        if answers_write && writable {
            glance.events |= events & WRITE;
        }
        glance
    }

    /// New lane bytes are an edge even while older ones wait in the kernel's socket.
    pub(super) fn has_edge_behind_tcp(&self) -> bool {
        self.member.has(EPOLLET)
            && self.socket.has_backlog()
            && O::poll_now(self.socket.fd(), libc::POLLIN) & libc::POLLIN != 0
    }

    /// Reports a member that is not among the round's `earlier` events. Returns its events, or 0.
    #[inline]
    pub fn report_lane(&mut self, round: Round, earlier: &[epoll_event]) -> u32 {
        // Another thread's later round may have hidden the mark of this one.
        let is_earlier = || earlier.iter().any(|event| { event.u64 } == self.member.data);
        if self.member.round == round.number || self.member.round > round.number && is_earlier() {
            return 0;
        }
        let Glance { mut events, ask_kernel, .. } = self.glance();
        if events != 0 {
            // An event carries everything that holds, not only what is new.
            let wanted = self.member.events;
            let writable = (wanted & WRITE != 0).then(|| self.socket.writer().writable());
            let kernel_decides = writable == Some(Writable::AskKernel);
            if ask_kernel || kernel_decides {
                let asked = if kernel_decides { wanted } else { wanted & !WRITE };
                events |= self.true_events(O::poll_now(self.socket.fd(), asked as i16) as u32);
            }
            if writable == Some(Writable::Yes) || events & DEAD != 0 {
                events |= wanted & WRITE;
            }
            self.note_report(round);
            if self.member.has(EPOLLONESHOT) {
                self.member.register(EPOLLONESHOT as u32);
            }
        }
        events
    }

    /// Makes the member active instead of reporting the kernel's `events`, if they say only what its
    /// lane does, and the kernel will say it again. Returns whether it did.
    #[cold]
    pub fn leave_to_lane(&mut self, events: u32) -> bool {
        let is_repeated = !self.member.has(EPOLLET) && !self.member.has(EPOLLONESHOT);
        let is_left = events & !READ == 0
            && is_repeated
            && !self.member.set.is_exposed()
            && self.glance().events & READ != 0;
        if is_left {
            self.activate();
        }
        is_left
    }

    /// Corrects an event from the kernel. Returns the events to report, or 0.
    pub fn correct(&mut self, mut events: u32, round: Round) -> u32 {
        events = self.hide_probe(events);
        if events == 0 {
            return 0;
        }
        let hang_up = libc::EPOLLRDHUP as u32;
        let ends = DEAD | if self.member.events & hang_up != 0 { hang_up } else { READ };
        if events & ends != 0 {
            // An edge is not repeated.
            self.member.may_end_until = if self.member.has(EPOLLET) { NEVER } else { round.time };
        }
        // The kernel's entry may have asked for more when it fired.
        events &= self.member.events | DEAD;
        if self.member.lag != Lag::None && !self.catch_up() {
            return 0;
        }
        // Another thread reported this one-shot from the lane just before.
        if !self.member.armed && !self.is_armed() && self.socket.state().has_had_lane() {
            return 0;
        }
        let (wanted, exposed) = (self.member.events, self.member.set.is_exposed());
        if events & !WRITE != 0 {
            self.socket.note_kernel_event(events & DEAD != 0);
        }
        if self.socket.state().has_error() {
            events |= libc::EPOLLERR as u32;
        }
        let may_withhold = events & WRITE != 0 && events & DEAD == 0 && !exposed;
        if let Some(lane) = survey(self.socket, wanted & READ != 0, may_withhold) {
            events |= if lane.readable { wanted & READ } else { 0 };
            if let Writable::NotFor(_) = lane.writable {
                events &= !WRITE;
                if events == 0 || !self.member.has(EPOLLONESHOT) {
                    self.member.register(wanted & !WRITE);
                    self.member.owes_write = true;
                    self.activate();
                }
            }
        }
        if events != 0 {
            self.note_report(round);
        }
        events
    }

    pub fn has_probed_since(&self, time: Nanos) -> bool {
        self.socket.state().has_probed_since(time)
    }

    /// As [`Self::true_events`], for an event on which the kernel may have spent a one-shot.
    #[inline]
    pub fn hide_probe(&mut self, events: u32) -> u32 {
        let left = self.true_events(events);
        if left == 0 && self.member.has(EPOLLONESHOT) && self.is_armed() {
            self.member.register(self.member.events);
        }
        left
    }

    /// Less an error that only our own probe caused.
    #[inline]
    fn true_events(&mut self, events: u32) -> u32 {
        let error = events & libc::EPOLLERR as u32;
        events & !error | self.socket.true_events(error as i16) as u32
    }

    #[inline]
    fn note_report(&mut self, round: Round) {
        let member = &mut *self.member;
        (member.seen, member.quiet_since) = (Some(self.socket.arrivals()), None);
        (member.round, member.reported_at) = (round.number.max(member.round), round.time);
        if member.has(EPOLLONESHOT) {
            self.set_armed(false);
        }
    }
}
