//! The boundary between the program's code and ours.
//!
//! Inside a [`Section`] a thread cannot be cancelled, its signal handlers are put off, and hooks
//! pass straight through. So our locks and our heap are never re-entered or abandoned.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use super::signals::{self, State as Thread};
use super::{Errno, Result};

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
pub struct Section {
    thread: &'static Thread,
    errno: Cell<c_int>,
}

impl Section {
    /// `None` if the thread is inside already.
    #[inline]
    pub fn enter() -> Option<Self> {
        let thread = Thread::current();
        if thread.deferring.load(Relaxed) {
            return None;
        }
        thread.step_in();
        thread.calls.store(thread.calls.load(Relaxed).wrapping_add(1), Relaxed);
        Some(Self { thread, errno: Cell::new(super::errno()) })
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

    /// How many sections this thread has entered. It wraps.
    pub fn calls(&self) -> u32 {
        self.thread.calls.load(Relaxed)
    }

    pub fn has_deferred_signal(&self) -> bool {
        self.thread.deferred.load(Relaxed) != 0
    }

    /// Runs a call that may block as the program's own. No lock may be held. If the thread never
    /// comes back, because of a cancellation or a longjmp, `undo` runs inside a section.
    pub fn outside<T>(&self, undo: &dyn Fn(), call: impl FnOnce() -> T) -> T {
        extern "C" fn abandoned(undo: *mut c_void) {
            let _section = Section::enter();
            // SAFETY: glibc calls this while the frame that owns the closure still exists.
            unsafe { (*undo.cast::<&dyn Fn()>())() }
        }
        let mut buffer = CleanupBuffer::uninit();
        // SAFETY: the buffer and the closure outlive the matching pop.
        unsafe {
            _pthread_cleanup_push(&mut buffer, abandoned, (&raw const undo).cast_mut().cast())
        };
        self.thread.handled.store(0, Relaxed);
        self.thread.step_out();
        let value = call();
        self.thread.step_in();
        // SAFETY: this is the buffer pushed above.
        unsafe { _pthread_cleanup_pop(&mut buffer, 0) };
        value
    }

    /// As [`Self::outside`], in the midst of a wait: if a handler ran since the wait began, fails
    /// with ERESTART instead of sleeping.
    pub fn sleep<T>(&self, undo: &dyn Fn(), call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.outside(undo, || match self.thread.handled.load(Relaxed) {
            0 => call(),
            _ => Err(Errno::RESTART),
        })
    }

    /// Whether the kernel would restart a blocking call after the handlers that just ran.
    pub fn handlers_restart(&self) -> bool {
        signals::all_restart(self.thread.handled.load(Relaxed))
    }
}

impl Drop for Section {
    #[inline]
    fn drop(&mut self) {
        self.thread.step_out();
        super::set_errno(self.errno.get());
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
