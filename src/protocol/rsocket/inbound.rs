//! The receiving half: what has arrived, and the ring space and credits owed to the peer.

use std::collections::VecDeque;

use crate::{Config, Hello, Ring, TARGET_SLOTS, Target, Violation};

/// Ring space for the peer, and the entry of its target list that announces it.
pub(crate) struct Grant {
    pub number: u64,
    pub target: Target,
}

#[derive(Debug)]
pub(crate) struct Inbound {
    ring: Ring,
    ring_address: u64,
    key: u32,
    pub received: u64,
    pub consumed: u64,
    granted: u64,
    grants_made: u64,
    /// Where each grant ends that the peer has not used up; each holds a slot of its list.
    open_grants: VecDeque<u64>,
    peer_slots: usize,
    /// Space is granted in multiples of this.
    step: u64,
    credits: u64,
    messages: u64,
    announced_limit: u64,
}

impl Inbound {
    pub fn new(config: &Config, peer: &Hello) -> Self {
        let first = u64::from(config.hello().first_target.length);
        let peer_slots = TARGET_SLOTS.min(peer.target_list.length as usize);
        let mut open_grants = VecDeque::with_capacity(TARGET_SLOTS);
        open_grants.push_back(first);
        Self {
            ring: config.recv_ring,
            ring_address: config.recv_address,
            key: config.key,
            received: 0,
            consumed: 0,
            granted: first,
            grants_made: 1,
            open_grants,
            peer_slots,
            step: config.recv_ring.size() as u64 / if peer_slots > 4 { 4 } else { 2 },
            credits: config.credits.into(),
            messages: 0,
            announced_limit: config.credits.into(),
        }
    }

    #[inline]
    pub fn handle_data(&mut self, length: u32) -> Result<(), Violation> {
        if u64::from(length) > self.granted - self.received {
            return Err(Violation::RingOverrun);
        }
        self.spend_credit()?;
        self.received += u64::from(length);
        while self.open_grants.front().is_some_and(|&end| end <= self.received) {
            self.open_grants.pop_front();
        }
        Ok(())
    }

    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        self.consumed += (bytes as u64).min(self.received - self.consumed);
    }

    #[inline]
    pub fn owes_any(&self) -> bool {
        self.ungranted() >= self.step || self.owes_credits()
    }

    pub fn take_grant(&mut self) -> Option<Grant> {
        let free = self.ungranted();
        if free < self.step || self.open_grants.len() >= self.peer_slots {
            return None;
        }
        let [span, _] = self.ring.locate(self.granted..self.granted + free - free % self.step);
        self.granted += span.len() as u64;
        self.open_grants.push_back(self.granted);
        let number = self.grants_made;
        self.grants_made += 1;
        let address = self.ring_address + span.start as u64;
        Some(Grant { number, target: Target { address, key: self.key, length: span.len() as u32 } })
    }

    #[inline]
    pub fn owes_credits(&self) -> bool {
        self.limit() - self.announced_limit >= self.credits / 2
    }

    pub fn announce_limit(&mut self) -> u16 {
        self.announced_limit = self.limit();
        self.announced_limit as u16
    }

    #[inline]
    fn ungranted(&self) -> u64 {
        self.consumed + self.ring.size() as u64 - self.granted
    }

    /// Data returns its credit on arrival.
    #[inline]
    fn limit(&self) -> u64 {
        self.messages + self.credits
    }

    fn spend_credit(&mut self) -> Result<(), Violation> {
        if self.messages == self.announced_limit {
            return Err(Violation::CreditOverrun);
        }
        self.messages += 1;
        Ok(())
    }
}
