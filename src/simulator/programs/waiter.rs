//! The ways in which a program waits for its sockets.

use std::os::fd::RawFd;

use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD, EPOLLET, EPOLLONESHOT, epoll_event};
use libc::{POLLERR, POLLHUP, POLLIN, pollfd};
use rsrust_os::time::Nanos;

use super::calls::{cancellable, random, timed};
use super::monitor;
use crate::hooks::Libc;
use crate::kernel::Kind;
use crate::machine::{Detail, current_process, tell, this_thread};
use crate::scene::{Focus, scene};

#[derive(Clone, Debug)]
pub enum Waiter {
    /// Only for a task that does one thing. It polls if a call gives EAGAIN nonetheless.
    Blocking,
    Poll,
    Select,
    Epoll(Set),
}

#[derive(Clone, Debug)]
pub struct Set {
    fd: RawFd,
    trigger: u32,
    /// A poll on the set comes before each wait in it.
    is_nested: bool,
    /// Another file has a socket's data. A known deviation: unread lane bytes are then an event of
    /// their own.
    shares_data: bool,
    /// With the events that each is armed for.
    members: Vec<(RawFd, i16)>,
}

impl Waiter {
    pub fn random(libc: Libc) -> Self {
        let waiter = match random(8) {
            _ if scene(|scene| scene.plan.focus.is_some_and(Focus::is_about_sets)) => {
                Self::Epoll(Set { trigger: 0, is_nested: false, ..Set::random(libc) })
            }
            0..3 => Self::Blocking,
            3 => Self::Poll,
            4 => Self::Select,
            _ => Self::Epoll(Set::random(libc)),
        };
        tell!(Detail::Calls, "will wait by {waiter:?}");
        waiter
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        if let Self::Epoll(set) = self { Some(set.fd) } else { None }
    }

    /// Whether a socket must be used until it gives EAGAIN.
    pub fn is_edge_triggered(&self) -> bool {
        matches!(self, Self::Epoll(set) if set.trigger == EPOLLET as u32)
    }

    pub fn forget(&mut self, libc: Libc, fd: RawFd) {
        if let Self::Epoll(set) = self
            && let Some(at) = set.members.iter().position(|member| member.0 == fd)
        {
            set.members.remove(at);
            libc.epoll_control(set.fd, EPOLL_CTL_DEL, fd, 0, 0).expect("remove a member");
        }
    }

    /// Fills in `revents`. An error or a hang-up counts as whatever was asked for. Returns false if
    /// a signal ended the wait.
    pub fn wait(&mut self, libc: Libc, entries: &mut [pollfd], span: Nanos) -> bool {
        let shown = |entries: &[pollfd]| -> Vec<_> {
            entries.iter().map(|entry| (entry.fd, entry.events, entry.revents)).collect()
        };
        tell!(Detail::Calls, "waits {} ns for {:?}", span as i64, shown(entries));
        let outcome = match self {
            Self::Epoll(set) => set.wait(libc, entries, span),
            Self::Select => timed(span == 0, || cancellable(|| libc.select(entries, span))),
            _ => timed(span == 0, || cancellable(|| libc.poll(entries, span))),
        };
        tell!(Detail::Calls, "woke with {outcome:?}: {:?}", shown(entries));
        assert!(outcome.err().is_none_or(|errno| errno == rsrust_os::Errno::INTR), "a wait failed");
        for entry in entries.iter_mut().filter(|entry| entry.revents & (POLLERR | POLLHUP) != 0) {
            let is_false =
                entry.revents & POLLHUP == 0 && !scene(|scene| scene.has_excuse_at(entry.fd));
            assert!(!is_false, "a wait showed an error on a sound connection");
            entry.revents = entry.events;
        }
        outcome.is_ok()
    }
}

impl Set {
    fn random(libc: Libc) -> Self {
        let (mut fd, kind) = (libc.epoll_create(), random(12));
        let shares_data = kind == 1;
        if kind == 0 {
            fd = (libc.dup(fd), libc.close(fd)).0;
        } else if kind < 4 {
            // Another file, which is never ready.
            let (other, data) = (libc.open(Kind::Counter(0)), if shares_data { 3 } else { 99 });
            libc.epoll_control(fd, EPOLL_CTL_ADD, other, POLLIN as u32, data).expect("add a file");
        }
        let trigger = [0, EPOLLET, EPOLLONESHOT][random(3)] as u32;
        Self { fd, trigger, is_nested: random(5) == 0, shares_data, members: Vec::new() }
    }

    fn wait(
        &mut self,
        libc: Libc,
        entries: &mut [pollfd],
        span: Nanos,
    ) -> rsrust_os::Result<usize> {
        entries.iter().for_each(|entry| self.arm(libc, entry));
        let events = &mut vec![epoll_event { events: 0, u64: 0 }; entries.len().max(2) * 2];
        let is_monitored = self.trigger == 0 && !self.is_nested && span > 0 && random(3) == 0;
        let count = timed(span == 0, || {
            if is_monitored {
                // The monitor may have taken a doorbell's event, and not have acted on it yet.
                this_thread(|thread| thread.was_crowded_out = true);
                let wait = || libc.epoll_wait(self.fd, events, span);
                return monitor::beside(libc, self.fd, wait);
            }
            cancellable(|| {
                let mut outer = [pollfd { fd: self.fd, events: POLLIN, revents: 0 }];
                match self.is_nested {
                    true if libc.poll(&mut outer, span)? == 0 => Ok(0),
                    true => libc.epoll_wait(self.fd, events, 0),
                    false => libc.epoll_wait(self.fd, events, span),
                }
            })
        })?;
        for event in &events[..count] {
            let member = self.members.iter_mut().find(|member| member.0 as u64 == { event.u64 });
            let (fd, armed) = member.expect("an event for a socket that is not in the set");
            let entry = entries.iter_mut().find(|entry| entry.fd == *fd);
            if self.shares_data && *armed == 0 {
                let repeated = entry.into_iter().filter(|entry| entry.revents != 0);
                repeated.for_each(|entry| entry.revents |= event.events as i16 & entry.events);
                continue;
            }
            assert!(*armed != 0, "a one-shot fired twice");
            let entry = entry.expect("it was asked for");
            // A holder that could not follow a relay has its entry beside the stand-in's.
            let may_repeat =
                self.shares_data || scene(|it| it.has_excuse_at(*fd) && it.has_had_relay());
            assert!(entry.revents == 0 || may_repeat, "one wait reported a socket twice");
            entry.revents |= event.events as i16;
            // With no descriptor to spare, room on the socket wakes the set, and is then filtered out.
            if self.shares_data && scene(|scene| scene.was_short(current_process())) {
                entry.revents &= *armed | POLLERR | POLLHUP;
            }
            assert!(
                entry.revents & !(*armed | POLLERR | POLLHUP) == 0,
                "an event was not asked for"
            );
            if self.trigger == EPOLLONESHOT as u32 {
                *armed = 0;
            }
        }
        Ok(count)
    }

    fn arm(&mut self, libc: Libc, &pollfd { fd, events, .. }: &pollfd) {
        let operation = match self.members.iter_mut().find(|member| member.0 == fd) {
            Some((_, armed)) if *armed == events => return,
            Some((_, armed)) => (*armed = events, EPOLL_CTL_MOD).1,
            None => (self.members.push((fd, events)), EPOLL_CTL_ADD).1,
        };
        let events = events as u32 | self.trigger;
        libc.epoll_control(self.fd, operation, fd, events, fd as u64).expect("arm a member");
    }
}
