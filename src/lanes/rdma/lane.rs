//! One end of an RDMA lane. Only the process that set it up can use it.

use std::sync::Arc;
use std::sync::atomic::AtomicI32;

use rsrust_lane::resume::Token;
use rsrust_lane::switch::Mark;
use rsrust_lane::{Corrupt, Next};
use rsrust_os::time::{MILLISECOND, NEVER, Nanos, SECOND};
use rsrust_os::{Buffers, Os, Stream};
use rsrust_rdma::CmId;
use rsrust_status::{Path, Reason};

use super::activity::{Activity, Summary};
use super::link::Link;
use crate::budget::Grant;
use crate::lane::{Carried, Cursor, Effects, IDLE_PERIOD, Lane, Tending, Waiters, Wake};
use crate::service::{Mailbox, SocketId};
use crate::state::StreamState;

/// A reader that takes nothing for this long has stalled.
const STALL: Nanos = 250 * MILLISECOND;
/// How long the peer's adapter may confirm nothing, and how long its process may take to answer,
/// while a call waits. Giving up loses nothing: the rest goes over TCP.
const ACKNOWLEDGEMENT: Nanos = SECOND;
const ANSWER: Nanos = 200 * MILLISECOND;
/// How long the kernel may refuse bytes that nobody will be left to send.
const KERNEL_PATIENCE: Nanos = 5 * SECOND;

/// The times between the service thread's visits.
const HURRIED_TURN: Nanos = MILLISECOND;
const TURN: Nanos = 20 * MILLISECOND;
const SLOW_TURN: Nanos = 100 * MILLISECOND;

pub struct RdmaLane<O: Os> {
    link: Link<O>,
    admitted: bool,
    watchers: u32,
    /// An event waits on the channel.
    fired: bool,
    /// Since when we have been ending the lane without progress, and what was confirmed then.
    ending_since: Option<(Nanos, u64)>,
    ring_size: usize,
    device: String,
    _grant: Grant,
}

