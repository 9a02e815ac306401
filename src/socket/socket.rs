//! The socket as a whole: its views, and the beginning and end of its life.

use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::Arc;

use log::info;
use rsrust_lane::ring::Stamp;
use rsrust_lanes::rsocket::RsocketLane;
use rsrust_lanes::timers::SWITCH_CHECK;
use rsrust_lanes::{Lane, NextVisit, SocketId, StreamState};
use rsrust_os::time::Nanos;
use rsrust_os::{Errno, Os};
use rsrust_status::{Reason, Role};
use rustix::net::Shutdown;

use crate::clock::BurstClock;
use crate::common::{StandIn, Standing};
use crate::context::Context;
use crate::inheritance::Inheritance;
use crate::lending::Lending;
use crate::options::Options;
use crate::promotion::{Promoter, Promotion};
use crate::reader::{Habits, Reader};
use crate::sharing::Sharing;
use crate::stream::{Effects, Stream};
use crate::waiting::Waiting;
use crate::writer::Writer;
use crate::young::{Direction, Young};

/// Below this, the copies of a splice on a lane cost less than a pass through TCP.
const MANY_PAGES: usize = 48 << 10;

/// Use it only between [`Self::begin_step`] and [`Self::end_step`].
pub struct Socket<O: Os> {
    stream: Stream<O>,
    promotion: Promotion<O>,
    habits: Habits,
    clock: BurstClock,
    inheritance: Inheritance,
}

impl<O: Os> Socket<O> {
    pub fn new(context: &Arc<Context<O>>, young: Young) -> Self {
        let (habits, clock, inheritance) = Default::default();
        let promotion = Promotion::new(context.settings(), young.plan, young.work.into());
        let stream = Stream::new(Arc::clone(context), young);
        Self { stream, promotion, habits, clock, inheritance }
    }

