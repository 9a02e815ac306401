//! The sockets that one fork has begun to share: their words, and ways to reach their holders.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rsrust_lanes::timers::STORE_PAUSE;
use rsrust_os::{Errno, Os, Result, Words};

use super::fd_store::FdStore;

/// Each socket's part of the memory.
pub(super) const WORDS: usize = 32;
/// Groups have descriptors while ours are within this part of the limit.
const DESCRIPTORS_SHARE: u64 = 10;
/// How often [`persist`] tries.
const TRIES: usize = 4;
/// The group's last word counts searches of the store: those under way below this, and ended ones above.
const ENDED_SEARCH: u64 = 1 << 32;

pub struct ForkGroup<O: Os> {
    pub(super) words: O::Words,
    pub(super) sockets: usize,
    /// Absent if there were no descriptors to spare. The lanes that exist can still be handed over.
    post: Option<Post<O>>,
    is_leaving: AtomicBool,
    /// This process has had less privilege since the group began than its relatives may have.
    is_outranked: AtomicBool,
}

struct Post<O: Os> {
    store: FdStore<O>,
    /// Tells every relative's epoll sets that a socket has changed hands.
    doorbell: O::Hidden,
}

/// Hands out the places in a group, which it makes when the first is asked for. No later fork adds
/// to that group, since its child would share the new sockets with all earlier children.
pub struct NewGroup<O: Os> {
    expected: usize,
    current: Option<(Arc<ForkGroup<O>>, usize)>,
}

impl<O: Os> NewGroup<O> {
    pub fn new(expected: usize) -> Self {
        Self { expected: expected.max(1), current: None }
    }

    pub(super) fn take_place(&mut self) -> Result<(Arc<ForkGroup<O>>, usize)> {
        let (group, index) = match self.current.take().filter(|(group, next)| *next < group.sockets)
        {
            Some(place) => place,
            None => (Arc::new(ForkGroup::new(self.expected)?), 0),
        };
        self.current = Some((Arc::clone(&group), index + 1));
        Ok((group, index))
    }
}

impl<O: Os> ForkGroup<O> {
    fn new(sockets: usize) -> Result<Self> {
        let words = O::create_words(sockets * WORDS + 1)?;
        let post = || Some(Post { store: FdStore::new().ok()?, doorbell: O::eventfd(0).ok()? });
        let is_affordable = (O::hidden_count() as u64) < O::descriptor_limit() / DESCRIPTORS_SHARE;
        Ok(Self::enrolled(words, sockets, if is_affordable { post() } else { None }, false))
    }

    pub(crate) fn inherit(&self, proof: &O::Forked) -> Self {
        let post = self.post.as_ref().map(|post| Post {
            store: post.store.inherit(proof),
            doorbell: O::inherit_hidden(proof, &post.doorbell),
        });
        let words = O::inherit_words(proof, &self.words);
        Self::enrolled(words, self.sockets, post, self.is_outranked())
    }

    fn enrolled(
        words: O::Words,
        sockets: usize,
        post: Option<Post<O>>,
        is_outranked: bool,
    ) -> Self {
        let (is_leaving, is_outranked) = (AtomicBool::new(false), AtomicBool::new(is_outranked));
        let group = Self { words, sockets, post, is_leaving, is_outranked };
        group.set_enrolled(true);
        group
    }

    fn store(&self) -> Option<&FdStore<O>> {
        self.post.as_ref().map(|post| &post.store)
    }

    pub(super) fn deposit(&self, label: u64, file: RawFd) -> Result<()> {
        self.store().ok_or(Errno::MFILE)?.put(label, file)
    }

    /// Fails with ENOENT if the file is gone, and with EAGAIN if a relative's search may have hidden it.
    pub(super) fn find(&self, label: u64, inode: u64) -> Result<O::Transient> {
        let store = self.store().ok_or(Errno::MFILE)?;
        match self.search(|| store.find(label, inode)) {
            (Err(Errno::AGAIN), true) => Err(Errno::NOENT),
            (outcome, _) => outcome,
        }
    }

    pub(super) fn withdraw(&self, label: u64) {
        if let Some(store) = self.store() {
            self.search(|| store.remove(label));
        }
    }

    /// Also returns whether this was the only search of the store for as long as it took.
    fn search<T>(&self, search: impl FnOnce() -> T) -> (T, bool) {
        let searches = self.sockets * WORDS;
        let before = self.words.add(searches, 1);
        let outcome = search();
        let after = self.words.add(searches, ENDED_SEARCH - 1);
        (outcome, before.is_multiple_of(ENDED_SEARCH) && after == before + 1)
    }

    pub fn doorbell(&self) -> Option<RawFd> {
        self.post.as_ref().map(|post| post.doorbell.as_raw_fd())
    }

    /// A process that is enrolled uses none of the group's sockets without saying so in their words.
    pub(crate) fn set_enrolled(&self, enrolled: bool) {
        if let Some(store) = self.store() {
            O::set_enrolled(store.shared_fd(), enrolled);
        }
    }

    pub(crate) fn is_enrolled(&self, process: i32) -> bool {
        self.store().is_some_and(|store| O::is_enrolled(store.shared_fd(), process))
    }

    /// A process that is leaving has given its sockets up, but may yet come back for them.
    pub fn set_leaving(&self, leaving: bool) {
        if self.is_leaving.swap(leaving, Relaxed) != leaving
            && let Some(store) = self.store()
        {
            O::set_leaving(store.shared_fd(), leaving);
        }
    }

    pub(super) fn may_regain_holder(&self) -> bool {
        self.store().is_none() || self.is_another_leaving()
    }

    pub(crate) fn is_another_leaving(&self) -> bool {
        self.store().is_some_and(|store| O::is_another_leaving(store.shared_fd()))
    }

    pub fn is_outranked(&self) -> bool {
        self.is_outranked.load(Relaxed)
    }

    pub fn note_outranked(&self) {
        self.is_outranked.store(true, Relaxed);
    }
}

/// Repeats a step that fetches from the store, as a relative may have moved on meanwhile. It pauses
/// only for a file that may be hidden.
pub fn persist<O: Os, T>(mut step: impl FnMut() -> Result<T>) -> Option<T> {
    for _ in 1..TRIES {
        match step() {
            Ok(found) => return Some(found),
            Err(Errno::AGAIN) => O::nap(STORE_PAUSE),
            Err(_) => {}
        }
    }
    step().ok()
}
