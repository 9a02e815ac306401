//! A lock that needs no memory, calls no libc, and costs one atomic instruction.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use rustix::io::Errno;
use rustix::thread::futex::{self, Flags, Timespec};

/// An unlock is a plain store, so it can miss the first waiter, if that has only just come.
const BACKSTOP: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
const LONG_WAIT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
const SPINS: u32 = 64;

/// Called by a waiter after each long wait, to ask whether the holder can still come back.
pub(super) static AFTER_LONG_WAIT: OnceLock<fn()> = OnceLock::new();

/// All zeroes is unlocked.
pub struct RawMutex {
    locked: AtomicU32,
    waiters: AtomicU32,
}

// SAFETY: only the thread whose exchange succeeds goes on, and it acquires what the last released.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self { locked: AtomicU32::new(0), waiters: AtomicU32::new(0) };
    type GuardMarker = lock_api::GuardSend;

    #[inline(always)]
    fn lock(&self) {
        if !self.try_lock() {
            self.wait();
        }
    }

    #[inline(always)]
    fn try_lock(&self) -> bool {
        self.locked.compare_exchange(0, 1, Acquire, Relaxed).is_ok()
    }

    #[inline(always)]
    unsafe fn unlock(&self) {
        self.locked.store(0, Release);
        if self.waiters.load(Relaxed) != 0 {
            self.wake();
        }
    }
}

impl RawMutex {
    #[cold]
    fn wait(&self) {
        let take = || self.locked.load(Relaxed) == 0 && lock_api::RawMutex::try_lock(self);
        for _ in 0..SPINS {
            std::hint::spin_loop();
            if take() {
                return;
            }
        }
        let mut may_be_missed = self.waiters.fetch_add(1, SeqCst) == 0;
        while !take() {
            let is_brief = std::mem::take(&mut may_be_missed);
            let span = if is_brief { &BACKSTOP } else { &LONG_WAIT };
            let slept = futex::wait(&self.locked, Flags::PRIVATE, 1, Some(span));
            if slept == Err(Errno::TIMEDOUT)
                && let Some(check) = AFTER_LONG_WAIT.get().filter(|_| !is_brief)
            {
                check();
            }
        }
        self.waiters.fetch_sub(1, Relaxed);
    }

    #[cold]
    fn wake(&self) {
        let _ = futex::wake(&self.locked, Flags::PRIVATE, 1);
    }
}
