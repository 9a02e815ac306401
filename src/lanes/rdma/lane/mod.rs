//! One end of an RDMA lane. Only the process that set it up can use it.

mod ending;
mod servicing;

use std::sync::Arc;
use std::sync::atomic::AtomicI32;

use rsrust_lane::resume::Token;
use rsrust_lane::switch::Mark;
use rsrust_lane::{Corrupt, Next};
use rsrust_os::time::Nanos;
use rsrust_os::{Buffers, Os, Stream};
use rsrust_rdma::{CmId, PathOptions};
use rsrust_status::{Path, Reason};

use self::servicing::Silence;
use super::activity::Activity;
use super::link::Link;
use crate::budget::Grant;
use crate::heartbeat;
use crate::lane::{Carried, Claim, Cursor, Effects, Lane, NextVisit, Waiters, Wake};
use crate::path::PathSource;
use crate::protection;
use crate::service::{Mailbox, Request};
use crate::state::StreamState;
use crate::timers::{RDMA_HEARTBEAT, RDMA_STALL, WATCHERS_TURN};

pub struct RdmaLane<O: Os> {
    link: Link<O>,
    admitted: bool,
    watchers: u32,
    /// An event waits on the channel.
    fired: bool,
    /// Since when we have been ending the lane without progress, and what was confirmed then.
    ending_since: Option<(Nanos, u64)>,
    silence: Option<Silence>,
    /// The reader may be asleep where nothing of ours can wake it.
    may_be_unseen: bool,
    neglect: Option<Silence>,
    /// TCP takes none of the bytes that it is owed.
    refusal: Option<Silence>,
    /// As it was at set-up.
    path: PathOptions,
    source: PathSource,
    /// When the service thread next looks at the socket of a lane that is sending.
    next_check: Nanos,
    ring_size: usize,
    device: String,
    _grant: Grant,
}

impl<O: Os> RdmaLane<O> {
    pub(super) fn new(
        request: &Request,
        mailbox: &Arc<Mailbox<O>>,
        (cm_id, stream): (CmId, Box<O::Stream>),
        token: Token,
        grant: Grant,
    ) -> Box<Self> {
        Box::new(Self {
            admitted: false,
            watchers: 0,
            fired: false,
            ending_since: None,
            silence: None,
            may_be_unseen: false,
            neglect: None,
            refusal: None,
            path: request.path,
            source: request.source,
            next_check: 0,
            ring_size: stream.window(),
            device: stream.device_name().to_owned(),
            link: Link::new(
                cm_id,
                stream,
                token,
                Activity::new(Arc::clone(mailbox), request.handle),
            ),
            _grant: grant,
        })
    }

    /// Its connection at the connection manager, and where to store the errno when that ends.
    pub(crate) fn identity(&self) -> (CmId, Arc<AtomicI32>) {
        self.link.identity()
    }

    /// Once only a backlog is left: its runs, each with its TCP offset.
    pub(crate) fn remains(&self) -> Option<Vec<(u64, &[u8])>> {
        self.link.backlog()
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
        &mut self.link.effects
    }

    #[inline(never)]
    fn refresh(&mut self, state: &mut StreamState) -> bool {
        self.link.pump(state)
    }

    #[inline(never)]
    fn next(&self, state: &StreamState, cursor: &mut Cursor) -> Result<Next, Corrupt> {
        Ok(state.stop_at_resume(self.link.next(cursor.position, cursor.tcp)?, cursor.tcp))
    }

    #[inline(never)]
    fn copy(&self, cursor: &mut Cursor, into: &mut Buffers<'_>, len: usize) {
        let skip = (cursor.position - self.link.position()) as usize;
        cursor.position += into.fill(len, |at, piece| self.link.copy(skip + at, piece)) as u64;
    }

    #[inline(never)]
    fn consume(&mut self, cursor: &Cursor) {
        self.link.consume_to(cursor.position);
    }

    #[inline]
    fn has_backlog(&self, _: &StreamState) -> bool {
        self.link.position() < self.link.received()
    }

