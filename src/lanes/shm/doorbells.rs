//! A segment's doorbells. They only save time: an end without them uses wake bytes.
//!
//! Each end of a link has one for each of its epoll sets, and each end of a single lane has one.
//!
//! An end that can afford them also keeps the segment's file open. Through that `rsrust off` closes the
//! gates of a process that is blocked, and `rsrust ss` sees what waits there.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use rsrust_lane::segment::{Flag, Shape};
use rsrust_os::{Errno, Os, Result};
use rsrust_status::Role;

use super::doorbell::{Doorbell, Hold, Holder, Tenant};
use super::segment::Segment;
use crate::budget::Budget;

pub struct Doorbells<O: Os> {
    own: Vec<Arc<Doorbell<O>>>,
    peers: Vec<O::Hidden>,
    _file: O::Hidden,
    pub(super) inode: u64,
    segment: Arc<Segment<O>>,
}

impl<O: Os> Doorbells<O> {
    /// For an offer: as many as the server and the client want, in that order, or fewer, or none.
    pub(super) fn create(
        segment: &Segment<O>,
        wanted: [usize; 2],
        budget: &Budget,
    ) -> Vec<O::Transient> {
        let most = affordable(segment, budget, 0);
        let [servers, clients] = wanted.map(|count| count.max(1).min(most));
        segment.set_count(Flag::ServersDoorbells, servers);
        let files = (0..servers + clients).map(|_| O::create_doorbell());
        files.collect::<Result<_>>().unwrap_or_default()
    }

    pub(super) fn keep(
        offered: &[O::Transient],
        (segment, file): (&Arc<Segment<O>>, RawFd),
        budget: &Budget,
    ) -> Option<Arc<Self>> {
        let (servers, clients) = offered.split_at_checked(segment.count(Flag::ServersDoorbells))?;
        let (own, peers) =
            if segment.role == Role::Client { (clients, servers) } else { (servers, clients) };
        // These got the lowest free numbers, so the program has at least as many files open.
        let is_crowded = O::first_number(own.first()?) as u64 > O::descriptor_limit() / 2;
        let most = affordable(segment, budget, offered.len());
        (most > 0 && (!is_crowded || segment.is_link())).then_some(())?;
        O::ring_doorbell(peers.first()?.as_raw_fd()).ok()?;
        let hide = |files: &[O::Transient]| -> Option<Vec<_>> {
            files.iter().take(most).map(|file| O::hide(file.as_raw_fd()).ok()).collect()
        };
        let own = hide(own)?.into_iter().enumerate();
        Some(Arc::new(Self {
            own: own.map(|(index, file)| Doorbell::new(file, index, segment)).collect(),
            peers: hide(peers)?,
            _file: O::hide(file).ok()?,
            inode: O::inode(file).ok()?,
            segment: Arc::clone(segment),
        }))
    }

    /// How many of the peer's we can ring.
    pub(super) fn reach(&self) -> usize {
        self.peers.len()
    }

    pub(super) fn ring(&self, index: usize, row: usize) -> Result<()> {
        let doorbell = self.peers.get(index).ok_or(Errno::PROTO)?;
        if self.segment.is_link() {
            self.segment.post_news(index, row);
        }
        O::ring_doorbell(doorbell.as_raw_fd())
    }

    /// One of the first so many that the peer can `reach`. A lane names only one, so if it has
    /// `another` hold, it must be the same. `None` if other waiters have them.
    #[inline]
    pub(super) fn hold(
        &self,
        (holder, tenant): (Holder, Tenant),
        reach: usize,
        another: Option<&Hold<O>>,
    ) -> Option<Hold<O>> {
        let own = &self.own[..reach.min(self.own.len())];
        if let Some(same) = own.iter().find(|it| another.is_some_and(|hold| hold.is_on(it))) {
            return same.hold(holder, tenant);
        }
        // A set keeps watching a doorbell that it has held, and would be woken for the next holder.
        let usual = own.iter().filter(|it| it.last_set() == holder.set());
        let unused = own.iter().filter(|it| it.last_set().is_none());
        usual.chain(unused).chain(own).find_map(|it| it.hold(holder, tenant))
    }
}

/// How many each end of a segment may have, not counting the `transient` descriptors of its offer.
/// Doorbells stop at half of our descriptors, as the rest are for setting lanes up, and one link leaves
/// some for the next.
fn affordable<O: Os>(segment: &Segment<O>, budget: &Budget, transient: usize) -> usize {
    let used = O::hidden_count().saturating_sub(transient);
    match (O::descriptor_limit() as usize / 16).saturating_sub(used) {
        0 => 0,
        _ if budget.has_lacked_descriptors() => 0,
        left if segment.is_link() => (left / 3).clamp(1, Shape::MOST_DOORBELLS),
        _ => 1,
    }
}