    #[inline(always)]
    pub fn reader(&mut self) -> Reader<'_, O> {
        Reader { stream: &mut self.stream, habits: &mut self.habits }
    }

    #[inline(always)]
    pub fn writer(&mut self) -> Writer<'_, O> {
        Writer { stream: &mut self.stream, clock: &mut self.clock }
    }

    #[inline(always)]
    pub fn waiting(&mut self) -> Waiting<'_, O> {
        Waiting { stream: &mut self.stream }
    }

    pub fn options(&mut self) -> Options<'_, O> {
        Options { stream: &mut self.stream }
    }

    #[inline(always)]
    pub fn promoter(&mut self) -> Promoter<'_, O> {
        Promoter { stream: &mut self.stream, own: &mut self.promotion }
    }

    #[inline(always)]
    pub fn sharing(&mut self) -> Sharing<'_, O> {
        Sharing { stream: &mut self.stream, inheritance: &mut self.inheritance }
    }

    #[inline(always)]
    pub fn lending(&mut self) -> Lending<'_, O> {
        Lending { stream: &mut self.stream }
    }

    /// Begins a step. A child touches nothing of its relatives' until it uses the socket.
    #[inline(always)]
    pub fn begin_step(&mut self) {
        if self.inheritance == Inheritance::InUse {
            self.stream.enter();
        }
    }

    #[inline(always)]
    pub fn end_step(&mut self) {
        self.stream.leave();
    }

    #[inline(always)]
    pub fn has_effects(&self) -> bool {
        self.stream.has_effects()
    }

    #[inline(always)]
    pub fn take_effects(&mut self) -> Option<Effects<O>> {
        self.stream.take_effects()
    }

    #[inline]
    pub fn id(&self) -> SocketId {
        self.stream.id
    }

    #[inline]
    pub fn state(&self) -> &StreamState {
        self.stream.state()
    }

    /// The number that we use for our own calls.
    #[inline]
    pub fn fd(&self) -> RawFd {
        self.stream.fd()
    }

    /// For one step of a child of vfork, whose numbers are not the process's.
    pub fn borrow_fd(&mut self, fd: RawFd) {
        self.stream.common.stream.set_fd(fd);
    }

    pub fn set_fd(&mut self, fd: RawFd) {
        self.stream.common.stream.set_fd(fd);
        self.stream.report.set_fd(fd);
    }

    /// Whether this process has a lane at hand.
    #[inline(always)]
    pub fn has_lane(&self) -> bool {
        self.stream.lane().is_some()
    }

    /// Whether nothing can be read until a relative has got further.
    #[inline]
    pub fn awaits_relative(&self) -> bool {
        self.stream.awaits_relative()
    }

    /// Whether it has one that depends on this process's service thread and credentials.
    pub fn has_private_lane(&self) -> bool {
        self.stream.slot.is_private()
    }

    #[inline]
    pub fn has_backlog(&self) -> bool {
        self.stream.has_backlog()
    }

    /// A number that changes whenever more bytes arrive by a lane.
    #[inline]
    pub fn arrivals(&self) -> u64 {
        self.stream.arrivals()
    }

    /// Takes in what the lane has to say. Returns whether TCP holds nothing but what is known.
    #[inline]
    pub fn refresh(&mut self) -> bool {
        self.stream.refresh()
    }

    /// The same for a wait, which leaves to a receive what it can.
    #[inline]
    pub fn refresh_for_wait(&mut self) -> bool {
        self.stream.refresh_for_wait()
    }

    /// The error that we owe the program, if any. It replaces the kernel's.
    #[inline]
    pub fn take_error(&mut self) -> Option<Errno> {
        self.stream.common.stream.take_error::<O>()
    }

    /// For a reader that we do not see. The kernel gives its error once, perhaps to us or to a
    /// relative, and its socket must not go on to show a clean end of file.
    pub fn expose_error(&mut self) {
        if self.state().has_error() {
            O::disconnect(self.fd());
        }
    }

    /// Keeps an error that the program could not be given at once.
    pub fn keep_error(&mut self, errno: Errno) {
        self.stream.common.stream.keep_error(errno);
    }

    /// When the oldest unread bytes on the lane were sent, if that is known.
    #[inline]
    pub fn stamp(&self) -> Option<Stamp> {
        self.stream.shm()?.stamp(self.state())
    }

    /// Hints for a wait that is about to look at many sockets: this for each, and then the next.
    #[inline]
    pub fn prefetch_gate(&self) {
        self.stream.shm().inspect(|lane| lane.prefetch_gate());
    }

    #[inline]
    pub fn prefetch_record(&self) {
        self.stream.shm().inspect(|lane| lane.prefetch_record(self.state()));
    }

    /// The program has run out of descriptors.
    pub fn shed(&mut self) {
        self.promoter().postpone();
        self.stream.step_shm(|lane, state| lane.shed(state));
    }

    /// For a receive that is about to give EAGAIN, on a socket in no epoll set of ours. The program may
    /// wait next where we do not see, so the kernel must hear of the next bytes. Returns whether some
    /// have come already. One that `takes_bytes` may wait a moment for them; a splice only counts them.
    pub fn prepare_for_unseen_wait(&mut self, takes_bytes: bool) -> bool {
        if takes_bytes && self.reader().linger() {
            return true;
        }
        self.reader().note_turned_away();
        self.waiting().invite();
        self.reader().lane_is_readable()
    }

    /// Asks the kernel whether the peer has died, which a lane may not show.
    fn check_peer(&mut self) {
        self.stream.step(|lane, state| lane.check_peer(state));
    }

    /// The same, as seldom as a send does.
    pub fn check_peer_if_due(&mut self) {
        self.stream.step_shm(|lane, state| lane.check_peer_if_due(state, O::now(), false));
        self.stream.step_rdma(|lane, state| lane.check_peer(state));
    }

    /// Whether the kernel's POLLERR cannot be believed for now.
    #[inline]
    pub fn is_probing(&mut self) -> bool {
        self.stream.common.stream.is_probing::<O>()
    }

    /// The kernel's events for the socket, less any that we caused.
    #[inline]
    pub fn true_events(&mut self, events: i16) -> i16 {
        self.stream.common.stream.true_events::<O>(events)
    }

    /// A wait saw an event on the kernel's socket. After a hang-up, the next send must fail.
    #[inline]
    pub fn note_kernel_event(&mut self, is_hang_up: bool) {
        self.reader().note_kernel_event();
        if is_hang_up {
            O::on_spare_stack(|| self.check_peer());
        }
    }

    pub fn heard_from_peer(&mut self) {
        self.stream.step_shm(|lane, _| lane.heard_from_peer(O::now()));
    }

    /// The socket has connected, or begun to.
    pub fn connected(&mut self, role: Role) {
        if self.state().role().is_none() {
            self.stream.common.stream.connect_as(role);
            self.stream.common.stream.identity().note_connect(Some(O::now()));
            self.stream.open_report();
            self.promotion.follow(self.stream.context.plan(role));
            self.promoter().promote_if_due();
        }
    }

    /// Another program connected it.
    pub fn adopt(&mut self, role: Role) {
        let standing = self.stream.common.standing;
        self.lending().adopt(role);
        if let Standing::Pinned(reason) = standing {
            self.stream.pin(reason);
        }
    }

    /// It has connected to a bridge to a stock rsocket peer.
    pub fn bridged(&mut self, role: Role, lane: RsocketLane) {
        info!("fd {}: stock rsocket peer {}", self.fd(), lane.addresses().1);
        let common = &mut self.stream.common;
        (common.standing, common.stand_in) =
            (Standing::Pinned(Reason::Rule), StandIn::Rsocket(lane));
        self.connected(role);
    }

    /// The program dissolved the connection with AF_UNSPEC, so our counts no longer hold.
    pub fn disconnected(&mut self) {
        self.stream.common.stand_in = StandIn::No;
        self.stream.dissolve(Reason::Unsupported, None);
        self.promoter().cancel();
    }

    /// The local and peer addresses to show, where the kernel's socket is a stand-in.
    pub fn shown_addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        match self.stream.common.stand_in {
            StandIn::No | StandIn::Coming => None,
            StandIn::Rsocket(lane) => Some(lane.addresses()),
            StandIn::Relay { addresses, .. } => Some(addresses),
        }
    }

    pub fn is_pinned(&self) -> bool {
        self.stream.pinned().is_some()
    }

    /// Whether it would have had a lane but for `observe` mode.
    #[inline]
    pub fn is_observed(&self) -> bool {
        self.stream.pinned() == Some(Reason::Observed)
    }

    /// Retires the lane if the live switch is off for it.
    pub fn follow_switch(&mut self, now: Nanos) {
        if self.has_lane() && self.stream.is_switched_off(now, SWITCH_CHECK) {
            self.retire(Reason::SwitchedOff);
            self.waiting().attend(true);
        }
    }

    /// Call before a splice moves `len` bytes. TCP gives a pipe its pages, where a lane must fill new
    /// ones. So a proxy's source of many bytes returns to TCP, unless lanes were asked for.
    pub fn weigh_splice(&mut self, direction: Direction, len: usize) {
        let is_proxy = len >= MANY_PAGES
            && self.stream.context.note_large_splice(direction == Direction::Sent);
        if is_proxy
            && direction == Direction::Received
            && self.stream.shm().is_some()
            && !self.promoter().is_eager()
        {
            self.retire(Reason::NoGain);
        }
    }

    /// Keeps the socket on TCP for good. Unread lane bytes are still delivered.
    pub fn pin(&mut self, reason: Reason) {
        self.promoter().cancel();
        self.stream.pin(reason);
    }

    /// Starts to bring both directions back to TCP.
    pub fn retire(&mut self, reason: Reason) {
        self.stream.retire(reason);
    }

    /// Retires the lane, and waits until the kernel's socket can be written directly and only a
    /// backlog is left.
    pub fn stop(&mut self, reason: Reason) {
        self.promoter().cancel();
        self.stream.stop(reason);
    }

    pub fn reset(&mut self, reason: Reason) {
        self.stream.reset(reason, Errno::CONNRESET);
    }

    /// Call before the real shutdown, whose FIN must follow every lane byte.
    pub fn prepare_shutdown(&mut self, read: bool, write: bool) {
        if write {
            self.stream.step_rdma(|lane, state| lane.settle(state));
            self.stream.give_up_on_relative();
            self.stream.audit_writes();
        }
        self.stream.common.stream.shut(read, write);
        self.stream.publish();
        self.stream.step_shm(|lane, state| lane.announce(state));
        if read {
            // Only the kernel knows what becomes of bytes that arrive now.
            self.promoter().cancel();
            self.retire(Reason::Unsupported);
        }
    }

    /// This process is closing its last descriptor for the socket. If it is `leaving`, the kernel
    /// will do that, and the program may yet use the socket.
    pub fn close(&mut self, leaving: bool) {
        if !leaving {
            self.stream.report.close(&self.stream.context);
            if let Some(role) =
                self.state().role().filter(|_| self.inheritance == Inheritance::InUse)
            {
                let has_tried = self.promotion.has_tried();
                let had_lane = self.state().has_had_lane() || self.is_observed();
                self.stream.context.outlook.note_end(
                    role,
                    self.stream.report.tally,
                    has_tried,
                    had_lane,
                );
            }
        }
        if !self.stream.context.is_active() {
            return;
        }
        self.promoter().cancel();
        if !self.sharing().depart(leaving) {
            return;
        }
        O::on_spare_stack(|| self.lending().flush_relay(leaving));
        if leaving && matches!(self.stream.common.stand_in, StandIn::Rsocket(_)) {
            // The bridge must see the end of the stream while it can still pass it on.
            let _ = O::shutdown(self.fd(), Shutdown::Write);
        }
        self.stream.enter_afresh();
        self.stream.take_over();
        self.stream.audit_writes();
        self.stream.step(|lane, state| lane.close(state, leaving));
        self.stream.outlast_resume(leaving);
        self.stream.slot.reset_if_unread(&mut self.stream.common.stream);
        self.stream.note_last_close(leaving);
    }

    /// This process is about to become another program, unless that fails.
    pub fn depart(&mut self) {
        self.promoter().cancel();
        self.sharing().spill(Reason::Shared);
        self.sharing().depart(true);
    }

    /// Retires a lane that has carried nothing since the last sweep.
    pub fn sweep(&mut self) {
        self.stream.leftover = None;
        self.stream.step_shm(|lane, state| lane.sweep(state));
        self.stream.remove_if_drained();
    }

    /// The service thread's visit. If `watched`, it must also wake for whatever arrives.
    pub fn service(&mut self, now: Nanos, watched: bool) -> NextVisit {
        let shared = self.sharing().has_relatives();
        self.stream.refresh();
        let tending =
            self.stream.step_rdma(|lane, state| lane.service(state, now, shared, watched));
        self.stream.rdma().inspect(|lane| self.stream.report.set_backlog(lane.backlog()));
        if matches!(tending, Some(NextVisit::HandOver)) {
            self.stream.spill();
        }
        self.stream.remove_if_drained();
        tending.filter(|_| self.has_private_lane()).unwrap_or(NextVisit::Done)
    }
}
