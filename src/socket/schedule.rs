//! When to try for a lane. Short connections never pay, and plain peers cost less and less.

use rsrust_lanes::timers::{
    ATTEMPT_GAP, FIRST_LOAN_PAUSE, FIRST_PAUSE, LONGEST_PAUSE, LONGEST_PAUSE_AFTER_BREAK,
    LONGEST_PAUSE_AFTER_LANE, STEADY_LIFE,
};
use rsrust_os::Os;
use rsrust_os::time::{Nanos, SECOND};
use rsrust_settings::Settings;
use rsrust_status::{Reason, Role};

use crate::outlook::{BUSY, Plan, work_of};

/// An eager connection tries at each of its first calls, and only then begins to thin out.
const EAGER_ATTEMPTS: u32 = 64;
/// Relatives may each use a socket as they sort out whose it is. Only more lanes than this that end
/// young, here or at the peer, are a sign that the next one will.
const FREE_HAND_OVERS: u32 = 2;
const MOST_DOUBLINGS: u32 = 6;

pub struct Schedule {
    work: u64,
    plan: Plan,
    next_work: u64,
    next_time: Nanos,
    paused_until: Nanos,
    longest_pause: Nanos,
    attempts: u32,
    setbacks: u32,
    hand_overs: u32,
    /// Of lanes that were not steady, in a row.
    breaks: u32,
}

/// The work after which it comes. Where rules or the mode may say otherwise, the first call finds out.
#[inline]
pub fn first_attempt(settings: &Settings, plan: Plan) -> u32 {
    if settings.has_rules() || settings.mode.is_eager() { 0 } else { plan.start }
}

/// Attempts come after ever more work. In the long run that doubles with every so many of them, until
/// only [`ATTEMPT_GAP`] is left. A client's only polls, but a server's makes a socket, which slows TCP's
/// bulk for a while.
fn attempts_per_doubling(role: Role) -> u32 {
    match role {
        Role::Client => 8,
        Role::Server => 2,
    }
}

impl Schedule {
    pub fn new(settings: &Settings, plan: Plan, work: u64) -> Self {
        Self {
            work,
            plan,
            next_work: first_attempt(settings, plan).into(),
            next_time: 0,
            paused_until: 0,
            longest_pause: LONGEST_PAUSE,
            attempts: 0,
            setbacks: 0,
            hand_overs: 0,
            breaks: 0,
        }
    }

    #[inline]
    pub fn note_traffic(&mut self, bytes: usize) {
        self.work += work_of(bytes as u64);
    }

    /// Counts a call. Returns the time if an attempt is due.
    #[inline]
    pub fn is_due<O: Os>(&mut self) -> Option<Nanos> {
        self.work += 1;
        if self.attempts == 0 && self.work < self.next_work {
            return None;
        }
        let now = O::now();
        (now >= self.paused_until && (self.work >= self.next_work || now >= self.next_time))
            .then_some(now)
    }

    pub fn is_busy(&self) -> bool {
        self.work >= self.plan.start.into()
    }

    pub fn is_first_round(&self) -> bool {
        self.setbacks <= 1
    }

    pub fn wait_until_busy(&mut self) {
        self.next_work = self.plan.start.into();
    }

    pub fn follow(&mut self, plan: Plan) {
        (self.plan, self.next_work) = (plan, self.next_work.min(plan.start.into()));
    }

    pub fn plan(&self) -> Plan {
        self.plan
    }

    /// Returns the number of attempts since the last pause, with this one.
    pub fn note_attempt(&mut self, now: Nanos, role: Role, eager: bool) -> u32 {
        let is_early = !self.plan.may_make_contact || !self.plan.is_worth_rdma;
        if is_early && self.work >= BUSY.into() {
            (self.plan, self.attempts) = (Plan::USUAL, 0);
        }
        self.attempts = self.attempts.saturating_add(1);
        let thinned = self.attempts.saturating_sub(if eager { EAGER_ATTEMPTS } else { 0 });
        let doubled = 1 << (thinned / attempts_per_doubling(role)).min(u32::BITS);
        self.next_work = self.work + doubled.max(1 + u64::from(thinned).pow(2) / 4);
        if is_early && self.work < BUSY.into() {
            self.next_work = self.next_work.min(BUSY.into());
        }
        self.next_time = now + ATTEMPT_GAP;
        self.attempts
    }

