//! Signals and cancellation, and the guard that puts both off while a thread is in the library.

use super::story::{Detail, tell};
use super::thread::end_thread;
pub use super::world::Signal;
use super::world::this_thread;

/// Runs `work` as a hook would.
pub fn guarded<T>(work: impl FnOnce() -> T) -> T {
    this_thread(|thread| thread.hook_calls += 1);
    step_in();
    let result = work();
    step_out();
    result
}

pub fn step_in() {
    let was_guarded = this_thread(|thread| std::mem::replace(&mut thread.is_guarded, true));
    assert!(!was_guarded, "the library was entered twice");
}

/// Runs a handler that was put off.
pub fn step_out() {
    let locks = this_thread(|thread| {
        (thread.is_guarded, thread.is_starting_relay) = (false, false);
        thread.locks_held
    });
    assert_eq!(locks, 0, "the program's code runs under a lock of the library's");
    if this_thread(|thread| thread.pending != Some(Signal::Cancel)) {
        interrupt();
    }
}

/// Takes a pending signal, as a blocking call does.
pub fn interrupt() -> Option<Signal> {
    let (signal, handler) = this_thread(|thread| {
        assert!(!thread.is_guarded, "a call that may block was made inside the guard");
        let signal = thread.pending.take_if(|_| !thread.is_in_handler)?;
        Some((signal, thread.handler.clone()?))
    })?;
    let Signal::Handled { restarts } = signal else {
        this_thread(|thread| thread.is_cancelled = true);
        return Some(signal);
    };
    tell!(Detail::Calls, "handles a signal");
    let earlier = this_thread(|thread| {
        thread.is_in_handler = true;
        (thread.handled, thread.slept)
    });
    handler(signal);
    this_thread(|thread| {
        let all_restart = earlier.0.unwrap_or(true) && restarts;
        (thread.is_in_handler, thread.handled, thread.slept) =
            (false, Some(all_restart), earlier.1);
    });
    Some(signal)
}

/// Ends a thread that was cancelled in a blocking call. Nothing on its stack is dropped.
pub fn cancel_if_due(clean_up: impl FnOnce()) {
    if this_thread(|thread| std::mem::take(&mut thread.is_cancelled)) {
        tell!(Detail::Calls, "is cancelled");
        clean_up();
        let handler = this_thread(|thread| thread.handler.take());
        handler.expect("only the program's threads are cancelled")(Signal::Cancel);
        end_thread();
    }
}
