//! A connection's stream and its lane: how the lane comes and goes.

mod audit;
mod ownership;
mod shared_reads;
mod status;

use std::os::fd::RawFd;
use std::sync::Arc;

use log::info;
use rsrust_lanes::timers::{LAST_ACKNOWLEDGEMENT, SWITCH_CHECK};
use rsrust_lanes::{
    self as lanes, AnyLane, Hold, Lane, LaneSlot, NewLane, Proof, RdmaLane, ShmLane, SocketId,
    StreamState,
};
use rsrust_os::time::Nanos;
use rsrust_os::{Buffers, Errno, Os, Queue};
use rsrust_settings::Switch;
use rsrust_status::{Failure, Path, Reason, Role, Step};
use rustix::net::Shutdown;

use crate::common::{Common, Evidence, Sending, StandIn, Standing};
use crate::context::Context;
use crate::family::{Kind, Progress, Shared, TcpWord, Word};
use crate::report::Report;
use crate::young::Young;

/// What those who wait on a socket must be told.
pub struct Effects<O: Os> {
    /// Bytes arrived, of which the kernel's socket shows nothing.
    pub arrived: bool,
    /// A sleeper may miss something unless it looks at the lane again.
    pub look_again: bool,
    /// The lane's channel must be taken out of every epoll set, before these effects are dropped.
    pub channel_closed: bool,
    /// Reads have failed although the kernel had bytes, so its edges for them must come again.
    pub edges_lost: bool,
    ended: Vec<AnyLane<O>>,
}

/// What receives on the kernel's socket give after a reset of ours, once its one error is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AfterError {
    /// As after a peer's reset.
    EndOfFile,
    NotConnected,
}

/// What a child of vfork has ended, and left to its parent: it can close only its own descriptors.
pub(crate) struct Leftover<O: Os> {
    _parts: (Option<AnyLane<O>>, Vec<Hold<O>>),
    _older: Option<Box<Self>>,
}

pub struct Stream<O: Os> {
    pub(crate) context: Arc<Context<O>>,
    pub(crate) id: SocketId,
    pub(crate) common: Common,
    pub(crate) slot: LaneSlot<O>,
    /// Present while forked relatives may hold the socket too.
    pub(crate) shared: Option<Box<Shared<O>>>,
    pub(crate) report: Report,
    /// On the lane's doorbell: a sleeping thread's, which may outlast the lane, and the epoll sets'.
    pub(crate) thread_hold: Option<Hold<O>>,
    pub(crate) set_holds: Vec<Hold<O>>,
    pub(crate) leftover: Option<Box<Leftover<O>>>,
    effects: Option<Effects<O>>,
    /// The arrivals of earlier lanes.
    arrivals: u64,
    /// Why there is no lane.
    failure: Option<Failure>,
    /// The latest lane's birth, and until promotion has heard of it, its end.
    life: (Nanos, Option<(Reason, Nanos)>),
    /// The latest lane has been reported as in use.
    is_up: bool,
    next_switch_check: Nanos,
}

impl<O: Os> Stream<O> {
    pub fn new(context: Arc<Context<O>>, young: Young) -> Self {
        let mut common = Common::default();
        young.count_into(&mut common);
        let report = young.report(&context);
        let Young { id, fd, .. } = young;
        common.stream.set_fd(fd);
        let slot = LaneSlot::default();
        let (shared, effects, failure, life) = (None, None, None, (0, None));
        Self {
            context,
            id,
            common,
            slot,
            shared,
            report,
            thread_hold: None,
            set_holds: Vec::new(),
            leftover: None,
            effects,
            arrivals: 0,
            failure,
            life,
            is_up: false,
            next_switch_check: 0,
        }
    }

    #[inline]
    pub fn state(&self) -> &StreamState {
        &self.common.stream
    }

    #[inline]
    pub fn fd(&self) -> RawFd {
        self.state().fd()
    }

