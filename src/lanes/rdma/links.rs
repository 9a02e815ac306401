//! The service thread's links: when it visits each, and whose channels it watches.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLLIN, epoll_event};
use rsrust_lane::link::Ports;
use rsrust_os::Os;
use rsrust_os::time::Nanos;
use rsrust_rdma::CmId;
use rsrust_status::Failure;

use super::link::{Course, Link, LinkVisit};
use crate::service::Timetable;
use crate::timers::HURRIED_VISIT;

struct Tended<O: Os> {
    link: Arc<Link<O>>,
    /// It is in the epoll set.
    channel: Option<RawFd>,
    has_fired: bool,
}

/// What a turn's visits have found.
pub struct Findings<O: Os> {
    pub offers: Vec<(Arc<Link<O>>, Ports)>,
    /// Links whose connections are to be hung up.
    pub failed: Vec<CmId>,
}

pub struct Links<O: Os> {
    all: BTreeMap<CmId, Tended<O>>,
    /// Those that have not failed.
    by_peer: BTreeSet<(IpAddr, CmId)>,
    timetable: Timetable<CmId>,
    channels: Option<O::Hidden>,
}

impl<O: Os> Links<O> {
    pub fn new() -> Self {
        let (all, by_peer) = Default::default();
        Self { all, by_peer, timetable: Timetable::new(), channels: None }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn add(&mut self, link: Arc<Link<O>>) {
        // Now, as part of the set-up: for an instant it takes the program's lowest free number.
        self.channels = self.channels.take().or_else(|| O::epoll().ok());
        self.by_peer.insert((link.course.peer, link.id));
        self.timetable.schedule(link.id, 0);
        self.all.insert(link.id, Tended { link, channel: None, has_fired: false });
    }

    /// Those that such a connection could use, the newest first.
    pub fn on(&self, course: Course) -> impl Iterator<Item = &Arc<Link<O>>> {
        let ids = self.by_peer.range((course.peer, CmId(0))..=(course.peer, CmId(u64::MAX)));
        let links = ids.rev().filter_map(|(_, id)| Some(&self.all.get(id)?.link));
        links.filter(move |link| link.course == course)
    }

    pub fn visit_soon(&mut self, id: CmId) {
        if self.all.contains_key(&id) {
            self.timetable.schedule(id, 0);
        }
    }

    pub fn fail(&mut self, id: CmId, failure: Failure) {
        self.all.get(&id).inspect(|tended| tended.link.fail(failure));
        self.visit_soon(id);
    }

    pub fn fail_all(&mut self, failure: Failure) {
        let working: Vec<_> = self.by_peer.iter().map(|(_, id)| *id).collect();
        working.into_iter().for_each(|id| self.fail(id, failure));
    }

    pub fn close_idle(&self) {
        self.all.values().for_each(|tended| tended.link.close_if_idle());
    }

    pub fn next_due(&self) -> Nanos {
        self.timetable.next_due()
    }

    /// `is_awaited` says whether a connection waits for such a link's offers.
    pub fn visit(&mut self, now: Nanos, is_awaited: impl Fn(Course) -> bool) -> Findings<O> {
        let mut found = Findings { offers: Vec::new(), failed: Vec::new() };
        for id in self.timetable.take_due(now) {
            let Some(Tended { link, has_fired, .. }) = self.all.get_mut(&id) else { continue };
            let link = Arc::clone(link);
            let LinkVisit { due, channel, offers, has_failed, lanes } =
                link.visit(now, std::mem::take(has_fired), is_awaited(link.course));
            let is_watched = self.watch(id, channel) == channel;
            self.timetable.schedule(id, if is_watched { due } else { now + HURRIED_VISIT });
            found.offers.extend(offers.into_iter().map(|ports| (Arc::clone(&link), ports)));
            if has_failed && self.by_peer.remove(&(link.course.peer, id)) {
                found.failed.push(id);
            }
            // Freeing a stream is slow, so no call of the program is left to do it.
            if has_failed && lanes == 0 {
                self.all.remove(&id);
            }
        }
        found
    }

    /// Readable when a channel has fired. Call [`Self::take_events`] then.
    pub fn fd(&self) -> RawFd {
        self.channels.as_ref().map_or(-1, AsRawFd::as_raw_fd)
    }

    pub fn take_events(&mut self) {
        let mut events = [epoll_event { events: 0, u64: 0 }; 64];
        let count = O::epoll_take(self.fd(), &mut events).unwrap_or(0);
        for id in events[..count].iter().map(|event| CmId(event.u64)) {
            self.all.entry(id).and_modify(|tended| tended.has_fired = true);
            self.visit_soon(id);
        }
    }

    /// Returns what is watched now, which is nothing if the kernel refused.
    fn watch(&mut self, id: CmId, channel: Option<RawFd>) -> Option<RawFd> {
        let tended = self.all.get_mut(&id)?;
        if tended.channel != channel {
            let set = self.channels.as_ref()?.as_raw_fd();
            let control =
                |operation, fd| O::epoll_control(set, operation, fd, EPOLLIN as u32, id.0);
            let _ = tended.channel.map(|old| control(EPOLL_CTL_DEL, old));
            tended.channel = channel.filter(|new| control(EPOLL_CTL_ADD, *new).is_ok());
        }
        tended.channel
    }
}
