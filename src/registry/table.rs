//! The concurrent table from descriptor numbers to what we know of them.
//!
//! It is a lock-free array, so that other files and the data path take no lock, and a signal handler
//! or a forked child can always ask. Listeners and epoll sets have the rest of their entry in a map.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release, SeqCst};

use dashmap::DashMap;
use rsrust_lanes::rsocket::Listener;
use rsrust_lanes::timers::CLOSE_PATIENCE;
use rsrust_os::time::MICROSECOND;
use rsrust_os::{Chunks, Os};
use rsrust_socket::SocketId;
use rustc_hash::FxBuildHasher;

use crate::sets::Set;

/// Codes in the array.
const NOTHING: u64 = 0;
const WATCHED: u64 = 1;
const LISTENER: u64 = 2;
const EPOLL: u64 = 3;
/// A watched file that has turned out to be a pipe, which can be read or written.
const READ_END: u64 = 4;
const WRITE_END: u64 = 5;
/// A socket with a lane is being closed. The low bits of its inode lie below this flag.
const CLOSING: u64 = 1 << 31;
/// From here on, each names a socket.
const SOCKETS: u64 = 1 << 32;
/// A flag in a socket's code, above any index.
const YOUNG: u64 = 1 << 31;

pub enum Entry<O: Os> {
    Socket(SocketId),
    /// What it accepts is TCP. It may take stock rsocket clients too.
    Listener(Option<Arc<Listener<O>>>),
    Epoll(Arc<Set<O>>),
    /// Any other file whose close we must see: it is in an epoll set, or a call may be holding it.
    Watched,
}

impl<O: Os> Clone for Entry<O> {
    fn clone(&self) -> Self {
        match self {
            Self::Socket(socket) => Self::Socket(*socket),
            Self::Listener(listener) => Self::Listener(listener.clone()),
            Self::Epoll(set) => Self::Epoll(Arc::clone(set)),
            Self::Watched => Self::Watched,
        }
    }
}

pub struct Table<O: Os> {
    front: Chunks<AtomicU64, 1024, 1024>,
    map: DashMap<RawFd, Option<Entry<O>>, FxBuildHasher>,
}

impl<O: Os> Table<O> {
    pub(crate) fn new() -> Self {
        // The default shard count would be read from a file, through our own hooks.
        Self { front: Chunks::new(), map: DashMap::with_hasher_and_shard_amount(FxBuildHasher, 16) }
    }

    #[inline(always)]
    fn code(&self, fd: RawFd) -> u64 {
        self.front.get(fd as usize).map_or(NOTHING, |code| code.load(Acquire))
    }

    #[inline(always)]
    pub fn socket(&self, fd: RawFd) -> Option<SocketId> {
        socket_of(self.code(fd))
    }

    /// As [`Self::socket`], for a call that would otherwise go to the kernel. Between our part of a
    /// close and the kernel's, that would read or write round the lane, so this waits for the latter.
    #[inline(always)]
    pub fn socket_after_close(&self, fd: RawFd) -> Option<SocketId> {
        match self.code(fd) {
            code @ CLOSING..SOCKETS => self.await_close(fd, code),
            code => socket_of(code),
        }
    }

    /// Whether [`Self::socket_after_close`] has anything to find or to wait for.
    #[inline(always)]
    pub fn may_be_socket(&self, fd: RawFd) -> bool {
        self.code(fd) >= CLOSING
    }

    /// Takes the place of [`Self::remove`], while `fd` still names the socket.
    pub fn note_closing(&self, fd: RawFd) {
        if let Some(front) = self.front.get(fd as usize) {
            front.store(closing_code::<O>(fd), Release);
        }
    }

    #[cold]
    #[inline(never)]
    fn await_close(&self, fd: RawFd, code: u64) -> Option<SocketId> {
        // A handler may have interrupted the very close.
        if !O::in_signal_handler() {
            O::wait_until(CLOSE_PATIENCE, || {
                self.code(fd) != code || closing_code::<O>(fd) != code
            });
            let _ = self.front.get(fd as usize)?.compare_exchange(code, NOTHING, AcqRel, Acquire);
        }
        self.socket(fd)
    }

    #[inline(always)]
    pub fn young_socket(&self, fd: RawFd) -> Option<SocketId> {
        Some(self.code(fd)).filter(|code| code & YOUNG != 0).and_then(socket_of)
    }

    /// If there is none after a call, there was no lane at any time during it.
    #[inline(always)]
    pub fn mature_socket(&self, fd: RawFd) -> Option<SocketId> {
        Some(self.code(fd)).filter(|code| code & YOUNG == 0).and_then(socket_of)
    }

    #[inline]
    pub fn is_epoll(&self, fd: RawFd) -> bool {
        self.code(fd) == EPOLL
    }

    #[inline]
    pub fn is_listener(&self, fd: RawFd) -> bool {
        self.code(fd) == LISTENER
    }

    #[inline]
    pub fn is_tracked(&self, fd: RawFd) -> bool {
        is_entry(self.code(fd))
    }

    /// Whether `fd` is a pipe that can be `read`, or else written. `ask` finds that out. It cannot
    /// change, so a watched file is asked only once.
    pub fn is_pipe_end(&self, fd: RawFd, read: bool, ask: impl FnOnce() -> bool) -> bool {
        let end = if read { READ_END } else { WRITE_END };
        if self.code(fd) == end {
            return true;
        }
        let is_end = ask();
        if let Some(code) = self.front.get(fd as usize).filter(|_| is_end) {
            let _ = code.compare_exchange(WATCHED, end, AcqRel, Acquire);
        }
        is_end
    }