    fn pause_from(&self, first: Nanos) -> Nanos {
        (first << (2 * self.setbacks.min(8))).min(self.longest_pause)
    }

    pub fn set_back(&mut self, now: Nanos) {
        self.paused_until = now + self.pause_from(FIRST_PAUSE);
        self.setbacks = self.setbacks.saturating_add(1);
        (self.plan, self.attempts, self.work, self.next_work) =
            (Plan::USUAL, 0, BUSY.into(), BUSY.into());
    }

    /// The peer may have had a lane with the socket's earlier holder, and be waiting for the next.
    pub fn wait_for_borrowers(&mut self, now: Nanos) {
        let pause = self.pause_from(FIRST_LOAN_PAUSE).min(LONGEST_PAUSE_AFTER_LANE);
        self.set_back(now);
        self.paused_until = now + pause;
    }

    /// No attempt is made now, and the next that is counts as the first.
    pub fn put_off(&mut self, until: Nanos) {
        (self.paused_until, self.attempts, self.setbacks) = (until, 0, 0);
    }

    /// The next call makes an attempt, unless there is a pause.
    pub fn hurry(&mut self) {
        self.next_time = 0;
    }

    /// What stood in the way may be gone.
    pub fn start_over(&mut self) {
        (self.paused_until, self.setbacks) = (0, 0);
    }

    pub fn lane_ended(&mut self, reason: Reason, lived: Nanos, now: Nanos) {
        self.plan = Plan::USUAL;
        if lived > SECOND || reason == Reason::SwitchedOff {
            (self.setbacks, self.hand_overs) = (0, 0);
        }
        if lived > STEADY_LIFE {
            self.breaks = 0;
        }
        self.longest_pause = match reason {
            Reason::LinkFailed => LONGEST_PAUSE_AFTER_BREAK,
            _ => self.longest_pause.min(LONGEST_PAUSE_AFTER_LANE),
        };
        let is_hand_over =
            matches!(reason, Reason::Shared | Reason::PeerLeft | Reason::SwitchedOff);
        if is_hand_over && self.hand_overs < FREE_HAND_OVERS {
            // The peer may have left in order to close, so the connection must first be busy again.
            self.hand_overs += 1;
            (self.attempts, self.work, self.next_work) = (0, 0, BUSY.into());
            return;
        }
        self.set_back(now);
        if reason == Reason::LinkFailed {
            if let Some(doublings) = self.breaks.checked_sub(1) {
                self.paused_until =
                    now + (LONGEST_PAUSE_AFTER_BREAK << doublings.min(MOST_DOUBLINGS));
            }
            self.breaks = self.breaks.saturating_add(1);
        }
        if reason == Reason::NoGain {
            self.paused_until = now + LONGEST_PAUSE_AFTER_LANE;
        }
        if reason == Reason::Idle {
            self.work = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attempts_grow_with_the_logarithm_of_the_work() {
        let mut schedule = Schedule::new(&Settings::default(), Plan::USUAL, BUSY.into());
        while schedule.work < 1 << 30 {
            assert!(schedule.note_attempt(0, Role::Client, false) < 256);
            assert!(schedule.next_work - schedule.work <= 64 + schedule.work / 8);
            schedule.work = schedule.next_work;
        }
    }

    #[test]
    fn a_server_dials_seldom_in_bulk() {
        let mut schedule = Schedule::new(&Settings::default(), Plan::USUAL, BUSY.into());
        while schedule.work < work_of(4 << 30) {
            assert!(schedule.note_attempt(0, Role::Server, false) < 40);
            assert!(schedule.next_work - schedule.work <= schedule.work / 2);
            schedule.work = schedule.next_work;
        }
    }
}
