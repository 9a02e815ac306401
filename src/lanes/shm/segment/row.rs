//! One lane's place in a segment, from one end.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use rsrust_lane::gate::Gate;
use rsrust_lane::ring::{Memory, Sender, Word};
use rsrust_lane::segment::{Atomics, offset_of};
use rsrust_os::Os;
use rsrust_status::Role;

use super::Segment;
use super::ring::{Ring, RingAreas};
use super::supply::Lease;
use crate::resources::Resources;

/// The words that a new lane must find as zeroes.
const CLEARED: [Word; 23] = {
    use Word::*;
    [
        Gate,
        Start,
        TcpSent,
        Finished,
        LastWithWakeByte,
        Doorbells,
        WatchedDoorbell,
        Standing,
        NonceAt,
        NonceIsDue,
        Echo,
        Released,
        Taken,
        Head,
        Progress,
        Version,
        Token(0),
        Token(1),
        SentAt,
        SwitchedOff,
        PayloadSent,
        PayloadRead,
        Autotunes,
    ]
};

pub struct Row<O: Os> {
    incoming: RingAreas<O>,
    outgoing: RingAreas<O>,
    pub(super) capacity: usize,
    /// How much of each ring needs no block of the pool.
    pub(super) in_row: usize,
    lease: Arc<Lease<O>>,
    index: usize,
    segment: Arc<Segment<O>>,
}

impl<O: Os> Row<O> {
    pub(super) fn new(segment: &Arc<Segment<O>>, index: usize) -> Option<Self> {
        let areas = |to_server: bool| {
            let (place, pool) =
                (segment.shape.ring(index, to_server), &segment.pools[usize::from(to_server)]);
            let [words, data] = [place.words, place.data].map(|it| O::area(&segment.mapping, it));
            Some(RingAreas::<O> { words: words?, data: data?, pool: pool.clone() })
        };
        let is_client = segment.role == Role::Client;
        let (incoming, outgoing) = (areas(!is_client)?, areas(is_client)?);
        let in_row = segment.shape.ring(index, true).data.size;
        let lease =
            Arc::new(Lease::new(index, in_row, [outgoing.words.clone(), incoming.words.clone()]));
        let (capacity, segment) = (segment.shape.capacity, Arc::clone(segment));
        Some(Self { incoming, outgoing, capacity, in_row, lease, index, segment })
    }

    /// The lane whose file a relative has left for us. It is the first of its segment.
    pub fn open(file: RawFd, role: Role, resources: &Resources<O>) -> Option<Arc<Self>> {
        let segment = Segment::open(file, role, &resources.budget).ok()?;
        segment.share_with_relatives();
        segment.row(0)
    }

    pub fn segment(&self) -> &Arc<Segment<O>> {
        &self.segment
    }

    pub fn index(&self) -> usize {
        self.index
    }

    #[inline(always)]
    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    #[inline(always)]
    pub(super) fn is_flat(&self) -> bool {
        self.in_row == self.capacity
    }

    #[inline(always)]
    pub(crate) fn incoming(&self) -> Ring<'_, O> {
        Ring { row: self, areas: &self.incoming }
    }

    #[inline(always)]
    pub(crate) fn outgoing(&self) -> Ring<'_, O> {
        Ring { row: self, areas: &self.outgoing }
    }

    /// Needs nothing from the peer, so a stopped or killed one holds up nobody.
    pub(crate) fn close(&self) {
        self.outgoing().set_terms(Gate::CLOSED);
        self.incoming().set_terms(Gate::CLOSED);
    }

    pub(super) fn clear(&self) {
        for ring in [self.incoming(), self.outgoing()] {
            CLEARED.into_iter().for_each(|word| ring.store(word, 0));
        }
    }

    /// Call before the outgoing ring is written or grown, and [`Self::end_writing`] afterwards. Between
    /// writes, the blocks of a ring that has been read may go to another lane.
    #[inline(always)]
    pub(crate) fn begin_writing(&self, sender: &mut Sender) {
        if sender.extent() > self.in_row && !self.lease.occupy() {
            self.follow_lost_lease(sender);
        }
    }

    #[cold]
    #[inline(never)]
    fn follow_lost_lease(&self, sender: &mut Sender) {
        if !self.segment.supply.occupy(&self.lease) {
            sender.shrink(&self.outgoing());
        }
    }

    #[inline(always)]
    pub(crate) fn end_writing(&self, sender: &Sender) {
        if sender.extent() > self.in_row {
            self.lease.vacate();
        }
    }

    /// Doubles the outgoing ring, which has this `size`.
    pub(super) fn borrow_block(&self, size: usize) -> bool {
        let is_lent = O::on_spare_stack(|| self.segment.supply.lend(&self.lease, size));
        self.segment.publish(&self.segment.rows.lock());
        is_lent
    }

    pub(crate) fn has_ample_pool(&self) -> bool {
        self.segment.is_link() && self.segment.supply.is_ample()
    }

    /// The largest extent that an outgoing ring on a link should try for.
    #[inline]
    pub(crate) fn reach(&self, extent: usize) -> usize {
        self.capacity.min(self.segment.supply.reach(extent))
    }
}

impl<O: Os> Drop for Row<O> {
    fn drop(&mut self) {
        if self.segment.is_link() && !self.segment.is_shared.load(SeqCst) {
            self.outgoing().store(Word::Released, 1);
        }
        self.segment.let_go(self.index);
    }
}

pub(super) fn is_released_by_peer<O: Os>(segment: &Segment<O>, index: usize) -> bool {
    let words = segment.shape.ring(index, segment.role == Role::Server).words;
    O::area(&segment.mapping, words).is_some_and(|it| it.load(offset_of(Word::Released)) != 0)
}
