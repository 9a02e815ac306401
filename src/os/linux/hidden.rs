//! Our own descriptors. They live at high numbers, where the program's "lowest free descriptor"
//! does not meet them, and the close and dup hooks act as if they did not exist.
//!
//! A descriptor is made by [`Transient::make`], or else made and closed within one [`Window`].

use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicUsize};

use rustix::process::{Resource, getrlimit};

use super::guard::HookGuard;
use super::window::Window;
use super::{raw, wiped};
use crate::{Chunks, Errno, Result};

/// For each number, where its owner keeps it. Changed under the page's lock.
static OWNERS: Chunks<AtomicPtr<Number>, 1024, 1024> = Chunks::new();
/// The owner of those whose numbers the RDMA libraries keep, and which therefore cannot move.
static FIXED: Number = Number { fd: AtomicI32::new(-1), generation: 0 };
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// Above every number that we have vacated. A thread may still be on its way to the kernel with one
/// of those, and would sleep for ever if it named another of our files by then.
static UNTOUCHED: AtomicI32 = AtomicI32::new(0);

struct Number {
    fd: AtomicI32,
    generation: u32,
}

/// Closes on drop.
pub struct Hidden(Box<Number>);

impl Hidden {
    /// Makes a hidden duplicate.
    pub(super) fn of(fd: RawFd) -> Result<Self> {
        let _window = Window::for_copies();
        let _lock = wiped::page().hidden.lock();
        Ok(Self::own(raise(fd)?))
    }

    /// Runs a call that makes a descriptor, and hides that. A child of vfork may not: its parent would
    /// keep the number, and never have the file.
    pub(super) fn make(make: impl FnOnce() -> Result<OwnedFd>) -> Result<Self> {
        let window = Window::open();
        window.is_shared_table().then_some(()).ok_or(Errno::PERM)?;
        Self::of(make()?.as_raw_fd())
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

/// One that is closed before the program's call returns. It is hidden all the same, though at a low
/// number if no high one is free.
pub struct Transient {
    file: TransientFile,
    first_number: RawFd,
}

enum TransientFile {
    Hidden(Hidden),
    /// In a child of vfork, whose numbers mean nothing to the parent that shares our records.
    Private(OwnedFd),
}

impl Transient {
    /// Runs a call that makes a descriptor, and perhaps others that it closes again.
    pub(super) fn make<E>(
        make: impl FnOnce() -> std::result::Result<OwnedFd, E>,
    ) -> std::result::Result<Self, E> {
        let window = Window::open();
        make().map(|file| Self::new(file, &window))
    }

    /// `file` must have been made in this window.
    pub(super) fn new(file: OwnedFd, window: &Window) -> Self {
        let first_number = file.as_raw_fd();
        if !window.is_shared_table() {
            return Self { file: TransientFile::Private(file), first_number };
        }
        let _lock = wiped::page().hidden.lock();
        let hidden = Hidden::own(move_up(file.into_raw_fd()));
        Self { file: TransientFile::Hidden(hidden), first_number }
    }

    pub(super) fn first_number(&self) -> RawFd {
        self.first_number
    }
}

impl AsRawFd for Transient {
    fn as_raw_fd(&self) -> RawFd {
        match &self.file {
            TransientFile::Hidden(file) => file.as_raw_fd(),
            TransientFile::Private(file) => file.as_raw_fd(),
        }
    }
}

/// Hides one that an RDMA library has made in this window. Returns its new number.
pub(super) fn adopt_fixed(fd: RawFd) -> RawFd {
    let _lock = wiped::page().hidden.lock();
    let number = move_up(fd);
    set_owner(number, Some(&FIXED));
    number
}

/// The library will close it within this window.
pub(super) fn release_fixed(fd: RawFd) {
    let _lock = wiped::page().hidden.lock();
    set_owner(fd, None);
}

#[inline]
pub fn is_hidden(fd: RawFd) -> bool {
    OWNERS.get(fd as usize).is_some_and(|owner| !owner.load(Relaxed).is_null())
}

/// As [`is_hidden`], but never true of a number that we have just closed and the program has got.
#[inline]
pub fn is_still_hidden(fd: RawFd) -> bool {
    is_hidden(fd) && {
        let _guard = HookGuard::enter();
        let _lock = wiped::page().hidden.lock();
        is_hidden(fd)
    }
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

/// The program is about to use this number for a file of its own. Until then it stays open, for
/// threads that have yet to learn the new one. Returns false if ours cannot move.
pub fn vacate(fd: RawFd) -> bool {
    let _window = Window::for_copies();
    let _lock = wiped::page().hidden.lock();
    let moved = with_owner(fd, |owner| {
        let is_movable = !std::ptr::eq(owner, &FIXED);
        if is_movable {
            UNTOUCHED.fetch_max(fd + 1, Relaxed);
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
    let copy_from = |lowest| rustix::io::fcntl_dupfd_cloexec(raw::borrow(fd), lowest);
    let untouched = UNTOUCHED.load(Relaxed);
    copy_from(floor.max(untouched))
        .or_else(|errno| if untouched > floor { copy_from(floor) } else { Err(errno) })
        .map(IntoRawFd::into_raw_fd)
        .map_err(|errno| if errno == Errno::INVAL { Errno::MFILE } else { errno })
}

/// Leaves it where it is if no high number is free.
fn move_up(fd: RawFd) -> RawFd {
    raise(fd).inspect(|_| raw::close_fd(fd)).unwrap_or(fd)
}

/// In this order, so that the program never takes the number for free while it is still ours.
fn close(fd: RawFd) {
    raw::close_fd(fd);
    set_owner(fd, None);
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
