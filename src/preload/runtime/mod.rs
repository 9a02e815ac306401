//! What the whole library shares: settings, the log, and locks that fork respects.

pub mod chunks;
pub mod leaf;
mod logging;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32};

use once_cell::sync::Lazy;
use rsrust_settings::Settings;

pub use logging::{append, complain};

use crate::sys;

static SETTINGS: Lazy<Settings> = Lazy::new(|| {
    let (settings, problems) = Settings::load();
    problems.iter().for_each(|problem| complain(format_args!("{problem}")));
    settings
});
static ACTIVE: AtomicBool = AtomicBool::new(false);
static PROCESS: AtomicI32 = AtomicI32::new(0);

/// Runs once, at load. Until then every hook passes its call on.
pub fn start() {
    logging::start(settings());
    note_new_process();
    ACTIVE.store(!settings().is_off(), Release);
}

#[inline]
pub fn settings() -> &'static Settings {
    &SETTINGS
}

/// Whether new sockets are tracked.
#[inline]
pub fn is_active() -> bool {
    ACTIVE.load(Acquire)
}

/// From now on we make no system call that the program did not ask for.
pub fn stand_down() {
    ACTIVE.store(false, Release);
}

pub fn note_new_process() {
    PROCESS.store(sys::process::id(), Relaxed);
}

/// The process that our state describes.
pub fn process_id() -> i32 {
    PROCESS.load(Relaxed)
}

/// Whether the caller shares our memory but not our descriptors, as a child of vfork does.
pub fn in_borrowed_memory() -> bool {
    is_active() && sys::process::id() != process_id()
}
