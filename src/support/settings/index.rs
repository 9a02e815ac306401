//! This program's rules, filed by subnet and port so that a connection meets only a few of them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use crate::Rule;

/// Holds positions in the list of rules.
#[derive(Clone, Debug, Default)]
pub(crate) struct Index {
    by_subnet: BTreeMap<IpNet, Vec<usize>>,
    prefix_lengths: BTreeSet<u8>,
    by_port: BTreeMap<u16, Vec<usize>>,
    others: Vec<usize>,
}

impl Index {
    pub fn add(&mut self, position: usize, rule: &Rule) {
        let is_single = |ports: &std::ops::RangeInclusive<u16>| ports.start() == ports.end();
        let file = |list: &mut Vec<usize>| {
            if list.last() != Some(&position) {
                list.push(position);
            }
        };
        if !rule.subnets.is_empty() {
            for subnet in &rule.subnets {
                self.prefix_lengths.insert(subnet.prefix_len());
                file(self.by_subnet.entry(subnet.trunc()).or_default());
            }
        } else if !rule.ports.is_empty() && rule.ports.iter().all(is_single) {
            for ports in &rule.ports {
                file(self.by_port.entry(*ports.start()).or_default());
            }
        } else {
            file(&mut self.others);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_subnet.is_empty() && self.by_port.is_empty() && self.others.is_empty()
    }

    /// The rules that cover this peer and may cover this port, in no order. Does not allocate.
    pub fn candidates(&self, peer: IpAddr, server_port: u16) -> impl Iterator<Item = usize> {
        let peer = peer.to_canonical();
        let subnets = self.prefix_lengths.iter().filter_map(move |n| IpNet::new(peer, *n).ok());
        let lists = subnets.filter_map(|subnet| self.by_subnet.get(&subnet.trunc()));
        lists.chain(self.by_port.get(&server_port)).chain([&self.others]).flatten().copied()
    }
}
