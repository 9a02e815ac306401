//! Thread-local storage for the threads that our libc did not make: Go's own, and those of a static
//! C library. Each stack has a block, which stands in for the thread's own during a call.

use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use rustix::thread::futex;

use super::stacks::Stack;
use crate::arch::sys::{self, SET_SIZE};

/// Offsets in glibc's thread control block, to which the thread pointer points.
mod at {
    pub const TCB: usize = 0;
    pub const SELF: usize = 0x10;
    pub const MULTIPLE_THREADS: usize = 0x18;
    /// Unused on x86-64. In a block of ours it holds the program's thread pointer.
    pub const SYSINFO: usize = 0x20;
    pub const STACK_GUARD: usize = 0x28;
    pub const POINTER_GUARD: usize = 0x30;
    pub const TID: usize = 0x2d0;
    pub const ROBUST_PREVIOUS: usize = 0x2d8;
    pub const ROBUST_HEAD: usize = 0x2e0;
    pub const ROBUST_OFFSET: usize = 0x2e8;
}

pub struct Libc {
    /// The block of the first thread, which a program with threads of its own no longer uses.
    first: usize,
    first_is_busy: AtomicU32,
    knows_of_threads: AtomicBool,
    /// Random, and the same in all blocks of our libc.
    stack_guard: usize,
    allocate: unsafe extern "C" fn(*mut c_void) -> usize,
    rseq_offset: Option<isize>,
}

/// # Safety
/// `block` must be a thread pointer. Go's points into its `m`, with more than 0x30 bytes to follow.
unsafe fn word(block: usize, offset: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { *((block + offset) as *const usize) }
}

impl Libc {
    /// Call on the first thread. `None` if its block is not laid out as we expect.
    pub fn recognise() -> Option<Self> {
        // SAFETY: each name is a C string, and each symbol has had its type since it appeared. The
        // offsets lie inside the block of any glibc.
        unsafe {
            let symbol = |name: &CStr| libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
            let (allocate, rseq_offset) = (symbol(c"_dl_allocate_tls"), symbol(c"__rseq_offset"));
            libc::dlerror();
            let first = sys::fs();
            let expected = word(first, at::SELF) == first
                && word(first, at::SYSINFO) == 0
                && word(first, at::TID) as i32 == rustix::thread::gettid().as_raw_nonzero().get()
                && word(first, at::ROBUST_HEAD) == first + at::ROBUST_HEAD;
            (expected && !allocate.is_null()).then(|| Self {
                first,
                first_is_busy: AtomicU32::new(0),
                knows_of_threads: AtomicBool::new(false),
                stack_guard: word(first, at::STACK_GUARD),
                allocate: std::mem::transmute::<*mut c_void, unsafe extern "C" fn(_) -> _>(
                    allocate,
                ),
                rseq_offset: rseq_offset.cast::<isize>().as_ref().copied(),
            })
        }
    }

    /// Whether our libc can run on this thread as it is.
    pub fn knows_this_thread(&self) -> bool {
        // SAFETY: this is the thread's own pointer.
        unsafe { word(sys::fs(), at::STACK_GUARD) == self.stack_guard }
    }

    /// The program's thread pointer, whether or not one of our blocks is standing in for it.
    pub fn program_pointer(&self) -> usize {
        // SAFETY: as above.
        match unsafe { word(sys::fs(), at::SYSINFO) } {
            replaced @ 1.. if self.knows_this_thread() => replaced,
            _ => sys::fs(),
        }
    }

    /// Runs `work` where it can use libc. This thread must hold `stack`. If the process is
    /// `confined` by seccomp, only system calls that Go itself needs are made.
    #[inline]
    pub fn run<T>(&self, stack: &Stack, confined: bool, work: impl FnOnce() -> T) -> T {
        if self.knows_this_thread() {
            return work();
        }
        if stack.tls_owner.load(Relaxed) != stack.owner() {
            self.prepare(stack, confined);
        }
        // SAFETY: the block is the stack's, and every handler is behind our wrapper.
        unsafe { sys::with_fs(stack.tls.load(Relaxed), work) }
    }

