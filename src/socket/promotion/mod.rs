//! Decides when a connection should have a lane, and drives its set-up from the program's calls.

mod bulk;
mod require;

use rsrust_lanes::timers::PROMPT_SWITCH_CHECK;
use rsrust_lanes::{Attempt, Candidate, Outcome, Password, Route, Setup, unmapped};
use rsrust_os::Os;
use rsrust_os::time::Nanos;
use rsrust_settings::{Mode, Settings};
use rsrust_status::{Failure, Reason, Step};

use crate::common::{Lead, Standing};
use crate::options::{NEEDS_KERNEL, needs_kernel};
use crate::outlook::Plan;
use crate::schedule::Schedule;
use crate::stream::{Stream, cannot_share};

/// A program that is handed a connection may exchange this much before it gives it to a child in a
/// sandbox, as sshd does, where unread lane bytes could not be relayed.
const GREETINGS: u64 = 1 << 10;
/// In place of an attempt's number. It takes an offer that is waiting, and asks for no work.
const LAST_LOOK: u32 = 0;
const ENDED: Failure = Failure::new(Step::Connect, libc::ENOTCONN).because(Reason::PeerClosed);
const IN_USE: Failure = Failure::new(Step::Connect, libc::EBUSY).because(Reason::Shared);

pub struct Promotion<O: Os> {
    schedule: Schedule,
    /// Boxed, like the rest of what only a busy connection needs.
    setup: Option<Box<Setup<O>>>,
    /// Time that sends have spent letting the reader catch up.
    waited: Nanos,
    /// The peer has answered over RDMA, and asked for proof.
    has_met_peer: bool,
    /// The service thread's handshake has our password, and counts as a guess.
    has_counted_guess: bool,
    loan_check: bool,
}

impl<O: Os> Promotion<O> {
    pub fn new(settings: &Settings, plan: Plan, work: u64) -> Self {
        Self {
            schedule: Schedule::new(settings, plan, work),
            setup: None,
            waited: 0,
            has_met_peer: false,
            has_counted_guess: false,
            loan_check: false,
        }
    }

    pub fn follow(&mut self, plan: Plan) {
        self.schedule.follow(plan);
    }

    pub fn has_tried(&self) -> bool {
        self.setup.is_some()
    }
}

pub struct Promoter<'a, O: Os> {
    pub(crate) stream: &'a mut Stream<O>,
    pub(crate) own: &'a mut Promotion<O>,
}