    /// Whether the kernel alone may be wrong about when `fd` is ready.
    #[inline]
    pub fn affects_waits(&self, fd: RawFd) -> bool {
        matches!(self.code(fd), EPOLL | SOCKETS..)
    }

    /// Every number that is tracked, in order.
    pub fn numbers(&self) -> impl Iterator<Item = RawFd> {
        self.front
            .iter()
            .filter(|(_, code)| is_entry(code.load(Acquire)))
            .map(|(fd, _)| fd as RawFd)
    }

    pub fn get(&self, fd: RawFd) -> Option<Entry<O>> {
        match self.code(fd) {
            code if is_in_map(code) => self.with_entry(fd, |entry| entry.clone()),
            code => entry_of(code),
        }
    }

    #[inline]
    pub fn epoll(&self, fd: RawFd) -> Option<Arc<Set<O>>> {
        self.is_epoll(fd).then_some(())?;
        match self.map.try_get(&fd).try_unwrap().as_deref() {
            Some(Some(Entry::Epoll(set))) => Some(Arc::clone(set)),
            _ => self.epoll_after_change(fd),
        }
    }

    #[cold]
    fn epoll_after_change(&self, fd: RawFd) -> Option<Arc<Set<O>>> {
        if let Entry::Epoll(set) = self.get(fd)? { Some(set) } else { None }
    }

    pub fn rsocket_listener(&self, fd: RawFd) -> Option<Arc<Listener<O>>> {
        if let Entry::Listener(listener) = self.get(fd)? { listener } else { None }
    }

    /// Returns false if the number is beyond the table.
    pub fn insert(&self, fd: RawFd, entry: Entry<O>) -> bool {
        let code = match &entry {
            Entry::Socket(socket) => code_of(*socket),
            Entry::Listener(_) => LISTENER,
            Entry::Epoll(_) => EPOLL,
            Entry::Watched => WATCHED,
        };
        let Some(front) = self.front.get_or_grow(fd as usize) else { return false };
        if is_in_map(code) || is_in_map(front.load(Acquire)) {
            self.with_entry(fd, |slot| {
                front.store(code, Release);
                std::mem::replace(slot, is_in_map(code).then_some(entry))
            });
        } else {
            front.store(code, Release);
        }
        true
    }

    pub fn remove(&self, fd: RawFd) -> Option<Entry<O>> {
        let front = self.front.get(fd as usize).filter(|code| code.load(Acquire) != NOTHING)?;
        match front.swap(NOTHING, AcqRel) {
            code if is_in_map(code) => self.with_entry(fd, Option::take),
            code => entry_of(code),
        }
    }

    /// As [`Self::insert`], for a number that is not tracked.
    #[inline]
    pub fn insert_young(&self, fd: RawFd, socket: SocketId) -> bool {
        let front = self.front.get(fd as usize).or_else(|| self.front.get_or_grow(fd as usize));
        front.map(|code| code.store(code_of(socket) | YOUNG, Release)).is_some()
    }

    /// Unless the number has come to mean something else.
    #[inline]
    pub fn remove_young(&self, fd: RawFd, socket: SocketId) {
        self.replace_young(fd, socket, NOTHING);
    }

    pub(crate) fn note_mature(&self, fd: RawFd, socket: SocketId) {
        self.replace_young(fd, socket, code_of(socket));
    }

    #[inline]
    fn replace_young(&self, fd: RawFd, socket: SocketId, new: u64) {
        let old = code_of(socket) | YOUNG;
        self.front.get(fd as usize).map(|code| code.compare_exchange(old, new, SeqCst, Acquire));
    }

    /// Never parks on the map's own locks: that would call the program's malloc.
    fn with_entry<T>(&self, fd: RawFd, work: impl FnOnce(&mut Option<Entry<O>>) -> T) -> T {
        loop {
            match self.map.try_entry(fd) {
                Some(entry) => return work(&mut entry.or_insert(None)),
                None => O::nap(MICROSECOND),
            }
        }
    }
}

#[inline(always)]
fn is_entry(code: u64) -> bool {
    !matches!(code, NOTHING | CLOSING..SOCKETS)
}

fn closing_code<O: Os>(fd: RawFd) -> u64 {
    O::inode(fd).map_or(NOTHING, |inode| CLOSING | (inode % CLOSING))
}

fn is_in_map(code: u64) -> bool {
    code == LISTENER || code == EPOLL
}

#[inline]
fn code_of(socket: SocketId) -> u64 {
    u64::from(socket.serial) << 32 | u64::from(socket.index)
}

#[inline(always)]
fn socket_of(code: u64) -> Option<SocketId> {
    (code >= SOCKETS)
        .then_some(SocketId { index: (code & (YOUNG - 1)) as u32, serial: (code >> 32) as u32 })
}

/// For a code that says all there is.
fn entry_of<O: Os>(code: u64) -> Option<Entry<O>> {
    match code {
        WATCHED | READ_END | WRITE_END => Some(Entry::Watched),
        _ => socket_of(code).map(Entry::Socket),
    }
}
