//! One epoll set.

use std::collections::hash_map;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};

use libc::{EPOLL_CTL_ADD, EPOLL_CTL_MOD, EPOLLET, EPOLLIN, EPOLLONESHOT};
use rsrust_lanes::{Channel, Waiter};
use rsrust_os::time::Nanos;
use rsrust_os::{Errno, Mutex, Os};
use rsrust_socket::SocketId;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::own_event::OwnEvent;
use crate::patience::Patience;

pub type SocketIds = SmallVec<[SocketId; 8]>;

/// One harvest of events. No member is reported twice in it.
#[derive(Clone, Copy)]
pub struct Round {
    pub number: u64,
    pub time: Nanos,
}

/// Whose entry carries some data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Socket(SocketId),
    Other(RawFd),
}

/// An eventfd that is always readable. Arming it in a set wakes whoever sleeps there.
pub type Waker<O> = Mutex<O, Option<<O as rsrust_os::Descriptors>::Hidden>>;

type CountedChannel = (Arc<dyn Channel>, u32);

pub struct Set<O: Os> {
    /// The same in every relative, and never 0.
    name: u32,
    /// One of its numbers, or -1 once the last is closed.
    fd: AtomicI32,
    /// It is waited on from outside, so the kernel must always know when it is ready.
    exposed: AtomicBool,
    /// A relative may use the kernel's set too.
    forked: AtomicBool,
    /// It has not been waited on in this process, so it may be in ways that we do not see.
    dormant: AtomicBool,
    /// Its sockets that are mature.
    members: AtomicU32,
    rounds: AtomicU64,
    /// When the kernel last gave us all the events that it had.
    drained_at: AtomicU64,
    /// The latest harvest had events from the kernel.
    kernel_had_turn: AtomicBool,
    kick_failed: AtomicBool,
    has_news: AtomicBool,
    /// Those that are in the kernel's set, each with how many members count on that.
    channels: Mutex<O, FxHashMap<u32, CountedChannel>>,
    waker: Arc<Waker<O>>,
    state: Mutex<O, State>,
}

#[derive(Default)]
struct State {
    aliases: Vec<RawFd>,
    active: Vec<SocketId>,
    /// Parked members for which a link has news, in order of arrival.
    news: Vec<SocketId>,
    by_data: FxHashMap<u64, SmallVec<[Owner; 1]>>,
    /// The data of entries that are not sockets.
    others: FxHashMap<RawFd, u64>,
    /// How many of the entries are sockets.
    sockets: usize,
    sleepers: u32,
    listings: u32,
    patience: Patience,
}

impl<O: Os> Set<O> {
    pub fn new(fd: RawFd, name: u32, waker: Arc<Waker<O>>) -> Self {
        let (exposed, forked, members, rounds, drained_at, kernel_had_turn) = Default::default();
        let (fd, dormant) = (AtomicI32::new(fd), AtomicBool::new(true));
        let state = Mutex::<O, _>::new(State::default());
        Self {
            name,
            fd,
            exposed,
            forked,
            dormant,
            members,
            rounds,
            drained_at,
            kernel_had_turn,
            kick_failed: AtomicBool::new(false),
            has_news: AtomicBool::new(false),
            channels: Mutex::<O, _>::default(),
            waker,
            state,
        }
    }

    #[inline]
    pub fn name(&self) -> u32 {
        self.name
    }

    #[inline]
    pub fn fd(&self) -> RawFd {
        self.fd.load(Relaxed)
    }

    pub fn descriptors(&self) -> Vec<RawFd> {
        [&[self.fd()], &self.state.lock().aliases[..]].concat()
    }

    pub fn add_descriptor(&self, fd: RawFd) {
        self.state.lock().aliases.push(fd);
    }

    /// Returns whether that was the last.
    pub fn drop_descriptor(&self, fd: RawFd) -> bool {
        let mut state = self.state.lock();
        state.aliases.retain(|alias| *alias != fd);
        if self.fd() == fd {
            self.fd.store(state.aliases.pop().unwrap_or(-1), Relaxed);
        }
        self.fd() < 0
    }

