//! Installs the program's signal handlers behind our forwarder; see [`rsrust_os::linux::signals`].

use std::ffi::{c_int, c_long};

use libc::{SIG_ERR, sighandler_t};
use rsrust_os::linux::guard;
use rsrust_os::linux::signals::{Action, Change, SET_SIZE};

use super::memory;
use crate::state;

hooks! {
    real, next;

    fn sigaction(number: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
        // SAFETY: the program's own arguments, with only the handler changed in a copy.
        unsafe {
            let mut action = new.as_ref().copied();
            let change = begin(number, action.map_or(SIG_ERR, |action| action.sa_sigaction));
            action.iter_mut().for_each(|action| action.sa_sigaction = change.handler);
            let result =
                next()(number, action.as_ref().map_or(std::ptr::null(), std::ptr::from_ref), old);
            if let Some(old) = old.as_mut().filter(|_| result == 0) {
                old.sa_sigaction = change.disguise(old.sa_sigaction);
            }
            result
        }
    }

    fn signal(number: c_int, handler: sighandler_t) -> sighandler_t {
        replace(next(), number, handler)
    }
    fn bsd_signal(number: c_int, handler: sighandler_t) -> sighandler_t {
        replace(next(), number, handler)
    }
    fn ssignal(number: c_int, handler: sighandler_t) -> sighandler_t {
        replace(next(), number, handler)
    }
    fn sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t {
        replace(next(), number, handler)
    }
    fn __sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t {
        replace(next(), number, handler)
    }
    fn sigset(number: c_int, handler: sighandler_t) -> sighandler_t {
        replace(next(), number, handler)
    }

    fn pthread_setcanceltype(kind: c_int, old: *mut c_int) -> c_int {
        let result = real();
        if result == 0 {
            guard::note_cancel_type(kind);
        }
        result
    }
}

/// rt_sigaction through `syscall()`. `real` makes it with another action in place of `new`.
///
/// # Safety
/// As that system call.
pub unsafe fn kernel_sigaction(
    number: c_int,
    new: *const Action,
    old: *mut Action,
    set_size: usize,
    real: impl FnOnce(*const Action) -> c_long,
) -> c_long {
    // SAFETY: the caller's promise, and the kernel has just written `old` if it succeeded.
    unsafe {
        let mut action = memory::read(new).filter(|_| set_size == SET_SIZE);
        let change = begin(number, action.map_or(SIG_ERR, |action| action.handler));
        action.iter_mut().for_each(|action| action.handler = change.handler);
        let result = real(action.as_ref().map_or(new, std::ptr::from_ref));
        if let Some(old) = old.as_mut().filter(|_| result == 0) {
            old.handler = change.disguise(old.handler);
        }
        result
    }
}

fn begin(number: c_int, handler: sighandler_t) -> Change {
    Change::begin(number, handler, || state::is_active() && !state::in_borrowed_memory())
}

fn replace(
    next: unsafe extern "C" fn(c_int, sighandler_t) -> sighandler_t,
    number: c_int,
    handler: sighandler_t,
) -> sighandler_t {
    let change = begin(number, handler);
    // SAFETY: the handler is the program's own, or the forwarder that calls it.
    change.disguise(unsafe { next(number, change.handler) })
}
