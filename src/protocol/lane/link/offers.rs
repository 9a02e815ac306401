//! The connections that a link's client has offered, and that this server has not taken up.

use rustc_hash::FxHashMap;

use super::frame::{LaneId, Ports};

/// Further ones are ignored.
const MOST: usize = 1 << 14;

#[derive(Default)]
pub(super) struct Offers {
    by_ports: FxHashMap<Ports, LaneId>,
    by_lane: FxHashMap<LaneId, Ports>,
    /// Those that have come since they were last asked for.
    pub fresh: Vec<Ports>,
}

impl Offers {
    /// It replaces an older one for the same ports.
    pub fn add(&mut self, lane: LaneId, ports: Ports) {
        self.withdraw(lane);
        self.take(ports);
        if self.by_ports.len().max(self.fresh.len()) < MOST {
            self.by_ports.insert(ports, lane);
            self.by_lane.insert(lane, ports);
            self.fresh.push(ports);
        }
    }

    pub fn withdraw(&mut self, lane: LaneId) {
        if let Some(ports) = self.by_lane.remove(&lane) {
            self.by_ports.remove(&ports);
        }
    }

    pub fn take(&mut self, ports: Ports) -> Option<LaneId> {
        self.by_ports.remove(&ports).inspect(|lane| _ = self.by_lane.remove(lane))
    }
}
