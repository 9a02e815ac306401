//! One end of a lane in shared memory. Any relative can use it: its cursors are in the stream's state.

use std::sync::Arc;

use rsrust_lane::gate::Gate;
use rsrust_lane::ring::{self, Memory, Word};
use rsrust_lane::{Corrupt, Next};
use rsrust_os::time::{MILLISECOND, Nanos, SECOND};
use rsrust_os::{Buffers, Errno, Interruption, Os, RingBytes, Rings};
use rsrust_status::{Failure, Path, Reason, Role, Step};
use rustix::net::Shutdown;

use super::end::End;
use crate::budget::{Budget, Grant};
use crate::lane::{Carried, Cursor, Effects, Lane, PEER_CHECK, Waiters, Wake, begin_retiring};
use crate::state::StreamState;

/// How much of a ring is used for a program that asked for a tiny send buffer.
const TINY_WINDOW: usize = 32 << 10;
/// A reader that takes nothing for this long has stalled.
const STALL: Nanos = 25 * MILLISECOND;
const OFFER_LIFE: Nanos = SECOND;

pub struct ShmLane<O: Os> {
    end: End<O>,
    effects: Option<Effects>,
    /// Since when the peer has had our offer, until it takes it.
    offered: Option<Nanos>,
    /// When the kernel was last asked about the peer on behalf of a sender.
    checked: Nanos,
    /// The next record must find out whether a peer that has sent its FIN is still there.
    probes: bool,
    /// The traffic at the last sweep.
    swept_at: Option<u64>,
    _grant: Grant,
}

impl<O: Os> ShmLane<O> {
    pub(super) fn new(
        rings: O::Rings,
        role: Role,
        grant: Grant,
        offered: Option<Nanos>,
    ) -> Box<Self> {
        let end = End::new(rings, role);
        let (effects, swept_at) = (None, None);
        Box::new(Self { end, effects, offered, checked: 0, probes: false, swept_at, _grant: grant })
    }

    /// One that a relative made, and that cannot be refused.
    pub(crate) fn existing(rings: O::Rings, role: Role, budget: &Budget) -> Box<Self> {
        let grant = budget.overdraw(2 * rings.capacity());
        Self::new(rings, role, grant, None)
    }

    /// One that only holds these runs of unread bytes, each with its TCP offset.
    pub(crate) fn closed(
        runs: &[(u64, &[u8])],
        role: Role,
        budget: &Budget,
    ) -> Result<(Box<Self>, O::Transient), Failure> {
        let size: u64 = runs.iter().map(|(_, bytes)| ring::footprint(bytes.len() as u64)).sum();
        let capacity = (size as usize).next_power_of_two().max(rsrust_shm::MIN_RING);
        let (rings, file) = O::create_rings(capacity)?;
        let lane = Self::existing(rings, role, budget);
        lane.end.preload(runs).ok_or(Failure::new(Step::Map, libc::ENOSPC))?;
        lane.end.close();
        Ok((lane, file))
    }

    pub(crate) fn rings(&self) -> Arc<O::Rings> {
        Arc::clone(self.end.rings())
    }

    /// Follows an offer until it is taken, or has been ignored for too long.
    #[cold]
    fn follow_offer(&mut self, state: &mut StreamState, since: Nanos) {
        if self.end.peer_has_come() {
            self.offered = None;
            self.effects.get_or_insert_default().taken = true;
        } else if O::now() - since > OFFER_LIFE {
            self.retire(state, Reason::PeerLeft);
        }
    }

    #[cold]
    fn refresh_closed(&mut self, state: &mut StreamState) {
        self.retire(state, Reason::PeerLeft);
        self.end.awaits_wake_byte(state);
        if state.look_for_resume::<O>().is_err() {
            self.effects.get_or_insert_default().reset = Some(Reason::Protocol);
        }
    }
}

impl<O: Os> Lane for ShmLane<O> {
    fn path(&self) -> Path {
        Path::Shm
    }

