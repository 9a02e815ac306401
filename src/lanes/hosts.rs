//! What attempts at a link have shown of other hosts.

use std::collections::BTreeMap;
use std::net::IpAddr;

use rsrust_os::time::{Nanos, SECOND};
use rsrust_rdma::Space;
use rsrust_status::Failure;

use crate::timers::SILENCE_REMEMBERED;

/// How long a host is left alone after one, two, and more silences in a row. One may be bad luck.
const PAUSES: [Nanos; 3] = [0, 5 * SECOND, 60 * SECOND];

enum Finding {
    Link,
    /// A connection to it has ended before it found its peer.
    Miss,
    Silence {
        failure: Failure,
        earlier: usize,
    },
}

/// With the way in which it was tried. What a client learns is under [`Space::Lane`].
pub type Host = (IpAddr, Space);

/// Each finding, with its time.
pub struct Hosts(BTreeMap<Host, (Finding, Nanos)>);

impl Hosts {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Fails if the host is being left alone.
    pub fn check(&self, host: Host, now: Nanos) -> Result<(), Failure> {
        match self.0.get(&host) {
            Some((Finding::Silence { failure, earlier }, at)) if now < at + PAUSES[*earlier] => {
                Err(*failure)
            }
            _ => Ok(()),
        }
    }

    pub fn note_link(&mut self, host: Host, now: Nanos) {
        self.note(host, Finding::Link, now);
    }

    pub fn was_silent(&self, host: Host) -> bool {
        matches!(self.0.get(&host), Some((Finding::Silence { .. }, _)))
    }

    pub fn has_missed(&self, host: Host) -> bool {
        matches!(self.0.get(&host), Some((Finding::Miss, _)))
    }

    /// Returns whether it is not the first.
    pub fn note_miss(&mut self, host: Host, now: Nanos) -> bool {
        let has_missed = self.has_missed(host);
        if self.check(host, now).is_ok() {
            self.note(host, Finding::Miss, now);
        }
        has_missed
    }

    pub fn note_refusal(&mut self, host: Host) {
        self.0.remove(&host);
    }

    /// Of a dial that `began` then. Dials that overlap count once, and not at all beside a link.
    pub fn note_silence(&mut self, host: Host, failure: Failure, began: Nanos, now: Nanos) {
        let earlier = match self.0.get(&host) {
            Some((_, at)) if *at > began => return,
            Some((Finding::Silence { earlier, .. }, _)) => (earlier + 1).min(PAUSES.len() - 1),
            _ => 0,
        };
        self.note(host, Finding::Silence { failure, earlier }, now);
    }

    fn note(&mut self, host: Host, finding: Finding, now: Nanos) {
        if self.0.insert(host, (finding, now)).is_none() {
            self.0.retain(|_, (_, at)| now < *at + SILENCE_REMEMBERED);
        }
    }
}
