//! Unblocks SIGSEGV and SIGBUS where the program has blocked them: the kernel would kill for our fault.
//!
//! They are then *hidden*: the program's mask is put back before it can look at it or hand it on, and
//! a signal that comes meanwhile is treated as blocked. A long jump or the return from a handler
//! changes the mask unseen. So they stay hidden between calls only in a thread that blocks a witness
//! too, as one that blocks everything does, and only while it does. Any other pays for each call.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::{SIG_BLOCK, SIG_UNBLOCK, SIGBUS, SIGSEGV, siginfo_t, ucontext_t};

use super::delivery::{FAULTS_ADMITTED, State, in_signal_handler};
use super::kernel::{self, bit, change_mask, mask_in};
use crate::linux::raw;

pub(super) const CAUGHT: [c_int; 2] = [SIGSEGV, SIGBUS];
const BOTH: u64 = bit(SIGSEGV) | bit(SIGBUS);
const WITNESS: u64 = bit(libc::SIGILL);

pub(super) static CATCHING: AtomicBool = AtomicBool::new(false);
static MAY_HIDE: AtomicBool = AtomicBool::new(true);
static EVER_HIDDEN: AtomicBool = AtomicBool::new(false);

/// While it lasts, this thread's faults reach our handler, if that is installed.
pub struct Admission {
    is_for_one_call: bool,
}

impl Admission {
    #[inline(always)]
    pub fn begin() -> Self {
        Self { is_for_one_call: !Self::holds() && examine() }
    }

    #[inline(always)]
    pub fn holds() -> bool {
        State::current().faults.load(Relaxed) & FAULTS_ADMITTED != 0
    }
}

impl Drop for Admission {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_for_one_call {
            block_again();
        }
    }
}

/// Returns whether it has hidden a signal for this call only.
#[cold]
#[inline(never)]
fn examine() -> bool {
    if !CATCHING.load(Relaxed) {
        return false;
    }
    let (state, mask) = (State::current(), change_mask(SIG_BLOCK, 0));
    if mask & BOTH == 0 || !MAY_HIDE.load(Relaxed) {
        state.faults.fetch_or(FAULTS_ADMITTED, Relaxed);
        return false;
    }
    let lasts = mask & WITNESS != 0 && !state.deferring.load(Relaxed) && !in_signal_handler();
    EVER_HIDDEN.store(true, Relaxed);
    let hidden = (mask | hidden_beside(mask)) & BOTH;
    state.faults.store(FAULTS_ADMITTED | hidden | if lasts { WITNESS } else { 0 }, Relaxed);
    change_mask(SIG_UNBLOCK, BOTH);
    !lasts
}

/// The signals that are hidden, if this is the thread's real mask.
fn hidden_beside(mask: u64) -> u64 {
    let faults = State::current().faults.load(Relaxed);
    if faults & WITNESS & !mask == 0 { faults & BOTH } else { 0 }
}

#[cold]
#[inline(never)]
fn block_again() {
    change_mask(SIG_BLOCK, hidden_beside(change_mask(SIG_BLOCK, 0)));
    State::current().faults.store(0, Relaxed);
}

/// The program is about to look at its mask, change it or hand it on.
#[inline]
pub fn reveal_mask() {
    let state = State::current();
    if state.faults.load(Relaxed) & BOTH != 0 && !state.deferring.load(Relaxed) {
        block_again();
    }
}

/// The program has blocked these signals.
#[inline]
pub fn note_blocked(signals: u64) {
    if signals & BOTH != 0 {
        State::current().faults.fetch_and(!FAULTS_ADMITTED, Relaxed);
    }
}

/// Handlers run on threads that have no thread-locals, so they could not tell what is hidden.
pub fn leave_masks_alone() {
    MAY_HIDE.store(false, Relaxed);
}

/// # Safety
/// `context` must be a handler's.
pub(super) unsafe fn is_hidden(signal: c_int, context: *mut ucontext_t) -> bool {
    // SAFETY: the caller's promise.
    EVER_HIDDEN.load(Relaxed) && hidden_beside(unsafe { *mask_in(context) }) & bit(signal) != 0
}

/// Blocks a hidden signal that was sent, and leaves it pending, or to another thread.
///
/// # Safety
/// The arguments must be a handler's.
pub(super) unsafe fn put_back(signal: c_int, info: *mut siginfo_t, context: *mut ucontext_t) {
    change_mask(SIG_BLOCK, bit(signal));
    // SAFETY: the caller's promise, and kill takes no memory.
    unsafe {
        *mask_in(context) |= bit(signal);
        if (*info).si_code == libc::SI_TKILL {
            kernel::send_to_self(signal, Some(info));
        } else {
            let _ = raw::syscall(libc::SYS_kill, [raw::process_id() as usize, signal as usize]);
        }
    }
}
