//! The process's budget of lane memory.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rsrust_settings::Settings;
use rsrust_status::{Failure, Reason, Step};

#[derive(Clone)]
pub struct Budget {
    used: Arc<AtomicUsize>,
    settings: &'static Settings,
}

impl Budget {
    pub fn new(settings: &'static Settings) -> Self {
        Self { used: Arc::default(), settings }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// The ring size for a new lane: `largest` for the first few, then less, so that many fit.
    pub fn ring_size(&self, largest: usize) -> usize {
        let budget = self.settings.memory_budget;
        let mut size = self.settings.ring_size.unwrap_or(match self.used() {
            used if used < budget / 8 => largest,
            used if used < budget / 2 => 128 << 10,
            _ => 32 << 10,
        });
        while size > rsrust_shm::MIN_RING && self.used() + 2 * size > budget {
            size /= 2;
        }
        size
    }

    pub fn take(&self, bytes: usize) -> Result<Grant, Failure> {
        let (grant, limit) = (self.overdraw(bytes), self.settings.memory_budget);
        if self.used() <= limit {
            return Ok(grant);
        }
        let failure = Failure::new(Step::Map, libc::ENOMEM).because(Reason::Budget);
        Err(Failure { wanted: bytes as u64, limit: limit as u64, ..failure })
    }

    /// For a lane that exists already and cannot be refused.
    pub fn overdraw(&self, bytes: usize) -> Grant {
        self.used.fetch_add(bytes, Relaxed);
        Grant { budget: self.clone(), bytes }
    }
}

/// Memory that is given back on drop.
pub struct Grant {
    budget: Budget,
    bytes: usize,
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}
