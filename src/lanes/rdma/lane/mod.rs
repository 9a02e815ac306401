//! One end of an RDMA lane. Only the process that set it up can use it.

mod ending;
mod servicing;

use std::sync::Arc;

use rsrust_lane::resume::Token;
use rsrust_lane::switch::Mark;
use rsrust_lane::{Corrupt, Next};
use rsrust_os::time::Nanos;
use rsrust_os::{Buffers, Os};
use rsrust_rdma::PathOptions;
use rsrust_status::{Backlog, Failure, Path, Reason};

use self::ending::Ending;
use super::activity::Activity;
use super::link::{Link, Subscription, Substream};
use super::silence::Silence;
use super::switch::Switch;
use crate::budget::Grant;
use crate::lane::{Carried, Claim, Cursor, Effects, Lane, NextVisit, Waiters, Wake};
use crate::path::PathSource;
use crate::protection;
use crate::resources::Resources;
use crate::service::Request;
use crate::state::StreamState;
use crate::timers::RDMA_STALL;
use crate::waiter::{Channel, Waiter};

/// About what a lane takes of the heap while it holds no bytes.
const RECORD: usize = 1 << 10;

pub struct RdmaLane<O: Os> {
    switch: Switch<O>,
    admitted: bool,
    /// Threads that sleep on it.
    watchers: u32,
    ending: Option<Ending>,
    /// The reader may be asleep where nothing of ours can wake it.
    may_be_unseen: bool,
    /// The reader's place at the last visit, and since when it has had bytes waiting there.
    neglect: Option<(u64, Nanos)>,
    /// TCP takes none of the bytes that it is owed.
    refusal: Option<Silence>,
    /// As it was at set-up.
    path: PathOptions,
    source: PathSource,
    /// When the service thread next looks at the socket of a lane that is sending.
    next_check: Nanos,
    ring_size: usize,
    grant: Grant,
}

impl<O: Os> RdmaLane<O> {
    pub(super) fn new(
        request: &Request,
        resources: &Resources<O>,
        stream: Substream<O>,
        token: Token,
    ) -> Result<Box<Self>, Failure> {
        let activity = Activity::new(Arc::clone(&resources.mailbox), request.handle);
        Ok(Box::new(Self {
            admitted: false,
            watchers: 0,
            ending: None,
            may_be_unseen: false,
            neglect: None,
            refusal: None,
            path: request.path,
            source: request.source,
            next_check: 0,
            ring_size: stream.link().ring_size,
            switch: Switch::new(stream, token, activity),
            grant: resources.budget.take(RECORD)?,
        }))
    }

    /// Once only a backlog is left: its runs, each with its TCP offset.
    pub(crate) fn remains(&self) -> Option<Vec<(u64, &[u8])>> {
        self.switch.backlog()
    }
}

impl<O: Os> Lane for RdmaLane<O> {
    fn path(&self) -> Path {
        Path::Rdma
    }

    #[inline]
    fn ring_size(&self) -> usize {
        self.ring_size
    }

    #[inline(always)]
    fn effects(&mut self) -> &mut Option<Effects> {
        &mut self.switch.effects
    }

    #[inline(never)]
    fn refresh(&mut self, state: &mut StreamState) -> bool {
        self.switch.pump(state)
    }

    #[inline(never)]
    fn next(&self, state: &StreamState, cursor: &mut Cursor) -> Result<Next, Corrupt> {
        Ok(state.stop_at_resume(self.switch.next(cursor.position, cursor.tcp)?, cursor.tcp))
    }

    #[inline(never)]
    fn copy(&self, cursor: &mut Cursor, into: &mut Buffers<'_>, len: usize) {
        let skip = (cursor.position - self.switch.position()) as usize;
        cursor.position += into.fill(len, |at, piece| self.switch.copy(skip + at, piece)) as u64;
    }

    #[inline(never)]
    fn consume(&mut self, cursor: &Cursor) {
        self.switch.consume_to(cursor.position);
    }

    #[inline]
    fn has_backlog(&self, _: &StreamState) -> bool {
        self.switch.position() < self.switch.received()
    }

    #[inline]
    fn arrivals(&self) -> u64 {
        self.switch.received()
    }

    #[inline]
    fn receive_at_once(
        &mut self,
        state: &mut StreamState,
        into: &mut Buffers<'_>,
        _: Claim<'_>,
    ) -> bool {
        state.retiring.is_none() && state.resume.is_none() && self.switch.receive(state, into)
    }