impl<O: Os> Promoter<'_, O> {
    #[inline]
    pub fn may_get_lane(&self) -> bool {
        let state = self.stream.state();
        state.role().is_some() && self.stream.pinned().is_none() && !state.is_read_shut()
    }

    #[inline]
    pub fn note_traffic(&mut self, bytes: usize) {
        self.own.schedule.note_traffic(bytes);
    }

    /// Counts one of the program's calls.
    #[inline]
    pub fn promote_if_due(&mut self) {
        if self.stream.state().has_lane() {
            return;
        } else if !self.may_get_lane() {
            return self.cancel();
        }
        if let Some((reason, lived, ended)) = self.stream.take_ending() {
            self.own.schedule.lane_ended(reason, lived, ended);
        }
        if let Some(now) = self.own.schedule.is_due::<O>() {
            self.attempt(now);
        }
    }

    #[cold]
    fn attempt(&mut self, now: Nanos) {
        O::on_spare_stack(|| {
            let (Some(mode), Some(role)) = (self.mode(), self.stream.state().role()) else {
                return;
            };
            let (schedule, context) = (&mut self.own.schedule, &self.stream.context);
            if mode.is_eager() {
                schedule.follow(Plan::AT_ONCE);
            }
            if !schedule.is_busy() {
                return schedule.wait_until_busy();
            } else if context.is_changing() {
                return;
            } else if mode == Mode::Observe {
                return self.observe();
            } else if self.is_switched_off(now) {
                return;
            }
            let context = &self.stream.context;
            let count = self.own.schedule.note_attempt(now, role, mode.is_eager());
            if count == 2 && self.stream.failure().is_none() && !self.stream.state().has_had_lane()
            {
                self.stream.report.on_tcp(Reason::Connecting);
            }
            // The options are checked again before a lane comes up, and to ask on a link costs less.
            let first_dear_attempt = if context.resources().has_links() { 3 } else { 1 };
            if O::is_short_of_memory() {
                self.fail(Failure::new(Step::Map, libc::ENOMEM));
            } else if self.stream.common.is_adopted && self.tcp_traffic() < GREETINGS {
            } else if let Standing::Lent(_) = self.stream.common.standing {
                self.own.loan_check = context.is_active() && context.may_search(now);
            } else if !context.is_active() {
                self.own.schedule.set_back(now);
            } else if self.stream.shared.as_ref().is_some_and(|shared| shared.has_other_users()) {
                self.cancel();
                self.fail(IN_USE);
            } else if count == first_dear_attempt && needs_kernel::<O>(self.stream.fd()) {
                self.cancel();
                self.fail(NEEDS_KERNEL);
            } else {
                // The service thread may find a call under way whenever it has a lane ready.
                if self.is_in_background() {
                    self.stream.count_relatives_bytes();
                }
                self.step(now, count);
            }
        })
    }

    /// If so, it stays on TCP for now.
    fn is_switched_off(&mut self, now: Nanos) -> bool {
        // A handshake that is cut short counts as a guess at both ends, so one under way goes on.
        let has_call = self.own.setup.as_ref().is_some_and(|setup| setup.has_call());
        let is_off = !has_call && self.stream.is_switched_off(now, PROMPT_SWITCH_CHECK);
        if is_off {
            if !self.is_in_background() {
                self.cancel();
            }
            self.stream.report.on_tcp(Reason::SwitchedOff);
            self.own.schedule.put_off(now + PROMPT_SWITCH_CHECK);
        }
        is_off
    }

    /// Keeps a busy connection on TCP, with the reason that it would have had otherwise, if any.
    fn observe(&mut self) {
        let (state, context) = (self.stream.state(), &self.stream.context);
        let setup = self.own.setup.as_mut();
        let Some(reach) = setup.and_then(|it| it.survey(state, context.resources())) else {
            return;
        };
        let failure = if needs_kernel::<O>(state.fd()) { Some(NEEDS_KERNEL) } else { reach.err() };
        let is_lent = matches!(self.stream.common.standing, Standing::Lent(_));
        if let Some(failure) = failure {
            self.stream.note_failure(failure);
            self.stream.pin(failure.reason);
        } else if !is_lent
            && state.check_counts::<O>().contains(&Some(false))
            && !self.stream.common.was_shared
        {
            self.stream.pin(Reason::UnseenIo);
        } else {
            context.begin_observing();
            self.stream.pin(Reason::Observed);
        }
    }

    fn step(&mut self, now: Nanos, count: u32) {
        let Some(setup) = &mut self.own.setup else { return };
        let is_first_round = self.own.schedule.is_first_round();
        let (socket, has_met_peer) = (self.stream.id, self.own.has_met_peer);
        let (is_shared, plan) = (self.stream.shared.is_some(), self.own.schedule.plan());
        let attempt = Attempt {
            socket,
            now,
            count,
            is_first_round,
            has_met_peer,
            is_shared,
            may_make_contact: plan.may_make_contact,
            is_worth_rdma: plan.is_worth_rdma && count != LAST_LOOK,
        };
        let Stream { common, context, .. } = &mut *self.stream;
        match setup.step(attempt, &mut common.stream, context.resources()) {
            Outcome::Pending(doubt) => doubt.into_iter().for_each(|it| self.note_failure(it)),
            Outcome::Ready(candidate) => self.install(candidate),
            Outcome::Failed(failure) => self.fail(failure),
            Outcome::Impossible(failure) => {
                self.stream.note_failure(failure);
                self.stream.pin(failure.reason);
            }
        }
    }

    /// `None` while the socket is not connected, or if a rule keeps it on TCP.
    fn mode(&mut self) -> Option<Mode> {
        if self.own.setup.is_none() {
            let (role, (local, peer)) =
                (self.stream.state().role()?, O::addresses(self.stream.fd()).ok()?);
            let (local, peer) = (unmapped(local), unmapped(peer));
            let policy = self.stream.context.settings().policy(role, local, peer);
            self.own.setup = Some(Box::new(Setup::new(Route { role, local, peer, policy })));
        }
        let mode = self.own.setup.as_ref()?.route().policy.mode;
        if mode == Mode::Off {
            self.stream.pin(Reason::Rule);
        }
        Some(mode).filter(|mode| *mode != Mode::Off)
    }

    pub fn is_eager(&self) -> bool {
        self.own.setup.as_ref().is_some_and(|setup| setup.route().policy.mode.is_eager())
    }

    /// Whether an attempt has found the socket lent, so that it is time to look at the loan.
    #[inline]
    pub fn take_loan_check(&mut self) -> bool {
        std::mem::take(&mut self.own.loan_check)
    }

    /// The look at the loan took this long.
    pub fn note_loan_check(&mut self, span: Nanos) {
        self.stream.context.note_search(span);
        if matches!(self.stream.common.standing, Standing::Lent(_)) {
            self.stream.report.on_tcp(Reason::Exec);
            self.own.schedule.wait_for_borrowers(O::now());
        } else {
            self.own.schedule.start_over();
        }
    }

    /// The socket's options have changed, and may no longer keep it on TCP.
    pub fn recheck(&mut self) {
        if self.is_kept_by_options() {
            self.own.schedule.start_over();
        }
    }

    fn is_kept_by_options(&self) -> bool {
        self.stream.failure().is_some_and(|failure| failure.step == Step::CheckOptions)
    }

    /// The route was a stand-in's.
    pub fn forget_route(&mut self) {
        self.cancel();
        self.own.setup = None;
    }

    /// The last check before a lane comes up: only a socket that is wholly seen may have one.
    fn is_eligible(&mut self) -> bool {
        self.stream.count_relatives_bytes();
        if self.stream.state().has_stray_byte() {
            self.stream.pin(Reason::Shared);
        }
        let matches = self.stream.state().check_counts::<O>();
        self.stream.common.unchecked = matches.map(|known| known.is_none());
        self.stream.common.unchecked[0] |= !self.stream.is_read_through_hooks();
        if needs_kernel::<O>(self.stream.fd()) {
            self.stream.note_failure(NEEDS_KERNEL);
            return false;
        } else if O::poll_now(self.stream.fd(), 0) & libc::POLLHUP != 0 {
            // A new connection may have its addresses by now, and be the one that has answered.
            self.stream.note_failure(ENDED);
            return false;
        } else if matches.contains(&Some(false)) {
            self.stream.pin(Reason::UnseenIo);
        }
        let is_free = self.stream.common.standing == Standing::Eligible;
        is_free && self.may_get_lane() && !self.stream.state().has_lane()
    }

    fn install(&mut self, mut candidate: Candidate<O>) {
        // A child of vfork could not hand on a lane that was not shared before it began.
        let escapes_vfork = self.stream.context.is_vforking() && self.stream.shared.is_none();
        // If we were killed, a relative that is asleep would never learn what the lane had lost.
        let strands_relative = candidate.is_private() && self.stream.has_sleeping_relative();
        if escapes_vfork || strands_relative || !self.stream.may_own_lane() {
            return self.fail(IN_USE);
        } else if !self.is_eligible() {
            return self.own.schedule.set_back(O::now());
        }
        let is_stored = match self.stream.deposit_lane(|| candidate.file_for_relatives()) {
            Ok(is_stored) => is_stored,
            Err(errno) => return self.fail(cannot_share(errno)),
        };
        let is_up = candidate.take_lane().is_some_and(|lane| self.stream.install(lane, is_stored));
        self.stream.common.sending.lead = Lead {
            lane_came: O::now(),
            sent_before: self.stream.state().tcp_sent(),
            patience: self.own.setup.as_ref().map_or(0, |setup| setup.patience(true)),
            hold_ends: None,
        };
        if is_up && let Err(failure) = candidate.offer() {
            self.stream.retire(failure.reason);
            self.fail(failure);
        }
        // A lane that was only dropped would look to its peer like a broken link, or a failed guess.
        if self.stream.is_switched_off(O::now(), 0) {
            self.stream.retire(Reason::SwitchedOff);
        }
    }

    /// Records why there is no lane, and tries again later.
    fn fail(&mut self, failure: Failure) {
        self.note_failure(failure);
        self.own.schedule.set_back(O::now());
    }

    /// A peer that had closed when we first missed it may well have the library.
    fn note_failure(&mut self, failure: Failure) {
        let Some(setup) = &self.own.setup else { return self.stream.note_failure(failure) };
        let (state, earlier) = (self.stream.state(), self.stream.failure());
        let is_absent = matches!(failure.reason, Reason::PlainPeer | Reason::PeerLeft)
            || failure.step == Step::CheckOwner;
        let has_closed = is_absent
            && match earlier {
                Some(earlier) => earlier.reason == Reason::PeerClosed,
                None => !state.has_had_lane() && setup.has_peer_closed(state),
            };
        let closed = Failure::new(failure.step, libc::EPIPE).because(Reason::PeerClosed);
        self.stream.note_failure(if has_closed { closed } else { setup.explain(failure) });
    }

    /// Whether the service thread is at work on a lane for the socket.
    #[inline]
    pub fn is_in_background(&self) -> bool {
        self.own.setup.as_ref().is_some_and(|setup| setup.is_in_background())
    }

    /// The service thread has found the peer. Returns the password, if we have it.
    pub fn meet_peer(&mut self) -> Option<Password> {
        self.is_in_background().then_some(())?;
        self.own.has_met_peer = true;
        let (settings, state) = (self.stream.context.settings(), &mut self.stream.common.stream);
        let (fd, role) = (state.fd(), state.role()?);
        state.collect_looped::<O>();
        let password = state.identity().password::<O>(fd, role, settings).ok()?;
        if !std::mem::replace(&mut self.own.has_counted_guess, true) {
            state.identity().count_guess();
        }
        Some(password)
    }

    /// The service thread's work is done.
    pub fn conclude(&mut self, outcome: Result<Candidate<O>, Failure>) {
        if let Some(setup) = self.own.setup.as_mut().filter(|setup| setup.is_in_background()) {
            setup.finish();
            let was_guess = matches!(outcome, Err(Failure { step: Step::Authenticate, .. }));
            if std::mem::take(&mut self.own.has_counted_guess) && !was_guess {
                self.stream.common.stream.identity().excuse_guess();
            }
            match outcome {
                Ok(candidate) => {
                    self.cancel();
                    self.install(candidate);
                }
                Err(failure) => self.fail(failure),
            }
        }
    }

    #[inline]
    pub fn cancel(&mut self) {
        let context = &self.stream.context;
        // A child of vfork has its own copy of a listener, and may lack the service thread's doorbell.
        if let Some(setup) = &mut self.own.setup
            && !((setup.is_listening() || setup.is_in_background()) && context.in_borrowed_memory())
        {
            O::on_spare_stack(|| setup.cancel(self.stream.id, context.resources()));
            self.own.has_counted_guess = false;
        }
    }

    /// Gives up a listener's descriptor, but first takes an offer that is waiting there.
    pub fn postpone(&mut self) {
        if self.own.setup.as_ref().is_some_and(|setup| setup.is_listening()) {
            self.step(O::now(), LAST_LOOK);
            self.cancel();
        }
    }

    /// As [`Self::postpone`], until the next call. If it waited its turn, a process that keeps
    /// forking would seldom be listening when the server dials.
    pub fn interrupt(&mut self) {
        if self.own.setup.as_ref().is_some_and(|setup| setup.is_listening()) {
            self.postpone();
            self.own.schedule.hurry();
        }
    }
}