impl<O: Os> RdmaLane<O> {
    pub(super) fn new(
        (socket, mailbox): (SocketId, &Arc<Mailbox<O>>),
        (cm_id, stream): (CmId, Box<O::Stream>),
        token: Token,
        grant: Grant,
    ) -> Box<Self> {
        Box::new(Self {
            admitted: false,
            watchers: 0,
            fired: false,
            ending_since: None,
            ring_size: stream.window(),
            device: stream.device_name().to_owned(),
            link: Link::new(cm_id, stream, token, Activity::new(Arc::clone(mailbox), socket)),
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

    /// Stops a stream whose orderly end is taking too long.
    fn limit_ending(&mut self, state: &mut StreamState, now: Nanos) {
        let Some(stream) = self.link.live() else { return };
        let (confirmed, settled) = (stream.confirmed(), stream.is_settled());
        let unchanged = self.ending_since.filter(|(_, then)| *then == confirmed);
        let waited =
            now - self.ending_since.insert(unchanged.unwrap_or((now, confirmed))).0.min(now);
        if settled && waited >= ANSWER && state.retiring.is_some() {
            self.link.stop(state, None);
        } else if waited >= ACKNOWLEDGEMENT {
            self.link.give_up(state, libc::ETIMEDOUT);
        }
    }

    /// Pumps until `done` holds or the stream has stopped.
    fn pump_until(&mut self, state: &mut StreamState, done: impl Fn(&Link<O>) -> bool) {
        O::wait_until(NEVER, || {
            self.link.live_mut().into_iter().for_each(Stream::flush);
            self.link.pump(state);
            if !done(&self.link) {
                self.limit_ending(state, O::now());
            }
            self.link.live().is_none() || done(&self.link)
        });
        self.ending_since.take_if(|_| state.retiring.is_none());
    }

    fn flush_to_kernel(&mut self, state: &mut StreamState) {
        self.link.hasten_notice();
        self.link.pump(state);
        if self.link.owes_tcp() {
            // Nobody will be left to wait for a slow reader, so ask the kernel to hold all it can.
            O::set_option(state.fd, libc::SOL_SOCKET, libc::SO_SNDBUF, [i32::MAX / 2]);
            let flushed = O::wait_until(KERNEL_PATIENCE, || {
                self.link.pump(state);
                !self.link.owes_tcp()
            });
            if !flushed {
                self.link.lose(Reason::LinkFailed);
            }
        }
    }

    /// An idle lane costs no CPU: the service thread waits for its channel.
    fn rest(&mut self, state: &mut StreamState, now: Nanos, idle_at: Nanos) -> Tending {
        match self.arm(state) {
            Wake::Channel(channel) if self.link.activity.leave_unattended() => {
                Tending::At(idle_at, Some(channel))
            }
            _ => Tending::At(now + TURN, None),
        }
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

    fn device(&self) -> &str {
        &self.device
    }

    #[inline]
    fn take_effects(&mut self) -> Option<Effects> {
        self.link.effects.take_if(|_| true)
    }

    #[inline(never)]
    fn refresh(&mut self, state: &mut StreamState) -> bool {
        self.link.pump(state)
    }

    #[inline]
    fn cursor(&self, state: &StreamState) -> Cursor {
        Cursor { position: self.link.position(), ..Cursor::of(state) }
    }

    #[inline(never)]
    fn next(&self, state: &StreamState, cursor: &mut Cursor) -> Result<Next, Corrupt> {
        Ok(state.stop_at_resume(self.link.next(cursor.position, cursor.tcp)?, cursor.tcp))
    }

    #[inline(never)]
    fn copy(&self, cursor: &mut Cursor, into: &mut Buffers<'_>, len: usize) {
        let skip = (cursor.position - self.link.position()) as usize;
        into.fill(len, |at, piece| self.link.copy(skip + at, piece));
        cursor.position += len as u64;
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

    #[inline(never)]
    fn room(&mut self, state: &mut StreamState, wanted: usize) -> Option<usize> {
        if self.link.room(state, self.ring_size).is_none_or(|room| room < wanted) {
            self.link.pump(state);
        }
        self.link.room(state, self.ring_size).map(|room| room.min(wanted))
    }

    #[inline(never)]
    fn send(
        &mut self,
        state: &mut StreamState,
        from: &mut Buffers<'_>,
        room: usize,
        now: Nanos,
    ) -> Carried {
        // Until the next quiet moment, our death must not look like a clean end of file.
        state.reset_on_close::<O>(true);
        let by_lane = self.link.send(state, from, room, now);
        from.advance(by_lane);
        Carried { by_lane, by_tcp: 0 }
    }

    fn yield_to_tcp(&mut self, state: &mut StreamState) -> bool {
        if !self.link.is_on_tcp() {
            self.link.head_for_tcp();
            self.link.pump(state);
            self.link.activity.hurry();
        }
        self.link.is_on_tcp()
    }

    #[inline]
    fn push(&mut self) {
        self.link.live_mut().into_iter().for_each(Stream::push);
    }

    fn reader_progress(&self, _: &StreamState) -> Option<(u64, Nanos)> {
        let stream = self.link.live().filter(|_| !self.link.owes_tcp())?;
        Some((stream.sent() + stream.send_room() as u64, STALL))
    }

    fn unacknowledged(&mut self, state: &mut StreamState) -> usize {
        self.link.pump(state);
        self.link.live_mut().into_iter().for_each(Stream::flush);
        self.link.unconfirmed()
    }

    /// There is no wake byte here: every sleeper must be one that we can wake.
    #[inline]
    fn invite(&mut self, state: &mut StreamState, waiters: Waiters) {
        if !self.admitted && waiters.all_reachable && state.raw_readers == 0 {
            self.admitted = true;
            self.link.mark(Mark::Admit);
        }
    }

    fn signals_room(&self) -> bool {
        self.link.live().is_some() && !self.link.owes_tcp()
    }

    fn arm(&mut self, state: &mut StreamState) -> Wake {
        // Draining the event now could leave that thread asleep with work to do.
        if self.fired && self.watchers > 0 {
            O::yield_now();
            return Wake::After(0);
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

    fn add_watcher(&mut self) {
        self.watchers += 1;
    }

    fn remove_watcher(&mut self) {
        self.watchers = self.watchers.saturating_sub(1);
    }

    fn channel_fired(&mut self) {
        self.fired = true;
    }

    fn retire(&mut self, state: &mut StreamState, reason: Reason) {
        self.link.retire(state, reason);
        self.link.pump(state);
        self.limit_ending(state, O::now());
    }

    fn settle(&mut self, state: &mut StreamState) {
        self.link.head_for_tcp();
        self.pump_until(state, |link| link.is_on_tcp() || link.owes_tcp());
        self.flush_to_kernel(state);
    }

    fn stop(&mut self, state: &mut StreamState) {
        self.pump_until(state, |_| false);
        self.flush_to_kernel(state);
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

    fn attend(&mut self, urgent: bool) {
        if urgent { self.link.activity.call_now() } else { self.link.activity.note_movement() }
    }

    fn tend(
        &mut self,
        state: &mut StreamState,
        now: Nanos,
        shared: bool,
        watched: bool,
    ) -> Tending {
        let wanted = state.is_lane_wanted();
        if wanted {
            self.link.hasten_notice();
            self.retire(state, Reason::Shared);
        }
        if self.watchers == 0 && self.link.effects.is_none() {
            self.link.release_stream();
        }
        self.link.pump(state);
        if wanted && self.watchers == 0 && self.link.is_over() {
            return Tending::HandOver;
        }

        let Summary { moved, sent, hurried, last_moved } = self.link.activity.visit(now);
        let in_flight = self.link.live_mut().is_some_and(|stream| {
            stream.push();
            // A sender that has paused needs its confirmations before its death can be a clean one.
            if !sent {
                stream.flush();
            }
            !stream.is_settled()
        });
        let (live, owes_tcp) = (self.link.live().is_some(), self.link.owes_tcp());
        state.reset_on_close::<O>(sent || in_flight || owes_tcp || live && self.has_backlog(state));

        let (idle_at, retiring) = (last_moved + IDLE_PERIOD, state.retiring.is_some());
        let turn = match () {
            () if owes_tcp || hurried || retiring && now < last_moved + SLOW_TURN => HURRIED_TURN,
            () if shared => TURN,
            () if !live => SLOW_TURN,
            () if now >= idle_at && !retiring => {
                self.retire(state, Reason::Idle);
                HURRIED_TURN
            }
            () if moved || sent || in_flight || retiring => TURN,
            () => return self.rest(state, now, idle_at),
        };
        let is_done = self.link.is_over() && self.watchers == 0 && state.resume.is_none();
        if turn == SLOW_TURN && is_done && self.link.activity.leave_unattended() {
            return Tending::At(NEVER, None);
        } else if shared && !retiring && now >= idle_at {
            self.retire(state, Reason::Idle);
        }
        match watched.then(|| self.arm(state)) {
            Some(Wake::Channel(channel)) => Tending::At(now + turn, Some(channel)),
            Some(Wake::After(_)) => Tending::At(now + HURRIED_TURN, None),
            _ => Tending::At(now + turn, None),
        }
    }
}
