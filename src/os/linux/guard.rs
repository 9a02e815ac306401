//! The boundary between the program's code and ours.
//!
//! Inside a [`HookGuard`] a thread cannot be cancelled, its signal handlers are put off, and hooks
//! pass straight through. So our locks and our heap are never re-entered or abandoned.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use super::signals::State as Thread;
use crate::Errno;

const CANCEL_DISABLE: c_int = 1;
const CANCEL_DEFERRED: c_int = 0;
pub const CANCEL_ASYNCHRONOUS: c_int = 1;

/// glibc's `struct _pthread_cleanup_buffer`. It runs these on cancellation and on longjmp.
type CleanupBuffer = MaybeUninit<[usize; 4]>;

unsafe extern "C" {
    fn _pthread_cleanup_push(
        at: *mut CleanupBuffer,
        run: extern "C" fn(*mut c_void),
        arg: *mut c_void,
    );
    fn _pthread_cleanup_pop(at: *mut CleanupBuffer, execute: c_int);
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
    fn pthread_setcanceltype(kind: c_int, old: *mut c_int) -> c_int;
    safe fn pthread_testcancel();
}

impl Thread {
    #[inline]
    fn step_in(&self) {
        self.deferring.store(true, Relaxed);
        compiler_fence(SeqCst);
        self.set_cancel_type(CANCEL_DEFERRED);
    }

    #[inline]
    fn step_out(&self) {
        self.set_cancel_type(CANCEL_ASYNCHRONOUS);
        compiler_fence(SeqCst);
        self.deferring.store(false, Relaxed);
        compiler_fence(SeqCst);
        if self.deferred.load(Relaxed) != 0 {
            self.release();
        }
    }

    #[inline]
    fn set_cancel_type(&self, kind: c_int) {
        if self.cancels_anywhere.load(Relaxed) {
            // SAFETY: the old type may be null.
            unsafe { pthread_setcanceltype(kind, std::ptr::null_mut()) };
        }
    }
}

/// Proof that this thread is inside. Leaving restores the program's errno.
pub struct HookGuard {
    thread: &'static Thread,
    location: &'static Cell<c_int>,
    errno: Cell<c_int>,
}

impl HookGuard {
    /// `None` if the thread is inside already.
    #[inline]
    pub fn enter() -> Option<Self> {
        let thread = Thread::current();
        if thread.deferring.load(Relaxed) {
            return None;
        }
        thread.step_in();
        thread.handled.store(0, Relaxed);
        thread.calls.store(thread.calls.load(Relaxed).wrapping_add(1), Relaxed);
        let location = thread.errno();
        Some(Self { thread, location, errno: location.clone() })
    }

    /// As [`Self::enter`], for calls that are cancellation points even when they do not block.
    #[inline]
    pub fn enter_or_cancel() -> Option<Self> {
        if !Thread::current().deferring.load(Relaxed) {
            pthread_testcancel();
        }
        Self::enter()
    }

    /// Makes `errno` what the program will see.
    pub fn fail(&self, errno: Errno) {
        self.errno.set(errno.raw_os_error());
    }
}

#[inline]
pub fn is_inside() -> bool {
    Thread::current().deferring.load(Relaxed)
}

#[inline(always)]
pub(super) fn outside<T>(undo: &dyn Fn(), call: impl FnOnce() -> T) -> T {
    extern "C" fn abandoned(undo: *mut c_void) {
        let _guard = HookGuard::enter();
        // SAFETY: glibc calls this while the frame that owns the closure still exists.
        super::stacks::run(&mut || unsafe { (*undo.cast::<&dyn Fn()>())() });
    }
    let (thread, mut buffer) = (Thread::current(), CleanupBuffer::uninit());
    // SAFETY: the buffer and the closure outlive the matching pop.
    unsafe { _pthread_cleanup_push(&mut buffer, abandoned, (&raw const undo).cast_mut().cast()) };
    thread.handled.store(0, Relaxed);
    thread.step_out();
    let value = call();
    thread.step_in();
    // SAFETY: this is the buffer pushed above.
    unsafe { _pthread_cleanup_pop(&mut buffer, 0) };
    value
}

impl Drop for HookGuard {
    #[inline]
    fn drop(&mut self) {
        self.thread.step_out();
        self.location.set(self.errno.get());
    }
}

/// Runs a libc call that reached a hook from inside, where a cancellation must not act.
pub fn uncancellable<T>(call: impl FnOnce() -> T) -> T {
    let mut old = 0;
    // SAFETY: `old` is valid for the write.
    unsafe { pthread_setcancelstate(CANCEL_DISABLE, &mut old) };
    let value = call();
    // SAFETY: as above. This leaves errno alone.
    unsafe { pthread_setcancelstate(old, &mut old) };
    value
}

/// The program chose this thread's cancellation type.
pub fn note_cancel_type(kind: c_int) {
    let thread = Thread::current();
    if !thread.deferring.load(Relaxed) {
        thread.cancels_anywhere.store(kind == CANCEL_ASYNCHRONOUS, Relaxed);
    }
}
