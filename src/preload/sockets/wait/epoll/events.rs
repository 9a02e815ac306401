//! The events of one member: what its lane adds to the kernel's, and what it takes away.

use libc::{EPOLLERR, EPOLLET, EPOLLHUP, EPOLLONESHOT};

use super::deferral::Lag;
use super::member::{Membership, READ, WRITE};
use crate::sockets::connection::Connection;
use crate::sockets::lane::Writable;
use crate::sys;
use crate::sys::clock::{NEVER, Nanos};

const DEAD: u32 = (EPOLLERR | EPOLLHUP) as u32;

pub(super) struct Glance {
    /// What the lane has to report.
    pub events: u32,
    pub ask_kernel: bool,
    pub nap: Nanos,
}

impl Connection {
    /// Looks at a hot member without reporting it.
    pub(super) fn glance(&mut self, at: usize) -> Glance {
        let Membership { lag, events, owes_write, .. } = self.members[at];
        if lag == Lag::Deleted {
            return Glance { events: 0, ask_kernel: false, nap: NEVER };
        }
        // The kernel does not know yet that the program wants to write.
        let answers_write = lag == Lag::Changed && events & WRITE != 0;
        let lane = self.readiness(owes_write || answers_write);
        let writable = lane.is_some_and(|lane| lane.writable == Writable::Yes);
        let needs_kernel = lag == Lag::Changed
            && (lane.is_none_or(|lane| lane.ask_kernel) || answers_write && !writable);
        if needs_kernel {
            self.catch_up(at);
        }
        let mut glance = Glance {
            events: 0,
            ask_kernel: needs_kernel || lane.is_some_and(|lane| lane.ask_kernel),
            nap: NEVER,
        };
        let (arrivals, has_backlog) = (self.arrivals(), self.has_backlog());
        let member = &mut self.members[at];
        match lane.map(|lane| lane.writable) {
            Some(Writable::NotFor(nap)) => glance.nap = nap,
            _ if std::mem::take(&mut member.owes_write) && member.armed => {
                member.register(member.events);
                glance.ask_kernel = true;
            }
            _ => {}
        }
        let is_news = !member.has(EPOLLET) || member.seen != Some(arrivals);
        if member.armed && is_news && lane.is_some_and(|lane| lane.readable) {
            glance.events = member.events & READ;
        } else if member.armed && is_news && has_backlog && member.has(EPOLLET) {
            // New lane bytes are an edge even while older ones wait in the kernel's socket.
            if sys::poll_now(self.fd, libc::POLLIN) & libc::POLLIN != 0 {
                (glance.events, glance.ask_kernel) = (member.events & READ, true);
            }
        }
        if answers_write && writable {
            glance.events |= member.events & WRITE;
        }
        glance
    }

    /// Reports a member that the kernel did not. Returns its events, or 0.
    pub(super) fn report_lane(&mut self, at: usize, round: u64) -> u32 {
        if self.members[at].round == round {
            return 0;
        }
        let Glance { mut events, ask_kernel, .. } = self.glance(at);
        if events != 0 {
            // An event carries everything that holds, not only what is new.
            let wanted = self.members[at].events;
            let writable = (wanted & WRITE != 0).then(|| self.writable());
            if ask_kernel || writable == Some(Writable::AskKernel) {
                let asked =
                    if writable == Some(Writable::AskKernel) { wanted } else { wanted & !WRITE };
                events |= sys::poll_now(self.fd, asked as i16) as u32;
            }
            if writable == Some(Writable::Yes) || events & DEAD != 0 {
                events |= wanted & WRITE;
            }
            self.note_report(at, round);
            let member = &self.members[at];
            if !member.armed {
                member.register(EPOLLONESHOT as u32);
            }
        }
        events
    }

    /// Corrects an event from the kernel. Returns the events to report, or 0.
    pub(super) fn correct(&mut self, at: usize, mut events: u32, round: u64) -> u32 {
        if self.members[at].lag != Lag::None {
            events &= self.members[at].events | DEAD;
            if !self.catch_up(at) {
                return 0;
            }
        }
        let member = &self.members[at];
        // Another thread reported this one-shot from the lane just before.
        if !member.armed && !member.set.is_forked() {
            return 0;
        }
        let may_withhold = events & WRITE != 0 && events & DEAD == 0 && !member.set.is_exposed();
        self.kernel_has_news |= events & !WRITE != 0;
        if self.common.error.is_some() {
            events |= EPOLLERR as u32;
        }
        if let Some(lane) = self.readiness(may_withhold) {
            let member = &mut self.members[at];
            events |= if lane.readable { member.events & READ } else { 0 };
            if let Writable::NotFor(_) = lane.writable {
                events &= !WRITE;
                if events == 0 || !member.has(EPOLLONESHOT) {
                    member.register(member.events & !WRITE);
                    member.owes_write = true;
                    self.rouse(at);
                }
            }
        }
        if events != 0 {
            self.note_report(at, round);
        }
        events
    }

    /// Each lane counts its arrivals from its own start. `same` holds an old count and a new one that
    /// stand for the same bytes.
    pub fn renumber_arrivals(&mut self, same: Option<(u64, u64)>) {
        for member in &mut self.members {
            member.seen = same.filter(|(old, _)| member.seen == Some(*old)).map(|(_, new)| new);
        }
    }

    fn note_report(&mut self, at: usize, round: u64) {
        let arrivals = self.arrivals();
        let member = &mut self.members[at];
        (member.seen, member.round, member.quiet_since) = (Some(arrivals), round, None);
        member.armed = !member.has(EPOLLONESHOT);
    }
}
