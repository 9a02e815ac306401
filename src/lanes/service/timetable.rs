//! When the service thread must next visit each lane. A turn costs nothing for a lane that is idle.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLLIN, epoll_event};
use rsrust_os::Os;
use rsrust_os::time::{NEVER, Nanos};
use rsrust_rdma::CmId;

use super::SocketId;
use crate::lane::NextVisit;
use crate::timers::{FIRST_LOCK_RETRY, LONGEST_LOCK_RETRY};

struct ServicedLane {
    cm_id: CmId,
    due: Nanos,
    retry: Nanos,
    /// It is in the epoll set.
    channel: Option<RawFd>,
    fired: bool,
    cut: Arc<AtomicI32>,
}

pub struct Timetable<O: Os> {
    lanes: BTreeMap<SocketId, ServicedLane>,
    by_cm_id: BTreeMap<CmId, SocketId>,
    /// Every lane that is ever due.
    by_time: BTreeSet<(Nanos, SocketId)>,
    channels: Option<O::Hidden>,
}

impl<O: Os> Timetable<O> {
    pub fn new() -> Self {
        let (lanes, by_cm_id, by_time) = Default::default();
        Self { lanes, by_cm_id, by_time, channels: None }
    }

    /// `cut` is where to store the errno when the lane's connection ends.
    pub fn add(&mut self, socket: SocketId, cm_id: CmId, cut: Arc<AtomicI32>) {
        self.remove(socket);
        // Now, as part of the set-up: for an instant it takes the program's lowest free number.
        self.channels = self.channels.take().or_else(|| O::epoll().ok());
        let (due, retry) = (NEVER, FIRST_LOCK_RETRY);
        self.lanes
            .insert(socket, ServicedLane { cm_id, due, retry, channel: None, fired: false, cut });
        self.by_cm_id.insert(cm_id, socket);
        self.schedule(socket, 0);
    }

    pub fn schedule(&mut self, socket: SocketId, due: Nanos) {
        if let Some(lane) = self.lanes.get_mut(&socket) {
            self.by_time.remove(&(std::mem::replace(&mut lane.due, due), socket));
            self.by_time.extend((due != NEVER).then_some((due, socket)));
        }
    }

    pub fn next_due(&self) -> Nanos {
        self.by_time.first().map_or(NEVER, |(due, _)| *due)
    }

    /// Each with whether its channel has fired. Answer with [`Self::visited`].
    pub fn due(&mut self, now: Nanos) -> impl Iterator<Item = (SocketId, bool)> {
        self.by_time.iter().take_while(move |(due, _)| *due <= now).filter_map(|(_, socket)| {
            Some((*socket, std::mem::take(&mut self.lanes.get_mut(socket)?.fired)))
        })
    }

    /// `None` if the program had the connection's lock. It is pumping then, and may be waiting for
    /// another of our lanes.
    pub fn visited(&mut self, socket: SocketId, fired: bool, outcome: Option<NextVisit>) {
        let Some(lane) = self.lanes.get_mut(&socket) else { return };
        match outcome {
            None => {
                let due = O::after(lane.retry);
                (lane.fired, lane.retry) = (fired, (2 * lane.retry).min(LONGEST_LOCK_RETRY));
                self.watch(socket, None);
                self.schedule(socket, due);
            }
            Some(NextVisit::At(due, channel)) => {
                lane.retry = FIRST_LOCK_RETRY;
                let is_watched = self.watch(socket, channel) == channel;
                self.schedule(
                    socket,
                    if is_watched { due } else { due.min(O::after(LONGEST_LOCK_RETRY)) },
                );
            }
            Some(NextVisit::HandOver | NextVisit::Done) => self.remove(socket),
        }
    }

    /// Readable when a channel has fired. Call [`Self::take_events`] then.
    pub fn fd(&self) -> RawFd {
        self.channels.as_ref().map_or(-1, AsRawFd::as_raw_fd)
    }

    pub fn take_events(&mut self) {
        let mut events = [epoll_event { events: 0, u64: 0 }; 64];
        let count = O::epoll_take(self.fd(), &mut events).unwrap_or(0);
        for data in events[..count].iter().map(|event| event.u64) {
            let socket = SocketId { index: (data >> 32) as u32, serial: data as u32 };
            self.lanes.entry(socket).and_modify(|lane| lane.fired = true);
            self.schedule(socket, 0);
        }
    }

    /// Call before that connection's channel is closed.
    pub fn stop_watching(&mut self, cm_id: CmId) {
        if let Some(&socket) = self.by_cm_id.get(&cm_id) {
            self.watch(socket, None);
            self.schedule(socket, 0);
        }
    }

    pub fn cut(&mut self, cm_id: CmId, errno: i32) {
        if let Some(&socket) = self.by_cm_id.get(&cm_id) {
            self.lanes[&socket].cut.store(errno, Relaxed);
            self.schedule(socket, 0);
        }
    }

    pub fn cut_all(&mut self, errno: i32) {
        let all: Vec<_> = self.by_cm_id.keys().copied().collect();
        all.into_iter().for_each(|cm_id| self.cut(cm_id, errno));
    }

    fn remove(&mut self, socket: SocketId) {
        self.watch(socket, None);
        self.schedule(socket, NEVER);
        if let Some(lane) = self.lanes.remove(&socket) {
            self.by_cm_id.remove(&lane.cm_id);
        }
    }

    /// Returns what is watched now, which is nothing if the kernel refused.
    fn watch(&mut self, socket: SocketId, channel: Option<RawFd>) -> Option<RawFd> {
        let lane = self.lanes.get_mut(&socket)?;
        if lane.channel != channel {
            let set = self.channels.as_ref()?.as_raw_fd();
            let data = u64::from(socket.index) << 32 | u64::from(socket.serial);
            let control =
                |operation, fd| O::epoll_control(set, operation, fd, EPOLLIN as u32, data);
            let _ = lane.channel.map(|old| control(EPOLL_CTL_DEL, old));
            lane.channel = channel.filter(|new| control(EPOLL_CTL_ADD, *new).is_ok());
        }
        lane.channel
    }
}
