//! Locks, the service thread, and the boundary between our code and the program's.
//!
//! The core always runs inside a hook guard: the thread cannot be cancelled, and its signal handlers
//! are put off, until it steps [outside](Threads::outside).

use crate::Result;

pub type Mutex<O, T> = lock_api::Mutex<<O as Threads>::RawMutex, T>;
pub type MutexGuard<'a, O, T> = lock_api::MutexGuard<'a, <O as Threads>::RawMutex, T>;

pub trait Threads {
    type RawMutex: lock_api::RawMutex + Send + Sync;
    /// Dropping it detaches the thread.
    type Thread: Send;

    /// The thread takes none of the program's signals. This calls the program's malloc, so no lock
    /// may be held.
    fn spawn(work: Box<dyn FnOnce() + Send>) -> Result<Self::Thread>;
    fn join(thread: Self::Thread);
    /// Whether every other thread of the process has ended.
    fn is_last_thread() -> bool;
    /// How many cores this thread may use.
    fn cores() -> usize;

    /// Runs a call that may block as the program's own. No lock may be held. If the thread never
    /// comes back, because of a cancellation or a longjmp, `undo` runs.
    fn outside<T>(undo: &dyn Fn(), call: impl FnOnce() -> T) -> T;
    /// As [`Self::outside`], in the midst of a wait: if a handler had been put off, it runs, and
    /// this fails with ERESTART instead of sleeping.
    fn sleep<T>(undo: &dyn Fn(), call: impl FnOnce() -> Result<T>) -> Result<T>;
    /// Whether a handler waits for the thread to step outside.
    fn signal_is_deferred() -> bool;
    /// Whether a handler ran during the latest spell outside.
    fn handler_ran() -> bool;
    /// Whether the kernel would restart a blocking call after those handlers.
    fn handlers_restart() -> bool;
    /// May err towards true.
    fn in_signal_handler() -> bool;
    /// How many hooks this thread has entered. It wraps.
    fn hook_calls() -> u32;

    /// For slow paths: the program's stacks may be small. `work` must not step outside.
    fn on_spare_stack<T>(work: impl FnOnce() -> T) -> T;
    /// Whether the heap is living on its reserve, so that nothing new should be started.
    fn is_short_of_memory() -> bool;
}
