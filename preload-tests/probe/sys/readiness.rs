//! poll, select and epoll. Time-outs are in milliseconds.

use std::ffi::c_int;
use std::fmt;

use libc::*;

use super::{Fd, Plain, Result, descriptor};

unsafe extern "C" {
    fn __poll_chk(fds: *mut pollfd, count: nfds_t, timeout: c_int, room: usize) -> c_int;
    fn __ppoll_chk(
        fds: *mut pollfd,
        count: nfds_t,
        timeout: *const timespec,
        mask: *const sigset_t,
        room: usize,
    ) -> c_int;
}

// poll and epoll number their events alike.
pub const IN: c_int = EPOLLIN;
pub const PRI: c_int = EPOLLPRI;
pub const OUT: c_int = EPOLLOUT;
pub const HUP: c_int = EPOLLHUP;
pub const RDHUP: c_int = EPOLLRDHUP;

/// A wait that ends by an event, unless the library has lost it.
pub const LONG: c_int = 600_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Events(pub c_int);

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMES: &str = "IN PRI OUT ERR HUP NVAL RDNORM RDBAND WRNORM WRBAND MSG 11 12 RDHUP";
        let set = NAMES.split(' ').enumerate().filter(|(bit, _)| self.0 & (1 << bit) != 0);
        write!(f, "<{}>", set.map(|(_, name)| name).collect::<Vec<_>>().join("|"))
    }
}

/// The calls that wait for readiness. Those that take a signal mask get an empty one.
#[derive(Clone, Copy, Debug)]
pub enum Waiter {
    Poll,
    PollChk,
    Ppoll,
    PpollChk,
    Select,
    Pselect,
    Epoll,
    EpollPwait,
    EpollPwait2,
}

impl Waiter {
    pub const ALL: [Self; 9] = {
        use Waiter::*;
        [Poll, PollChk, Ppoll, PpollChk, Select, Pselect, Epoll, EpollPwait, EpollPwait2]
    };
    pub const WITH_MASK: [Self; 5] =
        [Self::Ppoll, Self::PpollChk, Self::Pselect, Self::EpollPwait, Self::EpollPwait2];

    /// Returns the call's own count, and the events of each descriptor.
    pub fn wait(self, interests: &[(Fd, c_int)], timeout: c_int) -> Result<(usize, Vec<Events>)> {
        match self {
            Self::Poll | Self::PollChk | Self::Ppoll | Self::PpollChk => {
                self.poll(interests, timeout)
            }
            Self::Select | Self::Pselect => self.select(interests, timeout),
            Self::Epoll | Self::EpollPwait | Self::EpollPwait2 => self.epoll(interests, timeout),
        }
    }

    fn poll(self, interests: &[(Fd, c_int)], timeout: c_int) -> Result<(usize, Vec<Events>)> {
        let entry =
            |&(fd, events): &(Fd, c_int)| pollfd { fd: fd.0, events: events as i16, revents: -1 };
        let mut entries: Vec<_> = interests.iter().map(entry).collect();
        let (count, room) = (entries.len() as nfds_t, size_of_val(&entries[..]));
        let (fds, time, mask) = (entries.as_mut_ptr(), timespec_of(timeout), sigset_t::zeroed());
        let ready = match self {
            Self::Poll => call!(poll(fds, count, timeout)),
            Self::PollChk => call!(__poll_chk(fds, count, timeout, room)),
            Self::Ppoll => call!(ppoll(fds, count, &time, &mask)),
            _ => call!(__ppoll_chk(fds, count, &time, &mask, room)),
        }?;
        Ok((ready, entries.iter().map(|entry| Events(entry.revents.into())).collect()))
    }

    fn select(self, interests: &[(Fd, c_int)], timeout: c_int) -> Result<(usize, Vec<Events>)> {
        const KINDS: [c_int; 3] = [IN, OUT, PRI];
        let mut sets = KINDS.map(|kind| {
            let mut set = fd_set::zeroed();
            for (fd, _) in interests.iter().filter(|(_, events)| events & kind != 0) {
                // SAFETY: the libc crate checks the number against the size of the set.
                unsafe { FD_SET(fd.0, &mut set) };
            }
            set
        });
        let count = interests.iter().map(|(fd, _)| fd.0 + 1).max().unwrap_or(0);
        let [read, write, except] = &mut sets;
        let (time, mask) = (timespec_of(timeout), sigset_t::zeroed());
        let ready = match self {
            Self::Select => call!(select(count, read, write, except, &mut timeval_of(timeout))),
            _ => call!(pselect(count, read, write, except, &time, &mask)),
        }?;
        let events = |&(fd, _): &(Fd, c_int)| {
            // SAFETY: as above.
            let found = sets.iter().zip(KINDS).filter(|(set, _)| unsafe { FD_ISSET(fd.0, *set) });
            Events(found.map(|(_, kind)| kind).sum())
        };
        Ok((ready, interests.iter().map(events).collect()))
    }

