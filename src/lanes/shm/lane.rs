//! One end of a lane in shared memory. One process owns it, and once it is closed any relative can
//! read what is left.

use rsrust_lane::gate::Gate;
use rsrust_lane::ring::{Memory, Stamp, Waking, Word};
use rsrust_lane::{Corrupt, Next};
use rsrust_os::time::Nanos;
use rsrust_os::{Buffers, Errno, Os};
use rsrust_status::{Path, Place, Reason};
use rustix::net::Shutdown;

use super::allowance::{Allowance, is_beyond_bound};
use super::autotuning::Autotuning;
use super::doorbell::{Hold, Holder, Tenant};
use super::end::End;
use super::payload::Payload;
use crate::greeting::OTHER_VERSION;
use crate::heartbeat::Heartbeat;
use crate::lane::{Carried, Claim, Cursor, Effects, Lane, Waiters, Wake, begin_retiring};
use crate::options::Bounds;
use crate::service::SocketId;
use crate::state::{RingState, StreamState};
use crate::timers::{KERNEL_CHECK, OFFER_LIFE, PEER_CHECK, READER_PAUSE, SHM_STALL};

const BUSY_LAPS: u8 = 16;
const BUSY_EXTENT: usize = 16 << 10;

pub struct ShmLane<O: Os> {
    pub(crate) end: End<O>,
    pub(super) effects: Option<Effects>,
    /// Since when the peer has had our offer, until it takes it.
    offered: Option<Nanos>,
    /// When the peer was last known to be there, for a sender.
    checked: Nanos,
    /// When the kernel last said so.
    asked: Nanos,
    /// The traffic at the last sweep.
    swept_at: Option<u64>,
    allowance: Allowance,
    autotuning: Autotuning,
}

impl<O: Os> ShmLane<O> {
    pub(super) fn new(end: End<O>, allowance: Allowance, offered: Option<Nanos>) -> Box<Self> {
        let (effects, checked, asked, swept_at, autotuning) = Default::default();
        Box::new(Self { end, effects, offered, checked, asked, swept_at, allowance, autotuning })
    }

    /// Follows an offer until it is taken, or has been ignored for too long.
    #[cold]
    fn follow_offer(&mut self, state: &mut StreamState, since: Nanos) {
        let segment = self.end.row().segment();
        if self.end.peer_has_come() {
            self.offered = None;
            // It may be a child of vfork that is ending the lane, which must close nothing.
            if state.retiring.is_none() {
                self.end.meet_peer();
            }
            self.effects.get_or_insert_default().taken = true;
        } else if !segment.is_link() && segment.turn_away_other_version() {
            self.retire(state, Reason::Version);
            self.effects.get_or_insert_default().failure = Some(OTHER_VERSION);
        } else if O::now() - since > OFFER_LIFE {
            self.retire(state, Reason::PeerLeft);
        }
    }

    /// A ring on a link starts small, and each lap costs a look at the reader's cache line. So the
    /// ring of a busy lane grows, while the pool is in little use.
    #[inline(never)]
    fn fits_in_next_lap(&self, state: &mut StreamState, len: usize) -> bool {
        let (ring, RingState { sender, laps, .. }) = (self.end.outgoing(), &mut state.ring);
        *laps = (*laps + 1) % BUSY_LAPS;
        if *laps == 0 && self.end.row().has_ample_pool() {
            sender.grow(&ring, BUSY_EXTENT.min(state.bounds.outgoing));
        }
        sender.room(&ring, len, 0) == Ok(len)
    }

    #[cold]
    fn refresh_closed(&mut self, state: &mut StreamState) {
        let is_switched_off = self.end.incoming().load(Word::SwitchedOff) != 0;
        self.retire(state, if is_switched_off { Reason::SwitchedOff } else { Reason::PeerLeft });
        self.end.awaits_former_owner(state);
    }
}

impl<O: Os> Lane for ShmLane<O> {
    fn path(&self) -> Path {
        Path::Shm
    }

    #[inline]
    fn ring_size(&self) -> usize {
        self.end.row().capacity()
    }

    #[inline(always)]
    fn effects(&mut self) -> &mut Option<Effects> {
        &mut self.effects
    }

