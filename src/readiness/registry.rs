//! A process's connections and epoll sets, and the lock on each connection.

use std::ops::{Deref, DerefMut};
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};

use rsrust_lanes::IDLE_PERIOD;
use rsrust_os::time::{MILLISECOND, NEVER, Nanos};
use rsrust_os::{Chunks, Mutex, MutexGuard, Os};
use rsrust_socket::{Context, Socket, SocketId};

use crate::connection::Connection;
use crate::sets::{Set, Waker};
use crate::table::Table;

/// How long the first call on a socket waits for a relative to let go of its lane. After that it
/// waits only as it would for data or for room.
const RELATIVE_PATIENCE: Nanos = 500 * MILLISECOND;

/// Slots are reused but never freed, so finding one needs no lock.
type Slot<O> = Option<Box<Connection<O>>>;

pub struct Registry<O: Os> {
    this: Weak<Self>,
    context: Arc<Context<O>>,
    table: Table<O>,
    slots: Chunks<Mutex<O, Slot<O>>, 2048, 512>,
    /// Slots that have ever been used.
    used: AtomicU32,
    /// Indices to use again, and the last serial number.
    free: Mutex<O, (Vec<u32>, u32)>,
    sets: Mutex<O, Vec<Weak<Set<O>>>>,
    waker: Arc<Waker<O>>,
    next_sweep: AtomicU64,
}

