//! Our own heap. The program's malloc may be the very code that a signal handler interrupted to
//! call a hook, or may itself call hooks while it starts up.
//!
//! A forked child starts a new one, since another thread may have been in the midst of the old.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use dlmalloc::Dlmalloc;
use rustix::mm::{self, MapFlags};

use super::{raw, wiped};

/// One RDMA set-up brings the heap to about 64 KiB, dlmalloc's own step. Untouched pages are free.
const LEAST_MAPPING: usize = 128 << 10;
/// Enough to see the connections that exist to their end, once the kernel gives no more.
const RESERVE: usize = 1 << 20;
/// Larger blocks are only asked for by callers that can do without.
const LARGEST_FROM_RESERVE: usize = 128 << 10;
/// dlmalloc's mark for memory that it must not give back.
const EXTERN: u32 = 1;

#[repr(align(16))]
struct Reserve(UnsafeCell<[u8; RESERVE]>);

// SAFETY: each part is handed out once.
unsafe impl Sync for Reserve {}

static RESERVED: Reserve = Reserve(UnsafeCell::new([0; RESERVE]));
static RESERVE_USED: AtomicUsize = AtomicUsize::new(0);
static IS_SHORT: AtomicBool = AtomicBool::new(false);

pub(super) fn reserve() -> *mut [u8] {
    RESERVED.0.get()
}

pub(super) fn is_short() -> bool {
    if IS_SHORT.load(Relaxed)
        && let Ok(probe) = raw::map(RESERVE, MapFlags::PRIVATE)
    {
        // SAFETY: the mapping that was just made.
        let _ = unsafe { mm::munmap(probe.cast(), RESERVE) };
        IS_SHORT.store(false, Relaxed);
    }
    IS_SHORT.load(Relaxed)
}

struct Pages;

// SAFETY: it hands out fresh, zeroed memory, and unmaps only what dlmalloc gives back.
unsafe impl dlmalloc::Allocator for Pages {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let mapped = size.max(LEAST_MAPPING);
        if let Ok(base) = raw::map(mapped, MapFlags::PRIVATE) {
            return (base, mapped, 0);
        }
        IS_SHORT.store(true, Relaxed);
        let take =
            |used| Some(used + size).filter(|end| size <= LARGEST_FROM_RESERVE && *end <= RESERVE);
        match RESERVE_USED.fetch_update(Relaxed, Relaxed, take) {
            Ok(at) => (RESERVED.0.get().cast::<u8>().wrapping_add(at), size, EXTERN),
            Err(_) => (ptr::null_mut(), 0, 0),
        }
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        ptr::null_mut()
    }

    fn free_part(&self, base: *mut u8, old_size: usize, new_size: usize) -> bool {
        self.free(base.wrapping_add(new_size), old_size - new_size)
    }

    fn free(&self, base: *mut u8, size: usize) -> bool {
        // SAFETY: dlmalloc no longer uses this memory, which came from `alloc`.
        unsafe { mm::munmap(base.cast(), size) }.is_ok()
    }

    fn can_release_part(&self, flags: u32) -> bool {
        flags & EXTERN == 0
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        rustix::param::page_size()
    }
}

fn with_heap<T>(work: impl FnOnce(&mut Dlmalloc<Pages>) -> T) -> T {
    const _: () = assert!(size_of::<Dlmalloc<Pages>>() <= size_of::<wiped::HeapState>());
    #[cold]
    #[inline(never)]
    fn set_up(heap: *mut Dlmalloc<Pages>) {
        // SAFETY: the room is large enough, and aligned for words.
        unsafe { heap.write(const { Dlmalloc::new_with_allocator(Pages) }) }
    }
    let (is_set_up, room) = &mut *wiped::page().heap.lock();
    if !std::mem::replace(is_set_up, true) {
        set_up(room.as_mut_ptr().cast());
    }
    // SAFETY: it has been set up, and we hold its lock.
    work(unsafe { &mut *room.as_mut_ptr().cast() })
}

/// Each block follows a header that names the heap it came from.
pub struct Heap;

fn header(layout: Layout) -> usize {
    layout.align().max(size_of::<u64>())
}

// SAFETY: dlmalloc's blocks, less a header that keeps the alignment.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the header is within the block, and aligned.
        unsafe {
            let block =
                with_heap(|heap| heap.malloc(header(layout) + layout.size(), layout.align()));
            if block.is_null() {
                return block;
            }
            block.cast::<u32>().write(wiped::generation());
            block.add(header(layout))
        }
    }

    unsafe fn dealloc(&self, value: *mut u8, layout: Layout) {
        // SAFETY: the block came from `alloc`, and from this heap if its header says so.
        unsafe {
            let block = value.sub(header(layout));
            if block.cast::<u32>().read() == wiped::generation() {
                with_heap(|heap| heap.free(block, header(layout) + layout.size(), layout.align()));
            }
        }
    }
}
