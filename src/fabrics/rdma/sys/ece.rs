//! Enhanced connection establishment, by which two adapters of one vendor agree on options such as
//! selective repeat. Where a library or a provider lacks it, nothing is offered.

use super::library::RawEce;
use super::{Id, QueuePair};

/// The vendor and its options. Zeroes stand for none.
pub(crate) type Ece = [u32; 2];

impl RawEce {
    fn of([vendor, options]: Ece) -> Self {
        Self { vendor, options, comp_mask: 0 }
    }

    fn read(call: impl FnOnce(*mut Self) -> Option<i32>) -> Ece {
        let mut raw = Self::default();
        if call(&raw mut raw) == Some(0) { [raw.vendor, raw.options] } else { Ece::default() }
    }
}

impl QueuePair {
    /// What it offers, or once it is connected what it has accepted.
    pub fn ece(&self) -> Ece {
        let query = self.device.verbs.ibv_query_ece.filter(|_| self.device.tuning.ece);
        // SAFETY: the queue pair is alive, and the answer has room.
        RawEce::read(|answer| query.map(|query| unsafe { query(self.raw.as_ptr(), answer) }))
    }

    /// Call before it is connected.
    pub fn follow_ece(&self, peers: Ece) {
        let is_same_vendor = peers[0] != 0 && self.ece()[0] == peers[0];
        if let Some(set) = self.device.verbs.ibv_set_ece.filter(|_| is_same_vendor) {
            // SAFETY: the queue pair is alive, and the options outlive the call.
            unsafe { set(self.raw.as_ptr(), &mut RawEce::of(peers)) };
        }
    }
}

impl Id {
    /// For our request or our answer.
    pub fn offer_ece(&self, own: Ece) {
        if let Some(set) = self.channel.library.cm.rdma_set_local_ece.filter(|_| own[0] != 0) {
            // SAFETY: the id is alive, and the options outlive the call.
            unsafe { set(self.raw.as_ptr(), &mut RawEce::of(own)) };
        }
    }

    pub fn peers_ece(&self) -> Ece {
        let get = self.channel.library.cm.rdma_get_remote_ece;
        // SAFETY: the id is alive, and the answer has room.
        RawEce::read(|answer| get.map(|get| unsafe { get(self.raw.as_ptr(), answer) }))
    }
}