    #[inline]
    fn arrivals(&self) -> u64 {
        self.link.received()
    }

    #[inline]
    fn receive_at_once(
        &mut self,
        state: &mut StreamState,
        into: &mut Buffers<'_>,
        _: Claim<'_>,
    ) -> bool {
        state.retiring.is_none() && state.resume.is_none() && self.link.receive(state, into)
    }

    #[inline]
    fn send_at_once(
        &mut self,
        state: &mut StreamState,
        from: &mut Buffers<'_>,
        now: Nanos,
    ) -> Carried {
        let len = from.left();
        let fits = self.link.runs() && self.link.room(state, len).is_some_and(|room| room >= len);
        if fits { self.send(state, from, len, now) } else { Carried::default() }
    }

    #[inline(never)]
    fn room(&mut self, state: &mut StreamState, wanted: usize) -> Option<usize> {
        if self.link.room(state, self.ring_size).is_none_or(|room| room < wanted) {
            self.link.pump(state);
        }
        self.link.room(state, self.ring_size).map(|room| room.min(wanted))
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
        let len = heartbeat::part_of(room.min(from.left()));
        let beats = now >= state.heartbeat_due && self.link.begin_heartbeat(len);
        if beats {
            state.heartbeat_due = now + RDMA_HEARTBEAT;
        }
        let (is_behind_nonce, len) =
            (!state.may_use_lane(), self.link.send(state, from, room, now));
        if beats {
            self.link.pump(state);
        }
        match is_behind_nonce {
            true => Carried { by_lane: 0, by_tcp: len },
            false => Carried { by_lane: len, by_tcp: 0 },
        }
    }

    #[inline]
    fn owes_nonce(&self, state: &StreamState) -> bool {
        self.link.owes_nonce(state)
    }

    fn send_nonce(&mut self, state: &mut StreamState, from: &mut Buffers<'_>) -> usize {
        self.link.send_nonce(state, from)
    }

    fn yield_to_tcp(&mut self, state: &mut StreamState) -> bool {
        if !self.link.is_on_tcp() {
            self.link.head_for_tcp();
            self.link.pump(state);
            self.link.activity.hurry();
        }
        self.link.is_on_tcp()
    }

    fn reader_progress(&self, _: &StreamState) -> Option<(u64, Nanos)> {
        let stream =
            self.link.live().filter(|_| !self.link.owes_tcp() && !self.link.is_switching())?;
        Some((stream.sent() + stream.send_room() as u64, RDMA_STALL))
    }

    /// There is no wake byte here: every sleeper must be one that we can wake.
    #[inline]
    fn invite(&mut self, state: &mut StreamState, waiters: Waiters) {
        self.may_be_unseen = waiters.may_be_unseen;
        // A lane that is ending may have wrong counts, by which its bytes would be misplaced.
        let may_admit = state.raw_readers == 0 && state.retiring.is_none();
        if !self.admitted && waiters.all_reachable && may_admit {
            self.admitted = true;
            O::on_spare_stack(|| self.link.mark(Mark::Admit));
        }
    }

    fn arm(&mut self, state: &mut StreamState) -> Wake {
        // Draining the event now could leave another watcher asleep with work to do.
        if self.fired && self.watchers > 0 {
            // Word of an event can come after another thread has taken it.
            let has_event = |stream: &O::Stream| O::poll_now(stream.channel(), libc::POLLIN) != 0;
            if self.link.live().is_some_and(has_event) {
                return Wake::After(WATCHERS_TURN);
            }
            self.fired = false;
        }
        let fired = std::mem::take(&mut self.fired);
        let Some(stream) = self.link.live_mut() else { return Wake::SocketSuffices };
        let drained = fired && stream.drain_events();
        stream.arm();
        self.link.pump(state);
        if drained && self.has_backlog(state) {
            self.link.effects.get_or_insert_default().channel_drained = true;
        }
        self.link.live().map_or(Wake::SocketSuffices, |stream| Wake::Channel(stream.channel()))
    }

