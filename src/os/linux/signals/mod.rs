//! Puts a program's signal handlers off while its thread is inside a hook guard.
//!
//! A system call is atomic to a handler, and our calls must be too. So each handler is installed
//! behind a forwarder, which libc's calls never show to the program.

mod delivery;
mod exchange;
mod faults;
mod forwarders;
mod kernel;
mod masks;

use std::ffi::c_int;

pub(super) use delivery::State;
pub use delivery::{find_getcontext, in_signal_handler};
pub use exchange::{exchange_action, exchange_handler};
pub use faults::{around_exec, catch_faults, release_faults};
pub use kernel::{Action, SET_SIZE};
use kernel::{LAST_SIGNAL, bit, change_mask};
pub use masks::{Admission, leave_masks_alone, note_blocked, reveal_mask};

pub(super) fn all_restart(signals: u64) -> bool {
    let ran = |signal: &c_int| signals & bit(*signal) != 0;
    (1..=LAST_SIGNAL).filter(ran).all(|signal| Action::of(signal).has(libc::SA_RESTART))
}

/// Runs `work` with every signal blocked, so that threads and processes it starts take none.
pub fn with_all_blocked<T>(work: impl FnOnce() -> T) -> T {
    // glibc needs every thread to answer this one when credentials change.
    const SIGSETXID: c_int = 33;
    let old = change_mask(libc::SIG_BLOCK, !bit(SIGSETXID));
    let value = work();
    change_mask(libc::SIG_SETMASK, old);
    value
}
