//! Threads on the model kernel: coroutines, and a seeded scheduler that may switch at every step.

#[allow(unsafe_code)]
mod coroutines;
mod scheduler;
mod signals;
mod story;
mod thread;
mod world;

pub use self::scheduler::{Pause, note_shared_write, run, watch};
pub use self::signals::{Signal, cancel_if_due, guarded, interrupt, step_in, step_out};
pub(crate) use self::story::tell;
pub use self::story::{Detail, Story, narrates};
pub use self::thread::{
    allow_preemption, current_process, end_thread, sleep_until, spawn, spawn_at_once, step,
    syscall, wait_for, yield_now,
};
pub use self::world::{ThreadId, begin, kernel, this_thread, world};
