//! What a simulated thread can do: take a step, wait, start another, and end.

use std::fmt::{Arguments, Debug};

use rsrust_os::time::{MICROSECOND, Nanos};

use super::coroutines::suspend;
use super::story::{Detail, tell};
use super::world::{State, Thread, ThreadId, Watch, this_thread, world};
use crate::kernel::{Kernel, Pid};

const STEP: Nanos = 200;

pub fn spawn(process: Pid, name: &'static str, work: impl FnOnce() + 'static) -> ThreadId {
    world(|world| {
        world.threads.push(Thread {
            name,
            process,
            stalled_until: 0,
            slept: 0,
            awaits_lock: false,
            locks_held: 0,
            hook_calls: 0,
            is_guarded: false,
            is_in_handler: false,
            is_cancelled: false,
            is_starting_relay: false,
            was_crowded_out: false,
            pending: None,
            handled: None,
            handler: None,
            state: State::Ready,
        });
        let id = world.threads.len() - 1;
        let work = move || {
            work();
            end_thread();
        };
        world.starting.push((id, Box::new(work)));
        id
    })
}

pub fn end_thread() -> ! {
    world(|world| world.discard_thread(world.current()));
    suspend();
    unreachable!("a thread ran after its end");
}

pub fn current_process() -> Pid {
    world(|world| world.current_process())
}

/// The thread runs next, and until it sleeps or calls [`allow_preemption`] nothing else happens.
pub fn spawn_at_once(process: Pid, name: &'static str, work: impl FnOnce() + 'static) {
    let thread = spawn(process, name, work);
    world(|world| world.favoured = Some(thread));
    suspend();
}

pub fn allow_preemption() {
    world(|world| (world.favoured = None, world.kernel.note_change()));
}

/// A point at which another thread may run, or a fault may strike.
pub fn step() {
    let gives_way = world(|world| {
        world.steps += 1;
        world.kernel.advance_to(world.kernel.now() + STEP);
        let is_hit = world.watch == Watch::Following(world.current()) && world.kernel.rng.bool();
        if is_hit {
            world.watch = Watch::Hit(world.current_process());
        }
        let is_due =
            is_hit || world.steps >= world.pause_at || world.kernel.rng.u32(..world.patience) == 0;
        is_due && world.favoured.is_none()
    });
    if gives_way {
        suspend();
    }
}

/// One step, in which `work` acts on the kernel for the calling process.
pub fn syscall<T: Debug>(call: Arguments<'_>, work: impl FnOnce(&mut Kernel, Pid) -> T) -> T {
    step();
    let result = world(|world| {
        let process = world.current_process();
        work(&mut world.kernel, process)
    });
    tell!(Detail::Steps, "    {call} -> {result:?}");
    result
}

/// Sleeps until something changes in the kernel, or until the deadline.
fn wait(deadline: Nanos) {
    sleep(deadline, true);
}

/// As [`wait`], until `look` finds something.
pub fn wait_for<T>(deadline: Nanos, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    loop {
        let found = look();
        if found.is_some() || world(|world| world.kernel.now()) >= deadline {
            return found;
        }
        wait(deadline);
    }
}

pub fn sleep_until(deadline: Nanos) {
    sleep(deadline, false);
}

/// Lets the others run. It does not count as a sleep.
pub fn yield_now() {
    let (now, slept) = (world(|world| world.kernel.now()), this_thread(|thread| thread.slept));
    sleep_until(now + 5 * MICROSECOND);
    this_thread(|thread| thread.slept = slept);
}

fn sleep(deadline: Nanos, wakes_on_changes: bool) {
    let start = world(|world| {
        world.favoured = None;
        let (id, changes) = (world.current(), wakes_on_changes.then(|| world.kernel.changes()));
        world.threads[id].state = State::Waiting { deadline, changes };
        world.steps += 1;
        world.kernel.now()
    });
    suspend();
    let end = world(|world| world.kernel.now()).min(deadline);
    let span = end.saturating_sub(start);
    this_thread(|thread| thread.slept += span);
    if this_thread(|thread| thread.locks_held > 0 && !thread.awaits_lock) {
        world(|world| world.slept_with_locks += span);
    }
}