    #[cold]
    fn prepare(&self, stack: &Stack, confined: bool) {
        while stack.tls.load(Relaxed) == 0 {
            self.try_to_create(stack);
        }
        let (block, owner) = (stack.tls.load(Relaxed), stack.owner());
        // SAFETY: the block is this thread's for now, and is never freed.
        unsafe {
            *((block + at::SYSINFO) as *mut usize) = owner;
            *((block + at::TID) as *mut i32) = sys::syscall(libc::SYS_gettid, []) as i32;
            // The kernel then frees our locks if the process is killed. A static C library has
            // registered a list of its own.
            if word(owner, at::TCB) != owner && !confined {
                sys::syscall(libc::SYS_set_robust_list, [block + at::ROBUST_HEAD, 24]);
            }
        }
        stack.tls_owner.store(owner, Relaxed);
    }

    /// Making a block needs a block, so threads take turns with the first.
    fn try_to_create(&self, stack: &Stack) {
        let mask = sys::set_signal_mask(!0);
        // std's mutex would use errno.
        while self.first_is_busy.swap(1, Acquire) == 1 {
            let _ = futex::wait(&self.first_is_busy, futex::Flags::PRIVATE, 1, None);
        }
        // SAFETY: the flag makes the block ours, and no handler can run.
        stack.tls.store(unsafe { sys::with_fs(self.first, || self.create()) }, Relaxed);
        self.first_is_busy.store(0, Release);
        let _ = futex::wake(&self.first_is_busy, futex::Flags::PRIVATE, 1);
        sys::set_signal_mask(mask);
    }

    /// Sets up what `pthread_create` would. Returns 0 if there is no memory.
    fn create(&self) -> usize {
        const RSEQ_CPU_ID: isize = 4;
        const RSEQ_UNREGISTERED: i32 = -2;
        const LC_GLOBAL_LOCALE: libc::locale_t = usize::MAX as _;
        if !self.knows_of_threads.swap(true, Relaxed) {
            announce_threads();
        }
        // SAFETY: the block is new and zeroed, and `recognise` has checked the layout.
        unsafe {
            let block = (self.allocate)(null_mut());
            if block == 0 {
                return 0;
            }
            for (offset, value) in [
                (at::TCB, block),
                (at::SELF, block),
                (at::MULTIPLE_THREADS, 1),
                (at::STACK_GUARD, self.stack_guard),
                (at::POINTER_GUARD, word(self.first, at::POINTER_GUARD)),
                (at::ROBUST_PREVIOUS, block + at::ROBUST_HEAD),
                (at::ROBUST_HEAD, block + at::ROBUST_HEAD),
                (at::ROBUST_OFFSET, word(self.first, at::ROBUST_OFFSET)),
            ] {
                *((block + offset) as *mut usize) = value;
            }
            if let Some(offset) = self.rseq_offset {
                *(block.wrapping_add_signed(offset + RSEQ_CPU_ID) as *mut i32) = RSEQ_UNREGISTERED;
            }
            // This fills in the thread's tables for isspace and its kin.
            sys::with_fs(block, || libc::uselocale(LC_GLOBAL_LOCALE));
            block
        }
    }
}

/// glibc skips its locks until it has started a thread. The first time, it also takes a signal that
/// Go and other C libraries use. This runs at the program's first call, before it has threads.
fn announce_threads() {
    const SIGSETXID: usize = 33;
    extern "C" fn idle(_: *mut c_void) -> *mut c_void {
        null_mut()
    }
    let (mut action, mut thread) = ([0usize; 4], 0);
    let action = &raw mut action as usize;
    // SAFETY: the action has the size of the kernel's, and the thread is joined only if it started.
    unsafe {
        sys::syscall(libc::SYS_rt_sigaction, [SIGSETXID, 0, action, SET_SIZE]);
        if libc::pthread_create(&mut thread, null(), idle, null_mut()) == 0 {
            libc::pthread_join(thread, null_mut());
        }
        sys::syscall(libc::SYS_rt_sigaction, [SIGSETXID, action, 0, SET_SIZE]);
    }
}
