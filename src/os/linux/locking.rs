//! Keeps memory that is mostly untouched out of what mlockall charges the program for.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::mm;

use super::{filter, heap, stacks};

static UNLOCKS: AtomicBool = AtomicBool::new(false);

/// The program has called mlockall.
pub fn follow_mlockall() {
    UNLOCKS.store(filter::spares(libc::SYS_munlock), Relaxed);
    for reserve in [heap::reserve(), stacks::reserve()].into_iter().filter(|_| unlocks()) {
        // SAFETY: memory of our image, whose contents this leaves alone.
        let _ = unsafe { mm::munlock(reserve.cast(), reserve.len()) };
    }
}

/// Whether a new mapping may be locked from the start, and we may undo that.
pub(super) fn unlocks() -> bool {
    UNLOCKS.load(Relaxed)
}
