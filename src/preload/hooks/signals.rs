//! Installs the program's signal handlers behind our forwarder; see [`rsrust_os::linux::signals`].

use std::ffi::{c_int, c_long};
use std::ptr;

use libc::{sighandler_t, sigset_t};
use rsrust_os::linux::guard;
use rsrust_os::linux::signals::{self, Action, SET_SIZE};

use super::memory;
use crate::state;

hooks! {
    real, next;

    fn sigaction(number: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
        // SAFETY: the program's own arguments, with only the handler and flags changed in a copy.
        unsafe {
            let (mut copy, mut result) = (new.as_ref().copied(), 0);
            let view = |it: &libc::sigaction| Action::through_libc(it.sa_sigaction, it.sa_flags);
            let shown = signals::exchange_action(number, copy.as_ref().map(view), may_forward, |ours| {
                if let Some((copy, ours)) = copy.as_mut().zip(ours) {
                    (copy.sa_sigaction, copy.sa_flags) = (ours.handler, ours.flags as c_int);
                }
                result = next()(number, copy.as_ref().map_or(ptr::null(), ptr::from_ref), old);
                (result == 0).then(|| old.as_ref().map(view).unwrap_or_default())
            });
            if let Some((old, shown)) = old.as_mut().zip(shown) {
                (old.sa_sigaction, old.sa_flags) = (shown.handler, shown.flags as c_int);
                old.sa_restorer = old.sa_restorer.filter(|_| shown.restorer != 0);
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

    fn sigprocmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
        // SAFETY: the program's own arguments.
        unsafe { change_mask(how, new.cast(), old.cast(), || real().into()) as c_int }
    }
    fn pthread_sigmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
        // SAFETY: the program's own arguments.
        unsafe { change_mask(how, new.cast(), old.cast(), || real().into()) as c_int }
    }

    fn pthread_setcanceltype(kind: c_int, old: *mut c_int) -> c_int {
        let result = real();
        if result == 0 {
            guard::note_cancel_type(kind);
        }
        result
    }
}

/// A new thread inherits the mask.
pub mod threads {
    use super::signals;

    shims! {
        pthread_create => |_| signals::reveal_mask();
        thrd_create => |_| signals::reveal_mask();
    }
}

/// # Safety
/// `real` must have read `new`, unless that is null, when it returns 0.
pub unsafe fn change_mask(
    how: c_int,
    new: *const u64,
    old: *const u64,
    real: impl FnOnce() -> c_long,
) -> c_long {
    signals::reveal_mask();
    let result = real();
    if result == 0 && !new.is_null() && how != libc::SIG_UNBLOCK {
        // SAFETY: the caller's promise.
        signals::note_blocked(if new == old { u64::MAX } else { unsafe { new.read_unaligned() } });
    }
    result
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
    // SAFETY: the caller's promise.
    unsafe {
        let action = memory::read(new).filter(|_| set_size == SET_SIZE);
        with_action(number, action, old, |ours| real(ours.map_or(new, ptr::from_ref)))
    }
}

/// The same, once the new action has been read. It uses no thread-local.
///
/// # Safety
/// `real` must have written `old`, unless that is null, when it returns 0.
pub unsafe fn with_action(
    number: c_int,
    new: Option<Action>,
    old: *mut Action,
    real: impl FnOnce(Option<&Action>) -> c_long,
) -> c_long {
    let mut result = 0;
    let shown = signals::exchange_action(number, new, may_forward, |ours| {
        result = real(ours);
        // SAFETY: the caller's promise.
        (result == 0).then(|| unsafe { old.as_ref() }.copied().unwrap_or_default())
    });
    if let Some(shown) = shown.filter(|_| !old.is_null()) {
        // SAFETY: as above.
        unsafe { old.write(shown) };
    }
    result
}

fn may_forward() -> bool {
    state::is_active() && !state::in_borrowed_memory()
}

fn replace(
    next: unsafe extern "C" fn(c_int, sighandler_t) -> sighandler_t,
    number: c_int,
    handler: sighandler_t,
) -> sighandler_t {
    // SAFETY: the handler is the program's own, or the forwarder that calls it.
    signals::exchange_handler(number, handler, may_forward, |ours| unsafe { next(number, ours) })
}
