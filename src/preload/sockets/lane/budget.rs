//! The process's budget of lane memory.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rsrust_status::{Failure, Reason, Step};

use crate::runtime::settings;

static USED: AtomicUsize = AtomicUsize::new(0);

pub fn used() -> usize {
    USED.load(Relaxed)
}

/// The ring size for a new lane: `largest` for the first few, then less, so that many fit.
pub fn ring_size(largest: usize) -> usize {
    let budget = settings().memory_budget;
    let mut size = settings().ring_size.unwrap_or(match used() {
        used if used < budget / 8 => largest,
        used if used < budget / 2 => 128 << 10,
        _ => 32 << 10,
    });
    while size > rsrust_shm::MIN_RING && used() + 2 * size > budget {
        size /= 2;
    }
    size
}

/// Fails if the latest grant, for rings of `ring_size`, took the process over its budget.
pub fn check(ring_size: usize) -> Result<(), Failure> {
    let (wanted, limit) = (2 * ring_size as u64, settings().memory_budget as u64);
    let failure = Failure::new(Step::Map, libc::ENOMEM).because(Reason::Budget);
    if used() as u64 <= limit { Ok(()) } else { Err(Failure { wanted, limit, ..failure }) }
}

/// Memory for two rings, given back on drop.
pub struct Grant(usize);

impl Grant {
    pub fn take(ring_size: usize) -> Result<Self, Failure> {
        let grant = Self::overdraw(ring_size);
        check(ring_size).map(|()| grant)
    }

    /// For a lane that exists already and cannot be refused.
    pub fn overdraw(ring_size: usize) -> Self {
        USED.fetch_add(2 * ring_size, Relaxed);
        Self(2 * ring_size)
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        USED.fetch_sub(self.0, Relaxed);
    }
}
