//! Our own descriptors. They live at high numbers, where the program's "lowest free descriptor"
//! does not meet them, and the close and dup hooks act as if they did not exist.

use std::ops::RangeInclusive;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicUsize};

use rsrust_status::Reason;
use rustix::process::{Resource, getrlimit};

use super::table::{self, Entry};
use crate::runtime;
use crate::sockets::rdma;
use crate::sys::{self, Errno, Result};

static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Closes on drop.
pub struct Hidden(Arc<AtomicI32>);

impl Hidden {
    /// Makes a hidden duplicate.
    pub fn of(fd: impl AsFd) -> Result<Self> {
        let number = Arc::new(AtomicI32::new(raise(fd.as_fd())?));
        register(number.load(Relaxed), Some(Arc::clone(&number)));
        Ok(Self(number))
    }

    /// Closes it even though another owner, such as a thread lost in a fork, never will.
    pub fn close_now(&self) {
        let fd = self.0.swap(-1, Relaxed);
        unregister(fd);
        sys::close_fd(fd);
    }
}

impl AsRawFd for Hidden {
    fn as_raw_fd(&self) -> RawFd {
        self.0.load(Relaxed)
    }
}

impl AsFd for Hidden {
    fn as_fd(&self) -> BorrowedFd<'_> {
        sys::borrow(self.as_raw_fd())
    }
}

impl Drop for Hidden {
    fn drop(&mut self) {
        self.close_now();
    }
}

/// Hides the descriptors of the RDMA libraries, which keep the numbers themselves.
pub struct Verbs;

impl rsrust_rdma::Descriptors for Verbs {
    fn adopt(&self, fd: RawFd) -> RawFd {
        let number = raise(sys::borrow(fd)).inspect(|_| sys::close_fd(fd)).unwrap_or(fd);
        register(number, None);
        number
    }

    fn release(&self, fd: RawFd) {
        unregister(fd);
    }
}

/// In a forked child: an inherited channel would hide the parent's death from its peers.
pub fn close_verbs() {
    for fd in table::select(|_, entry| matches!(entry, Entry::Hidden(None))) {
        unregister(fd);
        sys::close_fd(fd);
    }
}

/// Grows the kernel's descriptor table now: once there are threads, that stalls for milliseconds.
pub fn make_room() {
    if let Ok(fd) = raise(sys::borrow(libc::STDERR_FILENO)) {
        sys::close_fd(fd);
    }
}

pub fn count() -> usize {
    COUNT.load(Relaxed)
}

/// Whether a few more would leave the program all but a small share of its limit.
pub fn may_grow() -> bool {
    count() < (limit() as usize / 8).max(8)
}

pub fn within(range: RangeInclusive<RawFd>) -> Vec<RawFd> {
    table::select(|fd, entry| range.contains(&fd) && matches!(entry, Entry::Hidden(_)))
}

/// The program is about to use this number for a file of its own.
pub fn vacate(fd: RawFd) {
    if !table::is_hidden(fd) || runtime::in_borrowed_memory() {
        return;
    }
    match table::get(fd) {
        Some(Entry::Hidden(Some(number))) => {
            let moved =
                raise(sys::borrow(fd)).inspect(|moved| register(*moved, Some(Arc::clone(&number))));
            number.store(moved.unwrap_or(-1), Relaxed);
        }
        _ => rdma::stop(Reason::Descriptors),
    }
    unregister(fd);
}

pub fn limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

fn raise(fd: BorrowedFd<'_>) -> Result<RawFd> {
    let limit = limit();
    // Above what select can name, if the limit allows.
    let floor = (limit - limit / 4).min(libc::FD_SETSIZE as u64) as RawFd;
    let raised = rustix::io::fcntl_dupfd_cloexec(fd, floor);
    raised
        .map(IntoRawFd::into_raw_fd)
        .map_err(|errno| if errno == Errno::INVAL { Errno::MFILE } else { errno })
}

fn register(fd: RawFd, number: Option<Arc<AtomicI32>>) {
    if table::insert(fd, Entry::Hidden(number)) {
        COUNT.fetch_add(1, Relaxed);
    }
}

fn unregister(fd: RawFd) {
    if table::is_hidden(fd) && table::remove(fd).is_some() {
        COUNT.fetch_sub(1, Relaxed);
    }
}
