//! Which reasons to tell the operator, and in what order.

use std::cmp::Reverse;

use crate::{Path, Reason, Totals};

/// The share of all bytes below which a routine reason goes untold.
const NOTABLE_SHARE: f64 = 0.01;

impl Totals {
    /// The one that left the most bytes on TCP comes first.
    pub fn reasons_worth_telling(&self) -> impl Iterator<Item = Reason> {
        let mut reasons = Reason::ALL.to_vec();
        reasons.sort_by_key(|reason| Reverse(self.tcp_bytes(*reason)));
        reasons.into_iter().filter(|reason| self.is_worth_telling(*reason))
    }

    /// What part of all the bytes, on every path, these are.
    pub fn share_of(&self, bytes: u64) -> f64 {
        let all = Path::ALL.iter().map(|path| self.traffic(*path).both_ways() as f64);
        bytes as f64 / all.sum::<f64>().max(1.0)
    }

    /// Every lane leaves a few bytes on TCP at its start and its end, and an offer often goes
    /// unanswered at first, while the peer is not busy.
    fn is_worth_telling(&self, reason: Reason) -> bool {
        use Reason::{Connecting, Overflow, PeerClosed, PeerLeft, PlainPeer};
        let bytes = self.tcp_bytes(reason);
        match reason {
            _ if self.kept_on_tcp(reason) > 0 => true,
            Connecting | Overflow | PeerClosed | PeerLeft | PlainPeer => {
                self.share_of(bytes) >= NOTABLE_SHARE
            }
            _ => bytes > 0 || self.last_failure(reason).is_some(),
        }
    }
}
