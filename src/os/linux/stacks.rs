//! Spare stacks for slow paths. The program's own may be a coroutine's, of a few kilobytes.

use std::cell::{Cell, UnsafeCell};
use std::ffi::c_void;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rustix::mm::{self, MapFlags, MprotectFlags};

use super::{arch, raw};

const SIZE: usize = 256 << 10;

#[repr(align(16))]
struct First(UnsafeCell<[u8; SIZE]>);

// SAFETY: only the thread that has set `FIRST_IS_TAKEN` uses it.
unsafe impl Sync for First {}

/// Part of the library's image, so that it is there when the kernel gives no more memory.
static FIRST: First = First(UnsafeCell::new([0; SIZE]));
static FIRST_IS_TAKEN: AtomicBool = AtomicBool::new(false);
static FREE: [AtomicUsize; 16] = [const { AtomicUsize::new(0) }; _];

thread_local! {
    static HAS_ROOM: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn reserve() -> *mut [u8] {
    FIRST.0.get()
}

/// This thread's own stack is ours, and large.
pub fn note_large() {
    HAS_ROOM.set(true);
}

/// The thread must be inside a hook guard until `work` has returned.
#[inline(never)]
pub fn run(mut work: &mut dyn FnMut()) {
    unsafe extern "C" fn call(work: *mut c_void) {
        // SAFETY: the closure below, which outlives this call.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() }
    }
    let Some(base) = (!HAS_ROOM.get()).then(take).flatten() else { return work() };
    HAS_ROOM.set(true);
    // SAFETY: nobody else has this stack until it is given back.
    unsafe { arch::call_on_stack((&raw mut work).cast(), call, base + SIZE) };
    HAS_ROOM.set(false);
    give_back(base);
}

fn take() -> Option<usize> {
    if !FIRST_IS_TAKEN.swap(true, Acquire) {
        static ANNOUNCED: AtomicBool = AtomicBool::new(false);
        if !ANNOUNCED.load(Relaxed) {
            ANNOUNCED.store(true, Relaxed);
            arch::announce_stack(FIRST.0.get() as usize, SIZE);
        }
        return Some(FIRST.0.get() as usize);
    }
    let take = |slot: &AtomicUsize| (slot.load(Relaxed) != 0).then(|| slot.swap(0, Acquire));
    FREE.iter().filter_map(take).find(|base| *base != 0).or_else(|| {
        let base = raw::map(SIZE, MapFlags::PRIVATE | MapFlags::STACK).ok()?;
        // SAFETY: the lowest page of the new mapping, which catches an overflow.
        let _ = unsafe { mm::mprotect(base.cast(), 1, MprotectFlags::empty()) };
        arch::announce_stack(base as usize, SIZE);
        Some(base as usize)
    })
}

fn give_back(base: usize) {
    if base == FIRST.0.get() as usize {
        FIRST_IS_TAKEN.store(false, Release);
    } else if !FREE.iter().any(|slot| slot.compare_exchange(0, base, Release, Relaxed).is_ok()) {
        // SAFETY: a stack that we mapped, and that nobody is on.
        let _ = unsafe { mm::munmap(base as *mut c_void, SIZE) };
    }
}
