//! Signal handlers, masks and the interval timer.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::*;

use super::{Plain, timeval_of};

static CAUGHT: AtomicUsize = AtomicUsize::new(0);

/// The handler must be safe to run at any point of the case that installs it.
pub fn handle_signal(signal: c_int, flags: c_int, handler: extern "C" fn(c_int)) {
    let action = sigaction { sa_sigaction: handler as usize, sa_flags: flags, ..Plain::zeroed() };
    call!(sigaction(signal, &action, null_mut())).unwrap();
}

/// Installs a handler that adds to [`signals_caught`].
pub fn count_signal(signal: c_int, flags: c_int) {
    extern "C" fn count(_: c_int) {
        CAUGHT.fetch_add(1, Ordering::Relaxed);
    }
    handle_signal(signal, flags, count);
}

/// Returns the count, and starts it again.
pub fn signals_caught() -> usize {
    CAUGHT.swap(0, Ordering::Relaxed)
}

/// Rust programs start with SIGPIPE ignored; C programs do not.
pub fn restore_default_action(number: c_int) {
    call!(signal(number, SIG_DFL)).unwrap();
}

pub fn block_signal(signal: c_int) {
    let mut set = sigset_t::zeroed();
    call!(sigaddset(&mut set, signal)).unwrap();
    call!(sigprocmask(SIG_BLOCK, &set, null_mut())).unwrap();
}

/// Signals the whole process, so any thread that has not blocked the signal may take it.
pub fn signal_self(signal: c_int) {
    call!(kill(getpid(), signal)).unwrap();
}

pub fn signal_parent(signal: c_int) {
    call!(kill(getppid(), signal)).unwrap();
}

/// Raises SIGALRM again and again during `work`, so one is sure to find it inside its call.
pub fn under_alarms<T>(interval: c_int, work: impl FnOnce() -> T) -> T {
    let set_timer = |milliseconds| {
        let time = timeval_of(milliseconds);
        let timer = itimerval { it_interval: time, it_value: time };
        call!(setitimer(ITIMER_REAL, &timer, null_mut())).unwrap();
    };
    set_timer(interval);
    let result = work();
    set_timer(0);
    result
}
