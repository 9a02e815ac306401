//! What we keep beside one epoll set.

use std::collections::hash_map::Entry as Slot;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};

use libc::{EPOLL_CTL_ADD, EPOLL_CTL_MOD, EPOLLIN, EPOLLONESHOT};
use once_cell::race::OnceBox;
use rustc_hash::FxHashMap;
use rustix::event::{EventfdFlags, eventfd};
use smallvec::SmallVec;

use super::{INDEX, OURS};
use crate::runtime::leaf::Leaf;
use crate::sockets::connection::Handle;
use crate::sockets::descriptors::hidden::Hidden;
use crate::sockets::descriptors::table::{self, Entry};
use crate::sockets::wait::Patience;
use crate::sys::{Errno, epoll};

pub type Handles = SmallVec<[Handle; 64]>;

/// Always readable. Arming it in a set wakes whoever sleeps there.
static KICKER: OnceBox<Hidden> = OnceBox::new();

#[derive(Default)]
pub struct Set {
    /// One of its numbers, or -1 once the last is closed.
    fd: AtomicI32,
    /// It is waited on from outside, so the kernel must always know when it is ready.
    exposed: AtomicBool,
    /// A relative may use the kernel's set too.
    forked: AtomicBool,
    /// Inherited, and not yet waited on in this process.
    dormant: AtomicBool,
    rounds: AtomicU64,
    pub(super) state: Leaf<State>,
}

#[derive(Default)]
pub(super) struct State {
    aliases: Vec<RawFd>,
    pub hot: Vec<Handle>,
    /// Which socket an event belongs to. `None` if several use the same data.
    pub by_data: FxHashMap<u64, Option<Handle>>,
    pub sleepers: u32,
    pub patience: Patience,
}

impl Set {
    pub fn new(fd: RawFd) -> Arc<Self> {
        Arc::new(Self { fd: AtomicI32::new(fd), ..Self::default() })
    }

    pub fn add_descriptor(&self, fd: RawFd) {
        self.state.with(|state| state.aliases.push(fd));
    }

    pub fn drop_descriptor(self: &Arc<Self>, fd: RawFd) {
        self.state.with(|state| {
            state.aliases.retain(|alias| *alias != fd);
            if self.fd() == fd {
                self.fd.store(state.aliases.pop().unwrap_or(-1), Relaxed);
            }
        });
        if self.fd() < 0 {
            self.members()
                .into_iter()
                .filter_map(Handle::lock)
                .for_each(|mut conn| conn.leave_set(self));
        }
    }

    pub fn expose(self: &Arc<Self>) {
        if !self.exposed.swap(true, Relaxed) | self.dormant.swap(false, Relaxed) {
            self.members()
                .into_iter()
                .filter_map(Handle::claim)
                .for_each(|mut conn| conn.set_exposed(self));
        }
    }

    /// Runs in both processes after a fork.
    pub fn note_fork(in_child: bool) {
        let sets = table::select(|_, entry| matches!(entry, Entry::Epoll(_)));
        for set in sets.into_iter().filter_map(table::epoll) {
            set.forked.store(true, Relaxed);
            if in_child {
                set.dormant.store(true, Relaxed);
                set.state.with(|state| (state.hot, state.sleepers) = (Vec::new(), 0));
            }
        }
    }

    /// Before the first wait on an inherited set, each member must learn of the new waiter.
    #[inline]
    pub(super) fn wake_if_dormant(self: &Arc<Self>) {
        if self.dormant.load(Relaxed) && self.dormant.swap(false, Relaxed) {
            self.members()
                .into_iter()
                .filter_map(Handle::lock)
                .for_each(|mut conn| conn.rouse_in(self));
        }
    }

    pub(super) fn fd(&self) -> RawFd {
        self.fd.load(Relaxed)
    }

    pub(super) fn is_exposed(&self) -> bool {
        self.exposed.load(Relaxed)
    }

    pub(super) fn is_forked(&self) -> bool {
        self.forked.load(Relaxed)
    }

    pub(super) fn is_dormant(&self) -> bool {
        self.dormant.load(Relaxed)
    }

    /// A number for one harvest of events, so that no member is reported twice in it.
    pub(super) fn next_round(&self) -> u64 {
        self.rounds.fetch_add(1, Relaxed) + 1
    }

    /// Fails if another socket uses the same data, with that socket if it is still known.
    pub(super) fn name(&self, data: u64, handle: Handle) -> Result<(), Option<Handle>> {
        self.state.with(|state| match state.by_data.entry(data) {
            Slot::Vacant(slot) => {
                slot.insert(Some(handle));
                Ok(())
            }
            Slot::Occupied(mut slot) => Err(slot.insert(None)),
        })
    }

    pub(super) fn owner(&self, data: u64) -> Option<Handle> {
        self.state.with(|state| *state.by_data.get(&data)?)
    }

    pub(super) fn unname(&self, data: u64, handle: Handle) {
        self.state.with(|state| {
            if state.by_data.get(&data) == Some(&Some(handle)) {
                state.by_data.remove(&data);
            }
        });
    }

    /// Takes one entry off the hot list. Returns whether the list is now empty.
    pub(super) fn unlist(&self, handle: Handle) -> bool {
        self.state.with(|state| {
            if let Some(index) = state.hot.iter().rposition(|hot| *hot == handle) {
                state.hot.remove(index);
            }
            state.hot.is_empty()
        })
    }

    /// Makes the kernel's set ready once, or takes that back.
    pub(super) fn kick(&self, on: bool) {
        let fresh = || eventfd(1, EventfdFlags::CLOEXEC).and_then(Hidden::of).map(Box::new);
        let Ok(kicker) = KICKER.get_or_try_init(fresh) else { return };
        let events = (EPOLLONESHOT | if on { EPOLLIN } else { 0 }) as u32;
        let control = |operation| {
            epoll::control(self.fd(), operation, kicker.as_raw_fd(), events, OURS | INDEX)
        };
        if control(EPOLL_CTL_MOD) == Err(Errno::NOENT) && on {
            let _ = control(EPOLL_CTL_ADD);
        }
    }

    fn members(&self) -> Vec<Handle> {
        self.state.with(|state| state.by_data.values().flatten().copied().collect())
    }
}
