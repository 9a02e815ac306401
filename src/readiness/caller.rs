//! The thread on whose behalf a call is served.

use std::cell::Cell;
use std::os::fd::RawFd;

use rsrust_os::Os;
use rsrust_os::time::{self, Nanos};
use rsrust_registry::{Patience, Registry};
use rsrust_settings::{Key, Origin};
use rsrust_socket::{Context, SocketId};

use crate::spin::{Habit, SLEEP_COST, Spinner};

/// What a thread has learnt about waiting. Each has its own.
pub struct Habits {
    spin: Cell<Habit>,
    pub(crate) patience: Cell<Patience>,
    /// A non-blocking send on this socket has left its pause to the next wait.
    pub(crate) ahead_of_reader: Cell<Option<SocketId>>,
    /// Its calls of epoll_wait.
    pub(crate) loop_turns: Cell<u32>,
}

impl Habits {
    pub const fn new() -> Self {
        Self {
            spin: Cell::new(Habit::NEW),
            patience: Cell::new(Patience::NEW),
            ahead_of_reader: Cell::new(None),
            loop_turns: Cell::new(0),
        }
    }
}

impl Default for Habits {
    fn default() -> Self {
        Self::new()
    }
}

pub struct Caller<'a, O: Os> {
    pub registry: &'a Registry<O>,
    pub habits: &'a Habits,
    /// The descriptor by which the call names its socket, or -1.
    pub number: RawFd,
}

impl<O: Os> Clone for Caller<'_, O> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<O: Os> Copy for Caller<'_, O> {}

impl<'a, O: Os> Caller<'a, O> {
    #[inline]
    pub(crate) fn spinner(self) -> Spinner<'a, O> {
        Spinner::new(&self.habits.spin)
    }

    #[inline]
    pub(crate) fn spin_limit(self) -> impl FnOnce(Nanos) -> Nanos {
        let context = self.registry.context();
        move |now| spin_limit(context, now)
    }
}

/// Under a CPU quota, time spent spinning is taken from the program's work. A wait there spins for
/// no longer than a sleep would cost, unless the operator has said otherwise.
#[inline(never)]
fn spin_limit<O: Os>(context: &Context<O>, now: Nanos) -> Nanos {
    let settings = context.settings();
    let is_sparing = *settings.origin(Key::Spin) == Origin::Default && context.has_cpu_quota(now);
    if is_sparing { SLEEP_COST } else { time::span(settings.spin) }
}