    #[inline]
    fn send_at_once(
        &mut self,
        state: &mut StreamState,
        from: &mut Buffers<'_>,
        now: Nanos,
    ) -> Carried {
        let len = from.left();
        let fits = self.switch.runs() && self.switch.room(state).is_some_and(|room| room >= len);
        if fits { self.send(state, from, len, now) } else { Carried::default() }
    }

    #[inline(never)]
    fn room(&mut self, state: &mut StreamState, wanted: usize) -> Option<usize> {
        if !self.switch.runs() || self.switch.room(state).is_none_or(|room| room < wanted) {
            self.switch.pump(state);
        }
        self.switch.room(state).map(|room| room.min(wanted))
    }

    #[inline]
    fn send(
        &mut self,
        state: &mut StreamState,
        from: &mut Buffers<'_>,
        room: usize,
        now: Nanos,
    ) -> Carried {
        // Until the next quiet moment, our death must not look like a clean end of file.
        state.reset_on_close::<O>(true);
        let is_behind_nonce = !state.may_use_lane();
        let len = if state.is_heartbeat_due(now) && self.switch.runs() {
            state.plan_heartbeat(now, self.grant.budget().lanes());
            let len = self.switch.send_beat(from, room, now);
            self.switch.pump(state);
            len
        } else {
            self.switch.send(state, from, room, now)
        };
        match is_behind_nonce {
            true => Carried { by_lane: 0, by_tcp: len },
            false => Carried { by_lane: len, by_tcp: 0 },
        }
    }

    #[inline]
    fn owes_nonce(&self, state: &StreamState) -> bool {
        self.switch.owes_nonce(state)
    }

    fn send_nonce(&mut self, state: &mut StreamState, from: &mut Buffers<'_>) -> usize {
        self.switch.send_nonce(state, from)
    }

    fn yield_to_tcp(&mut self, state: &mut StreamState) -> bool {
        if !self.switch.is_on_tcp() {
            self.switch.head_for_tcp();
            self.switch.pump(state);
        }
        self.switch.is_on_tcp()
    }

    fn reader_progress(&self, _: &StreamState) -> Option<(u64, Nanos)> {
        let stream = self
            .switch
            .live()
            .filter(|_| !self.switch.owes_tcp() && !self.switch.is_switching())?;
        let progress = stream.progress();
        let is_pool_empty = self.grant.budget().spare() < stream.send_buffer();
        let patience = if is_pool_empty { 0 } else { RDMA_STALL };
        Some((progress.confirmed + u64::from(progress.credits), patience))
    }

    /// There is no wake byte here: every sleeper must be one that we can wake.
    #[inline]
    fn invite(&mut self, state: &mut StreamState, waiters: Waiters) {
        self.may_be_unseen = waiters.may_be_unseen;
        // A lane that is ending may have wrong counts, by which its bytes would be misplaced.
        let may_admit = state.raw_readers == 0 && state.retiring.is_none();
        if !self.admitted && waiters.all_reachable && may_admit {
            self.admitted = true;
            O::on_spare_stack(|| self.switch.mark(Mark::Admit));
        }
    }

    fn arm(&mut self, state: &mut StreamState) -> Wake {
        self.switch.pump(state);
        if self.switch.live().is_some() { Wake::Link } else { Wake::SocketSuffices }
    }

    /// A reset may come over TCP long before a cut link is given up.
    fn check_peer(&mut self, state: &mut StreamState) {
        if !state.write_shut && O::poll_now(state.fd, 0) & libc::POLLHUP != 0 {
            self.switch.stop(state, None);
        }
    }

    fn saw_end(&mut self, state: &mut StreamState, by_reset: bool) {
        if by_reset {
            self.switch.stop(state, None);
        }
    }

    fn retire(&mut self, state: &mut StreamState, reason: Reason) {
        self.switch.retire(state, reason);
        self.switch.pump(state);
        self.limit_ending(state, O::now());
    }

    fn close(&mut self, state: &mut StreamState, leaving: bool) {
        self.pump_until(state, |switch| switch.unconfirmed() == 0);
        self.switch.leave(state, leaving);
        self.flush_to_kernel(state);
        state.reset_on_close::<O>(false);
    }

    fn is_drained(&self, state: &StreamState) -> bool {
        !self.has_backlog(state) && self.switch.is_over()
    }
}

