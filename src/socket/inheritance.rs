//! How a socket passes to a child of fork.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::sync::Arc;

use rsrust_lanes::{Resources, Segment};
use rsrust_os::Os;

use crate::common::{Common, StandIn};
use crate::family::{ForkGroup, Shared};

/// What has become of a socket that this process got by a fork.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Inheritance {
    /// It has been used here, or was made here.
    #[default]
    InUse,
    Unused,
    /// It may have a lane that we cannot reach, so a use must reset it.
    Lost,
}

/// What a child of fork starts from. Plain data.
#[derive(Clone, Copy)]
pub struct Snapshot {
    pub(crate) common: Common,
    pub(crate) is_lost: bool,
    /// Its place in its group.
    pub(crate) place: usize,
    /// Its lane's generation and row.
    pub(crate) row: (u32, usize),
}

impl Snapshot {
    /// A fork copies descriptors before memory, so a number that another thread has assigned
    /// meanwhile can name an older file in the child.
    pub fn is_named_by<O: Os>(&self, fd: RawFd) -> bool {
        fd == self.common.stream.fd() || names::<O>(&self.common, fd)
    }
}

/// One process's hold on what it shares with its relatives for one socket.
pub struct Stake<O: Os> {
    pub(crate) group: Option<Arc<ForkGroup<O>>>,
    /// That of its lane, if children get the memory.
    pub(crate) segment: Option<Arc<Segment<O>>>,
    /// A child with this stake has been counted among the holders.
    pub(crate) is_counted: bool,
}

impl<O: Os> Default for Stake<O> {
    fn default() -> Self {
        Self { group: None, segment: None, is_counted: false }
    }
}

impl<O: Os> Stake<O> {
    pub fn group(&self) -> Option<&Arc<ForkGroup<O>>> {
        self.group.as_ref()
    }

    /// For the child of a fork that we did not see coming.
    pub fn uncounted(&self) -> Self {
        Self { group: self.group.clone(), ..Self::default() }
    }

    /// For the child of a coming fork, which is counted among the holders if there are any.
    pub fn for_child(&self, snapshot: &Snapshot) -> Self {
        let is_counted =
            self.words(snapshot).is_some_and(|it| it.add_holder(snapshot.common.is_swapped()));
        Self { group: self.group.clone(), segment: self.segment.clone(), is_counted }
    }

    pub(crate) fn shared(&self, snapshot: &Snapshot) -> Option<Shared<O>> {
        let (mut shared, (generation, row)) = (self.words(snapshot)?, snapshot.row);
        shared.row = self.segment.as_ref().and_then(|it| Some((generation, it.row(row)?)));
        Some(shared)
    }

    fn words(&self, snapshot: &Snapshot) -> Option<Shared<O>> {
        Some(Shared::at(self.group.clone()?, snapshot.place, self.is_counted))
    }

    /// For a socket that was closed just before the fork.
    pub fn decline(self, snapshot: &Snapshot) {
        if let Some(mut shared) = self.words(snapshot) {
            shared.depart(snapshot.common.is_swapped());
        }
    }

    /// For a child that is leaving. Does nothing, and returns false, unless a relative stays.
    pub fn depart(&mut self, snapshot: &Snapshot) -> bool {
        let Some(shared) = self.words(snapshot).filter(|_| self.is_counted) else { return false };
        shared.group().set_leaving(true);
        self.is_counted = !shared.depart_unless_last(snapshot.common.is_swapped());
        !self.is_counted
    }
}

/// A child of fork, while it takes over what its parent shares with it.
pub struct Child<'a, O: Os> {
    proof: &'a O::Forked,
    /// Each of the parent's groups, by its address there.
    groups: BTreeMap<*const ForkGroup<O>, Arc<ForkGroup<O>>>,
    /// The same for its segments.
    segments: BTreeMap<*const Segment<O>, Option<Arc<Segment<O>>>>,
    resources: &'a Resources<O>,
}

impl<'a, O: Os> Child<'a, O> {
    pub fn new(proof: &'a O::Forked, resources: &'a Resources<O>) -> Self {
        Self { proof, groups: BTreeMap::new(), segments: BTreeMap::new(), resources }
    }

    pub fn stake(&mut self, parents: &Stake<O>) -> Stake<O> {
        let group = parents.group.as_ref().map(|parents| {
            let inherit = || Arc::new(parents.inherit(self.proof));
            Arc::clone(self.groups.entry(Arc::as_ptr(parents)).or_insert_with(inherit))
        });
        let segment = parents.segment.as_ref().and_then(|parents| {
            let inherit = || parents.inherit(self.proof, self.resources);
            self.segments.entry(Arc::as_ptr(parents)).or_insert_with(inherit).clone()
        });
        Stake { group, segment, is_counted: parents.is_counted }
    }

    /// The child has a socket of which it knows nothing, so relatives must look for it in `/proc`.
    pub fn leave_rolls(&self) {
        self.groups.values().for_each(|group| group.set_enrolled(false));
    }
}

pub(crate) fn names<O: Os>(Common { inode, stand_in, .. }: &Common, fd: RawFd) -> bool {
    let is_stand_in = |now| matches!(stand_in, StandIn::Relay { inode, .. } if *inode == now);
    inode.is_none_or(|inode| O::inode(fd).is_ok_and(|now| now == inode || is_stand_in(now)))
}
