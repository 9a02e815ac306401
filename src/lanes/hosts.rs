//! What dials have shown of other hosts.

use std::collections::BTreeMap;
use std::net::IpAddr;

use rsrust_status::Failure;

use rsrust_os::time::{Nanos, SECOND};

use crate::timers::SILENCE_REMEMBERED;

/// How long a host is left alone after one, two, and more silences in a row. One may be bad luck.
const PAUSES: [Nanos; 3] = [0, 5 * SECOND, 60 * SECOND];

enum Finding {
    /// The last dial gave a lane, so the next needs no probe.
    Lane,
    Silence {
        failure: Failure,
        earlier: usize,
    },
}

/// Each finding, with its time.
pub struct Hosts(BTreeMap<IpAddr, (Finding, Nanos)>);

impl Hosts {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Whether a listener is to be expected there. Fails if the host is being left alone.
    pub fn expect_listener(&self, host: IpAddr, now: Nanos) -> Result<bool, Failure> {
        match self.0.get(&host) {
            Some((Finding::Silence { failure, earlier }, at)) if now < at + PAUSES[*earlier] => {
                Err(*failure)
            }
            finding => Ok(matches!(finding, Some((Finding::Lane, _)))),
        }
    }

    pub fn note_lane(&mut self, host: IpAddr, now: Nanos) {
        self.note(host, Finding::Lane, now);
    }

    pub fn note_refusal(&mut self, host: IpAddr) {
        self.0.remove(&host);
    }

    /// Of a dial that `began` then. Dials that overlap count once, and not at all beside a lane.
    pub fn note_silence(&mut self, host: IpAddr, failure: Failure, began: Nanos, now: Nanos) {
        let earlier = match self.0.get(&host) {
            Some((_, at)) if *at > began => return,
            Some((Finding::Silence { earlier, .. }, _)) => (earlier + 1).min(PAUSES.len() - 1),
            _ => 0,
        };
        self.note(host, Finding::Silence { failure, earlier }, now);
    }

    fn note(&mut self, host: IpAddr, finding: Finding, now: Nanos) {
        if self.0.insert(host, (finding, now)).is_none() {
            self.0.retain(|_, (_, at)| now < *at + SILENCE_REMEMBERED);
        }
    }
}