/// What only an RDMA lane does.
impl<O: Os> RdmaLane<O> {
    /// `None` once it has stopped.
    #[inline]
    pub(crate) fn link(&self) -> Option<&Arc<Link<O>>> {
        self.switch.live().map(Substream::link)
    }

    pub fn channel(&self) -> Option<Arc<dyn Channel>> {
        self.link().map(|link| Arc::clone(link) as _)
    }

    pub fn device(&self) -> &str {
        self.link().map_or("", |link| &link.device)
    }

    /// What it takes at once when its reader has caught up.
    pub fn window(&self) -> usize {
        self.switch.live().map_or(self.ring_size, Substream::send_buffer)
    }

    /// Whether the peer has yet to let our bytes in.
    #[inline]
    pub fn awaits_admission(&self) -> bool {
        !self.switch.is_admitted()
    }

    #[inline]
    pub fn cursor(&self, state: &StreamState) -> Cursor {
        Cursor { position: self.switch.position(), ..Cursor::of(state) }
    }

    /// The program has nothing more to say for now, so sends that were being joined must go.
    #[inline]
    pub fn push(&mut self) {
        self.switch.live_mut().into_iter().for_each(Substream::push);
    }

    /// Bytes for SIOCOUTQ.
    pub fn unacknowledged(&mut self, state: &mut StreamState) -> usize {
        self.switch.pump(state);
        self.switch.live_mut().into_iter().for_each(Substream::flush);
        self.switch.unconfirmed()
    }

    /// For the status board.
    pub fn backlog(&self) -> Backlog {
        let unread = self.switch.received().saturating_sub(self.switch.position());
        Backlog { unread, unsent: self.switch.unconfirmed() as u64 }
    }

    /// Whether a subscriber is also woken when there is room again.
    pub fn signals_room(&self) -> bool {
        self.switch.live().is_some() && !self.switch.owes_tcp()
    }

    /// The waiter is woken once, by the lane's next news. Afterwards, look at the lane again.
    pub fn subscribe(&mut self, waiter: Arc<dyn Waiter>, is_thread: bool) -> Option<Subscription> {
        let subscription = O::on_spare_stack(|| self.switch.live_mut()?.subscribe(waiter));
        subscription.inspect(|_| self.watchers += u32::from(is_thread))
    }

    pub fn unsubscribe(
        &mut self,
        subscription: Subscription,
        is_thread: bool,
        channel_fired: bool,
    ) {
        self.watchers = self.watchers.saturating_sub(is_thread.into());
        if let Some(stream) = self.switch.stream_mut() {
            O::on_spare_stack(|| stream.unsubscribe(subscription, channel_fired));
        }
    }

    /// Retires the lane if it cannot do as the socket's options now say.
    /// It keeps its path and its windows, so the next lane must take the new ones. IPsec that
    /// has come since shows in the MTU.
    pub fn check_options(&mut self, state: &mut StreamState) {
        let Some(windows) = self.switch.live().map(Substream::windows) else { return };
        let fits =
            windows.outgoing <= state.bounds.outgoing && windows.incoming <= state.bounds.incoming;
        if protection::is_signed::<O>(state) {
            self.retire(state, Reason::Protected);
        } else if !fits || self.source.read::<O>(state.fd) != self.path {
            self.retire(state, Reason::Unsupported);
        }
    }

    /// Waits until every byte that we accepted is with the peer or with the kernel.
    pub fn settle(&mut self, state: &mut StreamState) {
        self.switch.head_for_tcp();
        self.pump_until(state, |switch| switch.is_on_tcp() || switch.owes_tcp());
        self.flush_to_kernel(state);
    }

    /// Waits until a retiring lane is settled and no more bytes can come by it.
    pub fn stop(&mut self, state: &mut StreamState) {
        self.pump_until(state, |_| false);
        self.flush_to_kernel(state);
    }

    /// Has the service thread look at the lane, at once if `urgent`.
    pub fn attend(&mut self, urgent: bool) {
        if urgent { self.switch.activity.call_now() } else { self.switch.activity.note_movement() }
    }

    /// The service thread's visit. If `watched`, it must also wake for whatever arrives.
    pub fn service(
        &mut self,
        state: &mut StreamState,
        now: Nanos,
        shared: bool,
        watched: bool,
    ) -> NextVisit {
        self.visit(state, now, shared, watched)
    }
}