    #[inline(always)]
    pub fn lane(&self) -> Option<&AnyLane<O>> {
        self.slot.get()
    }

    #[inline(always)]
    pub fn shm(&self) -> Option<&ShmLane<O>> {
        self.lane()?.shm()
    }

    #[inline(always)]
    pub fn rdma(&self) -> Option<&RdmaLane<O>> {
        self.lane()?.rdma()
    }

    /// Whether the kernel's socket cannot be made to show that bytes have come.
    #[inline]
    pub fn needs_channel(&self) -> bool {
        self.lane().is_some_and(|lane| lane.shm().is_none())
    }

    /// Runs one step of the lane, if there is one, and carries out its effects.
    #[inline(always)]
    pub fn step<T>(
        &mut self,
        step: impl FnOnce(&mut AnyLane<O>, &mut StreamState) -> T,
    ) -> Option<T> {
        let (result, has_effects) = self.slot.step(&mut self.common.stream, step)?;
        if has_effects {
            self.apply_effects();
        }
        Some(result)
    }

    /// As [`Self::step`], for a lane in shared memory.
    #[inline(always)]
    pub fn step_shm<T>(
        &mut self,
        step: impl FnOnce(&mut ShmLane<O>, &mut StreamState) -> T,
    ) -> Option<T> {
        self.step(
            |lane, state| {
                if let AnyLane::Shm(lane) = lane { Some(step(lane, state)) } else { None }
            },
        )?
    }

    #[inline(always)]
    pub fn step_rdma<T>(
        &mut self,
        step: impl FnOnce(&mut RdmaLane<O>, &mut StreamState) -> T,
    ) -> Option<T> {
        self.step(
            |lane, state| {
                if let AnyLane::Rdma(lane) = lane { Some(step(lane, state)) } else { None }
            },
        )?
    }

    /// As [`Self::step`], for [`Lane::receive_at_once`]. Also returns the lane's path.
    #[inline(always)]
    pub fn receive_at_once(&mut self, into: &mut Buffers<'_>) -> Option<(bool, Path)> {
        let mut claim = self.shared.as_mut().map(|shared| |word| shared.claim_ring(word));
        let claim = claim.as_mut().map(|claim| claim as _);
        let (result, has_effects) = self.slot.step(
            &mut self.common.stream,
            #[inline(always)]
            |lane, state| (lane.receive_at_once(state, into, claim), lane.path()),
        )?;
        if has_effects {
            self.apply_effects();
        }
        Some(result)
    }

    #[inline(never)]
    fn apply_effects(&mut self) {
        let Some(effects) = self.slot.take_effects() else { return };
        let lanes::Effects { taken, arrived, channel_closed, retired, .. } = effects;
        if arrived || channel_closed {
            let own = self.effects();
            own.arrived |= arrived;
            own.look_again |= channel_closed;
            own.channel_closed |= channel_closed;
        }
        if taken
            || retired
            || effects.challenged
            || effects.failure.is_some()
            || effects.reset.is_some()
        {
            O::on_spare_stack(|| self.follow_lane(effects));
        }
    }

    fn follow_lane(&mut self, effects: lanes::Effects) {
        let fd = self.fd();
        if let Some(reason) = effects.reset {
            return self.reset(reason, Errno::CONNRESET);
        }
        if let Some(reason) = self.state().retiring().filter(|_| effects.retired) {
            info!("fd {fd}: lane retiring: {}", reason.name());
            self.audit_writes();
            if reason == Reason::UnseenIo {
                let waiters = &mut self.common.waiters;
                (waiters.evidence, waiters.has_slept_unseen) = (Evidence::None, true);
            }
        }
        if effects.challenged {
            self.describe_lane();
            self.step_shm(|lane, state| lane.announce(state));
        }
        self.report_path();
        if let Some(failure) = effects.failure {
            info!("fd {fd}: carrying on over TCP: {failure}");
            self.note_failure(failure);
            if failure.reason == Reason::Version {
                self.pin(Reason::Version);
            }
        }
        self.remove_if_drained();
    }

