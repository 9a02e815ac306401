//! What the threads of a process share in order to open windows; see [`super::window`].

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::mutex::RawMutex;

/// All zeroes is its initial value.
pub(super) struct Gate {
    /// The low half counts the calls under way. The high half is the round, which ends when calls
    /// are written off.
    pub calls: AtomicU64,
    /// Those that are open, or waiting for calls to end.
    pub windows: AtomicU32,
    pub has_sleepers: AtomicBool,
    /// Until when windows should not overlap, so that a waiting call finds a gap.
    pub gap_wanted_until: AtomicU64,
    /// Since when calls have been in the way of every window. 0 if they are not.
    pub blocked_since: AtomicU64,
    /// When the program last closed one of 0 to 2.
    pub standard_closed_at: AtomicU64,
    pub placeholders: lock_api::Mutex<RawMutex, Placeholders>,
    /// How many of the process's threads are ours.
    pub own_threads: AtomicU32,
}

/// On 0 to 2.
pub(super) struct Placeholders {
    /// By number.
    pub is_placed: [bool; 3],
    /// How many windows rely on them.
    pub covers: u32,
}