    #[inline]
    fn ring_size(&self) -> usize {
        self.end.rings().capacity()
    }

    fn is_taken(&self) -> bool {
        self.offered.is_none()
    }

    #[inline]
    fn take_effects(&mut self) -> Option<Effects> {
        self.effects.take_if(|_| true)
    }

    #[inline]
    fn refresh(&mut self, state: &mut StreamState) -> bool {
        let (known, exact) = self.end.peer_tcp_sent();
        state.tcp.known = state.tcp.known.max(known);
        if let Some(since) = self.offered {
            self.follow_offer(state, since);
        }
        if self.end.incoming().gate().is_closed() {
            self.refresh_closed(state);
        }
        exact && state.retiring.is_none()
    }

    #[inline(always)]
    fn next(&self, state: &StreamState, cursor: &mut Cursor) -> Result<Next, Corrupt> {
        let next = cursor.ring.next(&self.end.incoming(), cursor.tcp)?;
        Ok(state.stop_at_resume(next, cursor.tcp))
    }

    #[inline(always)]
    fn copy(&self, cursor: &mut Cursor, into: &mut Buffers<'_>, len: usize) {
        let (ring, position) = (self.end.incoming(), cursor.ring.position());
        into.fill(len, |offset, piece| ring.read(position + offset as u64, piece));
        cursor.ring.advance(len);
    }

    #[inline]
    fn consume(&mut self, cursor: &Cursor) {
        cursor.ring.publish(&self.end.incoming(), cursor.tcp);
    }

    #[inline]
    fn has_known_backlog(&self, state: &StreamState) -> bool {
        state.ring.receiver.has_known_backlog()
    }

    #[inline]
    fn has_backlog(&self, state: &StreamState) -> bool {
        state.ring.receiver.has_backlog(&self.end.incoming())
    }

    #[inline]
    fn arrivals(&self) -> u64 {
        self.end.incoming().gate().tail()
    }

    #[inline]
    fn shares_cache_lines(&self) -> bool {
        true
    }

    #[inline]
    fn check_peer_if_due(&mut self, state: &mut StreamState, now: Nanos, sending: bool) {
        // A wake byte finds out by itself whether the peer is alive.
        let due = now.saturating_sub(self.checked) >= PEER_CHECK
            && !(sending && self.offered.is_none() && self.end.outgoing().gate().wants_bell());
        if due {
            (self.checked, self.probes) = (now, sending);
            self.check_peer(state);
        }
    }

    #[inline]
    fn window(&self, state: &StreamState) -> usize {
        let capacity = self.ring_size();
        if state.blocking.tiny_buffer { capacity.min(TINY_WINDOW) } else { capacity }
    }

    #[inline(always)]
    fn room(&mut self, state: &mut StreamState, wanted: usize) -> Option<usize> {
        if state.retiring.is_some() {
            return self.end.awaits_wake_byte(state).then_some(0);
        }
        let (ring, unused) = (self.end.outgoing(), self.ring_size() - self.window(state));
        if !state.is_open_for_sending() || !state.ring.sender.admitted(&ring) {
            return None;
        }
        let Ok(room) = state.ring.sender.room(&ring, wanted + unused) else {
            self.effects.get_or_insert_default().reset = Some(Reason::Protocol);
            return None;
        };
        Some(room.saturating_sub(unused)).filter(|room| *room >= wanted || !ring.gate().is_closed())
    }

    #[inline]
    fn send(
        &mut self,
        state: &mut StreamState,
        from: &mut Buffers<'_>,
        room: usize,
        _: Nanos,
    ) -> Carried {
        // Only a byte on TCP can find out that a peer died after its FIN.
        let insist = std::mem::take(&mut self.probes) && self.end.peer_has_finished();
        self.end.send(state, from, room, insist)
    }