    fn effects(&mut self) -> &mut Effects<O> {
        let none = || Effects {
            arrived: false,
            look_again: false,
            channel_closed: false,
            edges_lost: false,
            ended: Vec::new(),
        };
        self.effects.get_or_insert_with(none)
    }

    #[inline(always)]
    pub fn has_effects(&self) -> bool {
        self.effects.is_some()
    }

    #[inline]
    pub fn take_effects(&mut self) -> Option<Effects<O>> {
        self.effects.take_if(|_| true)
    }

    /// Takes in what the lane has to say. Returns whether TCP holds nothing but what is known.
    #[inline]
    pub fn refresh(&mut self) -> bool {
        let exact = self.step(|lane, state| lane.refresh(state)).unwrap_or(false);
        exact || self.refresh_further()
    }

    /// As [`Self::refresh`], but takes nothing from TCP that a receive could take instead.
    #[inline]
    pub fn refresh_for_wait(&mut self) -> bool {
        let exact = self.step(|lane, state| lane.refresh(state)).unwrap_or(false);
        exact || !self.may_leave_record() && self.refresh_further()
    }

    #[inline(never)]
    fn refresh_further(&mut self) -> bool {
        // An RDMA lane looks for its records itself.
        let is_at_record = self.state().is_at_resume() && self.slot.row().is_some();
        if is_at_record && O::on_spare_stack(|| self.pass_record()) {
            self.step(|lane, state| lane.refresh(state));
        }
        self.remove_if_drained();
        false
    }

    /// Whether nothing can be read until a relative has got further.
    #[inline]
    pub fn awaits_relative(&self) -> bool {
        self.slot.is_remote() || self.progress() == Progress::HeldUp
    }

    /// A receive has ended early, so an edge-triggered reader must be told again of what is there.
    pub fn repeat_edges(&mut self) {
        let effects = self.effects();
        (effects.edges_lost, effects.look_again) = (true, true);
    }

    #[inline]
    pub fn has_backlog(&self) -> bool {
        self.lane().is_some_and(|lane| lane.has_backlog(self.state()))
    }

    /// A number that changes whenever more bytes arrive by a lane.
    #[inline]
    pub fn arrivals(&self) -> u64 {
        self.arrivals.wrapping_add(self.lane().map_or(0, Lane::arrivals))
    }

    /// Returns false, and drops the lane, if a relative has come since [`Self::may_own_lane`].
    pub fn install(&mut self, lane: NewLane<O>, is_stored: bool) -> bool {
        self.common.inode = O::inode(self.fd()).ok();
        self.slot.install(lane, &mut self.common.stream);
        self.note_new_lane();
        let seen = self.shared.as_ref().map(|shared| shared.seen());
        if !self.publish_lane(is_stored, |now| Some(now) == seen) {
            let proof = self.slot.reset(&mut self.common.stream, None);
            self.remove(proof);
            return false;
        }
        self.report_path();
        self.step_shm(|lane, state| lane.announce_buffer(state));
        self.step_shm(|lane, state| lane.announce(state));
        self.step_rdma(|lane, state| lane.check_options(state));
        self.effects().look_again |= self.needs_channel();
        true
    }

    fn note_new_lane(&mut self) {
        self.common.sending = Sending::default();
        (self.failure, self.life, self.is_up) = (None, (O::now(), None), false);
    }

    /// By the live switch as it was no more than `age` before `now`.
    #[inline]
    pub fn is_switched_off(&self, now: Nanos, age: Nanos) -> bool {
        let switch = self.context.switch(now, age);
        switch != Switch::ON && O::on_spare_stack(|| self.is_off_by(switch))
    }

    fn is_off_by(&self, switch: Switch) -> bool {
        O::addresses(self.fd()).is_ok_and(|(local, peer)| {
            let server = if self.state().role() == Some(Role::Server) { local } else { peer };
            switch.is_off_for(server.port())
        })
    }

