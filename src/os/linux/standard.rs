//! Keeps our descriptors off 0, 1 and 2 where the program has left those free.

use std::cell::Cell;
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU8};

use rustix::fs::{self, Mode, OFlags};

use super::{raw, wiped};
use crate::Errno;

pub(super) const NUMBERS: std::ops::RangeInclusive<RawFd> = 0..=2;

/// glibc's `__libc_single_threaded`, which came with 2.32.
static NEVER_HAD_THREADS: AtomicPtr<AtomicU8> = AtomicPtr::new(std::ptr::null_mut());

thread_local! {
    static IS_OWN_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Runs once, at load.
pub fn start() {
    // SAFETY: the name is a C string.
    let flag = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__libc_single_threaded".as_ptr()) };
    NEVER_HAD_THREADS.store(flag.cast(), Relaxed);
}

/// While there is one, 0 to 2 are all taken. The program must be kept from closing them.
pub(super) struct Cover(());

impl Cover {
    /// `None` if that takes placeholders which another thread could notice, unless it `insists`.
    pub(super) fn new(insists: bool) -> Option<Self> {
        let is_free = |fd| rustix::io::fcntl_getfd(raw::borrow(fd)) == Err(Errno::BADF);
        let mut placeholders = wiped::page().gate.placeholders.lock();
        if placeholders.is_placed.contains(&true) || NUMBERS.into_iter().any(is_free) {
            if !insists && !is_only_thread() {
                return None;
            }
            // Reads and writes on such a descriptor give EBADF, as on a free number.
            while let Ok(file) = fs::open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
                && NUMBERS.contains(&file.as_raw_fd())
            {
                placeholders.is_placed[file.into_raw_fd() as usize] = true;
            }
        }
        placeholders.covers += 1;
        Some(Self(()))
    }
}

impl Drop for Cover {
    fn drop(&mut self) {
        let mut placeholders = wiped::page().gate.placeholders.lock();
        placeholders.covers -= 1;
        for fd in NUMBERS {
            if placeholders.covers == 0 && std::mem::take(&mut placeholders.is_placed[fd as usize])
            {
                raw::close_fd(fd);
            }
        }
    }
}

/// Runs the whole of a thread of ours, which is then not taken for one of the program's.
pub(super) fn as_own_thread(work: impl FnOnce()) {
    let count = &wiped::page().gate.own_threads;
    IS_OWN_THREAD.set(true);
    count.fetch_add(1, SeqCst);
    work();
    count.fetch_sub(1, SeqCst);
}

/// Whether the caller is the program's one thread.
fn is_only_thread() -> bool {
    if IS_OWN_THREAD.get() {
        return false;
    }
    let own_threads = || wiped::page().gate.own_threads.load(SeqCst);
    let (before, tasks, after) = (own_threads(), fs::stat(c"/proc/self/task"), own_threads());
    match tasks {
        // The folder has two links, and one for each thread.
        Ok(tasks) => tasks.st_nlink as u32 == 2 + 1 + before.min(after),
        // SAFETY: null, or a byte of libc's that lasts as long as the process.
        Err(_) => unsafe { NEVER_HAD_THREADS.load(Relaxed).as_ref() }
            .is_some_and(|flag| flag.load(Relaxed) != 0),
    }
}
