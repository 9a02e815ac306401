//! poll, select and epoll.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::os::fd::RawFd;

use libc::{EPOLL_CTL_DEL, POLLERR, POLLHUP, POLLIN, POLLOUT, epoll_event, pollfd};
use rsrust_os::time::Nanos;
use rsrust_os::{Result, Waits};
use rsrust_process::{descriptors, hand_over};
use rsrust_readiness::{Caller, epoll, poll, select};
use rsrust_status::Reason;

use super::Libc;
use crate::kernel::Kind;
use crate::os::Sim;

impl Libc {
    pub fn poll(self, entries: &mut [pollfd], span: Nanos) -> Result<usize> {
        let (real, entries) =
            (|all: &mut [pollfd]| Sim::blocking_poll(all, span, None), RefCell::new(entries));
        let serve = |caller: Caller<'_, Sim>| {
            let is_ours = entries
                .borrow()
                .iter()
                .any(|entry| caller.registry.table().affects_waits(entry.fd));
            is_ours.then(|| poll::poll(caller, &mut entries.borrow_mut(), span, None, &real))
        };
        self.serve(serve, || real(&mut entries.borrow_mut()))
    }

    /// Takes and gives what poll does.
    pub fn select(self, entries: &mut [pollfd], span: Nanos) -> Result<usize> {
        const KINDS: [i16; 2] = [POLLIN, POLLOUT];
        let set_of = |entries: &[pollfd], holds: &dyn Fn(&pollfd) -> bool| -> u64 {
            entries.iter().filter(|entry| holds(entry)).map(|entry| 1 << entry.fd).sum()
        };
        let sets =
            KINDS.map(|kind| [Cell::new(set_of(entries, &|entry| entry.events & kind != 0))]);
        let real = || {
            let mut polled = entries.to_vec();
            let ready = Sim::blocking_poll(&mut polled, span, None)?;
            for ([set], kind) in sets.iter().zip(KINDS) {
                set.update(|set| {
                    set & set_of(&polled, &|entry| entry.revents & (kind | POLLERR | POLLHUP) != 0)
                });
            }
            Ok(ready)
        };
        let serve = |caller: Caller<'_, Sim>| {
            let sets = select::Sets { count: 64, words: [&sets[0], &sets[1], &[]] };
            let is_ours = sets.any(|fd| caller.registry.table().affects_waits(fd));
            is_ours.then(|| select::select(caller, &sets, span, None, &real))
        };
        let ready = self.serve(serve, real)?;
        for entry in entries {
            let found = sets.iter().zip(KINDS).filter(|([set], _)| set.get() >> entry.fd & 1 != 0);
            entry.revents = found.map(|(_, kind)| kind).sum();
        }
        Ok(ready)
    }

    pub fn epoll_create(self) -> RawFd {
        let fd = Self::PLAIN.open(Kind::Epoll(Default::default()));
        self.note(|process| descriptors::add_epoll(process, fd));
        fd
    }

    pub fn epoll_control(
        self,
        set: RawFd,
        operation: c_int,
        fd: RawFd,
        events: u32,
        data: u64,
    ) -> Result<()> {
        let real = || Sim::epoll_control(set, operation, fd, events, data).map(|()| 0);
        let event = (operation != EPOLL_CTL_DEL).then_some(epoll_event { events, u64: data });
        let served = self.note(|process| {
            epoll::control(process, epoll::Control { set, operation, fd, event }, real)
        });
        let unseen = || {
            self.note(|process| hand_over::descriptor(process, fd, Reason::UnseenIo));
            real()
        };
        served.flatten().unwrap_or_else(unseen).map(drop)
    }

    pub fn epoll_wait(self, set: RawFd, events: &mut [epoll_event], span: Nanos) -> Result<usize> {
        let real = |events: &mut [epoll_event]| Sim::blocking_epoll_wait(set, events, span, None);
        let events = RefCell::new(events);
        let serve = |caller: Caller<'_, Sim>| {
            let (set, request) = (
                caller.registry.table().epoll(set)?,
                epoll::Request { span, mask: None, real: &real },
            );
            Some(epoll::wait(caller, &set, &mut events.borrow_mut(), request))
        };
        self.serve(serve, || real(&mut events.borrow_mut()))
    }
}
