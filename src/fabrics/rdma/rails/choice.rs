//! Which pair of rails a new link takes.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::time::{Duration, Instant};

use rsrust_lane::exchange::RailAddress;

use super::Rail;

/// A pair that has failed is the last choice for this long.
const DISFAVOUR: Duration = Duration::from_secs(60);

pub struct Chooser {
    failures: BTreeMap<[Ipv6Addr; 2], Instant>,
    turn: usize,
}

impl Default for Chooser {
    fn default() -> Self {
        // Processes with one link each must not all take the same rail.
        Self { failures: BTreeMap::new(), turn: std::process::id() as usize }
    }
}

impl Chooser {
    /// The pairs that fit best take turns.
    pub fn choose<'a>(
        &mut self,
        own: &'a [Rail],
        peers: &[RailAddress],
    ) -> Option<(&'a Rail, RailAddress)> {
        self.failures.retain(|_, at| at.elapsed() < DISFAVOUR);
        let pairs = own.iter().flat_map(|rail| peers.iter().map(move |peer| (rail, *peer)));
        let rated = Vec::from_iter(pairs.filter_map(|(rail, peer)| {
            let failed_at = self.failures.get(&[rail.address.gid, peer.gid]).copied();
            Some(((std::cmp::Reverse(failed_at), rail.address.fit(peer)?), (rail, peer)))
        }));
        let best = rated.iter().map(|(rating, _)| *rating).max()?;
        let equals = Vec::from_iter(rated.into_iter().filter(|(rating, _)| *rating == best));
        self.turn += 1;
        Some(equals[self.turn % equals.len()].1)
    }

    pub(super) fn note_failure(&mut self, pair: [RailAddress; 2]) {
        self.failures.insert(pair.map(|address| address.gid), Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(network: u8, host: u8) -> RailAddress {
        let gid = std::net::Ipv4Addr::new(10, network, 0, host).to_ipv6_mapped();
        RailAddress { gid, lid: 0, is_close: false }
    }

    #[test]
    fn links_are_spread_over_the_rails_that_work() {
        let rail =
            |it| Rail { device: String::new(), port: it, gid_index: 0, address: address(it, 1) };
        let (own, peers) = ([1, 2].map(rail), [1, 2].map(|it| address(it, 2)));
        let mut chooser = Chooser::default();
        let choose_twice = |chooser: &mut Chooser| {
            let mut ports = [(); 2].map(|()| chooser.choose(&own, &peers).unwrap().0.port);
            ports.sort_unstable();
            ports
        };
        assert_eq!(choose_twice(&mut chooser), [1, 2]);
        chooser.note_failure([own[0].address, peers[0]]);
        assert_eq!(choose_twice(&mut chooser), [2, 2]);
    }
}
