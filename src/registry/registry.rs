//! A process's connections and epoll sets, and the lock on each connection.

use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};

use rsrust_lanes::timers::{
    IDLE_PERIOD, LAST_RELAY_OFFER, LINK_LINGER, RELATIVE_PATIENCE, STEP_PATIENCE,
};
use rsrust_os::time::{MILLISECOND, NEVER, Nanos};
use rsrust_os::{Mutex, Os};
use rsrust_socket::relay::RelayCall;
use rsrust_socket::{Context, Socket, SocketId, Young};

use crate::connection::Connection;
use crate::held_files::HeldFiles;
use crate::heritage::{Heritage, KeptPlan, Planned, SocketPlan};
use crate::locked::{ConnectionSlot, Guard, Held, Locked, YoungGuard};
use crate::sets::{Set, Waker};
use crate::slots::Slots;
use crate::table::{Entry, Table};
use crate::young::YoungConnection;

pub struct Registry<O: Os> {
    this: Weak<Self>,
    context: Arc<Context<O>>,
    table: Table<O>,
    slots: Slots<Mutex<O, ConnectionSlot<O>>>,
    /// Slots that have ever been used.
    used: AtomicU32,
    /// Indices to use again, and the last serial number.
    free: Mutex<O, (Vec<u32>, u32)>,
    sets: Mutex<O, Vec<Weak<Set<O>>>>,
    heritage: Mutex<O, Option<Heritage<O>>>,
    has_heritage: AtomicBool,
    /// The latest fork's. To let go of it while the child lives would copy a page for every few sockets.
    last_planned: Mutex<O, Option<Planned>>,
    pub held_files: HeldFiles<O>,
    waker: Arc<Waker<O>>,
    /// Of the links, and of the lanes.
    next_sweep: AtomicU64,
    next_sweep_of_lanes: AtomicU64,
}