    fn epoll(self, interests: &[(Fd, c_int)], timeout: c_int) -> Result<(usize, Vec<Events>)> {
        let set = Epoll::create();
        for (token, &(fd, events)) in interests.iter().enumerate() {
            set.add(fd, events, token as u64)?;
        }
        let ready = set.wait_by(self, interests.len(), timeout);
        set.0.close()?;
        let (ready, mut events) = (ready?, vec![Events(0); interests.len()]);
        for &(token, found) in &ready {
            events[token as usize] = found;
        }
        Ok((ready.len(), events))
    }
}

impl Fd {
    pub fn poll(self, events: c_int, timeout: c_int) -> Result<Events> {
        Waiter::Poll.wait(&[(self, events)], timeout).map(|(_, events)| events[0])
    }
}

/// Returns the count and the time that `select` says is left.
pub fn select_readable(fd: Fd, timeout: c_int) -> Result<(usize, timeval)> {
    let (mut set, mut left, none) = (fd_set::zeroed(), timeval_of(timeout), std::ptr::null_mut());
    // SAFETY: the libc crate checks the number against the size of the set.
    unsafe { FD_SET(fd.0, &mut set) };
    call!(select(fd.0 + 1, &mut set, none, none, &mut left)).map(|ready| (ready, left))
}

#[derive(Clone, Copy)]
pub struct Epoll(pub Fd);

impl Epoll {
    pub fn create() -> Self {
        Self(descriptor(call!(epoll_create1(0)).unwrap()))
    }

    /// A new set with one member, whose token is 1.
    pub fn watching(fd: Fd, events: c_int) -> Self {
        let set = Self::create();
        set.add(fd, events, 1).unwrap();
        set
    }

    pub fn add(self, fd: Fd, events: c_int, token: u64) -> Result {
        self.control(EPOLL_CTL_ADD, fd, events, token)
    }

    pub fn modify(self, fd: Fd, events: c_int, token: u64) -> Result {
        self.control(EPOLL_CTL_MOD, fd, events, token)
    }

    pub fn delete(self, fd: Fd) -> Result {
        self.control(EPOLL_CTL_DEL, fd, 0, 0)
    }

    fn control(self, operation: c_int, fd: Fd, events: c_int, token: u64) -> Result {
        let mut event = epoll_event { events: events as u32, u64: token };
        call!(epoll_ctl(self.0.0, operation, fd.0, &mut event))
    }

    /// Returns tokens and their events, in the order of the tokens.
    pub fn wait(self, timeout: c_int) -> Result<Vec<(u64, Events)>> {
        self.wait_by(Waiter::Epoll, 64, timeout)
    }

    pub fn wait_by(
        self,
        waiter: Waiter,
        most: usize,
        timeout: c_int,
    ) -> Result<Vec<(u64, Events)>> {
        let mut ready = self.wait_in_order(waiter, most, timeout)?;
        ready.sort_by_key(|(token, _)| *token);
        Ok(ready)
    }

    /// Returns the events in the order in which they were reported.
    pub fn wait_in_order(
        self,
        waiter: Waiter,
        most: usize,
        timeout: c_int,
    ) -> Result<Vec<(u64, Events)>> {
        let mut ready = vec![epoll_event { events: 0, u64: 0 }; most];
        let (set, events, most) = (self.0.0, ready.as_mut_ptr(), most as c_int);
        let (time, mask) = (timespec_of(timeout), sigset_t::zeroed());
        let count = match waiter {
            Waiter::EpollPwait => call!(epoll_pwait(set, events, most, timeout, &mask)),
            Waiter::EpollPwait2 => call!(epoll_pwait2(set, events, most, &time, &mask)),
            _ => call!(epoll_wait(set, events, most, timeout)),
        }?;
        ready.truncate(count);
        Ok(ready.iter().map(|event| (event.u64, Events(event.events as c_int))).collect())
    }
}

fn timespec_of(milliseconds: c_int) -> timespec {
    let timeval { tv_sec, tv_usec } = timeval_of(milliseconds);
    timespec { tv_sec, tv_nsec: tv_usec * 1000 }
}

pub fn timeval_of(milliseconds: c_int) -> timeval {
    timeval { tv_sec: (milliseconds / 1000).into(), tv_usec: (milliseconds % 1000 * 1000).into() }
}
