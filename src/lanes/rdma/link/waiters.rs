//! Who is woken for a lane's news, and who watches the link's completion channel.
//!
//! A link's only waiter *leads*: it watches the channel itself. Any other *follows*, and the service
//! thread watches for it. So an event wakes two threads at most, and then those whose lanes have news.

use std::os::fd::RawFd;
use std::sync::Arc;

use rsrust_os::{Os, Stream};
use rustc_hash::FxHashMap;

use super::{Link, State};
use crate::service::SocketId;
use crate::waiter::{Channel, Waiter};

/// Names a waiter.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(usize);

impl Key {
    fn of(waiter: &Arc<dyn Waiter>) -> Self {
        Self(Arc::as_ptr(waiter).addr())
    }
}

/// One waiter's claim on one lane's next news.
#[derive(Clone, Copy)]
pub struct Subscription {
    pub(super) key: Key,
    /// For a waiter that leads.
    pub channel: Option<RawFd>,
    /// It had no other lane of this link, or did not lead.
    pub is_first: bool,
}

/// What the link knows of a lane's socket.
pub(super) struct Tenant {
    pub socket: SocketId,
    /// Each with whether it has been woken.
    waiters: Vec<(Arc<dyn Waiter>, bool)>,
    /// The service thread wants all its news, at once.
    pub is_prompt: bool,
    /// It wants the next, whenever that is found.
    pub is_resting: bool,
    /// It has been called, and the lane has not been looked at since.
    pub has_called: bool,
}

impl Tenant {
    pub fn new(socket: SocketId) -> Self {
        Self { socket, waiters: Vec::new(), is_prompt: false, is_resting: false, has_called: false }
    }

    /// Returns whether the service thread must be called too. A lane sees to news that it found itself.
    #[inline]
    pub fn wake(&mut self, found_itself: bool, is_ending: bool) -> bool {
        for (waiter, is_woken) in &mut self.waiters {
            if !std::mem::replace(is_woken, true) {
                waiter.wake(self.socket);
            }
        }
        let is_wanted = std::mem::take(&mut self.is_resting) || self.is_prompt || is_ending;
        is_wanted && !found_itself && !std::mem::replace(&mut self.has_called, true)
    }
}

#[derive(Default)]
pub(super) struct Watchers {
    /// How many lanes each has subscribed to.
    lanes: FxHashMap<Key, u32>,
    leader: Option<Key>,
    /// An event waits on the channel.
    pub has_fired: bool,
}

impl Watchers {
    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    #[inline]
    pub fn has_followers(&self) -> bool {
        self.lanes.len() > usize::from(self.leader.is_some())
    }

    pub fn add(
        &mut self,
        tenant: &mut Tenant,
        waiter: Arc<dyn Waiter>,
        channel: RawFd,
    ) -> Subscription {
        let key = Key::of(&waiter);
        tenant.waiters.push((waiter, false));
        *self.lanes.entry(key).or_default() += 1;
        let is_first = self.lanes.len() == 1 && self.leader.replace(key).is_none();
        Subscription { key, channel: (self.leader == Some(key)).then_some(channel), is_first }
    }

    /// Of two by one waiter, it ends the older.
    pub fn remove(&mut self, tenant: &mut Tenant, key: Key) {
        if let Some(at) = tenant.waiters.iter().position(|(waiter, _)| Key::of(waiter) == key) {
            tenant.waiters.remove(at);
            self.count_out(key);
        }
    }

    pub fn remove_all(&mut self, mut tenant: Tenant) {
        tenant.wake(true, true);
        tenant.waiters.iter().for_each(|(waiter, _)| self.count_out(Key::of(waiter)));
    }

    fn count_out(&mut self, key: Key) {
        match self.lanes.get_mut(&key) {
            Some(count @ 2..) => *count -= 1,
            _ => {
                self.lanes.remove(&key);
                self.leader.take_if(|leader| *leader == key);
            }
        }
    }
}

impl<O: Os> State<O> {
    /// Makes the channel fire for whatever comes next. An event is taken off it only here, so nobody
    /// who counted on that event is left asleep.
    pub(super) fn arm(&mut self) {
        if self.failure.is_none() {
            if std::mem::take(&mut self.watchers.has_fired) {
                self.stream.drain_events();
            }
            self.stream.arm();
            self.pump(None);
        }
    }
}

impl<O: Os> Channel for Link<O> {
    /// An edge, since a relative that shares the set cannot drain the channel.
    fn events(&self) -> u32 {
        (libc::EPOLLIN | libc::EPOLLET) as u32
    }

    /// It will not fire again until it is armed.
    fn fired(&self, _: u32, _: &mut dyn FnMut(SocketId)) {
        self.act(None, |state| {
            state.watchers.has_fired = true;
            if !state.watchers.is_empty() {
                state.arm();
            }
        });
    }
}