    #[inline]
    pub fn is_exposed(&self) -> bool {
        self.exposed.load(Relaxed)
    }

    /// Returns whether the members must be told.
    pub fn expose(&self) -> bool {
        !self.exposed.swap(true, Relaxed) | self.dormant.swap(false, Relaxed)
    }

    /// For an inherited set: it was exposed, but its members have not been told in this process.
    pub fn expose_later(&self) {
        self.exposed.store(true, Relaxed);
    }

    pub fn is_forked(&self) -> bool {
        self.forked.load(Relaxed)
    }

    pub fn note_fork(&self) {
        self.forked.store(true, Relaxed);
    }

    #[inline]
    pub fn is_dormant(&self) -> bool {
        self.dormant.load(Relaxed)
    }

    /// A wait begins. Returns whether it is the first.
    #[inline]
    pub fn wake_if_dormant(&self) -> bool {
        self.is_dormant() && self.dormant.swap(false, Relaxed)
    }

    #[inline]
    pub fn next_round(&self, time: Nanos) -> Round {
        Round { number: self.rounds.fetch_add(1, Relaxed) + 1, time }
    }

    #[inline]
    pub fn note_drained(&self, time: Nanos) {
        self.drained_at.store(time, Relaxed);
    }

    #[inline]
    pub(super) fn drained_at(&self) -> Nanos {
        self.drained_at.load(Relaxed)
    }

    /// How much of the `room` for events the kernel may fill, while `pending` lanes want some.
    /// Neither may starve when there is too little for all.
    #[inline]
    pub fn kernels_share(&self, room: usize, pending: usize) -> usize {
        room - pending.min((room + usize::from(self.kernel_had_turn.load(Relaxed))) / 2)
    }

    #[inline]
    pub fn note_turn(&self, kernel_had_events: bool) {
        self.kernel_had_turn.store(kernel_had_events, Relaxed);
    }

    /// Records whose events carry `data`. Returns the sockets whose events can no longer be told
    /// from another entry's.
    pub fn name_entry(&self, data: u64, owner: Owner) -> SocketIds {
        let mut state = self.state.lock();
        match owner {
            Owner::Other(fd) => _ = state.others.insert(fd, data),
            Owner::Socket(_) => state.sockets += 1,
        }
        let owners = state.by_data.entry(data).or_default();
        owners.push(owner);
        let newly_shared = match owners.len() {
            1 => &[][..],
            2 => &owners[..],
            len => &owners[len - 1..],
        };
        newly_shared.iter().filter_map(Owner::socket).collect()
    }

    /// As [`Self::name_entry`], unless another entry has the same data. Returns whether none has.
    #[inline]
    pub fn name_if_unused(&self, data: u64, socket: SocketId) -> bool {
        let state = &mut *self.state.lock();
        let hash_map::Entry::Vacant(entry) = state.by_data.entry(data) else { return false };
        entry.insert(SmallVec::from_buf([Owner::Socket(socket)]));
        state.sockets += 1;
        true
    }

    pub fn unname_socket(&self, data: u64, socket: SocketId) {
        self.state.lock().unname(data, Owner::Socket(socket));
    }

    pub fn unname_other(&self, fd: RawFd) {
        let mut state = self.state.lock();
        if let Some(data) = state.others.remove(&fd) {
            state.unname(data, Owner::Other(fd));
        }
    }

    /// The data of this descriptor's entry, which is a `socket` of ours or another file.
    pub fn data_of(&self, fd: RawFd, socket: Option<SocketId>) -> Option<u64> {
        let state = self.state.lock();
        let Some(socket) = socket.map(Owner::Socket) else { return state.others.get(&fd).copied() };
        state.by_data.iter().find(|(_, owners)| owners.contains(&socket)).map(|(data, _)| *data)
    }

    pub fn others(&self) -> Vec<(RawFd, u64)> {
        self.state.lock().others.iter().map(|(fd, data)| (*fd, *data)).collect()
    }

