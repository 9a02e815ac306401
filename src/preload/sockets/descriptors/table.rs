//! The concurrent table from descriptor numbers to what we know of them.
//!
//! A lock-free array stands in front of the map, so that other files and the data path take no
//! lock, and a signal handler can always ask.

use std::ops::RangeInclusive;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicI32, AtomicU64};

use dashmap::DashMap;
use once_cell::sync::Lazy;
use rustc_hash::FxBuildHasher;

use crate::runtime::chunks::Chunks;
use crate::runtime::leaf::without_fork;
use crate::sockets::connection::Handle;
use crate::sockets::rdma::stock;
use crate::sockets::wait::epoll::Set;

/// Codes in the array. Anything larger is a socket's handle.
const NOTHING: u64 = 0;
const HIDDEN: u64 = 1;
const LISTENER: u64 = 2;
const EPOLL: u64 = 3;

#[derive(Clone)]
pub enum Entry {
    Socket(Handle),
    /// What it accepts is TCP.
    Listener(Option<Arc<stock::Listener>>),
    Epoll(Arc<Set>),
    /// One of ours. It can move if its owner reads the number from this cell.
    Hidden(Option<Arc<AtomicI32>>),
}

static FRONT: Chunks<AtomicU64, 1024, 1024> = Chunks::new();
/// The default shard count would be read from a file, through our own hooks.
static MAP: Lazy<DashMap<RawFd, Entry, FxBuildHasher>> =
    Lazy::new(|| DashMap::with_hasher_and_shard_amount(FxBuildHasher, 16));

#[inline]
fn code(fd: RawFd) -> u64 {
    FRONT.get(fd as usize).map_or(NOTHING, |code| code.load(Acquire))
}

#[inline]
pub fn socket(fd: RawFd) -> Option<Handle> {
    Handle::from_bits(code(fd))
}

#[inline]
pub fn is_unknown(fd: RawFd) -> bool {
    code(fd) == NOTHING
}

#[inline]
pub fn is_hidden(fd: RawFd) -> bool {
    code(fd) == HIDDEN
}

#[inline]
pub fn is_epoll(fd: RawFd) -> bool {
    code(fd) == EPOLL
}

#[inline]
pub fn is_listener(fd: RawFd) -> bool {
    code(fd) == LISTENER
}

/// Whether `fd` is one of the program's sockets or epoll sets.
#[inline]
pub fn is_tracked(fd: RawFd) -> bool {
    code(fd) >= LISTENER
}

/// Whether the kernel alone may be wrong about when `fd` is ready.
#[inline]
pub fn affects_waits(fd: RawFd) -> bool {
    code(fd) >= EPOLL
}

pub fn get(fd: RawFd) -> Option<Entry> {
    match code(fd) {
        NOTHING => None,
        _ => without_fork(|| MAP.get(&fd).map(|entry| entry.clone())),
    }
}

pub fn epoll(fd: RawFd) -> Option<Arc<Set>> {
    match get(fd)? {
        Entry::Epoll(set) => Some(set),
        _ => None,
    }
}

pub fn stock_listener(fd: RawFd) -> Option<Arc<stock::Listener>> {
    match get(fd)? {
        Entry::Listener(listener) => listener,
        _ => None,
    }
}

/// Returns false if the number is beyond the table.
pub fn insert(fd: RawFd, entry: Entry) -> bool {
    let code = match &entry {
        Entry::Socket(handle) => handle.to_bits(),
        Entry::Listener(_) => LISTENER,
        Entry::Epoll(_) => EPOLL,
        Entry::Hidden(_) => HIDDEN,
    };
    without_fork(|| {
        let Some(front) = FRONT.get_or_grow(fd as usize) else { return false };
        MAP.insert(fd, entry);
        front.store(code, Release);
        true
    })
}

pub fn remove(fd: RawFd) -> Option<Entry> {
    let front = FRONT.get(fd as usize).filter(|code| code.load(Acquire) != NOTHING)?;
    without_fork(|| {
        front.store(NOTHING, Release);
        MAP.remove(&fd).map(|(_, entry)| entry)
    })
}

pub fn tracked_in(range: RangeInclusive<RawFd>) -> Vec<RawFd> {
    select(|fd, entry| range.contains(&fd) && !matches!(entry, Entry::Hidden(_)))
}

/// The numbers of the chosen entries, in order.
pub fn select(chosen: impl Fn(RawFd, &Entry) -> bool) -> Vec<RawFd> {
    let mut numbers: Vec<RawFd> = without_fork(|| {
        MAP.iter()
            .filter(|entry| chosen(*entry.key(), entry.value()))
            .map(|entry| *entry.key())
            .collect()
    });
    numbers.sort_unstable();
    numbers
}
