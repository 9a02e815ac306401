//! When the service thread must next see to each of many things. A turn costs nothing for one that
//! is not due.

use std::collections::{BTreeMap, BTreeSet};

use rsrust_os::time::{NEVER, Nanos};

pub struct Timetable<K> {
    by_key: BTreeMap<K, Nanos>,
    by_time: BTreeSet<(Nanos, K)>,
}

impl<K: Copy + Ord> Timetable<K> {
    pub fn new() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }

    /// [`NEVER`] takes it off.
    pub fn schedule(&mut self, key: K, due: Nanos) {
        if let Some(old) = self.by_key.remove(&key) {
            self.by_time.remove(&(old, key));
        }
        if due != NEVER {
            self.by_key.insert(key, due);
            self.by_time.insert((due, key));
        }
    }

    pub fn next_due(&self) -> Nanos {
        self.by_time.first().map_or(NEVER, |(due, _)| *due)
    }

    /// Takes those off that are due.
    pub fn take_due(&mut self, now: Nanos) -> Vec<K> {
        let due: Vec<_> =
            self.by_time.iter().take_while(|(due, _)| *due <= now).map(|(_, key)| *key).collect();
        due.iter().for_each(|key| self.schedule(*key, NEVER));
        due
    }
}
