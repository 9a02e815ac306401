//! What `observe` mode says that lanes could gain.

use std::fmt;

use rsrust_status::{CpuTime, Path, Reason, Totals};
use serde_json::{Value, json};

/// A sample cannot tell a larger share from this one.
const LARGEST_SHARE: f64 = 0.99;

pub struct Forecast {
    connections: u64,
    /// Those that could have had a lane, and their share of the bytes.
    eligible: u64,
    byte_share: f64,
    /// The share of the CPU time that went to socket calls on those.
    time_share: f64,
}

impl Forecast {
    /// `None` unless something was observed.
    pub fn of(totals: &Totals) -> Option<Self> {
        let CpuTime { in_sockets, all } = totals.time;
        (all > 0).then(|| Self {
            connections: Path::ALL
                .iter()
                .map(|it| totals.connections(*it))
                .fold(0, u64::saturating_add),
            eligible: totals.kept_on_tcp(Reason::Observed),
            byte_share: totals.share_of(totals.tcp_bytes(Reason::Observed)),
            time_share: (in_sockets as f64 / all as f64).min(LARGEST_SHARE),
        })
    }

    /// The gain if those calls cost nothing.
    fn gain(&self) -> f64 {
        1.0 / (1.0 - self.time_share)
    }

    pub fn to_json(&self) -> Value {
        json!({
            "connections": self.eligible,
            "byte_share": self.byte_share,
            "time_share": self.time_share,
            "gain": self.gain(),
        })
    }
}

impl fmt::Display for Forecast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} of {} connections, with {:.0}% of the bytes, could have a lane if their peers have \
             the library too. Their socket calls take {:.0}% of the CPU time, and without that the \
             same CPU would do {:.1} times the work.",
            self.eligible,
            self.connections,
            100.0 * self.byte_share,
            100.0 * self.time_share,
            self.gain(),
        )
    }
}
