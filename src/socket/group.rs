//! What forked relatives share: a slot for each socket's [`Common`] state, and ways to reach each
//! other.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use rsrust_os::{Cells, Errno, Interruption, Os, Result, Ticket};

use crate::common::Common;
use crate::fd_store::FdStore;

pub struct ForkGroup<O: Os> {
    slots: O::Cells<Common>,
    slots_taken: O::Cells<usize>,
    /// Absent if there were no descriptors to spare. The lanes that exist can still be shared.
    post: Option<Post<O>>,
}

struct Post<O: Os> {
    store: FdStore<O>,
    /// Tells every relative's epoll sets that a socket has been replaced.
    doorbell: O::Hidden,
}

impl<O: Os> ForkGroup<O> {
    pub fn new(slots: usize) -> Result<Self> {
        let post = || Some(Post { store: FdStore::new().ok()?, doorbell: O::eventfd(0).ok()? });
        let (slots, slots_taken) =
            (O::create_cells(slots, Common::default())?, O::create_cells(1, 0)?);
        let group = Self { slots, slots_taken, post: post() };
        group.set_enrolled(true);
        Ok(group)
    }

    pub fn inherit(&self, proof: &O::Forked) -> Self {
        let post = self.post.as_ref().map(|post| Post {
            store: post.store.inherit(proof),
            doorbell: O::inherit_hidden(proof, &post.doorbell),
        });
        let slots_taken = O::inherit_cells(proof, &self.slots_taken);
        let group = Self { slots: O::inherit_cells(proof, &self.slots), slots_taken, post };
        group.set_enrolled(true);
        group
    }

    /// Returns `None` if the group is full.
    pub fn take_slot(self: &Arc<Self>) -> Option<SharedSlot<O>> {
        let index = self.slots_taken.update(0, |taken| std::mem::replace(taken, *taken + 1));
        (index < self.slots.count()).then(|| SharedSlot::new(Arc::clone(self), index))
    }

    /// A process that is enrolled uses the group's sockets only through their slots.
    pub fn set_enrolled(&self, enrolled: bool) {
        self.post.iter().for_each(|post| O::set_enrolled(post.store.shared_fd(), enrolled));
    }

    pub fn is_enrolled(&self, process: i32) -> bool {
        self.post.as_ref().is_some_and(|post| O::is_enrolled(post.store.shared_fd(), process))
    }

    pub fn doorbell(&self) -> Option<RawFd> {
        self.post.as_ref().map(|post| post.doorbell.as_raw_fd())
    }
}

/// This process's hold on one shared socket.
pub struct SharedSlot<O: Os> {
    group: Arc<ForkGroup<O>>,
    index: usize,
    ticket: Ticket,
}

impl<O: Os> SharedSlot<O> {
    pub fn new(group: Arc<ForkGroup<O>>, index: usize) -> Self {
        Self { group, index, ticket: Ticket(0) }
    }

    pub fn place(&self) -> (&Arc<ForkGroup<O>>, usize) {
        (&self.group, self.index)
    }

    #[inline]
    pub fn lock(&mut self, own: &mut Common) -> Option<Interruption> {
        let interruption;
        (self.ticket, interruption) = self.group.slots.lock(self.index, own);
        interruption
    }

    /// Returns false if the lock has been taken from us.
    #[inline]
    pub fn save(&mut self, own: &Common) -> bool {
        let ticket = self.group.slots.save(self.index, self.ticket, own);
        ticket.map(|ticket| self.ticket = ticket).is_some()
    }

    #[inline]
    pub fn unlock(&mut self, own: &Common) -> bool {
        self.group.slots.unlock(self.index, self.ticket, own)
    }

    /// Leaves a descriptor for the relatives, in place of any earlier one.
    pub fn deposit(&self, common: &mut Common, content: RawFd) -> Result<()> {
        self.withdraw(common);
        let store = &self.group.post.as_ref().ok_or(Errno::MFILE)?.store;
        common.deposits.0 = common.deposits.0.wrapping_add(1);
        store.put(self.label(common), content).inspect(|()| common.deposits.1 = true)
    }

    pub fn fetch(&self, common: &Common) -> Option<O::Transient> {
        self.group.post.as_ref()?.store.find(self.label(common))
    }

    pub fn withdraw(&self, common: &mut Common) {
        if let (true, Some(post)) = (std::mem::take(&mut common.deposits.1), &self.group.post) {
            post.store.remove(self.label(common));
        }
    }

    fn label(&self, common: &Common) -> u64 {
        (self.index as u64) << 32 | u64::from(common.deposits.0)
    }
}
