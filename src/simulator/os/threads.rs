//! The clock, locks, and the service thread.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rsrust_os::time::{MICROSECOND, MILLISECOND, NEVER, Nanos};
use rsrust_os::{Clock, Errno, Result, Threads};

use super::Sim;
use crate::kernel::Life;
use crate::machine::{self, Detail, ThreadId, kernel, tell, this_thread, world};

impl Clock for Sim {
    fn now() -> Nanos {
        machine::step();
        kernel(|kernel| kernel.now())
    }

    fn tick() -> u64 {
        Self::now() / (4 * MILLISECOND)
    }

    fn thread_time() -> Nanos {
        Self::now()
    }

    fn process_time() -> Nanos {
        Self::now()
    }

    fn nap(span: Nanos) {
        tell!(Detail::Steps, "    nap({span})");
        machine::sleep_until(Self::now() + span);
    }

    fn yield_now() {
        machine::yield_now();
    }

    fn relax() {
        kernel(|kernel| kernel.advance_to(kernel.now() + MICROSECOND));
        machine::step();
    }
}

/// Whether it is held, and whether anyone has waited for it.
pub struct RawMutex(AtomicBool, AtomicBool);

impl RawMutex {
    fn take(&self) -> bool {
        let is_ours = !self.0.load(Relaxed);
        (if is_ours { &self.0 } else { &self.1 }).store(true, Relaxed);
        this_thread(|thread| thread.locks_held += u32::from(is_ours));
        is_ours
    }
}

// SAFETY: only one simulated thread runs at a time, and `take` lets one of them hold the lock.
#[allow(unsafe_code)]
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self(AtomicBool::new(false), AtomicBool::new(false));
    type GuardMarker = lock_api::GuardNoSend;

    fn lock(&self) {
        machine::step();
        if !self.take() {
            let slept = this_thread(|thread| thread.slept);
            let before = world(|world| world.slept_with_locks);
            let is_orphan = || {
                let process = machine::current_process();
                kernel(|kernel| {
                    let memory = kernel.process(process).memory;
                    kernel.life(memory) == Life::Ended
                })
            };
            let outcome = || (self.take().then_some(true)).or_else(|| is_orphan().then_some(false));
            this_thread(|thread| thread.awaits_lock = true);
            let is_taken = machine::wait_for(NEVER, outcome);
            this_thread(|thread| thread.awaits_lock = false);
            // As on Linux, a child of vfork does not outlive a parent that died with the lock.
            if is_taken == Some(false) {
                machine::syscall(format_args!("kill"), |kernel, process| {
                    kernel.end_process(process)
                });
                machine::end_thread();
            }
            // A holder that only awaits its turn on the core would hold up TCP's callers too.
            let holders_sleep = match kernel(|kernel| kernel.network.has_rdma) {
                // A known deviation: it may be ending an RDMA lane, which takes round trips.
                true => 0,
                false => world(|world| world.slept_with_locks) - before,
            };
            this_thread(|thread| thread.slept = thread.slept.min(slept + holders_sleep));
        }
    }

    fn try_lock(&self) -> bool {
        machine::step();
        self.take()
    }

    unsafe fn unlock(&self) {
        self.0.store(false, Relaxed);
        this_thread(|thread| thread.locks_held -= 1);
        if self.1.load(Relaxed) {
            self.1.store(false, Relaxed);
            kernel(|kernel| kernel.note_change());
        }
        machine::step();
    }
}

impl Threads for Sim {
    type RawMutex = RawMutex;
    type Thread = ThreadId;

    fn spawn(work: Box<dyn FnOnce() + Send>) -> Result<ThreadId> {
        let is_safe = this_thread(|thread| thread.locks_held == 0 && !thread.is_in_handler);
        assert!(is_safe, "a thread is started under a lock, or from a signal handler");
        if Self::is_short_of_memory() {
            return Err(Errno::AGAIN);
        }
        Ok(machine::spawn(machine::current_process(), "service", || machine::guarded(work)))
    }

    fn join(thread: ThreadId) {
        machine::wait_for(NEVER, || world(|world| world.has_ended(thread)).then_some(()));
    }

    fn is_last_thread() -> bool {
        machine::step();
        world(|world| world.threads_of(world.current_process()).len() == 1)
    }

    fn cores() -> usize {
        [2, 8][machine::current_process() as usize % 2]
    }

    fn outside<T>(undo: &dyn Fn(), call: impl FnOnce() -> T) -> T {
        this_thread(|thread| thread.handled = None);
        machine::step_out();
        let result = call();
        machine::cancel_if_due(|| machine::guarded(undo));
        machine::step_in();
        result
    }

    fn sleep<T>(undo: &dyn Fn(), call: impl FnOnce() -> Result<T>) -> Result<T> {
        Self::outside(undo, || if Self::handler_ran() { Err(Errno::RESTART) } else { call() })
    }

    fn signal_is_deferred() -> bool {
        let is_handled = |signal| signal != machine::Signal::Cancel;
        this_thread(|thread| thread.pending.is_some_and(is_handled) && !thread.is_in_handler)
    }

    fn handler_ran() -> bool {
        this_thread(|thread| thread.handled.is_some())
    }

    fn handlers_restart() -> bool {
        this_thread(|thread| thread.handled.unwrap_or(true))
    }

    fn in_signal_handler() -> bool {
        this_thread(|thread| thread.is_in_handler)
    }

    fn hook_calls() -> u32 {
        this_thread(|thread| thread.hook_calls)
    }

    fn on_spare_stack<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    fn is_short_of_memory() -> bool {
        let process = machine::current_process();
        kernel(|kernel| kernel.process(process).is_out_of_memory)
    }
}