impl<O: Os> Registry<O> {
    pub fn new(context: Arc<Context<O>>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: Weak::clone(this),
            context,
            table: Table::new(),
            slots: Chunks::new(),
            used: AtomicU32::new(0),
            free: Default::default(),
            sets: Default::default(),
            waker: Arc::default(),
            next_sweep: AtomicU64::new(0),
        })
    }

    pub(crate) fn share(&self) -> Option<Arc<Self>> {
        self.this.upgrade()
    }

    #[inline(always)]
    pub fn context(&self) -> &Context<O> {
        &self.context
    }

    #[inline(always)]
    pub fn table(&self) -> &Table<O> {
        &self.table
    }

    /// A connection for a new socket. It is not in the table yet.
    pub fn add(&self, fd: RawFd) -> Option<Guard<'_, O>> {
        Guard::new(self, self.allocate(fd)?)
    }

    /// The same in a forked child, where `inherit` must not wait for a turn among the relatives.
    pub fn add_inherited(
        &self,
        fd: RawFd,
        inherit: impl FnOnce(&mut Connection<O>),
    ) -> Option<SocketId> {
        let mut slot = self.allocate(fd)?;
        let conn = slot.as_mut()?;
        inherit(conn);
        Some(conn.socket().id())
    }

    fn allocate(&self, fd: RawFd) -> Option<MutexGuard<'_, O, Slot<O>>> {
        let mut free = self.free.lock();
        let index = free.0.pop().unwrap_or_else(|| self.used.load(Acquire));
        let slot = self.slots.get_or_grow(index as usize)?;
        self.used.fetch_max(index + 1, SeqCst);
        free.1 = free.1.checked_add(1).unwrap_or(1);
        let id = SocketId { index, serial: free.1 };
        drop(free);
        let mut slot = slot.lock();
        *slot = Some(Box::new(Connection::new(Socket::new(&self.context, id, fd))));
        Some(slot)
    }

    /// Enough for bookkeeping. To move data or to wait, use [`Self::claim`].
    #[inline(always)]
    pub fn lock(&self, id: SocketId) -> Option<Guard<'_, O>> {
        let mut slot = self.slots.get(id.index as usize)?.lock();
        (slot.as_mut()?.socket().id() == id).then(|| Guard::new(self, slot))?
    }

    /// As [`Self::lock`], but the outer `None` means that another thread has the lock.
    pub(crate) fn try_lock(&self, id: SocketId) -> Option<Option<Guard<'_, O>>> {
        let mut slot = self.slots.get(id.index as usize)?.try_lock()?;
        let matches = slot.as_mut().is_some_and(|conn| conn.socket().id() == id);
        Some(matches.then(|| Guard::new(self, slot)).flatten())
    }

    /// For a forked child: looks at its parent's connection, unless another thread was using it.
    pub fn inspect<T>(
        &self,
        id: SocketId,
        look: impl FnOnce(&mut Connection<O>) -> T,
    ) -> Option<T> {
        let mut slot = self.slots.get(id.index as usize)?.try_lock()?;
        let conn = slot.as_mut()?;
        (conn.socket().id() == id).then(|| look(conn))
    }

    pub fn with<T>(&self, id: SocketId, work: impl FnOnce(&mut Connection<O>) -> T) -> Option<T> {
        self.lock(id).map(|mut conn| work(&mut conn))
    }

    /// As [`Self::with`], for a call that must not reach a socket which has gone to a relay.
    pub fn with_socket<T>(
        &self,
        id: SocketId,
        work: impl FnOnce(&mut Socket<O>) -> T,
    ) -> Option<T> {
        let mut conn = self.lock(id)?;
        if conn.socket().sharing().must_swap() {
            self.resume(&mut conn);
        }
        Some(work(conn.socket()))
    }

    /// Locks the connection, with its lane ready for use in this process.
    #[inline(always)]
    pub fn claim(&self, id: SocketId) -> Option<Guard<'_, O>> {
        let mut conn = self.lock(id)?;
        if conn.socket().sharing().is_behind() { self.claim_shared(conn) } else { Some(conn) }
    }

    #[inline(never)]
    fn claim_shared<'a>(&'a self, mut conn: Guard<'a, O>) -> Option<Guard<'a, O>> {
        let has_asked = conn.socket().sharing().has_asked_for_lane();
        self.resume(&mut conn);
        if conn.socket().sharing().awaits_lane(false) && !has_asked {
            return self.await_lane(conn, RELATIVE_PATIENCE, false);
        }
        Some(conn)
    }

    #[inline]
    fn resume(&self, conn: &mut Connection<O>) {
        let (socket, members) = conn.parts();
        socket.sharing().resume();
        members.follow_relatives(socket);
        if conn.socket().sharing().must_swap() {
            O::on_spare_stack(|| conn.follow_relay(self.context.in_borrowed_memory()));
        }
    }

    /// Waits, without the lock, for a relative to let go of the connection's lane.
    #[cold]
    pub fn await_lane<'a>(
        &'a self,
        mut conn: Guard<'a, O>,
        patience: Nanos,
        borrowed: bool,
    ) -> Option<Guard<'a, O>> {
        let (id, deadline) = (conn.socket().id(), O::after(patience));
        while conn.socket().sharing().awaits_lane(borrowed) && O::until(deadline) > 0 {
            drop(conn);
            O::nap(MILLISECOND);
            conn = self.lock(id)?;
            self.resume(&mut conn);
        }
        Some(conn)
    }

    pub(crate) fn lock_index(&self, index: u32) -> Option<Guard<'_, O>> {
        Guard::new(self, self.slots.get(index as usize)?.lock())
    }

    /// Locks each open connection in turn. The caller must hold no connection's lock.
    pub fn each(&self) -> impl Iterator<Item = Guard<'_, O>> {
        (0..self.used.load(SeqCst)).filter_map(|index| self.lock_index(index))
    }

    /// Every open connection. The caller must hold no connection's lock between items.
    pub fn ids(&self) -> impl Iterator<Item = SocketId> {
        let id = |index| Some(self.slots.get(index as usize)?.lock().as_mut()?.socket().id());
        (0..self.used.load(SeqCst)).filter_map(id)
    }

    /// An inherited set has its `name` already.
    pub fn add_set(&self, fd: RawFd, name: Option<u32>) -> Arc<Set<O>> {
        let name = name.unwrap_or_else(|| {
            let mut free = self.free.lock();
            free.1 = free.1.checked_add(1).unwrap_or(1);
            // Relatives must not choose the same.
            (self.context.process_id() as u32).wrapping_mul(0x9e37_79b9).wrapping_add(free.1).max(1)
        });
        let set = Arc::new(Set::new(fd, name, Arc::clone(&self.waker)));
        let mut sets = self.sets.lock();
        sets.retain(|set| set.strong_count() > 0);
        sets.push(Arc::downgrade(&set));
        set
    }

    pub fn sets(&self) -> Vec<Arc<Set<O>>> {
        self.sets.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Takes back the memory of lanes that nobody uses, if it is time. There is no timer: waiting
    /// threads do it. Returns how long the caller may sleep. No lock may be held.
    pub(crate) fn sweep(&self) -> Nanos {
        if !self.context.resources().has_lanes() {
            return NEVER;
        }
        let (now, due) = (O::now(), self.next_sweep.load(Relaxed));
        let next = now + IDLE_PERIOD;
        if now < due || self.next_sweep.compare_exchange(due, next, Relaxed, Relaxed).is_err() {
            return due.saturating_sub(now);
        }
        O::on_spare_stack(|| self.each().for_each(|mut conn| conn.socket().sweep()));
        IDLE_PERIOD
    }
}

/// A locked connection, up to date with its relatives.
pub struct Guard<'a, O: Os> {
    registry: &'a Registry<O>,
    slot: MutexGuard<'a, O, Slot<O>>,
}

impl<'a, O: Os> Guard<'a, O> {
    #[inline(always)]
    fn new(registry: &'a Registry<O>, mut slot: MutexGuard<'a, O, Slot<O>>) -> Option<Self> {
        slot.as_mut()?.socket().check_out();
        Some(Self { registry, slot })
    }

    #[inline(never)]
    fn free(&mut self) {
        let index = self.socket().id().index;
        *self.slot = None;
        self.registry.free.lock().0.push(index);
    }
}

impl<O: Os> Deref for Guard<'_, O> {
    type Target = Connection<O>;

    #[inline(always)]
    fn deref(&self) -> &Connection<O> {
        self.slot.as_deref().expect("a guard holds a connection")
    }
}

impl<O: Os> DerefMut for Guard<'_, O> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Connection<O> {
        self.slot.as_deref_mut().expect("a guard holds a connection")
    }
}

impl<O: Os> Drop for Guard<'_, O> {
    #[inline(always)]
    fn drop(&mut self) {
        self.apply_effects();
        self.socket().check_in();
        if self.is_closed() {
            self.free();
        }
    }
}
