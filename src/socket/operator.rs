//! What the operator has lately laid down for the process: the live switch, and a CPU quota.
//!
//! Nothing tells us of a change, so each is read again when it is stale. Threads may lose each
//! other's updates, which only puts the next reading off.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use rsrust_lanes::timers::{QUOTA_CHECK, SWITCH_CHECK};
use rsrust_os::Os;
use rsrust_os::time::Nanos;
use rsrust_settings::{HOST_SWITCH, Switch};

#[derive(Default)]
pub struct Operator {
    limit: AtomicU64,
    limit_read: Reading,
    is_host_off: AtomicBool,
    host_read: Reading,
    has_quota: AtomicBool,
    quota_read: Reading,
}

impl Operator {
    /// For a child of fork, which is likely to be under the same quota.
    pub fn inherit(&self) -> Self {
        let has_quota = self.has_quota.load(Relaxed).into();
        let quota_read = Reading(self.quota_read.0.load(Relaxed).into());
        Self { has_quota, quota_read, ..Self::default() }
    }

    /// As it was no more than `age` before `now`. A host that is on is believed for longer, since
    /// `rsrust off --host` switches each running process too.
    #[inline]
    pub fn switch<O: Os>(&self, now: Nanos, age: Nanos) -> Switch {
        if self.limit_read.is_due(now, age) {
            self.read_switch::<O>(now);
        }
        match self.is_host_off.load(Relaxed) {
            true => Switch::OFF,
            false => Switch::from_limit(self.limit.load(Relaxed)),
        }
    }

    #[cold]
    fn read_switch<O: Os>(&self, now: Nanos) {
        self.limit.store(O::lock_limit(), Relaxed);
        if self.host_read.is_due(now, SWITCH_CHECK) || self.is_host_off.load(Relaxed) {
            let is_off = O::on_spare_stack(|| O::exists(Path::new(HOST_SWITCH)));
            self.is_host_off.store(is_off, Relaxed);
        }
    }

    #[inline]
    pub fn has_cpu_quota<O: Os>(&self, now: Nanos) -> bool {
        if self.quota_read.is_due(now, QUOTA_CHECK)
            && let Some(has) = O::on_spare_stack(|| O::try_making_descriptors(O::has_cpu_quota))
        {
            self.has_quota.store(has, Relaxed);
        }
        self.has_quota.load(Relaxed)
    }
}

/// When something was last read, plus one; 0 if never.
#[derive(Default)]
struct Reading(AtomicU64);

impl Reading {
    /// If so, the caller must read it.
    #[inline]
    fn is_due(&self, now: Nanos, age: Nanos) -> bool {
        let then = self.0.load(Relaxed).checked_sub(1);
        let is_due = then.is_none_or(|then| now.saturating_sub(then) >= age);
        if is_due {
            self.0.store(now + 1, Relaxed);
        }
        is_due
    }
}
