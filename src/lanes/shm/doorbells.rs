//! A segment's two doorbells. They only save time: an end without them uses wake bytes.
//!
//! One waiter at a time *holds* ours: an epoll set, for any number of lanes, or a thread for one. So
//! no waiter is woken for another's lanes.
//!
//! An end that can afford them also keeps the segment's file open. Through that `rsrust off` closes the
//! gates of a process that is blocked, and `rsrust ss` sees what waits there.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use libc::{EPOLL_CTL_ADD, EPOLLIN, epoll_event};
use rsrust_os::time::Nanos;
use rsrust_os::{DOORBELL_EVENTS, Mutex, Os, Result};
use rsrust_status::Role;
use rustc_hash::FxHashMap;

use super::segment::Segment;
use crate::budget::Budget;
use crate::service::SocketId;
use crate::waiter::Channel;

const SOCKET: u64 = 0;
const DOORBELL: u64 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    Thread,
    /// By its name.
    Set(u32),
}

pub struct Doorbells<O: Os> {
    own: O::Hidden,
    peers: O::Hidden,
    _file: O::Hidden,
    pub(super) inode: u64,
    segment: Arc<Segment<O>>,
    state: Mutex<O, State<O>>,
}

struct State<O: Os> {
    /// With the number of its holds.
    holder: Option<(Holder, u32)>,
    /// The socket of each row that a set has held the doorbell for.
    sockets: FxHashMap<usize, SocketId>,
    /// An epoll set in which a thread sleeps, as poll cannot watch a doorbell.
    sleep_set: Option<O::Hidden>,
}

/// One lane's part in a waiter's hold.
pub struct Hold<O: Os> {
    doorbells: Arc<Doorbells<O>>,
    /// What the waiter is to watch: a set the doorbell, and a thread the sleep set.
    pub fd: RawFd,
    /// The sleep set has the socket too, so that [`Self::sleep`] is enough.
    pub covers_socket: bool,
}

impl<O: Os> Doorbells<O> {
    /// The client's and the server's, for an offer.
    pub(super) fn create(budget: &Budget) -> Option<[O::Transient; 2]> {
        Self::are_affordable(budget).then_some(())?;
        Some([O::create_doorbell().ok()?, O::create_doorbell().ok()?])
    }

    pub(super) fn keep(
        [client, server]: &[O::Transient; 2],
        (segment, file): (&Arc<Segment<O>>, RawFd),
        budget: &Budget,
    ) -> Option<Arc<Self>> {
        let (own, peers) =
            if segment.role == Role::Client { (client, server) } else { (server, client) };
        // These got the lowest free numbers, so the program has at least as many files open.
        let is_crowded = O::first_number(client) as u64 > O::descriptor_limit() / 2;
        ((!is_crowded || segment.is_link()) && Self::are_affordable(budget)).then_some(())?;
        O::ring_doorbell(peers.as_raw_fd()).ok()?;
        Some(Arc::new(Self {
            own: O::hide(own.as_raw_fd()).ok()?,
            peers: O::hide(peers.as_raw_fd()).ok()?,
            _file: O::hide(file).ok()?,
            inode: O::inode(file).ok()?,
            segment: Arc::clone(segment),
            state: Mutex::<O, _>::new(State {
                holder: None,
                sockets: FxHashMap::default(),
                sleep_set: None,
            }),
        }))
    }

    /// The other half of our descriptors is for setting lanes up.
    fn are_affordable(budget: &Budget) -> bool {
        !budget.has_lacked_descriptors() && (O::hidden_count() as u64) < O::descriptor_limit() / 16
    }

    pub(super) fn ring(&self, row: usize) -> Result<()> {
        if self.segment.is_link() {
            self.segment.post_news(row);
        }
        O::ring_doorbell(self.peers.as_raw_fd())
    }

    /// For the socket `fd`, whose lane is in `row`. `None` if another waiter holds it.
    pub(super) fn hold(
        self: &Arc<Self>,
        holder: Holder,
        (row, socket, fd): (usize, SocketId, RawFd),
    ) -> Option<Hold<O>> {
        let (state, covers_socket) = (&mut *self.state.lock(), !self.segment.is_link());
        let holds = match state.holder {
            None => 0,
            Some((same @ Holder::Set(_), holds)) if same == holder => holds,
            Some(_) => return None,
        };
        let watched = if holder == Holder::Thread {
            if state.sleep_set.is_none() {
                state.sleep_set = self.make_sleep_set(covers_socket.then_some(fd));
            }
            state.sleep_set.as_ref()?
        } else {
            state.sockets.insert(row, socket);
            &self.own
        };
        state.holder = Some((holder, holds + 1));
        Some(Hold { doorbells: Arc::clone(self), fd: watched.as_raw_fd(), covers_socket })
    }

    #[cold]
    fn make_sleep_set(&self, socket: Option<RawFd>) -> Option<O::Hidden> {
        let set = O::may_hide_more().then(|| O::try_making_descriptors(O::epoll))??.ok()?;
        let socket = socket.map(|fd| (fd, EPOLLIN as u32, SOCKET));
        for (fd, events, data) in
            socket.into_iter().chain([(self.own.as_raw_fd(), DOORBELL_EVENTS, DOORBELL)])
        {
            O::epoll_control(set.as_raw_fd(), EPOLL_CTL_ADD, fd, events, data).ok()?;
        }
        drain::<O>(set.as_raw_fd());
        Some(set)
    }
}

impl<O: Os> Channel for Doorbells<O> {
    fn events(&self) -> u32 {
        DOORBELL_EVENTS
    }

    fn fired(&self, set: u32, visit: &mut dyn FnMut(SocketId)) {
        let state = self.state.lock();
        if state.holder.is_none_or(|(holder, _)| holder != Holder::Set(set)) {
            return;
        }
        let mut visit_row = |row| state.sockets.get(&row).into_iter().for_each(|it| visit(*it));
        if self.segment.is_link() { self.segment.take_news(visit_row) } else { visit_row(0) }
    }
}

impl<O: Os> Hold<O> {
    /// To be called outside the hook guard. Returns the socket's events, as poll would.
    #[inline]
    pub fn sleep(set: RawFd, span: Nanos) -> Result<i16> {
        let mut events = [epoll_event { events: 0, u64: DOORBELL }; 2];
        O::blocking_epoll_wait(set, &mut events, span, None)?;
        let socket = events.iter().find(|event| { event.u64 } == SOCKET);
        Ok(socket.map_or(0, |event| event.events as i16))
    }

    /// For a thread that has watched the sleep set by poll, and been woken by it.
    pub fn drain(&self) {
        drain::<O>(self.fd);
    }
}

impl<O: Os> Drop for Hold<O> {
    #[inline]
    fn drop(&mut self) {
        let holder = &mut self.doorbells.state.lock().holder;
        *holder = holder.filter(|(_, holds)| *holds > 1).map(|(holder, holds)| (holder, holds - 1));
    }
}

fn drain<O: Os>(set: RawFd) {
    let _ = O::epoll_take(set, &mut [epoll_event { events: 0, u64: 0 }; 2]);
}