    fn yield_to_tcp(&mut self, state: &mut StreamState) -> bool {
        !self.end.awaits_wake_byte(state)
    }

    #[inline]
    fn announce(&self, state: &StreamState) {
        self.end.publish_tcp_sent(state.tcp_sent, state.raw_writers == 0);
        if state.write_shut {
            self.end.outgoing().store(Word::Finished, 1);
        }
    }

    fn reader_progress(&self, state: &StreamState) -> Option<(u64, Nanos)> {
        state.ring.debtor.is_none().then(|| (self.end.outgoing().load(Word::Progress), STALL))
    }

    #[inline(always)]
    fn invite(&mut self, state: &mut StreamState, waiters: Waiters) {
        let present = state.ring.terms;
        if present & Gate::ADMIT == 0 && state.raw_readers > 0 {
            return;
        }
        let terms = Gate::ADMIT | if waiters.on_socket { Gate::BELL } else { 0 };
        if terms & !present != 0 {
            self.end.incoming().set_terms(terms);
        } else if terms != present {
            self.end.incoming().clear_terms(present & !terms);
        }
        state.ring.terms = terms;
    }

    #[inline]
    fn can_wake_socket(&self) -> bool {
        true
    }

    #[inline]
    fn arm(&mut self, _: &mut StreamState) -> Wake {
        Wake::SocketSuffices
    }

    fn heard_from_peer(&mut self, now: Nanos) {
        self.checked = now;
    }

    fn check_peer(&mut self, state: &mut StreamState) {
        if let Some(since) = self.offered {
            self.follow_offer(state, since);
        }
        if state.retiring.is_none() {
            let events = O::poll_now(state.fd, libc::POLLRDHUP);
            if events & (libc::POLLHUP | libc::POLLERR) != 0 && !state.write_shut {
                self.retire(state, Reason::PeerLeft);
            } else if events != 0 {
                self.saw_end(state, events & libc::POLLERR != 0);
            }
        }
    }

    /// A FIN that the peer did not announce is its death, and had it died with unread bytes on TCP,
    /// the kernel would have sent a reset instead.
    fn saw_end(&mut self, state: &mut StreamState, by_reset: bool) {
        let announced = self.end.peer_has_finished() || self.end.outgoing().gate().is_closed();
        if by_reset {
            self.retire(state, Reason::PeerLeft);
        } else if !announced && !state.read_shut {
            let unread = state.ring.sender.is_drained(&self.end.outgoing()) != Ok(true);
            if unread && !state.ring.last_rung {
                state.error.get_or_insert(Errno::CONNRESET);
                let _ = O::shutdown(state.fd, Shutdown::Both);
            }
            self.retire(state, Reason::PeerLeft);
        }
    }

    fn retire(&mut self, state: &mut StreamState, reason: Reason) {
        if begin_retiring(state, &mut self.effects, reason) {
            self.end.close();
            state.restore_options::<O>();
        }
    }

    fn close(&mut self, state: &mut StreamState, leaving: bool) {
        self.end.close();
        if leaving {
            self.retire(state, Reason::PeerLeft);
        }
    }

    fn abandon(&mut self) {
        self.end.close();
    }

    fn is_drained(&self, state: &StreamState) -> bool {
        !self.has_backlog(state) && state.ring.debtor.is_none()
    }

    fn recover_from(&mut self, state: &mut StreamState, cause: Interruption) {
        let (Interruption::Died(relative) | Interruption::Stopped(relative)) = cause;
        self.end.close();
        self.retire(state, Reason::Shared);
        state.ring.debtor.get_or_insert(relative);
        self.end.awaits_wake_byte(state);
    }

    fn sweep(&mut self, state: &mut StreamState) {
        let traffic = self.arrivals().wrapping_add(self.end.outgoing().gate().tail());
        if self.swept_at.replace(traffic) == Some(traffic) {
            self.retire(state, Reason::Idle);
        }
        self.refresh(state);
    }
}
