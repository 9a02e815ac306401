//! A lane's two doorbells. They only save time: an end without them uses wake bytes.

use std::os::fd::{AsRawFd, RawFd};

use rsrust_os::Os;
use rsrust_status::Role;

use crate::budget::Budget;

pub struct Doorbells<O: Os> {
    own: O::Hidden,
    peers: O::Hidden,
}

impl<O: Os> Doorbells<O> {
    /// The client's and the server's, for an offer.
    pub fn create(budget: &Budget) -> Option<[O::Transient; 2]> {
        Self::are_affordable(budget).then_some(())?;
        Some([O::create_doorbell().ok()?, O::create_doorbell().ok()?])
    }

    pub fn keep([client, server]: &[O::Transient; 2], role: Role, budget: &Budget) -> Option<Self> {
        let (own, peers) = if role == Role::Client { (client, server) } else { (server, client) };
        // These got the lowest free numbers, so the program has at least as many files open.
        let is_crowded = O::first_number(client) as u64 > O::descriptor_limit() / 2;
        (!is_crowded && Self::are_affordable(budget)).then_some(())?;
        O::ring_doorbell(peers.as_raw_fd()).ok()?;
        Some(Self { own: O::hide(own.as_raw_fd()).ok()?, peers: O::hide(peers.as_raw_fd()).ok()? })
    }

    /// The other half of our descriptors is for setting lanes up.
    fn are_affordable(budget: &Budget) -> bool {
        !budget.has_lacked_descriptors() && (O::hidden_count() as u64) < O::descriptor_limit() / 16
    }

    #[inline]
    pub fn own(&self) -> RawFd {
        self.own.as_raw_fd()
    }

    #[inline]
    pub fn peers(&self) -> RawFd {
        self.peers.as_raw_fd()
    }
}
