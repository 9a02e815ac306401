//! Where a connection is kept, and the two ways to hold its lock.

use std::ops::{Deref, DerefMut};

use rsrust_os::{MutexGuard, Os};
use rsrust_socket::SocketId;
use rsrust_status::{Failure, Step};

use crate::connection::Connection;
use crate::heritage::KeptPlan;
use crate::registry::Registry;
use crate::young::YoungConnection;

pub(crate) type Held<'a, O> = MutexGuard<'a, O, ConnectionSlot<O>>;

/// At most one is there.
pub(crate) struct ConnectionSlot<O: Os> {
    pub mature: Option<Box<Connection<O>>>,
    pub young: Option<YoungConnection<O>>,
    /// The latest fork's, if nobody has locked the connection since.
    pub plan: Option<KeptPlan<O>>,
}

impl<O: Os> Default for ConnectionSlot<O> {
    fn default() -> Self {
        Self { mature: None, young: None, plan: None }
    }
}

impl<O: Os> ConnectionSlot<O> {
    #[cold]
    #[inline(never)]
    fn drop_plan(&mut self) {
        O::on_spare_stack(|| self.plan = None);
    }

    pub fn id(&mut self) -> Option<SocketId> {
        let young = self.young.as_mut().map(|conn| conn.socket().id());
        young.or_else(|| Some(self.mature.as_mut()?.socket().id()))
    }
}

pub enum Locked<'a, O: Os> {
    Young(YoungGuard<'a, O>),
    Mature(Guard<'a, O>),
}

impl<'a, O: Os> Locked<'a, O> {
    /// `None` unless the slot holds that connection. Its step has yet to [begin](Guard::begin).
    #[inline(always)]
    pub(crate) fn new(
        registry: &'a Registry<O>,
        mut slot: Held<'a, O>,
        id: SocketId,
    ) -> Option<Self> {
        if let Some(conn) = &mut slot.mature {
            (conn.socket().id() == id).then_some(Self::Mature(Guard::before_step(registry, slot)))
        } else {
            YoungGuard::holding(registry, slot, id).map(Self::Young)
        }
    }

    /// See [`YoungGuard::mature`].
    #[inline(always)]
    pub fn mature(self) -> Option<Guard<'a, O>> {
        match self {
            Self::Young(young) => young.mature(),
            Self::Mature(conn) => Some(conn),
        }
    }

    #[inline(always)]
    pub fn if_mature(self) -> Option<Guard<'a, O>> {
        if let Self::Mature(conn) = self { Some(conn) } else { None }
    }
}

pub struct YoungGuard<'a, O: Os> {
    registry: &'a Registry<O>,
    slot: Held<'a, O>,
}

impl<'a, O: Os> YoungGuard<'a, O> {
    #[inline]
    pub(crate) fn new(
        registry: &'a Registry<O>,
        mut slot: Held<'a, O>,
        conn: YoungConnection<O>,
    ) -> Self {
        slot.young = Some(conn);
        Self { registry, slot }
    }

    /// `None` unless the slot holds that connection, and it is young.
    #[inline(always)]
    pub(crate) fn holding(
        registry: &'a Registry<O>,
        mut slot: Held<'a, O>,
        id: SocketId,
    ) -> Option<Self> {
        (slot.young.as_mut()?.socket().id() == id).then_some(Self { registry, slot })
    }

    /// Without the memory for it, the socket is left to the kernel, and we know it no more.
    #[cold]
    #[inline(never)]
    pub fn mature(mut self) -> Option<Guard<'a, O>> {
        let (registry, fd, id) = (self.registry, self.socket().fd(), self.socket().id());
        O::on_spare_stack(|| {
            if O::is_short_of_memory() {
                self.socket()
                    .note_failure(registry.context(), Failure::new(Step::Map, libc::ENOMEM));
                registry.table().remove_young(fd, id);
                // It is still in its epoll set, where its data must not pass for another's.
                self.free();
                return None;
            }
            registry.table().note_mature(fd, id);
            let mut slot = self.slot;
            slot.mature = Some(slot.young.take()?.mature(registry.shared_context()));
            Guard::new(registry, slot)
        })
    }

    /// Its only descriptor is about to be closed.
    #[inline(always)]
    pub fn close(mut self) {
        self.leave();
        self.free();
    }

    #[inline(always)]
    fn free(mut self) {
        let (registry, index) = (self.registry, self.socket().id().index);
        self.socket().close(registry.context());
        self.slot.young = None;
        registry.reuse(index);
    }
}

impl<O: Os> Deref for YoungGuard<'_, O> {
    type Target = YoungConnection<O>;

    #[inline(always)]
    fn deref(&self) -> &YoungConnection<O> {
        self.slot.young.as_ref().expect("a guard holds a connection")
    }
}

impl<O: Os> DerefMut for YoungGuard<'_, O> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut YoungConnection<O> {
        self.slot.young.as_mut().expect("a guard holds a connection")
    }
}

/// A locked connection, up to date with its relatives.
pub struct Guard<'a, O: Os> {
    registry: &'a Registry<O>,
    slot: Held<'a, O>,
}

impl<'a, O: Os> Guard<'a, O> {
    /// `None` unless the slot holds a mature connection.
    #[inline(always)]
    pub(crate) fn new(registry: &'a Registry<O>, slot: Held<'a, O>) -> Option<Self> {
        slot.mature.is_some().then(|| Self::before_step(registry, slot).begin())
    }

    #[inline(always)]
    fn before_step(registry: &'a Registry<O>, mut slot: Held<'a, O>) -> Self {
        if slot.plan.is_some() {
            slot.drop_plan();
        }
        Self { registry, slot }
    }

    /// Later forks may use it, until the connection is locked again.
    pub fn keep_plan(mut self, plan: KeptPlan<O>) {
        self.slot.plan = Some(plan).filter(|_| !self.is_closed());
    }

    /// Begins its step among the relatives, unless that has begun.
    #[inline(always)]
    #[must_use]
    pub fn begin(mut self) -> Self {
        let context = self.registry.context();
        self.begin_step(context);
        self
    }

    #[inline(never)]
    fn free(&mut self) {
        let index = self.socket().id().index;
        O::on_spare_stack(|| self.slot.mature = None);
        self.registry.reuse(index);
    }
}

impl<O: Os> Deref for Guard<'_, O> {
    type Target = Connection<O>;

    #[inline(always)]
    fn deref(&self) -> &Connection<O> {
        self.slot.mature.as_deref().expect("a guard holds a connection")
    }
}

impl<O: Os> DerefMut for Guard<'_, O> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Connection<O> {
        self.slot.mature.as_deref_mut().expect("a guard holds a connection")
    }
}

impl<O: Os> Drop for Guard<'_, O> {
    #[inline(always)]
    fn drop(&mut self) {
        self.apply_effects();
        self.end_step();
        if self.is_closed() {
            self.free();
        }
    }
}
