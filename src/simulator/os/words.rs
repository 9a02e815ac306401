//! Words that relatives share. Each access to them is a step.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::machine::{note_shared_write, syscall};

#[derive(Clone)]
pub struct Words(Arc<[AtomicU64]>);

impl Words {
    pub(super) fn new(count: usize) -> Self {
        Self((0..count).map(|_| AtomicU64::new(0)).collect())
    }

    /// Returns the word as it was.
    fn change(&self, verb: &str, index: usize, change: impl FnOnce(u64) -> u64) -> u64 {
        let (old, _) = syscall(format_args!("{verb} word {index}"), |_, _| {
            let old = self.0[index].load(Relaxed);
            let new = change(old);
            self.0[index].store(new, Relaxed);
            (old, new)
        });
        old
    }
}

impl rsrust_os::Words for Words {
    fn load(&self, index: usize) -> u64 {
        self.change("load", index, |old| old)
    }

    fn store(&self, index: usize, value: u64) {
        if self.change("store", index, |_| value) != value {
            note_shared_write();
        }
    }

    /// Not watched, as each lock and unlock makes one.
    fn add(&self, index: usize, amount: u64) -> u64 {
        self.change("add to", index, |old| old.wrapping_add(amount))
    }

    fn replace(&self, index: usize, from: u64, to: u64) -> bool {
        let old = self.change("replace", index, |old| if old == from { to } else { old });
        if old == from && from != to {
            note_shared_write();
        }
        old == from
    }
}
