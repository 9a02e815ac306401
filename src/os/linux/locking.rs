//! Keeps memory that is mostly untouched out of what mlockall charges the program for.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::mm;

use super::{elf, filter, heap, stacks};

static UNLOCKS: AtomicBool = AtomicBool::new(false);

/// The program has called mlockall.
pub fn follow_mlockall() {
    UNLOCKS.store(filter::spares(libc::SYS_munlock), Relaxed);
    if !unlocks() {
        return;
    }
    let reserves = [heap::reserve(), stacks::reserve()].map(|it| it.addr()..it.addr() + it.len());
    // Only a thread that is cancelled reads these.
    let own = follow_mlockall as fn() as usize;
    let tables = elf::find_map(|it| it.contains(own).then(|| it.unwinding_tables())).flatten();
    for range in reserves.into_iter().chain(tables) {
        // SAFETY: memory of our image, whose contents this leaves alone.
        let _ = unsafe { mm::munlock(range.start as _, range.len()) };
    }
}

/// Whether a new mapping may be locked from the start, and we may undo that.
pub(super) fn unlocks() -> bool {
    UNLOCKS.load(Relaxed)
}
