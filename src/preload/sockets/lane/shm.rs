//! One end of a lane in shared memory.

use rsrust_lane::gate::Gate;
use rsrust_lane::ring::{Memory, Word};
use rsrust_shm::{Mapping, Ring};
use rsrust_status::Role;

use super::budget::Grant;

/// Set in [`Word::TcpSent`] while no TCP send is under way, so that the count is exact.
const EXACT: u64 = 1 << 63;

pub struct Shm {
    mapping: Mapping,
    is_client: bool,
    _grant: Grant,
}

impl Shm {
    pub fn new(mapping: Mapping, role: Role, grant: Grant) -> Self {
        Self { mapping, is_client: role == Role::Client, _grant: grant }
    }

    pub fn capacity(&self) -> usize {
        self.mapping.capacity()
    }

    #[inline]
    pub fn incoming(&self) -> Ring<'_> {
        self.mapping.ring(!self.is_client)
    }

    #[inline]
    pub fn outgoing(&self) -> Ring<'_> {
        self.mapping.ring(self.is_client)
    }

    /// Needs nothing from the peer, so a stopped or killed one holds up nobody.
    pub fn close(&self) {
        self.outgoing().set_terms(Gate::CLOSED);
        self.incoming().set_terms(Gate::CLOSED);
    }

    #[inline]
    pub fn publish_tcp_sent(&self, bytes: u64, exact: bool) {
        self.outgoing().store(Word::TcpSent, bytes | if exact { EXACT } else { 0 });
    }

    /// How many bytes the peer has put on TCP, and whether nothing else can be waiting there.
    #[inline]
    pub fn peer_tcp_sent(&self) -> (u64, bool) {
        let word = self.incoming().load(Word::TcpSent);
        (word & !EXACT, word & EXACT != 0 && !self.peer_has_finished())
    }

    /// Whether the peer has mapped the lane. It admits us only once none of its threads is
    /// blocked in an older receive, but it publishes its count at once.
    pub fn peer_has_come(&self) -> bool {
        self.outgoing().gate().0 != 0 || self.incoming().load(Word::TcpSent) != 0
    }

    #[inline]
    pub fn peer_has_finished(&self) -> bool {
        self.incoming().load(Word::Finished) != 0
    }
}
