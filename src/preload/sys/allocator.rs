//! Our own heap. The program's malloc may be the very code that a signal handler interrupted to
//! call a hook, or may itself call hooks while it starts up.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::{Mutex, MutexGuard, PoisonError};

use dlmalloc::Dlmalloc;

struct Heap(Mutex<Dlmalloc>);

#[global_allocator]
static HEAP: Heap = Heap(Mutex::new(Dlmalloc::new()));

/// Also held across fork, so that the child finds the heap whole.
pub fn lock() -> MutexGuard<'static, Dlmalloc> {
    HEAP.0.lock().unwrap_or_else(PoisonError::into_inner)
}

// SAFETY: each method passes its caller's guarantees on to dlmalloc, under the lock.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        unsafe { lock().malloc(layout.size(), layout.align()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: see above.
        unsafe { lock().free(block, layout.size(), layout.align()) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: see above.
        unsafe { lock().realloc(block, layout.size(), layout.align(), size) }
    }
}