    /// The socket whose events, and no other's, carry `data`.
    #[inline]
    pub fn owner(&self, data: u64) -> Option<SocketId> {
        match self.state.lock().by_data.get(&data)?[..] {
            [owner] => owner.socket(),
            _ => None,
        }
    }

    pub fn has_one_entry(&self) -> bool {
        let state = self.state.lock();
        state.sockets + state.others.len() == 1
    }

    pub fn members(&self) -> Vec<SocketId> {
        self.state.lock().by_data.values().flatten().filter_map(Owner::socket).collect()
    }

    /// Puts a socket on the active list, unless it is there already, or `only_if_awake` and a thread
    /// sleeps on the set. Returns whether one does.
    #[inline]
    pub(super) fn list(&self, socket: SocketId, listed: &mut bool, only_if_awake: bool) -> bool {
        let mut state = self.state.lock();
        let asleep = state.sleepers > 0;
        state.listings = state.listings.wrapping_add(1);
        if !(asleep && only_if_awake || std::mem::replace(listed, true)) {
            state.active.push(socket);
        }
        asleep
    }

    /// Takes one entry off the active list. Returns whether the list is now empty.
    pub(super) fn unlist(&self, socket: SocketId) -> bool {
        let mut state = self.state.lock();
        if let Some(index) = state.active.iter().rposition(|active| *active == socket) {
            state.active.remove(index);
        }
        state.active.is_empty()
    }

    /// Copies the active list. A caller that is `going_to_sleep` is counted until [`Self::wake`].
    #[inline]
    pub fn active(&self, into: &mut SocketIds, going_to_sleep: bool) -> Patience {
        let mut state = self.state.lock();
        state.sleepers += u32::from(going_to_sleep);
        into.clear();
        into.extend_from_slice(&state.active);
        // What came on a socket that only the kernel watches must not be overtaken by a lane.
        if state.active.len() < state.sockets { state.patience.spent() } else { state.patience }
    }

    #[inline]
    pub fn has_members(&self) -> bool {
        self.members.load(SeqCst) > 0
    }

    pub(super) fn count_member(&self, joins: bool) {
        self.members.fetch_add(if joins { 1 } else { u32::MAX }, SeqCst);
    }

    /// Counts the caller until [`Self::wake`], unless the set needs more than the kernel's answer.
    #[inline]
    pub fn sleep_without_members(&self) -> bool {
        let mut state = self.state.lock();
        let may = !self.has_members() && !self.is_dormant() && !self.is_exposed();
        state.sleepers += u32::from(may);
        may
    }

    #[inline]
    pub fn wake(&self) {
        self.state.lock().sleepers -= 1;
    }

    pub fn set_patience(&self, patience: Patience) {
        self.state.lock().patience = patience;
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        self.has_news.load(SeqCst)
    }

    pub fn take_news(&self) -> Vec<SocketId> {
        let mut state = self.state.lock();
        self.has_news.store(false, SeqCst);
        std::mem::take(&mut state.news)
    }

    /// Returns whether the kernel's set has the channel.
    pub(super) fn add_channel(&self, fd: RawFd, channel: Arc<dyn Channel>) -> bool {
        let name = OwnEvent::name_of(fd);
        match self.channels.lock().entry(name) {
            hash_map::Entry::Occupied(mut known) => {
                let (its, members) = known.get_mut();
                let is_same = std::ptr::addr_eq(Arc::as_ptr(its), Arc::as_ptr(&channel));
                *members += u32::from(is_same);
                is_same
            }
            hash_map::Entry::Vacant(new) => {
                let data = OwnEvent::Channel(name).data();
                let added = O::epoll_control(self.fd(), EPOLL_CTL_ADD, fd, channel.events(), data);
                added.map(|()| new.insert((channel, 1))).is_ok()
            }
        }
    }

    pub(super) fn remove_channel(&self, fd: RawFd) {
        if let hash_map::Entry::Occupied(mut known) =
            self.channels.lock().entry(OwnEvent::name_of(fd))
        {
            known.get_mut().1 -= 1;
            if known.get().1 == 0 {
                let _ = O::epoll_control(self.fd(), libc::EPOLL_CTL_DEL, fd, 0, 0);
                known.remove();
            }
        }
    }

