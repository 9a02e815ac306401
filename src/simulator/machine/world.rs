//! All the state of one run. `Os` functions take no `self`, so it lives in a thread-local.

use std::cell::RefCell;
use std::rc::Rc;

use rsrust_os::time::Nanos;

use crate::kernel::{Kernel, Life, Pid};

pub type ThreadId = usize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Ready,
    /// Until the deadline, or until the kernel's count of changes is no longer this.
    Waiting {
        deadline: Nanos,
        changes: Option<u64>,
    },
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Handled {
        restarts: bool,
    },
    /// pthread_cancel
    Cancel,
}

/// A watchpoint on the memory that relatives share.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Watch {
    Off,
    /// For this many more writes.
    Counting(u32),
    /// The thread has made the last one, and goes on for a step or a few.
    Following(ThreadId),
    Hit(Pid),
}

pub struct Thread {
    pub name: &'static str,
    pub process: Pid,
    /// It gets no core before this.
    pub stalled_until: Nanos,
    /// The time that it has chosen to sleep.
    pub slept: Nanos,
    pub awaits_lock: bool,
    pub locks_held: u32,
    pub hook_calls: u32,
    pub is_guarded: bool,
    pub is_in_handler: bool,
    pub is_cancelled: bool,
    /// Until the hook returns.
    pub is_starting_relay: bool,
    /// The library's own events have helped to fill an array for epoll. A known deviation: a
    /// socket's may then come with the next wait.
    pub was_crowded_out: bool,
    pub pending: Option<Signal>,
    /// Whether the handlers that ran during the latest spell outside restart calls.
    pub handled: Option<bool>,
    /// The program's answer to a signal. The library's threads have none.
    pub handler: Option<Rc<dyn Fn(Signal)>>,
    pub(super) state: State,
}

pub struct World {
    pub kernel: Kernel,
    pub threads: Vec<Thread>,
    pub steps: u64,
    /// The time that threads have slept while they held a lock, other than in a wait for another.
    pub slept_with_locks: Nanos,
    /// Bytes written to shared rings, and to queue pairs.
    pub lane_bytes: [u64; 2],
    /// A thread gives way at one step in this many.
    pub(super) patience: u32,
    pub(super) current: Option<ThreadId>,
    /// The step at which the scheduler must return.
    pub(super) pause_at: u64,
    pub(super) watch: Watch,
    /// No other thread may run.
    pub(super) favoured: Option<ThreadId>,
    pub(super) starting: Vec<(ThreadId, Box<dyn FnOnce()>)>,
}

thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

/// Forgets the last run.
pub fn begin(kernel: Kernel, patience: u32) {
    let fresh = World {
        kernel,
        threads: Vec::new(),
        steps: 0,
        slept_with_locks: 0,
        lane_bytes: [0; 2],
        patience,
        current: None,
        pause_at: 0,
        watch: Watch::Off,
        favoured: None,
        starting: Vec::new(),
    };
    // What its threads owned would act on the new world if it were dropped.
    if let Some(World { threads, starting, .. }) = WORLD.replace(Some(fresh)) {
        std::mem::forget((threads, starting));
    }
}

pub fn world<T>(work: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| work(world.as_mut().expect("a run has begun")))
}

/// `None` in the midst of other work on it.
pub(super) fn try_world<T>(work: impl FnOnce(&World) -> T) -> Option<T> {
    WORLD.with(|world| world.try_borrow().ok()?.as_ref().map(work))
}

/// Takes no step, so nothing else happens meanwhile.
pub fn kernel<T>(work: impl FnOnce(&mut Kernel) -> T) -> T {
    world(|world| work(&mut world.kernel))
}

pub fn this_thread<T>(work: impl FnOnce(&mut Thread) -> T) -> T {
    world(|world| work(&mut world.threads[world.current.expect("a thread is running")]))
}

impl World {
    pub fn current(&self) -> ThreadId {
        self.current.expect("a thread is running")
    }

    pub fn current_process(&self) -> Pid {
        self.threads[self.current()].process
    }

    pub fn has_ended(&self, thread: ThreadId) -> bool {
        let thread = &self.threads[thread];
        thread.state == State::Ended || self.kernel.life(thread.process) == Life::Ended
    }

    pub fn threads_of(&self, process: Pid) -> Vec<ThreadId> {
        let is_its = |id: &ThreadId| self.threads[*id].process == process && !self.has_ended(*id);
        (0..self.threads.len()).filter(is_its).collect()
    }

    /// As exec does to the caller's other threads: they never run again, and drop nothing.
    pub fn discard_thread(&mut self, thread: ThreadId) {
        self.threads[thread].state = State::Ended;
        self.kernel.note_change();
    }
}