    #[inline]
    fn refresh(&mut self, state: &mut StreamState) -> bool {
        let exact = state.is_proven() && self.end.knows_all_on_tcp(state.tcp);
        if let Some(since) = self.offered {
            self.follow_offer(state, since);
        }
        if state.challenge.is_some() {
            self.follow_challenge(state);
        }
        if self.end.incoming().gate().is_closed() {
            self.refresh_closed(state);
        }
        exact && state.retiring.is_none() && state.resume.is_none()
    }

    #[inline(always)]
    fn next(&self, state: &StreamState, cursor: &mut Cursor) -> Result<Next, Corrupt> {
        let next = match state.is_proven() {
            true => cursor.ring.next(&self.end.incoming(), cursor.tcp)?,
            false => cursor.tcp.next(),
        };
        Ok(state.stop_at_resume(next, cursor.tcp))
    }

    #[inline(always)]
    fn copy(&self, cursor: &mut Cursor, into: &mut Buffers<'_>, len: usize) {
        let (ring, position) = (self.end.incoming(), cursor.ring.position());
        cursor.ring.advance(into.fill(len, |at, piece| ring.read(position + at as u64, piece)));
    }

    #[inline]
    fn consume(&mut self, cursor: &Cursor) {
        cursor.ring.publish(&self.end.incoming(), cursor.tcp);
    }

    #[inline]
    fn has_backlog(&self, state: &StreamState) -> bool {
        state.is_proven() && state.ring.receiver.has_backlog(&self.end.incoming())
    }

    #[inline]
    fn arrivals(&self) -> u64 {
        self.end.incoming().gate().tail()
    }

    #[inline(always)]
    fn receive_at_once(
        &mut self,
        state: &mut StreamState,
        into: &mut Buffers<'_>,
        claim: Claim<'_>,
    ) -> bool {
        let is_plain = self.offered.is_none()
            && state.retiring.is_none()
            && state.resume.is_none()
            && state.is_proven();
        is_plain && self.end.receive(state, into, claim)
    }

    #[inline(always)]
    fn room(&mut self, state: &mut StreamState, wanted: usize) -> Option<usize> {
        if state.retiring.is_some() {
            return self.end.awaits_former_owner(state).then_some(0);
        }
        if state.challenge.is_some() {
            self.follow_challenge(state);
        }
        if !state.is_open_for_sending()
            || !state.may_use_lane()
            || !state.ring.sender.admitted(&self.end.outgoing())
        {
            return None;
        }
        if state.ring.sender.fits(&self.end.outgoing(), wanted) && !is_beyond_bound(state) {
            return Some(wanted);
        }
        let ring = self.end.outgoing();
        let room = self.allowance.room(self.end.row(), state, wanted);
        if room.is_err() {
            self.effects.get_or_insert_default().reset = Some(Reason::Protocol);
        }
        room.ok().filter(|room| *room >= wanted || !ring.gate().is_closed())
    }

    #[inline(always)]
    fn send_at_once(
        &mut self,
        state: &mut StreamState,
        from: &mut Buffers<'_>,
        now: Nanos,
    ) -> Carried {
        let (ring, len) = (self.end.outgoing(), from.left());
        let is_plain = len <= Buffers::PIECE
            && now.saturating_sub(self.checked) < PEER_CHECK
            && !(state.is_heartbeat_due(now) | is_beyond_bound(state) | state.retiring.is_some())
            && state.is_open_for_sending()
            && state.may_use_lane()
            && state.ring.sender.admitted(&ring);
        let mut carried = Carried::default();
        if is_plain {
            self.end.row().begin_writing(&mut state.ring.sender);
            if state.ring.sender.fits(&ring, len) || self.fits_in_next_lap(state, len) {
                carried = self.end.send(state, from, (len, || 0), (self.end.waking(), now));
            }
            self.end.row().end_writing(&state.ring.sender);
        }
        carried
    }

    #[inline]
    fn send(
        &mut self,
        state: &mut StreamState,
        from: &mut Buffers<'_>,
        room: usize,
        now: Nanos,
    ) -> Carried {
        self.send_record(state, from, room, now)
    }

    #[inline]
    fn owes_nonce(&self, state: &StreamState) -> bool {
        self.needs_nonce(state)
    }

