//! Puts a sender's bytes on the lane, and decides when a full lane gives way to TCP.

use std::ffi::c_int;

use rsrust_lanes::{AnyLane, Carried, Lane, Payload, WHOLE};
use rsrust_os::time::{MICROSECOND, MILLISECOND, NEVER, Nanos};
use rsrust_os::{Buffers, Os};
use rsrust_status::{Path, Reason};

use crate::clock::BurstClock;
use crate::common::Standing;
use crate::stream::Stream;

const WAKES_BEFORE_PAUSE: u16 = 256;
const WAKES_BEFORE_TCP: u16 = 4096;
const HELD_NAP: Nanos = MILLISECOND / 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sent {
    All,
    /// There will be room.
    Full,
    /// The next bytes must go over TCP.
    UseTcp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writable {
    Yes,
    /// Look again within this time: nothing else may wake a sleeper.
    NotFor(Nanos),
    AskKernel,
}

pub struct Writer<'a, O: Os> {
    pub(crate) stream: &'a mut Stream<O>,
    pub(crate) clock: &'a mut BurstClock,
}

impl<O: Os> Writer<'_, O> {
    /// One step of the program's send.
    #[inline(always)]
    pub fn send(&mut self, from: &mut Buffers<'_>) -> Sent {
        let now = self.clock.now::<O>();
        if self.send_at(from, now) { Sent::All } else { self.send_by_steps(from, now) }
    }

    /// A later step. It is a call of its own, which spares its caller's stack.
    #[inline]
    pub fn send_rest(&mut self, from: &mut Buffers<'_>) -> Sent {
        let now = self.clock.now::<O>();
        self.send_by_steps(from, now)
    }

    /// A short cut for bytes that need only the ring. Returns whether it has sent them all.
    #[inline(always)]
    pub fn send_at_once(&mut self, from: &mut Buffers<'_>) -> bool {
        let now = self.clock.now::<O>();
        self.send_at(from, now)
    }

    #[inline(always)]
    fn send_at(&mut self, from: &mut Buffers<'_>, now: Nanos) -> bool {
        let sent = self.stream.step(
            #[inline(always)]
            |lane, state| (lane.send_at_once(state, from, now), lane.path()),
        );
        if let Some((carried, path)) = sent.filter(|(it, _)| it.by_lane + it.by_tcp > 0) {
            self.count(path, carried);
        }
        sent.is_some() && from.left() == 0
    }

    #[inline(always)]
    fn count(&mut self, path: Path, Carried { by_lane, by_tcp }: Carried) {
        let sending = &mut self.stream.common.sending;
        (sending.kernel_was_full, sending.used_lane) = (false, true);
        self.stream.report.sent(path, by_lane);
        if by_tcp > 0 {
            self.stream.report.sent(Path::Tcp, by_tcp);
        }
    }

    #[inline(never)]
    fn send_by_steps(&mut self, from: &mut Buffers<'_>, now: Nanos) -> Sent {
        self.stream.follow_switch(now);
        self.stream.step_shm(|lane, state| lane.check_peer_if_due(state, now, true));
        self.stream.step_shm(|lane, state| lane.autotune(state, false, now));
        if from.done() == 0 && self.send_at(from, now) {
            return Sent::All;
        } else if from.done() == 0 && !self.may_begin(from.left()) {
            return Sent::Full;
        }
        while from.left() > 0 {
            let Some(room) = self.lane_room(from.left()) else {
                return if self.stream.is_held_back() { Sent::Full } else { self.leave_lane() };
            };
            if room < from.left() && room < self.least_room(self.window().unwrap_or(0)) {
                match self.when_full() {
                    Some(outcome) => return outcome,
                    None => continue,
                }
            }
            let sent =
                self.stream.step(|lane, state| (lane.send(state, from, room, now), lane.path()));
            match sent {
                None => return Sent::UseTcp,
                Some((Carried { by_lane: 0, by_tcp: 0 }, _)) if !from.has_faulted() => {
                    return self.leave_lane();
                }
                Some((carried, path)) => self.count(path, carried),
            }
        }
        Sent::All
    }

    /// Sends up to `len` bytes of a file or a pipe with one copy, if a lane in shared memory has room
    /// for a good part and they are at hand. Returns how many.
    pub fn send_directly(&mut self, mut file: impl Payload, len: usize) -> usize {
        let now = self.clock.now::<O>();
        self.stream.follow_switch(now);
        self.stream.step_shm(|lane, state| lane.check_peer_if_due(state, now, true));
        let Some(room) = self.room(len).filter(|room| *room >= WHOLE.min(len)) else { return 0 };
        let carried =
            self.stream.step_shm(|lane, state| lane.send_record(state, &mut file, room, now));
        let Some(carried) = carried.filter(|it| it.by_lane + it.by_tcp > 0) else { return 0 };
        self.count(Path::Shm, carried);
        carried.by_lane + carried.by_tcp
    }

    /// Call after a send. A reader that is always behind never shows that it waits where we see it, so
    /// each record needs a wake byte. Returns whether to let it run dry now, which would show that.
    /// If the wake bytes go on, TCP is cheaper.
    #[inline(always)]
    pub fn weigh_wake_bytes(&mut self) -> bool {
        let count = self.stream.state().needless_wakes();
        if count < WAKES_BEFORE_PAUSE {
            return false;
        } else if count >= WAKES_BEFORE_TCP {
            O::on_spare_stack(|| self.stream.retire(Reason::NoGain));
        }
        !std::mem::replace(&mut self.stream.common.sending.has_paused, true)
    }

    pub fn sends_wake_bytes(&self) -> bool {
        self.stream.shm().is_some_and(|lane| lane.sends_wake_bytes())
    }

    pub fn writable(&mut self) -> Writable {
        // Nothing wakes us when the peer comes.
        if self.stream.awaits_admission()
            && self.lane_room(1).is_none()
            && self.stream.is_held_back()
        {
            return Writable::NotFor(HELD_NAP);
        }
        let Some(window) = self.window().filter(|_| !self.stream.common.sending.kernel_was_full)
        else {
            return Writable::AskKernel;
        };
        // As on TCP, a third must be free. Two programs that each follow a poll with a blocking
        // write would otherwise block on each other.
        let enough = self.least_room(window).max(window / 3);
        match self.lane_room(enough) {
            None => Writable::AskKernel,
            Some(room) if room >= enough => Writable::Yes,
            Some(_) => {
                let now = O::now();
                self.stream.step_shm(|lane, state| lane.check_peer_if_due(state, now, false));
                match self.stall_ends(now).saturating_sub(now) {
                    0 if self.widen() => Writable::Yes,
                    0 => Writable::AskKernel,
                    left => Writable::NotFor(left.min(self.nap(now))),
                }
            }
        }
    }

    /// How many of `wanted` bytes the lane takes now; `None` if it is not in use for sending.
    #[inline(always)]
    pub fn room(&mut self, wanted: usize) -> Option<usize> {
        self.lane_room(wanted).or_else(|| self.stream.is_held_back().then_some(0))
    }

    #[inline(always)]
    fn lane_room(&mut self, wanted: usize) -> Option<usize> {
        self.stream.step(|lane, state| lane.room(state, wanted))?
    }

    /// The sender wants to use TCP. Returns whether it may now.
    pub fn yield_to_tcp(&mut self) -> bool {
        self.stream.step(|lane, state| lane.yield_to_tcp(state)).unwrap_or(true)
    }

    /// Whether the next bytes for TCP should go to [`Self::send_for_proof`].
    #[inline]
    pub fn is_wanted_for_proof(&mut self) -> bool {
        let Stream { common, context, .. } = &mut *self.stream;
        let (state, is_eligible) = (&mut common.stream, common.standing == Standing::Eligible);
        if let Some(role) = state.role().filter(|_| is_eligible && state.tcp_sent() == 0)
            && context.wants_first_probe(state.fd(), role)
        {
            let fd = state.fd();
            let _ = O::on_spare_stack(|| state.identity().learn::<O>(fd, role));
        }
        is_eligible && (state.wants_probe() || self.stream.owes_nonce())
    }

    /// Sends some of the bytes on TCP, as a probe or behind a nonce, and does not wait. The lane must
    /// have yielded to TCP. Returns false if it has sent none, and the lane still yields.
    #[cold]
    pub fn send_for_proof(&mut self, from: &mut Buffers<'_>, flags: c_int) -> bool {
        O::on_spare_stack(|| {
            let sent = if self.stream.owes_nonce() {
                self.stream.step(|lane, state| lane.send_nonce(state, from)).unwrap_or(0)
            } else if !self.stream.state().wants_probe() {
                // The peer has just waived the nonce. A new probe would hide one that is under way.
                return false;
            } else {
                if self.stream.context.is_vforking() {
                    // The child must not look for the packet on an older socket with our number.
                    self.stream.common.inode = O::inode(self.stream.fd()).ok();
                }
                if !self.stream.claim_probe() {
                    return false;
                }
                self.announce_probe();
                self.stream.publish();
                let sent = if self.stream.must_cancel_probe() {
                    self.stream.common.stream.identity().cancel_probe();
                    0
                } else {
                    self.stream.common.stream.probe::<O>(from, flags)
                };
                // Sends wait while a probe is announced, ours too.
                self.stream.publish();
                sent
            };
            self.stream.step_shm(|lane, state| lane.announce(state));
            self.stream.report.sent(Path::Tcp, sent);
            self.stream.common.sending.kernel_was_full &= sent == 0;
            sent > 0
        })
    }

    /// The peer must not take our count of TCP's bytes for exact meanwhile.
    fn announce_probe(&mut self) {
        let mut sending = *self.stream.state();
        sending.begin_raw_write();
        self.stream.step_shm(|lane, _| lane.announce(&sending));
    }

    /// The sender is going to wait for the lane, and not for TCP.
    pub fn note_lane_full(&mut self) {
        self.stream.common.sending.kernel_was_full = false;
    }

    /// Whether the last send on TCP has just filled the socket. Only the first to ask hears so.
    pub fn take_cut_short(&mut self) -> bool {
        std::mem::take(&mut self.stream.common.sending.was_cut_short)
    }

    /// Call around a real send, once TCP may be used.
    pub fn begin_raw(&mut self) {
        self.stream.let_relative_probe();
        self.stream.common.stream.begin_raw_write();
        self.stream.step_shm(|lane, state| lane.announce(state));
    }

    pub fn end_raw(&mut self, bytes: usize, offered: usize) {
        self.stream.common.stream.end_raw_write(bytes);
        self.stream.common.sending.kernel_was_full = bytes < offered;
        self.stream.common.sending.was_cut_short = (1..offered).contains(&bytes);
        self.stream.common.stream.collect_looped::<O>();
        self.stream.check_late(1);
        self.stream.step_shm(|lane, state| lane.announce(state));
        self.stream.report.sent(self.stream.kernel_path(), bytes);
    }

    /// Gives TCP what it takes now of a send's last bytes. As the lock is kept, no other writer comes
    /// between them and the first. The lane must have yielded to TCP.
    #[cold]
    pub fn finish_on_tcp(&mut self, from: &mut Buffers<'_>) {
        O::on_spare_stack(|| {
            let rest = from.to_vec(WHOLE);
            self.begin_raw();
            let sent = O::put(self.stream.fd(), &rest).unwrap_or_else(|errno| {
                self.stream.common.stream.keep_error(errno);
                0
            });
            self.end_raw(sent, rest.len());
            from.advance(sent);
        })
    }

    /// Lane bytes for SIOCOUTQ.
    pub fn unacknowledged(&mut self) -> usize {
        self.stream.step_rdma(|lane, state| lane.unacknowledged(state)).unwrap_or(0)
    }

    /// The most that may wait in the lane.
    fn window(&self) -> Option<usize> {
        Some(match self.stream.lane()? {
            AnyLane::Shm(lane) => lane.window(self.stream.state()),
            AnyLane::Rdma(lane) => lane.window(),
            remote => remote.ring_size(),
        })
    }

    /// TCP would have room for the send, and so would let no other thread's bytes into it. While the
    /// ring can grow, a send therefore waits until it fits whole, and a large one makes the ring grow.
    fn may_begin(&mut self, len: usize) -> bool {
        let with_headers = len + len / 256 + 64;
        while self.stream.shm().is_some_and(|it| it.can_widen(self.stream.state(), len))
            && self.lane_room(with_headers).is_some_and(|room| room < with_headers)
        {
            let now = O::now();
            if Some(3 * with_headers) <= self.window() && self.stall_ends(now) > now {
                return false;
            } else if !self.widen() {
                break;
            }
        }
        true
    }

    fn least_room(&self, window: usize) -> usize {
        let Some(lane) = self.stream.lane() else { return 0 };
        WHOLE.min(lane.ring_size() / 4).min(window / 2)
    }

    /// `None` if there is more room now.
    #[inline(never)]
    fn when_full(&mut self) -> Option<Sent> {
        let now = O::now();
        if self.stream.step_shm(|lane, state| lane.autotune(state, true, now)) == Some(true) {
            return None;
        } else if self.stall_ends(now) > now {
            return Some(Sent::Full);
        }
        (!self.widen()).then(|| self.leave_lane())
    }

    /// The reader has stalled. Returns false if the sender must turn to TCP.
    fn widen(&mut self) -> bool {
        self.stream.step_shm(|lane, state| lane.widen(state)).unwrap_or(false)
    }

    /// The lane is full. When will its reader count as stalled?
    fn stall_ends(&mut self, now: Nanos) -> Nanos {
        let Some(lane) = self.stream.lane() else { return now };
        let Some((progress, patience)) = lane.reader_progress(self.stream.state()) else {
            return NEVER;
        };
        let full_since = &mut self.stream.common.sending.full_since;
        let unchanged = full_since.filter(|(_, then)| *then == progress);
        full_since.insert(unchanged.unwrap_or((now, progress))).0 + patience
    }

    fn nap(&self, now: Nanos) -> Nanos {
        if self.stream.rdma().is_some_and(|lane| lane.signals_room()) {
            return 10 * MILLISECOND;
        }
        let full_since = self.stream.common.sending.full_since;
        let waited = full_since.map_or(MILLISECOND, |(since, _)| now.saturating_sub(since));
        let pause = self.stream.rdma().map_or(0, |lane| lane.pause_for_tcp());
        (waited / 2).clamp(20 * MICROSECOND, MILLISECOND).max(pause)
    }

    #[inline(never)]
    fn leave_lane(&mut self) -> Sent {
        if self.yield_to_tcp() { Sent::UseTcp } else { Sent::Full }
    }
}
