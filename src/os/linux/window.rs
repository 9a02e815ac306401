//! Keeps the making of our descriptors apart from the program's calls that name a number.
//!
//! Linux gives every new descriptor the lowest free number, which the program may be about to
//! close blindly or to dup2 over. So ours are made only while a [`Window`] is open, and are closed or
//! hidden before it shuts. A [`NumberCall`] of the program's never overlaps a window.
//!
//! Neither is a lock. Any number of windows, or of calls, may be under way together, so a window
//! may be opened under any of our locks, and they may be taken in it. Every wait has a limit.

use std::cell::Cell;
use std::marker::PhantomData;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use rustix::thread::futex::{self, Flags, Timespec};

use super::gate::Gate;
use super::guard::{self, HookGuard};
use super::{Linux, raw, standard, wiped};
use crate::Clock;
use crate::time::{MICROSECOND, MILLISECOND, Nanos, SECOND};

/// For what can be put off: how long a call may take to end, or a closed number to be filled.
const BRIEF: Nanos = MILLISECOND;
/// The same for what cannot. A call that takes longer is asleep in the kernel, and done with its
/// number, or was left by a long jump or a cancellation.
const PATIENT: Nanos = 250 * MILLISECOND;
/// A window lasts this long only if it is stuck, perhaps on a lock of libc's that the caller holds.
const LONGEST_WINDOW: Nanos = 2 * SECOND;

thread_local! {
    static IS_IN_WINDOW: Cell<bool> = const { Cell::new(false) };
    /// The round in which this thread's call was counted. A signal handler may run within it.
    static OWN_CALL: Cell<Option<u32>> = const { Cell::new(None) };
}

fn gate() -> &'static Gate {
    &wiped::page().gate
}

fn round_of(calls: u64) -> u32 {
    (calls >> 32) as u32
}

/// While it is open, this thread may make descriptors, and none of them gets 0, 1 or 2.
#[must_use]
pub struct Window {
    /// `None` within another window, and where the descriptor table is not the program's.
    outermost: Option<(Option<standard::Cover>, Announcement)>,
    is_shared_table: bool,
    _guard: Option<HookGuard>,
}

impl Window {
    /// For what cannot be put off. If the program leaves one of 0 to 2 free for long, a
    /// placeholder takes it until the window shuts.
    pub fn open() -> Self {
        let mut window = Self::new();
        if window.needs_gate() {
            window.outermost = enter(PATIENT, true);
        }
        window
    }

    /// For what can. `None` if another thread could notice, or the wait would be long.
    pub fn try_open() -> Option<Self> {
        let mut window = Self::new();
        if window.needs_gate() {
            let (gate, now) = (gate(), Linux::now());
            if gate.windows.load(Relaxed) > 0 && now < gate.gap_wanted_until.load(Relaxed) {
                return None;
            }
            window.outermost = Some(enter(BRIEF, false)?);
        }
        Some(window)
    }

    /// For copies to high numbers, to which 0 to 2 do not matter. No other window may be opened in it.
    pub(super) fn for_copies() -> Self {
        let mut window = Self::new();
        if window.needs_gate() {
            window.outermost = Some((None, Announcement::new()));
            await_calls(true);
        }
        window
    }

    /// False in a child of vfork, which has a table of its own, and no other thread to use it.
    pub(super) fn is_shared_table(&self) -> bool {
        self.is_shared_table
    }

    fn new() -> Self {
        let _guard = HookGuard::enter();
        let is_shared_table = IS_IN_WINDOW.get() || wiped::owner() == raw::process_id();
        Self { outermost: None, is_shared_table, _guard }
    }

    fn needs_gate(&self) -> bool {
        self.is_shared_table && !IS_IN_WINDOW.get()
    }
}

/// Always succeeds if it `insists`.
fn enter(patience: Nanos, insists: bool) -> Option<(Option<standard::Cover>, Announcement)> {
    let began = Linux::now();
    loop {
        let announcement = Announcement::new();
        if !await_calls(insists) {
            return None;
        }
        // A program that has just closed one of 0 to 2 is likely to be about to fill it.
        let is_late = Linux::now() >= began.min(gate().standard_closed_at.load(Relaxed)) + patience;
        if let Some(cover) = standard::Cover::new(insists && is_late) {
            return Some((Some(cover), announcement));
        } else if is_late {
            return None;
        }
        drop(announcement);
        Linux::nap(10 * MICROSECOND);
    }
}