    fn send_nonce(&mut self, state: &mut StreamState, from: &mut Buffers<'_>) -> usize {
        self.put_nonce(state, from)
    }

    fn yield_to_tcp(&mut self, state: &mut StreamState) -> bool {
        !self.end.awaits_former_owner(state)
    }

    fn reader_progress(&self, state: &StreamState) -> Option<(u64, Nanos)> {
        let patience = if self.can_widen(state, 0) { READER_PAUSE } else { SHM_STALL };
        state
            .ring
            .former_owner
            .is_none()
            .then(|| (self.end.outgoing().load(Word::Progress), patience))
    }

    #[inline(always)]
    fn invite(&mut self, state: &mut StreamState, waiters: Waiters) {
        let has_admitted = state.ring.terms & Gate::ADMIT != 0;
        if has_admitted || state.raw_readers == 0 && self.end.peer_has_our_version() {
            self.end.set_terms(&mut state.ring.terms, waiters);
        }
    }

    #[inline]
    fn arm(&mut self, state: &mut StreamState) -> Wake {
        let is_in_use = self.offered.is_none() && state.retiring.is_none();
        if self.end.doorbells().is_none() || !is_in_use {
            return Wake::SocketSuffices;
        }
        // It may have been rung for another waiter.
        if state.ring.terms & Gate::DOORBELL != 0 {
            self.end.incoming().set_terms(state.ring.terms);
        }
        Wake::Doorbell
    }

    fn check_peer(&mut self, state: &mut StreamState) {
        if let Some(since) = self.offered {
            self.follow_offer(state, since);
        }
        if state.retiring.is_none() {
            let events = state.poll::<O>(libc::POLLRDHUP);
            if events & (libc::POLLHUP | libc::POLLERR) != 0 && !state.write_shut {
                self.retire(state, Reason::PeerLeft);
            } else if events != 0 {
                self.saw_end(state, events & libc::POLLERR != 0);
            }
        }
    }

    /// A FIN that the peer did not announce is its death, and had it died with unread bytes on TCP,
    /// the kernel would have sent a reset instead. One that has not come yet could announce nothing.
    fn saw_end(&mut self, state: &mut StreamState, by_reset: bool) {
        // Nothing is on its way now, so a byte that was sent and cannot be had must show as lost.
        if state.is_proven() {
            state.tcp.known = state.tcp.known.max(self.end.peer_tcp_sent().0);
        }
        let announced = !state.is_proven()
            || !self.end.peer_has_come()
            || self.end.peer_has_finished()
            || self.end.outgoing().gate().is_closed();
        if by_reset {
            self.retire(state, Reason::PeerLeft);
        } else if !announced && !state.read_shut {
            let unread = state.ring.sender.is_drained(&self.end.outgoing()) != Ok(true);
            if unread && !state.ring.last_has_wake_byte {
                state.error.get_or_insert(Errno::CONNRESET);
                let _ = O::shutdown(state.fd, Shutdown::Both);
            }
            self.retire(state, Reason::PeerLeft);
        }
    }

    fn retire(&mut self, state: &mut StreamState, reason: Reason) {
        if begin_retiring(state, &mut self.effects, reason) {
            self.end.close();
            self.expect_nonce(state);
            state.restore_options::<O>();
        }
    }

    fn close(&mut self, state: &mut StreamState, leaving: bool) {
        self.end.close();
        if leaving {
            self.retire(state, Reason::PeerLeft);
        }
    }

    fn is_drained(&self, state: &StreamState) -> bool {
        !self.has_backlog(state) && state.ring.former_owner.is_none()
    }
}

/// What only a lane in shared memory does.
impl<O: Os> ShmLane<O> {
    /// [`Lane::send`], from any source.
    #[inline]
    pub fn send_record(
        &mut self,
        state: &mut StreamState,
        from: &mut impl Payload,
        room: usize,
        now: Nanos,
    ) -> Carried {
        let waking = if state.is_heartbeat_due(now) { Waking::Always } else { self.end.waking() };
        let (row, reach) = (self.end.row(), self.allowance.reach_for(self.end.row(), state));
        let reach = reach.max(state.ring.sender.extent());
        row.begin_writing(&mut state.ring.sender);
        let carried = self.end.send(state, from, (room, || reach), (waking, now));
        row.end_writing(&state.ring.sender);
        if carried.by_tcp > 0 {
            state.plan_heartbeat(now, self.allowance.budget().lanes());
        }
        if state.ring.sender.is_worn_out() {
            self.retire(state, Reason::Idle);
        }
        self.allowance.pay_for(state.ring.sender.extent());
        carried
    }