    /// The kernel has reported a channel. Returns the members that have news by it, beside any that
    /// [`Self::take_news`] will give.
    pub fn channel_fired(&self, name: u32) -> SocketIds {
        let channel = self.channels.lock().get(&name).map(|(channel, _)| Arc::clone(channel));
        let mut news = SocketIds::new();
        channel.inspect(|channel| channel.fired(self.name, &mut |socket| news.push(socket)));
        news
    }

    /// A link cannot wait for a descriptor to be made, so that is done before the set counts on one.
    pub(super) fn can_kick(&self) -> bool {
        self.waker(true).is_some()
    }

    fn waker(&self, make: bool) -> Option<RawFd> {
        let mut waker = self.waker.lock();
        if waker.is_none() && make {
            *waker = O::eventfd(1).ok();
        }
        waker.as_ref().map(AsRawFd::as_raw_fd)
    }

    /// Makes the kernel's set ready once, or takes that back. Returns false if it could not.
    pub fn kick(&self, on: bool) -> bool {
        let Some(fd) = self.waker(on) else { return !on };
        let events = (EPOLLONESHOT | if on { EPOLLIN } else { 0 }) as u32;
        let control =
            |operation| O::epoll_control(self.fd(), operation, fd, events, OwnEvent::Kick.data());
        match control(EPOLL_CTL_MOD) {
            Err(Errno::NOENT) if on => control(EPOLL_CTL_ADD).is_ok(),
            // A child of vfork lacks a waker that its parent has made since.
            outcome => outcome.is_ok() || !on,
        }
    }

    /// If so, any wait may have taken what stood in for a kick.
    #[inline]
    pub fn has_failed_to_kick(&self) -> bool {
        self.kick_failed.load(Relaxed)
    }

    pub(super) fn note_failed_kick(&self) {
        self.kick_failed.store(true, Relaxed);
    }

    pub fn has_sleeper_and_active_member(&self) -> bool {
        let state = self.state.lock();
        state.sleepers > 0 && !state.active.is_empty()
    }

    /// How often a member has been listed, or found listed.
    pub fn listings(&self) -> u32 {
        self.state.lock().listings
    }

    /// Takes a kick back, unless a member has been listed `since` that count, and may have made it.
    pub fn withdraw_kick(&self, since: u32) -> bool {
        self.kick(false) && (self.listings() == since || self.kick(true))
    }

    /// Nobody will be left to take our own events out of the program's.
    pub fn silence(&self, doorbells: &[RawFd]) {
        self.kick(false);
        for doorbell in doorbells {
            let _ = O::epoll_control(self.fd(), libc::EPOLL_CTL_DEL, *doorbell, 0, 0);
        }
    }

    /// Has the kernel's set report each time that a relative rings this doorbell.
    pub(super) fn listen_to_relatives(&self, doorbell: RawFd) {
        let (events, data) = ((EPOLLIN | EPOLLET) as u32, OwnEvent::Replaced.data());
        let _ = O::epoll_control(self.fd(), EPOLL_CTL_ADD, doorbell, events, data);
    }
}

impl<O: Os> Waiter for Set<O> {
    fn wake(&self, socket: SocketId) {
        let mut state = self.state.lock();
        state.news.push(socket);
        let must_kick = !self.has_news.swap(true, SeqCst) && state.sleepers > 0;
        drop(state);
        if must_kick {
            self.kick(true);
        }
    }
}

impl Owner {
    fn socket(&self) -> Option<SocketId> {
        if let Self::Socket(socket) = self { Some(*socket) } else { None }
    }
}

impl State {
    fn unname(&mut self, data: u64, owner: Owner) {
        let hash_map::Entry::Occupied(mut entry) = self.by_data.entry(data) else { return };
        let owners = entry.get_mut();
        if let Some(at) = owners.iter().rposition(|known| *known == owner) {
            owners.swap_remove(at);
            self.sockets -= usize::from(owner.socket().is_some());
        }
        if owners.is_empty() {
            entry.remove();
        }
    }
}