    /// A reset may come over TCP long before a cut link is given up.
    fn check_peer(&mut self, state: &mut StreamState) {
        if !state.write_shut && O::poll_now(state.fd, 0) & libc::POLLHUP != 0 {
            self.link.stop(state, None);
        }
    }

    fn saw_end(&mut self, state: &mut StreamState, by_reset: bool) {
        if by_reset {
            self.link.stop(state, None);
        }
    }

    fn retire(&mut self, state: &mut StreamState, reason: Reason) {
        self.link.retire(state, reason);
        self.link.pump(state);
        self.limit_ending(state, O::now());
    }

    fn close(&mut self, state: &mut StreamState, leaving: bool) {
        self.pump_until(state, |link| link.unconfirmed() == 0);
        self.link.mark(Mark::leave(self.link.received()));
        self.link.live_mut().into_iter().for_each(Stream::flush);
        if leaving {
            self.pump_until(state, |link| link.live().is_none_or(Stream::is_settled));
            self.link.stop(state, None);
        } else {
            self.link.finish_in_background(state);
        }
        self.flush_to_kernel(state);
        state.reset_on_close::<O>(false);
    }

    fn is_drained(&self, state: &StreamState) -> bool {
        !self.has_backlog(state) && self.link.is_over()
    }
}

/// What only an RDMA lane does.
impl<O: Os> RdmaLane<O> {
    pub fn device(&self) -> &str {
        &self.device
    }

    #[inline]
    pub fn cursor(&self, state: &StreamState) -> Cursor {
        Cursor { position: self.link.position(), ..Cursor::of(state) }
    }

    /// The program has nothing more to say for now, so sends that were being joined must go.
    #[inline]
    pub fn push(&mut self) {
        O::on_spare_stack(|| self.link.live_mut().map(Stream::push));
    }

    /// Bytes for SIOCOUTQ.
    pub fn unacknowledged(&mut self, state: &mut StreamState) -> usize {
        self.link.pump(state);
        self.link.live_mut().into_iter().for_each(Stream::flush);
        self.link.unconfirmed()
    }

    /// Whether the channel also fires when there is room again.
    pub fn signals_room(&self) -> bool {
        self.link.live().is_some() && !self.link.owes_tcp()
    }

    /// Counts the threads that sleep on the channel.
    pub fn add_watcher(&mut self) {
        self.watchers += 1;
    }

    pub fn remove_watcher(&mut self) {
        self.watchers = self.watchers.saturating_sub(1);
    }

    pub fn channel_fired(&mut self) {
        self.fired = true;
    }

    /// Retires the lane if it cannot do as the socket's options now say.
    /// A queue pair keeps its path and its rings, so the next lane must take the new ones. IPsec that
    /// has come since shows in the MTU.
    pub fn check_options(&mut self, state: &mut StreamState) {
        let Some(sizes) = self.link.live().map(Stream::sizes) else { return };
        let fits =
            sizes.send_ring <= state.bounds.outgoing && sizes.recv_ring <= state.bounds.incoming;
        if protection::is_signed::<O>(state) {
            self.retire(state, Reason::Protected);
        } else if !fits || self.source.read::<O>(state.fd) != self.path {
            self.retire(state, Reason::Unsupported);
        }
    }

    /// Waits until every byte that we accepted is with the peer or with the kernel.
    pub fn settle(&mut self, state: &mut StreamState) {
        self.link.head_for_tcp();
        self.pump_until(state, |link| link.is_on_tcp() || link.owes_tcp());
        self.flush_to_kernel(state);
    }

    /// Waits until a retiring lane is settled and no more bytes can come by it.
    pub fn stop(&mut self, state: &mut StreamState) {
        self.pump_until(state, |_| false);
        self.flush_to_kernel(state);
    }

    /// Has the service thread look at the lane, at once if `urgent`.
    pub fn attend(&mut self, urgent: bool) {
        if urgent { self.link.activity.call_now() } else { self.link.activity.note_movement() }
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