    /// False while it has only been offered.
    pub fn is_taken(&self) -> bool {
        self.offered.is_none()
    }

    /// Whether it has been offered, and the peer has not come even now.
    pub fn awaits_peer(&self) -> bool {
        let gate = self.end.outgoing().gate();
        !self.is_taken() && !self.end.peer_has_come() && !gate.is_closed()
    }

    /// Whether the peer has yet to let our bytes in.
    #[inline]
    pub fn awaits_admission(&self, state: &StreamState) -> bool {
        // A lane in use is spared a look at the peer's cache line.
        !state.ring.sender.was_admitted() && !self.end.outgoing().gate().is_closed()
    }

    /// For the status board.
    pub fn place(&self) -> Place {
        Place { file: self.end.doorbells().map_or(0, |it| it.inode), row: self.end.row().index() }
    }

    /// See [`End::sends_wake_bytes`].
    pub fn sends_wake_bytes(&self) -> bool {
        self.end.sends_wake_bytes()
    }

    /// After [`Wake::Doorbell`], with `another` hold of this socket's if it has any. `None` if other
    /// waiters have the doorbells, so that this one needs wake bytes.
    #[inline]
    pub fn hold_doorbell(
        &self,
        (holder, socket): (Holder, SocketId),
        another: Option<&Hold<O>>,
        state: &StreamState,
    ) -> Option<Hold<O>> {
        let (ring, tenant) =
            (self.end.incoming(), Tenant { row: self.end.row().index(), socket, fd: state.fd });
        let reach = ring.load(Word::Doorbells) as usize;
        let hold = self.end.doorbells()?.hold((holder, tenant), reach, another)?;
        ring.store(Word::WatchedDoorbell, hold.index() as u64);
        Some(hold)
    }

    /// Whether there are unread bytes that we know of without touching the sender's cache line.
    #[inline]
    pub fn has_known_backlog(&self, state: &StreamState) -> bool {
        state.ring.receiver.has_known_backlog()
    }

    #[inline]
    pub fn prefetch_gate(&self) {
        self.end.incoming().prefetch(Word::Gate);
    }

    /// If a record waits, asks for the cache lines that it takes to read it and to answer.
    #[inline]
    pub fn prefetch_record(&self, state: &StreamState) {
        let (ring, position) = (self.end.incoming(), state.ring.receiver.position());
        if ring.gate().tail() > position {
            let start = position.max(ring.load(Word::Start));
            ring.prefetch(Word::Record(start));
            ring.prefetch(Word::Record(start.wrapping_add(64)));
            ring.prefetch(Word::SentAt);
            ring.prepare_word(Word::Head);
            self.end.outgoing().prepare_word(Word::Gate);
        }
    }

    /// When the oldest unread bytes were sent, if that is known.
    #[inline]
    pub fn stamp(&self, state: &StreamState) -> Option<Stamp> {
        state.ring.receiver.stamp(&self.end.incoming())
    }

    /// Whether a receive that found nothing is certain to find nothing again.
    #[inline(always)]
    pub fn is_silent(&self, state: &StreamState) -> bool {
        let gate = self.end.incoming().gate();
        gate.tail() <= state.ring.receiver.position()
            && gate.admits()
            && self.offered.is_none()
            && state.is_proven()
            && self.end.peer_tcp_sent() == (state.tcp.read, true)
    }

    /// When the peer is last known to have been alive, if that is within [`PEER_CHECK`].
    #[inline]
    pub fn heard_lately(&self, now: Nanos) -> Option<Nanos> {
        let sent_at = self.end.incoming().load(Word::SentAt);
        (now.abs_diff(sent_at) < PEER_CHECK).then_some(sent_at.min(now))
    }

