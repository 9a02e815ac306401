//! Innermost locks. A fork waits until none is held, so a child never inherits one locked.
//!
//! Code under a leaf lock may allocate, but must not log or take any other lock.

use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockWriteGuard};

/// Threads use different shards, so that they do not share a cache line.
#[repr(align(128))]
struct Shard(RwLock<()>);

static FORK_GATE: [Shard; 16] = [const { Shard(RwLock::new(())) }; _];

/// Runs `work`, which takes locks of its own, at a time when no fork can happen.
#[inline]
pub fn without_fork<T>(work: impl FnOnce() -> T) -> T {
    let stack = &raw const work as usize;
    let shard = (stack >> 20).wrapping_mul(0x9e37_79b9) >> 8;
    let _open = FORK_GATE[shard % FORK_GATE.len()].0.read().unwrap_or_else(PoisonError::into_inner);
    work()
}

/// Waits for every leaf lock to be free, and keeps them so.
pub fn freeze() -> Vec<RwLockWriteGuard<'static, ()>> {
    FORK_GATE.iter().map(|shard| shard.0.write().unwrap_or_else(PoisonError::into_inner)).collect()
}

/// A panic aborts, so no lock is ever poisoned.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub struct Leaf<T>(Mutex<T>);

impl<T> Leaf<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        without_fork(|| work(&mut lock(&self.0)))
    }
}