    /// Retires the lane if it is switched off. `rsrust off` closes most in shared memory by itself.
    #[inline]
    pub fn follow_switch(&mut self, now: Nanos) {
        if now >= self.next_switch_check {
            self.next_switch_check = now + SWITCH_CHECK;
            if self.is_switched_off(now, SWITCH_CHECK) {
                self.retire(Reason::SwitchedOff);
            }
        }
    }

    /// Starts to bring both directions back to TCP.
    #[inline(never)]
    pub fn retire(&mut self, reason: Reason) {
        self.step(|lane, state| lane.retire(state, reason));
    }

    /// Retires the lane, and waits until the kernel's socket can be written directly and only a
    /// backlog is left.
    pub fn stop(&mut self, reason: Reason) {
        self.await_relatives_probe();
        self.common.stream.finish_probing::<O>();
        self.retire(reason);
        self.step_rdma(|lane, state| lane.stop(state));
        self.give_up_on_relative();
        self.remove_if_drained();
    }

    /// For a call that cannot go on while a relative has the stream's next bytes, and has waited.
    pub fn give_up_on_relative(&mut self) {
        if self.slot.is_remote() {
            self.reset(Reason::Shared, Errno::CONNRESET);
        }
    }

    /// The socket is closing after its lane broke. The peer's resume record would make the kernel
    /// reset, which does no harm only once the peer has our bytes and our FIN.
    pub fn outlast_resume(&mut self, leaving: bool) {
        let is_awaited = |stream: &mut Self| {
            stream.refresh();
            stream.state().is_at_resume() && !stream.has_backlog()
        };
        if !self.state().is_at_resume() || !is_awaited(self) {
            return;
        }
        if !leaving {
            let _ = O::shutdown(self.fd(), Shutdown::Write);
        }
        if self.state().retiring() == Some(Reason::LinkFailed) || self.state().is_amid_resume() {
            O::wait_until(LAST_ACKNOWLEDGEMENT, || {
                !is_awaited(self) || O::queued(self.fd(), Queue::Unacknowledged).unwrap_or(0) == 0
            });
        }
    }

    #[inline]
    pub fn remove_if_drained(&mut self) {
        if self.slot.drained(&self.common.stream).is_some() {
            self.remove_drained();
        }
    }

    #[cold]
    fn remove_drained(&mut self) {
        O::on_spare_stack(|| {
            if let Some(proof) = self.slot.drained(&self.common.stream)
                && self.end_reads()
            {
                self.remove(proof);
            }
        })
    }

    #[cold]
    pub fn remove(&mut self, proof: Proof) {
        O::on_spare_stack(|| {
            self.note_ending();
            let lane = self.slot.remove(proof, &mut self.common.stream);
            self.discard(lane);
            self.publish();
            if let Some(shared) = self.shared.as_mut().filter(|shared| shared.held.is_some()) {
                shared.end_lane();
            }
        })
    }

    fn note_ending(&mut self) {
        self.arrivals = self.arrivals().wrapping_add(1);
        self.life.1 = Some((self.state().retiring().unwrap_or(Reason::Shared), O::now()));
        self.common.sending = Sending::default();
    }

    fn discard(&mut self, mut lane: Option<AnyLane<O>>) {
        let (holds, older) = (std::mem::take(&mut self.set_holds), self.leftover.take());
        if self.context.in_borrowed_memory() {
            let lane = lane.take_if(|lane| matches!(lane, AnyLane::Shm(_)));
            self.leftover = Some(Box::new(Leftover { _parts: (lane, holds), _older: older }));
        }
        let effects = self.effects();
        effects.channel_closed = true;
        effects.ended.extend(lane);
    }

    /// The reason and the length of life of a lane that has ended since the last call, and when.
    #[inline]
    pub fn take_ending(&mut self) -> Option<(Reason, Nanos, Nanos)> {
        let (reason, ended) = self.life.1.take_if(|_| true)?;
        Some((reason, ended.saturating_sub(self.life.0), ended))
    }