    /// A sleep has shown that the peer is alive.
    #[inline]
    pub fn heard_from_peer(&mut self, now: Nanos) {
        // After its FIN, the death of a peer makes no event.
        if !self.end.peer_has_finished() {
            (self.checked, self.asked) = (self.checked.max(now), self.asked.max(now));
        }
    }

    /// Notices a dead peer, if the time has come to ask.
    #[inline]
    pub fn check_peer_if_due(&mut self, state: &mut StreamState, now: Nanos, sending: bool) {
        if now.saturating_sub(self.checked) < PEER_CHECK {
            return;
        } else if let Some(time) = self.heard_lately(now)
            && now < self.asked + KERNEL_CHECK
        {
            return self.checked = time;
        }
        // A wake byte finds out by itself whether the peer is alive.
        if !(sending && self.offered.is_none() && self.end.sends_wake_bytes()) {
            (self.checked, self.asked) = (now, now);
            // Only a byte on TCP can find out that a peer died after its FIN.
            if sending && self.end.peer_has_finished() {
                state.heartbeat = Heartbeat::AT_ONCE;
            }
            self.check_peer(state);
        }
    }

    /// The most that may wait in the lane.
    #[inline]
    pub fn window(&self, state: &StreamState) -> usize {
        self.allowance
            .reach_for(self.end.row(), state)
            .max(state.ring.sender.extent())
            .min(state.bounds.outgoing)
    }

    /// Whether the outgoing ring can grow, and then hold two sends of this size.
    pub fn can_widen(&self, state: &StreamState, len: usize) -> bool {
        len < self.ring_size() / 2 && self.allowance.can_widen(self.end.row(), state)
    }

    /// For a lane whose reader has stalled. Returns whether it made more room.
    pub fn widen(&mut self, state: &mut StreamState) -> bool {
        let row = self.end.row();
        row.begin_writing(&mut state.ring.sender);
        let reach = self.allowance.reach(row, state).min(state.bounds.outgoing);
        let widened = state.ring.sender.grow(&row.outgoing(), reach);
        row.end_writing(&state.ring.sender);
        self.allowance.pay_for(state.ring.sender.extent());
        widened
    }

    /// Lets the bound of a time-out follow the reader. Returns whether it has risen, which it does
    /// only while the lane `is_full`.
    pub fn autotune(&mut self, state: &mut StreamState, is_full: bool, now: Nanos) -> bool {
        let (ring, bounds) = (self.end.outgoing(), &mut state.bounds);
        if !bounds.is_timed {
            return false;
        } else if ring.load(Word::Autotunes) == 0 {
            bounds.lower();
            return false;
        }
        is_full && self.autotuning.follow(bounds, ring.load(Word::PayloadRead), now)
    }

    /// Tells the peer whether the program has fixed the size of our receive buffer.
    pub fn announce_buffer(&self, state: &StreamState) {
        self.end.incoming().store(Word::Autotunes, (state.bounds.incoming == Bounds::NONE).into());
    }

    /// Tells the peer what we have put on TCP, whether a FIN is ours, and how our challenge stands.
    #[inline]
    pub fn announce(&self, state: &StreamState) {
        // First, since the count may be what tells the peer that we have come.
        if let Some(challenge) = &state.challenge {
            self.state_standing(challenge);
        }
        if state.write_shut {
            self.end.outgoing().store(Word::Finished, 1);
        }
        self.end.publish_tcp_sent(state.tcp_sent, state.raw_writers == 0);
    }

    /// The program has run out of descriptors.
    /// The next lane comes without doorbells.
    pub fn shed(&mut self, state: &mut StreamState) {
        self.allowance.budget().note_lack_of_descriptors();
        if self.end.doorbells().is_some() {
            self.retire(state, Reason::Descriptors);
        }
    }

    /// The connection is gone, and whatever the lane holds goes with it.
    pub fn abandon(&mut self) {
        self.end.close();
    }

    /// Retires the lane if it has carried nothing since the last sweep.
    pub fn sweep(&mut self, state: &mut StreamState) {
        let traffic = self.arrivals().wrapping_add(self.end.outgoing().gate().tail());
        if self.swept_at.replace(traffic) == Some(traffic) {
            self.retire(state, Reason::Idle);
        }
        self.refresh(state);
    }
}
