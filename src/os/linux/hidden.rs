//! Our own descriptors. They live at high numbers, where the program's "lowest free descriptor"
//! does not meet them, and the close and dup hooks act as if they did not exist.

use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicUsize};

use rustix::process::{Resource, getrlimit};

use super::{raw, wiped};
use crate::{Chunks, Errno, Result};

/// For each number, where its owner keeps it. Changed under the page's lock.
static OWNERS: Chunks<AtomicPtr<Number>, 1024, 1024> = Chunks::new();
/// The owner of those whose numbers the RDMA libraries keep, and which therefore cannot move.
static FIXED: Number = Number { fd: AtomicI32::new(-1), generation: 0 };
static COUNT: AtomicUsize = AtomicUsize::new(0);

struct Number {
    fd: AtomicI32,
    generation: u32,
}

/// Closes on drop.
pub struct Hidden(Box<Number>);

impl Hidden {
    /// Makes a hidden duplicate.
    pub(super) fn of(fd: RawFd) -> Result<Self> {
        let _lock = wiped::page().hidden.lock();
        Ok(Self::own(raise(fd)?))
    }

    /// Takes over a parent's, in its child.
    pub(super) fn inherit(&self) -> Self {
        Self::own(self.as_raw_fd())
    }

    fn own(fd: RawFd) -> Self {
        let number = Box::new(Number { fd: AtomicI32::new(fd), generation: wiped::generation() });
        set_owner(fd, Some(&number));
        Self(number)
    }
}

impl AsRawFd for Hidden {
    #[inline]
    fn as_raw_fd(&self) -> RawFd {
        self.0.fd.load(Relaxed)
    }
}

impl Drop for Hidden {
    fn drop(&mut self) {
        if self.0.generation == wiped::generation() {
            let _lock = wiped::page().hidden.lock();
            close(self.as_raw_fd());
        }
    }
}

pub(super) struct ForVerbs;

impl rsrust_rdma::Descriptors for ForVerbs {
    fn adopt(&self, fd: RawFd) -> RawFd {
        let _lock = wiped::page().hidden.lock();
        let number = raise(fd).inspect(|_| raw::close_fd(fd)).unwrap_or(fd);
        set_owner(number, Some(&FIXED));
        number
    }

    fn release(&self, fd: RawFd) {
        let _lock = wiped::page().hidden.lock();
        set_owner(fd, None);
    }
}

#[inline]
pub fn is_hidden(fd: RawFd) -> bool {
    OWNERS.get(fd as usize).is_some_and(|owner| !owner.load(Relaxed).is_null())
}

/// In order.
pub fn within(range: RangeInclusive<RawFd>) -> impl Iterator<Item = RawFd> {
    OWNERS.iter().map(|(fd, _)| fd as RawFd).filter(move |fd| range.contains(fd) && is_hidden(*fd))
}

pub(super) fn count() -> usize {
    COUNT.load(Relaxed)
}

/// In a forked child: an inherited channel would hide the parent's death from its peers.
pub(super) fn close_ancestors() {
    let is_ours = |fd: &RawFd| with_owner(*fd, |it| it.generation) == Some(wiped::generation());
    within(0..=RawFd::MAX).filter(|fd| !is_ours(fd)).for_each(close);
}

/// The program is about to use this number for a file of its own. Returns false if ours cannot move.
pub fn vacate(fd: RawFd) -> bool {
    let _lock = wiped::page().hidden.lock();
    let moved = with_owner(fd, |owner| {
        let is_movable = !std::ptr::eq(owner, &FIXED);
        if is_movable {
            owner.fd.store(raise(fd).unwrap_or(-1), Relaxed);
            set_owner(owner.fd.load(Relaxed), Some(owner));
            set_owner(fd, None);
        }
        is_movable
    });
    moved.unwrap_or(true)
}

/// Grows the kernel's descriptor table now: once there are threads, that stalls for milliseconds.
pub fn make_room() {
    raise(libc::STDERR_FILENO).into_iter().for_each(raw::close_fd);
}

pub(super) fn limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

fn raise(fd: RawFd) -> Result<RawFd> {
    let limit = limit();
    // Above what select can name, if the limit allows.
    let floor = (limit - limit / 4).min(libc::FD_SETSIZE as u64) as RawFd;
    rustix::io::fcntl_dupfd_cloexec(raw::borrow(fd), floor)
        .map(IntoRawFd::into_raw_fd)
        .map_err(|errno| if errno == Errno::INVAL { Errno::MFILE } else { errno })
}

fn close(fd: RawFd) {
    set_owner(fd, None);
    raw::close_fd(fd);
}

/// The caller must hold the lock, or be a child's only thread.
fn with_owner<T>(fd: RawFd, look: impl FnOnce(&Number) -> T) -> Option<T> {
    // SAFETY: an owner is taken out, under the lock, before it is freed.
    unsafe { OWNERS.get(fd as usize)?.load(Acquire).as_ref() }.map(look)
}

fn set_owner(fd: RawFd, owner: Option<&Number>) {
    let Some(slot) = OWNERS.get_or_grow(fd as usize) else { return };
    let new = owner.map_or(std::ptr::null(), std::ptr::from_ref).cast_mut();
    match (slot.swap(new, AcqRel).is_null(), new.is_null()) {
        (true, false) => _ = COUNT.fetch_add(1, Relaxed),
        (false, true) => _ = COUNT.fetch_sub(1, Relaxed),
        _ => {}
    }
}