/// Waits for the calls of other threads to end. No new one can begin meanwhile.
fn await_calls(insists: bool) -> bool {
    let gate = gate();
    let is_clear = || {
        let calls = gate.calls.load(SeqCst);
        calls as u32 <= u32::from(OWN_CALL.get() == Some(round_of(calls)))
    };
    if !is_clear() {
        let (now, blocked_since) = (Linux::now(), gate.blocked_since.load(Relaxed));
        if insists || blocked_since != 0 && now >= blocked_since + PATIENT {
            if !Linux::wait_until(PATIENT, is_clear) {
                let next_round = |calls| Some(u64::from(round_of(calls).wrapping_add(1)) << 32);
                let _ = gate.calls.fetch_update(SeqCst, SeqCst, next_round);
            }
        } else if blocked_since != 0 {
            return false;
        } else if !Linux::wait_until(BRIEF, is_clear) {
            gate.blocked_since.store(now, Relaxed);
            return false;
        }
    }
    gate.blocked_since.store(0, Relaxed);
    true
}

/// Keeps new calls from beginning.
struct Announcement(PhantomData<*mut ()>);

impl Announcement {
    fn new() -> Self {
        gate().windows.fetch_add(1, SeqCst);
        IS_IN_WINDOW.set(true);
        Self(PhantomData)
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        let gate = gate();
        IS_IN_WINDOW.set(false);
        if gate.windows.fetch_sub(1, SeqCst) == 1 && gate.has_sleepers.swap(false, SeqCst) {
            let _ = futex::wake(&gate.windows, Flags::PRIVATE, i32::MAX as u32);
        }
    }
}

/// This thread has got a descriptor table of its own, for the rest of its life.
pub(super) fn note_private_table() {
    IS_IN_WINDOW.set(true);
}

/// A call of the program's that closes, asks for or copies numbers which it may believe free.
/// It makes no system call unless a window is open.
#[must_use]
#[derive(Clone, Copy)]
pub struct NumberCall {
    /// `None` within another call, and for our own code.
    round: Option<u32>,
}

/// What a call frees if it closes no number.
pub const NOTHING: RawFd = RawFd::MAX;

impl NumberCall {
    /// One that excludes nothing.
    pub const NONE: Self = Self { round: None };

    /// `lowest_freed` is the lowest number that the call may leave free.
    #[inline]
    pub fn begin(lowest_freed: RawFd) -> Self {
        if guard::is_inside() {
            return Self::NONE;
        }
        let (gate, mut call) = (gate(), Self::NONE);
        if OWN_CALL.get() != Some(round_of(gate.calls.load(Relaxed))) {
            call = Self::count();
            if gate.windows.load(SeqCst) > 0 {
                call = call.await_windows();
            }
            OWN_CALL.set(call.round);
        }
        if standard::NUMBERS.contains(&lowest_freed) {
            gate.standard_closed_at.store(Linux::now(), Relaxed);
        }
        call
    }

    /// Not a destructor, since a cancellation must pass through the hooks' frames.
    #[inline]
    pub fn end(self) {
        let Some(round) = self.round else { return };
        OWN_CALL.set(None);
        // A forked child finds no call counted.
        let less = |calls| (round_of(calls) == round && calls as u32 > 0).then(|| calls - 1);
        let _ = gate().calls.fetch_update(SeqCst, Relaxed, less);
    }

    /// Makes the call, and ends.
    #[inline]
    pub fn run<T>(self, call: impl FnOnce() -> T) -> T {
        let result = call();
        self.end();
        result
    }

    #[inline]
    fn count() -> Self {
        Self { round: Some(round_of(gate().calls.fetch_add(1, SeqCst))) }
    }

    #[cold]
    fn await_windows(mut self) -> Self {
        const NAP: Timespec = Timespec { tv_sec: 0, tv_nsec: BRIEF as _ };
        let (gate, began) = (gate(), Linux::now());
        loop {
            self.end();
            gate.has_sleepers.store(true, SeqCst);
            if let windows @ 1.. = gate.windows.load(SeqCst) {
                let _ = futex::wait(&gate.windows, Flags::PRIVATE, windows, Some(&NAP));
            }
            let now = Linux::now();
            self = Self::count();
            if gate.windows.load(SeqCst) == 0 || now - began >= LONGEST_WINDOW {
                return self;
            } else if now - began >= BRIEF {
                gate.gap_wanted_until.store(now + BRIEF, Relaxed);
            }
        }
    }
}
