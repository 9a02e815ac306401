//! Chooses who runs, and moves the clock on when nobody can.

use std::cell::RefCell;

use rsrust_os::time::{NEVER, Nanos};

use super::coroutines::Context;
use super::world::{State, ThreadId, Watch, World, world};
use crate::kernel::{Life, Pid};

thread_local! {
    static CONTEXTS: RefCell<Vec<Context>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    Steps,
    Time,
    /// This process has just made the write that [`watch`] asked for.
    Watched(Pid),
    /// Every thread has ended.
    End,
}

/// Makes [`run`] return soon after this many writes to memory that relatives share.
pub fn watch(writes: u32) {
    world(|world| world.watch = Watch::Counting(writes));
}

pub fn note_shared_write() {
    world(|world| match world.watch {
        Watch::Counting(1) => world.watch = Watch::Following(world.current()),
        Watch::Counting(left) => world.watch = Watch::Counting(left - 1),
        _ => {}
    });
}

/// Runs threads until the world has taken `step` steps in all, or its clock says `time`.
pub fn run(step: u64, time: Nanos) -> Pause {
    world(|world| world.pause_at = step);
    CONTEXTS.with_borrow_mut(|contexts| {
        loop {
            for (id, work) in world(|world| std::mem::take(&mut world.starting)) {
                // The first thread of a run makes room for itself.
                contexts.truncate(id);
                contexts.push(Context::new(work));
            }
            match world(|world| world.choose(time)) {
                Ok(thread) => contexts[thread].resume(),
                Err(pause) => return pause,
            }
        }
    })
}

impl World {
    fn choose(&mut self, limit: Nanos) -> Result<ThreadId, Pause> {
        self.current = self.favoured;
        if let Some(id) = self.favoured {
            return Ok(id);
        } else if let Watch::Hit(process) = self.watch {
            self.watch = Watch::Off;
            return Err(Pause::Watched(process));
        }
        loop {
            let now = self.kernel.now();
            if self.steps >= self.pause_at {
                return Err(Pause::Steps);
            } else if now >= limit {
                return Err(Pause::Time);
            }
            let (mut earliest, mut ready, mut has_threads) = (self.kernel.next_timer(), 0, false);
            for id in 0..self.threads.len() {
                let Some(due) = self.due(id) else { continue };
                (earliest, has_threads) = (earliest.min(due), true);
                if due <= now {
                    // Each of those that are ready ends up with the same chance.
                    ready += 1;
                    if self.kernel.rng.u32(..ready) == 0 {
                        self.current = Some(id);
                    }
                }
            }
            match self.current {
                Some(id) => {
                    self.threads[id].state = State::Ready;
                    return Ok(id);
                }
                None if has_threads => self.kernel.advance_to(earliest.min(limit)),
                None => return Err(Pause::End),
            }
        }
    }

    /// When the thread can next run. `None` if it has ended.
    fn due(&self, id: ThreadId) -> Option<Nanos> {
        let thread = &self.threads[id];
        let due = match (thread.state, self.kernel.life(thread.process)) {
            (State::Ended, _) | (_, Life::Ended) => return None,
            (_, Life::Stopped) => NEVER,
            (State::Waiting { changes: Some(seen), .. }, _) if seen != self.kernel.changes() => 0,
            (State::Waiting { deadline, .. }, _) => deadline,
            (State::Ready, _) => 0,
        };
        Some(due.max(thread.stalled_until))
    }
}
