//! The service thread, and the state of the calling one.

use std::ffi::c_void;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::atomic::Ordering::Relaxed;

use super::guard::{self, HookGuard};
use super::mutex::RawMutex;
use super::signals::{self, State};
use super::{Linux, heap, proc, stacks, standard};
use crate::{Errno, Result, Threads};

type Work = Box<dyn FnOnce() + Send>;

/// Dropping it detaches the thread.
pub struct Thread(libc::pthread_t);

impl Threads for Linux {
    type RawMutex = RawMutex;
    type Thread = Thread;

    /// Unlike std's, this runs no destructor that would use our heap outside a guard.
    fn spawn(work: Work) -> Result<Thread> {
        extern "C" fn start(argument: *mut c_void) -> *mut c_void {
            // The last thread to end runs the program's exit handlers, which must find the hooks on.
            let _guard = HookGuard::enter();
            stacks::note_large();
            // SAFETY: `spawn` made this box and gave it up.
            let work = *unsafe { Box::from_raw(argument.cast::<Work>()) };
            let _ = rustix::thread::set_name(c"rsrust");
            standard::as_own_thread(work);
            std::ptr::null_mut()
        }
        let (argument, mut thread) = (Box::into_raw(Box::new(work)), MaybeUninit::uninit());
        // SAFETY: the thread takes the box if it starts, and its id is written if it does.
        signals::with_all_blocked(|| unsafe {
            match libc::pthread_create(
                thread.as_mut_ptr(),
                std::ptr::null(),
                start,
                argument.cast(),
            ) {
                0 => Ok(Thread(thread.assume_init())),
                errno => {
                    drop(Box::from_raw(argument));
                    Err(Errno::from_raw_os_error(errno))
                }
            }
        })
    }

    fn join(thread: Thread) {
        // SAFETY: the thread has been neither joined nor detached.
        unsafe { libc::pthread_join(ManuallyDrop::new(thread).0, std::ptr::null_mut()) };
    }

    fn is_last_thread() -> bool {
        proc::is_last_thread()
    }

    fn cores() -> usize {
        Self::on_spare_stack(|| {
            rustix::thread::sched_getaffinity(None).map_or(1, |set| set.count() as usize)
        })
    }

    #[inline(always)]
    fn outside<T>(undo: &dyn Fn(), call: impl FnOnce() -> T) -> T {
        guard::outside(undo, call)
    }

    #[inline]
    fn sleep<T>(undo: &dyn Fn(), call: impl FnOnce() -> Result<T>) -> Result<T> {
        guard::outside(undo, || if Self::handler_ran() { Err(Errno::RESTART) } else { call() })
    }

    #[inline]
    fn signal_is_deferred() -> bool {
        State::current().deferred.load(Relaxed) != 0
    }

    #[inline]
    fn handler_ran() -> bool {
        State::current().handled.load(Relaxed) != 0
    }

    fn handlers_restart() -> bool {
        signals::all_restart(State::current().handled.load(Relaxed))
    }

    fn in_signal_handler() -> bool {
        signals::in_signal_handler()
    }

    #[inline]
    fn hook_calls() -> u32 {
        State::current().calls.load(Relaxed)
    }

    #[inline(always)]
    fn on_spare_stack<T>(work: impl FnOnce() -> T) -> T {
        let (mut work, mut value) = (Some(work), None);
        stacks::run(&mut || value = work.take().map(|work| work()));
        value.expect("the work has run")
    }

    #[inline]
    fn is_short_of_memory() -> bool {
        heap::is_short()
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { libc::pthread_detach(self.0) };
    }
}
