//! One of our doorbells. One waiter at a time *holds* it: an epoll set, for any number of lanes, or a
//! thread for one. So no waiter is woken for another's lanes.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use libc::{EPOLL_CTL_ADD, EPOLLET, EPOLLIN, epoll_event};
use rsrust_os::time::Nanos;
use rsrust_os::{DOORBELL_EVENTS, Mutex, Os, Result};
use rustc_hash::FxHashMap;

use super::segment::Segment;
use crate::service::SocketId;
use crate::waiter::Channel;

const SOCKET: u64 = 0;
const DOORBELL: u64 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    Thread,
    /// By its name, which is never 0.
    Set(u32),
}

impl Holder {
    pub(super) fn set(self) -> Option<u32> {
        if let Self::Set(name) = self { Some(name) } else { None }
    }
}

/// The lane that a doorbell is held for.
#[derive(Clone, Copy)]
pub(super) struct Tenant {
    pub row: usize,
    pub socket: SocketId,
    pub fd: RawFd,
}

pub struct Doorbell<O: Os> {
    file: O::Hidden,
    /// Among this end's.
    index: usize,
    last_set: AtomicU32,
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
    doorbell: Arc<Doorbell<O>>,
    /// What the waiter is to watch: a set the doorbell, and a thread the sleep set.
    pub fd: RawFd,
    /// The sleep set has the socket too, so that [`Self::sleep`] is enough.
    pub covers_socket: bool,
}

impl<O: Os> Doorbell<O> {
    pub(super) fn new(file: O::Hidden, index: usize, segment: &Arc<Segment<O>>) -> Arc<Self> {
        let state = State { holder: None, sockets: FxHashMap::default(), sleep_set: None };
        let (last_set, segment) = (AtomicU32::new(0), Arc::clone(segment));
        Arc::new(Self { file, index, last_set, segment, state: Mutex::<O, _>::new(state) })
    }

    /// The latest epoll set to have held it.
    pub(super) fn last_set(&self) -> Option<u32> {
        Some(self.last_set.load(Relaxed)).filter(|name| *name != 0)
    }

    /// `None` if another waiter holds it.
    pub(super) fn hold(self: &Arc<Self>, holder: Holder, tenant: Tenant) -> Option<Hold<O>> {
        let (state, covers_socket) = (&mut *self.state.lock(), !self.segment.is_link());
        let holds = match state.holder {
            None => 0,
            Some((same @ Holder::Set(_), holds)) if same == holder => holds,
            Some(_) => return None,
        };
        let watched = if let Holder::Set(name) = holder {
            self.last_set.store(name, Relaxed);
            state.sockets.insert(tenant.row, tenant.socket);
            &self.file
        } else {
            if state.sleep_set.is_none() {
                state.sleep_set = self.make_sleep_set(covers_socket.then_some(tenant.fd));
            }
            state.sleep_set.as_ref()?
        };
        state.holder = Some((holder, holds + 1));
        Some(Hold { doorbell: Arc::clone(self), fd: watched.as_raw_fd(), covers_socket })
    }

    #[cold]
    fn make_sleep_set(&self, socket: Option<RawFd>) -> Option<O::Hidden> {
        let set = O::may_hide_more().then(|| O::try_making_descriptors(O::epoll))??.ok()?;
        let socket = socket.map(|fd| (fd, EPOLLIN as u32, SOCKET));
        for (fd, events, data) in
            socket.into_iter().chain([(self.file.as_raw_fd(), DOORBELL_EVENTS, DOORBELL)])
        {
            O::epoll_control(set.as_raw_fd(), EPOLL_CTL_ADD, fd, events, data).ok()?;
        }
        drain::<O>(set.as_raw_fd());
        Some(set)
    }
}

impl<O: Os> Channel for Doorbell<O> {
    fn events(&self) -> u32 {
        DOORBELL_EVENTS
    }

    fn fired(&self, set: u32, visit: &mut dyn FnMut(SocketId)) {
        let state = self.state.lock();
        if state.holder.is_none_or(|(holder, _)| holder != Holder::Set(set)) {
            return;
        }
        let mut visit_row = |row| state.sockets.get(&row).into_iter().for_each(|it| visit(*it));
        match self.segment.is_link() {
            true => self.segment.take_news(self.index, visit_row),
            false => visit_row(0),
        }
    }
}

impl<O: Os> Hold<O> {
    pub(super) fn is_on(&self, doorbell: &Arc<Doorbell<O>>) -> bool {
        Arc::ptr_eq(&self.doorbell, doorbell)
    }

    pub(super) fn index(&self) -> usize {
        self.doorbell.index
    }

    pub fn channel(&self) -> Arc<dyn Channel> {
        Arc::clone(&self.doorbell) as _
    }

    /// To be called outside the hook guard. Returns the socket's events, as poll would.
    #[inline]
    pub fn sleep(set: RawFd, span: Nanos) -> Result<i16> {
        let mut events = [epoll_event { events: 0, u64: DOORBELL }; 2];
        O::blocking_epoll_wait(set, &mut events, span, None)?;
        let socket = events.iter().find(|event| { event.u64 } == SOCKET);
        Ok(socket.map_or(0, |event| event.events as i16))
    }

    /// For a thread's hold: each write to `eventfd` now ends its sleep too, even one that has begun.
    pub fn listen_to(&self, eventfd: RawFd) {
        let _ =
            O::epoll_control(self.fd, EPOLL_CTL_ADD, eventfd, (EPOLLIN | EPOLLET) as u32, DOORBELL);
    }

    /// For a thread that has watched the sleep set by poll, and been woken by it.
    pub fn drain(&self) {
        drain::<O>(self.fd);
    }
}

impl<O: Os> Drop for Hold<O> {
    #[inline]
    fn drop(&mut self) {
        let holder = &mut self.doorbell.state.lock().holder;
        *holder = holder.filter(|(_, holds)| *holds > 1).map(|(holder, holds)| (holder, holds - 1));
    }
}

fn drain<O: Os>(set: RawFd) {
    let _ = O::epoll_take(set, &mut [epoll_event { events: 0, u64: 0 }; 2]);
}