    /// Moves what is left of a private lane that has stopped to where relatives can read it.
    pub fn spill(&mut self) {
        self.remove_if_drained();
        let (arrivals, shared) = (self.arrivals(), self.shared.as_ref());
        let deposit =
            |file| shared.map_or(Ok(()), |shared| shared.deposit_lane(file)).map_err(cannot_share);
        match self.slot.spill(&mut self.common.stream, self.context.resources(), deposit) {
            Ok(None) if !self.slot.is_private() => {}
            Ok(None) | Err(_) => self.reset(Reason::Shared, Errno::CONNRESET),
            Ok(old) => {
                self.discard(old);
                self.arrivals = arrivals.wrapping_sub(self.lane().map_or(0, Lane::arrivals));
                if !self.publish_lane(true, |now| now.kind() == Kind::Private) {
                    // A relative has given up on us.
                    self.reset(Reason::Shared, Errno::CONNRESET);
                }
            }
        }
    }

    /// Bytes are lost or cannot be trusted: both ends get an error, never a clean end of file.
    #[cold]
    pub fn reset(&mut self, reason: Reason, errno: Errno) {
        self.reset_with(reason, errno, AfterError::EndOfFile);
    }

    #[cold]
    pub fn reset_with(&mut self, reason: Reason, errno: Errno, after: AfterError) {
        O::on_spare_stack(|| {
            info!("fd {}: reset: {}", self.fd(), reason.name());
            self.dissolve(reason, Some((errno, after)));
        })
    }

    /// The TCP connection is gone, or with an `error` must go, and the lane goes with it.
    pub fn dissolve(&mut self, reason: Reason, error: Option<(Errno, AfterError)>) {
        let (errno, after) = error.unzip();
        self.enter();
        let proof = self.slot.reset(&mut self.common.stream, errno);
        // Newer kernels refuse to disconnect a socket that has the TLS layer.
        let is_still_connected = errno.is_some() && O::poll_now(self.fd(), 0) & libc::POLLHUP == 0;
        match self.common.stand_in {
            StandIn::Coming => self.common.stand_in = StandIn::No,
            // A relay may take the kernel's one error, which an end of file must then not follow.
            StandIn::Relay { .. } => {}
            // A FIN would tell the peer that it has had every byte.
            _ if is_still_connected => _ = O::shutdown(self.fd(), Shutdown::Read),
            _ if after == Some(AfterError::EndOfFile) => _ = O::shutdown(self.fd(), Shutdown::Both),
            _ => {}
        }
        self.remove(proof);
        if is_still_connected {
            O::reset_on_close(self.fd());
        }
        self.pin(reason);
        if let Some(shared) = &mut self.shared {
            shared.store(Word::TcpRead, TcpWord::ENDED.0);
            shared.end_lane();
            shared.store(Word::Relayer, 0);
        }
    }

    #[inline]
    pub fn pinned(&self) -> Option<Reason> {
        if let Standing::Pinned(reason) = self.common.standing { Some(reason) } else { None }
    }

    /// Keeps the socket on TCP for good. Unread lane bytes are still delivered.
    pub fn pin(&mut self, reason: Reason) {
        self.enter();
        if reason == Reason::Unsupported {
            // It may be for a send whose outcome will come by the error queue.
            self.await_relatives_probe();
            self.common.stream.give_up_probing::<O>();
        }
        if self.pinned().is_none() {
            self.change_standing(|_| Standing::Pinned(reason));
            if self.state().role().is_some() {
                info!("fd {}: kept on TCP: {}", self.fd(), reason.name());
            }
            self.report_path();
        }
        self.retire(reason);
    }
}

pub fn cannot_share(errno: Errno) -> Failure {
    Failure::new(Step::Memfd, errno.raw_os_error()).because(Reason::Shared)
}