impl<O: Os> Registry<O> {
    pub fn new(context: Arc<Context<O>>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: Weak::clone(this),
            context,
            table: Table::new(),
            slots: Slots::new(),
            used: AtomicU32::new(0),
            free: Default::default(),
            sets: Default::default(),
            heritage: Default::default(),
            has_heritage: AtomicBool::new(false),
            last_planned: Default::default(),
            held_files: HeldFiles::default(),
            waker: Arc::default(),
            next_sweep: AtomicU64::new(0),
            next_sweep_of_lanes: AtomicU64::new(0),
        })
    }

    pub(crate) fn share(&self) -> Option<Arc<Self>> {
        self.this.upgrade()
    }

    #[inline(always)]
    pub fn context(&self) -> &Context<O> {
        &self.context
    }

    pub(crate) fn shared_context(&self) -> &Arc<Context<O>> {
        &self.context
    }

    #[inline(always)]
    pub fn table(&self) -> &Table<O> {
        &self.table
    }

    /// A connection for a new socket. It is not in the table yet.
    #[inline]
    pub fn add(&self, fd: RawFd) -> Option<YoungGuard<'_, O>> {
        self.allocate(fd).map(|(slot, conn)| YoungGuard::new(self, slot, conn))
    }

    /// For a forked child that has no connection yet. Its sockets go into the table.
    pub fn inherit(&self, heritage: Heritage<O>) {
        for (index, socket) in heritage.sockets.iter().enumerate() {
            for fd in socket.aliases.iter().chain([&socket.fd]) {
                self.table.insert(*fd, Entry::Socket(Heritage::<O>::id(index)));
            }
        }
        let count = heritage.sockets.len() as u32;
        self.used.store(count, SeqCst);
        self.free.lock().1 += count;
        *self.heritage.lock() = Some(heritage).filter(|_| count > 0);
        self.has_heritage.store(count > 0, SeqCst);
    }

    /// Builds the connections that a fork has left us, if that is still to do. Call it before looking
    /// into an epoll set.
    #[inline(always)]
    pub fn settle(&self) {
        if self.has_heritage.load(Acquire) {
            O::on_spare_stack(|| self.build_heritage());
        }
    }

    #[cold]
    fn build_heritage(&self) {
        let mut held = self.heritage.lock();
        let Some(mut heritage) = held.take() else { return };
        for (index, socket) in std::mem::take(&mut heritage.sockets).into_iter().enumerate() {
            let young = Young::new(&self.context, Heritage::<O>::id(index), socket.fd);
            if let Some(slot) = self.slots.get_or_grow(index as u32) {
                let mut slot = slot.lock();
                let conn = slot.mature.insert(YoungConnection::new(young).mature(&self.context));
                heritage.build(socket, conn);
            }
        }
        self.has_heritage.store(false, SeqCst);
    }

    /// For a process that is leaving. [`Self::each_settled`] then has all that is left to give up.
    pub fn leave_heritage(&self) {
        if !self.heritage.lock().as_mut().is_none_or(Heritage::depart) {
            self.settle();
        }
    }

    #[inline(always)]
    fn allocate(&self, fd: RawFd) -> Option<(Held<'_, O>, YoungConnection<O>)> {
        let mut free = self.free.lock();
        let index = free.0.pop().or_else(|| self.new_index())?;
        free.1 = free.1.checked_add(1).unwrap_or(1);
        let id = SocketId { index, serial: free.1 };
        drop(free);
        let slot = self.slots.get(index)?.lock();
        Some((slot, YoungConnection::new(Young::new(&self.context, id, fd))))
    }

    /// Call with the lock on `free`.
    #[cold]
    fn new_index(&self) -> Option<u32> {
        O::on_spare_stack(|| self.slots.get_or_grow(self.used.load(Acquire)))?;
        Some(self.used.fetch_add(1, SeqCst))
    }

    #[inline]
    pub(crate) fn reuse(&self, index: u32) {
        self.free.lock().0.push(index);
    }

    /// Locks the connection as it is.
    #[inline(always)]
    pub fn find(&self, id: SocketId) -> Option<Locked<'_, O>> {
        Some(match self.find_before_step(id)? {
            Locked::Mature(conn) => Locked::Mature(conn.begin()),
            young => young,
        })
    }

    /// No socket that a fork has left us is young, so this need not settle.
    #[inline(always)]
    pub fn find_young(&self, id: SocketId) -> Option<YoungGuard<'_, O>> {
        YoungGuard::holding(self, self.slots.get(id.index)?.lock(), id)
    }

    /// As [`Self::find`], for a caller that may get by without a step among the relatives.
    #[inline(always)]
    pub fn find_before_step(&self, id: SocketId) -> Option<Locked<'_, O>> {
        self.find_settled(id).or_else(|| self.settle_and_find(id))
    }

    #[inline(always)]
    fn find_settled(&self, id: SocketId) -> Option<Locked<'_, O>> {
        Locked::new(self, self.slots.get(id.index)?.lock(), id)
    }

    #[cold]
    #[inline(never)]
    fn settle_and_find(&self, id: SocketId) -> Option<Locked<'_, O>> {
        self.settle();
        self.find_settled(id)
    }

    /// Until the next fork.
    pub fn keep_planned(&self, planned: &Planned) {
        let _older = self.last_planned.lock().replace(Arc::clone(planned));
    }

    /// Uses what an earlier fork has [kept](Guard::keep_plan), under the lock.
    pub fn with_kept_plan<T>(
        &self,
        id: SocketId,
        work: impl FnOnce(&KeptPlan<O>) -> Option<T>,
    ) -> Option<T> {
        let mut slot = self.slots.get(id.index)?.lock();
        (slot.plan.is_some() && slot.id() == Some(id)).then(|| work(slot.plan.as_ref()?))?
    }

    /// Makes it mature too. That is enough for bookkeeping; to move data or to wait, use
    /// [`Self::claim`].
    #[inline(always)]
    pub fn lock(&self, id: SocketId) -> Option<Guard<'_, O>> {
        self.find(id)?.mature()
    }

    #[inline(always)]
    pub fn lock_if_mature(&self, id: SocketId) -> Option<Guard<'_, O>> {
        self.find(id)?.if_mature()
    }

    /// As [`Self::lock_if_mature`], but the outer `None` means that another thread has the lock.
    pub(crate) fn try_lock(&self, id: SocketId) -> Option<Option<Guard<'_, O>>> {
        let slot = self.slots.get(id.index)?.try_lock()?;
        Some(Locked::new(self, slot, id).and_then(Locked::if_mature).map(Guard::begin))
    }

    /// For a forked child: looks at its parent's connection, unless another thread was using it.
    /// The inner `None` is for a young one.
    pub fn inspect(&self, id: SocketId) -> Option<Option<KeptPlan<O>>> {
        if self.has_heritage.load(Acquire)
            && let Some(plan) = self.heritage.try_lock().and_then(|it| it.as_ref()?.plan_of(id))
        {
            return Some(Some(plan));
        }
        let plan_of = |conn: &mut Connection<O>| KeptPlan {
            plan: SocketPlan::of(conn),
            stake: conn.socket().sharing().stake(),
        };
        let mut slot = self.slots.get(id.index)?.try_lock()?;
        (slot.id()? == id).then(|| slot.mature.as_deref_mut().map(plan_of))
    }

    pub fn with<T>(&self, id: SocketId, work: impl FnOnce(&mut Connection<O>) -> T) -> Option<T> {
        self.lock(id).map(|mut conn| work(&mut conn))
    }

    /// As [`Self::with`], for a call that must not reach a socket which has gone to a relay. It
    /// leaves a relative's lane alone.
    pub fn with_socket<T>(
        &self,
        id: SocketId,
        work: impl FnOnce(&mut Socket<O>) -> T,
    ) -> Option<T> {
        let mut conn = self.lock(id)?;
        self.follow_any_relay(&mut conn);
        Some(work(conn.socket()))
    }

    /// Gets the stand-in, if a relative has given the socket to a relay.
    pub fn follow_any_relay(&self, conn: &mut Connection<O>) {
        conn.socket().sharing().catch_up();
        if conn.socket().sharing().must_swap() {
            self.take_over(conn);
        }
    }

    /// As [`Self::with_socket`], for a call that a lane's owner must know of.
    pub fn with_claimed<T>(
        &self,
        id: SocketId,
        work: impl FnOnce(&mut Socket<O>) -> T,
    ) -> Option<T> {
        self.claim(id).map(|mut conn| work(conn.socket()))
    }

    /// Locks the connection, and takes it over from any relative.
    #[inline(always)]
    pub fn claim(&self, id: SocketId) -> Option<Guard<'_, O>> {
        self.claim_locked(self.lock(id)?)
    }

    #[inline(always)]
    pub fn claim_if_mature(&self, id: SocketId) -> Option<Guard<'_, O>> {
        self.claim_locked(self.lock_if_mature(id)?)
    }

    #[inline(always)]
    pub fn claim_locked<'a>(&'a self, mut conn: Guard<'a, O>) -> Option<Guard<'a, O>> {
        if conn.socket().sharing().is_behind() { self.claim_shared(conn) } else { Some(conn) }
    }

    #[inline(never)]
    fn claim_shared<'a>(&'a self, mut conn: Guard<'a, O>) -> Option<Guard<'a, O>> {
        self.take_over(&mut conn);
        if conn.socket().sharing().awaits_lane(false) && !conn.has_waited_in_vain {
            let is_relaying = conn.socket().sharing().awaits_relay();
            let patience = if is_relaying { STEP_PATIENCE } else { RELATIVE_PATIENCE };
            conn = self.await_lane(conn, patience, false)?;
        }
        conn.has_waited_in_vain = conn.socket().sharing().awaits_lane(false);
        Some(conn)
    }

    #[inline(always)]
    fn take_over(&self, conn: &mut Connection<O>) {
        let (socket, members) = conn.parts();
        socket.sharing().take_over();
        members.follow_relatives(socket);
        if conn.socket().sharing().must_swap() {
            O::on_spare_stack(|| conn.follow_relay(self.context.in_borrowed_memory()));
        }
        if conn.socket().sharing().is_last_holder() {
            O::on_spare_stack(|| conn.socket().sharing().unshare());
        }
    }

    /// Stops sharing a socket that every relative has let go of, although it is not being used.
    pub fn reclaim(&self, conn: &mut Connection<O>) {
        if conn.socket().sharing().is_last_holder() {
            self.take_over(conn);
        }
    }

    /// As [`Connection::end_loan`], where there will be no later chance.
    pub fn end_loan_now(&self, id: SocketId) {
        O::wait_until(LAST_RELAY_OFFER, || {
            let unanswered = self.claim(id).and_then(|mut conn| conn.end_loan(0, true));
            unanswered.map(|call| self.learn_relays_pace(id, call)).is_none()
        });
    }

    /// Call without the connection's lock. A relay that answers late is from then on given that long
    /// with the lock held. One that does not answer earns no more time.
    pub fn learn_relays_pace(&self, id: SocketId, unanswered: RelayCall<O>) {
        if let Some(delay) = unanswered.measure_delay() {
            self.with(id, |conn| conn.socket().lending().note_slow_relay(delay));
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
        O::on_spare_stack(|| {
            let (id, deadline) = (conn.socket().id(), O::after(patience));
            while conn.socket().sharing().awaits_lane(borrowed) && O::until(deadline) > 0 {
                drop(conn);
                O::nap(MILLISECOND.min(patience / 8));
                conn = self.lock(id)?;
                self.take_over(&mut conn);
            }
            Some(conn)
        })
    }

    /// `None` unless a mature connection has this index.
    fn lock_index(&self, index: u32) -> Option<Guard<'_, O>> {
        Guard::new(self, self.slots.get(index)?.lock())
    }

    /// Locks each mature connection in turn. The caller must hold no connection's lock.
    pub fn each(&self) -> impl Iterator<Item = Guard<'_, O>> {
        self.settle();
        self.each_settled()
    }

    /// As [`Self::each`], but leaves out those that a fork has left us and that we have not needed.
    pub fn each_settled(&self) -> impl Iterator<Item = Guard<'_, O>> {
        (0..self.used.load(SeqCst)).filter_map(|index| self.lock_index(index))
    }

    /// Every open connection. The caller must hold no connection's lock between items.
    pub fn ids(&self) -> impl Iterator<Item = SocketId> {
        self.settle();
        let id = |index| self.slots.get(index)?.lock().id();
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
        self.context.resources().note_sets(sets.len());
        set
    }

    pub fn sets(&self) -> Vec<Arc<Set<O>>> {
        self.settle();
        self.sets.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Takes back the memory of lanes and links that nobody uses, if it is time. There is no timer: waiting
    /// threads do it. Returns how long the caller may sleep. No lock may be held.
    #[inline]
    pub fn sweep(&self) -> Nanos {
        if self.context.resources().has_lanes() { self.sweep_if_due() } else { NEVER }
    }

    fn sweep_if_due(&self) -> Nanos {
        let (now, due) = (O::now(), self.next_sweep.load(Relaxed));
        let period = if self.context.resources().has_links() { LINK_LINGER } else { IDLE_PERIOD };
        let is_due = now >= due || due > now + period;
        if !is_due || self.next_sweep.compare_exchange(due, now + period, Relaxed, Relaxed).is_err()
        {
            return due.saturating_sub(now);
        }
        O::on_spare_stack(|| {
            if now >= self.next_sweep_of_lanes.load(Relaxed) {
                self.next_sweep_of_lanes.store(now + IDLE_PERIOD, Relaxed);
                for mut conn in self.each_settled() {
                    self.reclaim(&mut conn);
                    conn.socket().sweep();
                }
            }
            self.context.resources().sweep_links(now);
        });
        period
    }
}
