//! The threads that have started a child in their own memory. The program makes that call itself, so
//! we learn that it has returned only from the thread's next one.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::process::Process;

/// Their thread pointers, in one cache line.
static THREADS: [AtomicUsize; 8] = [const { AtomicUsize::new(0) }; _];
static COUNT: AtomicUsize = AtomicUsize::new(0);

pub fn begin(process: &Process, thread: usize) {
    end(process, thread);
    (process.hooks.before_vfork)();
    if THREADS.iter().any(|place| place.compare_exchange(0, thread, Relaxed, Relaxed).is_ok()) {
        COUNT.fetch_add(1, Relaxed);
    } else {
        // The others are still counted, and stand for this one.
        (process.hooks.after_vfork)();
    }
}

#[inline]
pub fn is_pending(thread: usize) -> bool {
    COUNT.load(Relaxed) > 0 && place_of(thread).is_some()
}

pub fn end(process: &Process, thread: usize) {
    if let Some(place) = place_of(thread)
        && (process.hooks.after_vfork)()
    {
        place.store(0, Relaxed);
        COUNT.fetch_sub(1, Relaxed);
    }
}

fn place_of(thread: usize) -> Option<&'static AtomicUsize> {
    THREADS.iter().find(|place| place.load(Relaxed) == thread)
}
