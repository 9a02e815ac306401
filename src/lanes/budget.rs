//! The process's budget of lane memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rsrust_settings::Settings;
use rsrust_status::{Failure, Reason, Step};

#[derive(Clone)]
pub struct Budget {
    account: Arc<Account>,
    settings: &'static Settings,
}

#[derive(Default)]
struct Account {
    used: AtomicUsize,
    grants: AtomicUsize,
    links: AtomicUsize,
    /// The address space of shared rings, most of which is never touched.
    mapped: AtomicUsize,
    lacked_descriptors: AtomicBool,
}

impl Budget {
    pub fn new(settings: &'static Settings) -> Self {
        Self { account: Arc::default(), settings }
    }

    #[inline]
    pub fn used(&self) -> usize {
        self.account.used.load(Relaxed)
    }

    #[inline]
    pub fn limit(&self) -> usize {
        self.settings.memory_budget
    }

    #[inline]
    pub fn spare(&self) -> usize {
        self.limit().saturating_sub(self.used())
    }

    /// The last quarter is for new lanes.
    #[inline]
    pub fn spare_for_growth(&self) -> usize {
        (self.limit() / 4 * 3).saturating_sub(self.used())
    }

    /// About how many lanes draw on it.
    pub fn lanes(&self) -> usize {
        self.account.grants.load(Relaxed)
    }

    #[inline]
    pub fn links(&self) -> usize {
        self.account.links.load(Relaxed)
    }

    pub fn mapped(&self) -> usize {
        self.account.mapped.load(Relaxed)
    }

    pub fn has_lacked_descriptors(&self) -> bool {
        self.account.lacked_descriptors.load(Relaxed)
    }

    pub fn note_lack_of_descriptors(&self) {
        self.account.lacked_descriptors.store(true, Relaxed);
    }

    /// What the settings ask for, halved until a lane's two rings fit.
    pub fn fixed_ring_size(&self) -> Option<usize> {
        let mut size = self.settings.ring_size?;
        while size > rsrust_shm::MIN_RING && 2 * size > self.spare() {
            size /= 2;
        }
        Some(size)
    }

    pub fn take(&self, bytes: usize) -> Result<Grant, Failure> {
        let (grant, limit) = (self.overdraw(bytes), self.settings.memory_budget);
        if self.used() <= limit {
            return Ok(grant);
        }
        let failure = Failure::new(Step::Map, libc::ENOMEM).because(Reason::Budget);
        Err(Failure { wanted: bytes as u64, limit: limit as u64, ..failure })
    }

    pub fn empty_grant(&self) -> Grant {
        self.overdraw(0)
    }

    /// For a lane that exists already and cannot be refused.
    pub fn overdraw(&self, bytes: usize) -> Grant {
        self.account.used.fetch_add(bytes, Relaxed);
        self.account.grants.fetch_add(1, Relaxed);
        Grant { budget: self.clone(), bytes, mapped: 0, is_link: false }
    }
}

/// Memory that is given back on drop.
pub struct Grant {
    budget: Budget,
    bytes: usize,
    mapped: usize,
    is_link: bool,
}

impl Grant {
    #[must_use]
    pub fn for_link(mut self) -> Self {
        self.budget.account.links.fetch_add(1, Relaxed);
        self.is_link = true;
        self
    }

    pub fn mapping(mut self, bytes: usize) -> Self {
        self.budget.account.mapped.fetch_add(bytes, Relaxed);
        self.mapped += bytes;
        self
    }

    #[inline]
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn resize(&mut self, bytes: usize) {
        if bytes != self.bytes {
            let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
            self.budget.account.used.fetch_add(change, Relaxed);
        }
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.budget.account.used.fetch_sub(self.bytes, Relaxed);
        self.budget.account.grants.fetch_sub(1, Relaxed);
        self.budget.account.links.fetch_sub(self.is_link.into(), Relaxed);
        self.budget.account.mapped.fetch_sub(self.mapped, Relaxed);
    }
}
