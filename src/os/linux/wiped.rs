//! Memory that a forked child finds zeroed, however it was forked. So a child never inherits one of
//! these locks held, and always knows that it is a child.

use std::cell::UnsafeCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Deref;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32};

use rustix::mm::{self, Advice};
use rustix::process::Pid;

use super::gate::Gate;
use super::mutex::{self, RawMutex};
use super::{arch, raw};

/// Room for the allocator's own state.
pub(super) type HeapState = MaybeUninit<[u64; 256]>;

/// All zeroes is its initial value.
#[repr(C)]
pub struct Page {
    /// The library's state in this process, once it has any.
    pub state: AtomicPtr<()>,
    /// Held while that is being built.
    pub building: lock_api::Mutex<RawMutex, ()>,
    pub(super) hidden: lock_api::Mutex<RawMutex, ()>,
    pub(super) gate: Gate,
    /// Whether the state beside it has been set up.
    pub(super) heap: lock_api::Mutex<RawMutex, (bool, HeapState)>,
    /// A mapping that is kept for a fork without address space.
    pub(super) spare_words: AtomicPtr<u8>,
    process: AtomicI32,
    generation: AtomicU32,
    _whole_pages: [arch::LargestPage; 0],
}

struct Zeroed(UnsafeCell<MaybeUninit<Page>>);

// SAFETY: a `Page` is `Sync`.
unsafe impl Sync for Zeroed {}

static PAGE: Zeroed = Zeroed(UnsafeCell::new(MaybeUninit::zeroed()));
static GENERATIONS: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
pub fn page() -> &'static Page {
    // SAFETY: all zeroes is a valid page.
    unsafe { (*PAGE.0.get()).assume_init_ref() }
}

/// Runs once, at load.
pub fn start() {
    // SAFETY: whole pages of our own, whose zeroing is what they are for.
    let _ = unsafe { mm::madvise(PAGE.0.get().cast(), size_of::<Page>(), Advice::LinuxWipeOnFork) };
    let _ = mutex::AFTER_LONG_WAIT.set(end_if_orphaned);
    owner();
}

/// For a child's only thread, in case the kernel is too old to have done it.
pub fn note_fork() {
    if owner() != raw::process_id() {
        // SAFETY: no other thread exists, and this one holds none of the locks.
        unsafe { PAGE.0.get().write_bytes(0, 1) };
        owner();
    }
}

/// The process whose memory this is. Ask before lending it to a child of vfork.
pub fn owner() -> i32 {
    if page().process.load(Relaxed) == 0 {
        page().process.store(raw::process_id(), Relaxed);
    }
    page().process.load(Relaxed)
}

/// For a thread that has waited long for a lock. If it is a child of vfork whose parent was killed in
/// the midst of a step, that lock is never let go and what it guards is spoilt. So it dies too.
fn end_if_orphaned() {
    let (owner, own) = (page().process.load(Relaxed), rustix::process::getpid());
    let is_gone = |id| rustix::process::test_kill_process(id) == Err(crate::Errno::SRCH);
    // The parent is out of sight of a child in a new PID namespace.
    if Pid::from_raw(owner).is_some_and(|owner| owner != own && !own.is_init() && is_gone(owner)) {
        let _ = rustix::process::kill_process(own, rustix::process::Signal::KILL);
    }
}

/// A number that none of this process's ancestors had.
#[inline]
pub(super) fn generation() -> u32 {
    match page().generation.load(Acquire) {
        0 => {
            let next = GENERATIONS.fetch_add(1, AcqRel) + 1;
            page().generation.compare_exchange(0, next, AcqRel, Acquire).err().unwrap_or(next)
        }
        known => known,
    }
}

/// A value that only the process which made it drops. A child may take it over.
pub struct Owned<T> {
    value: ManuallyDrop<T>,
    generation: u32,
}

impl<T> Owned<T> {
    pub(super) fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), generation: generation() }
    }

    /// # Safety
    /// Only once for each value, in a child of its owner.
    pub(super) unsafe fn inherit(&self) -> Self {
        // SAFETY: the caller's promise, and this process never drops the original.
        Self::new(unsafe { std::ptr::read(&*self.value) })
    }
}

impl<T> Deref for Owned<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.generation == generation() {
            // SAFETY: the value is not used again.
            unsafe { ManuallyDrop::drop(&mut self.value) };
        }
    }
}
