//! When to try for a lane. Short connections never pay, and plain peers cost less and less.

use rsrust_lanes::timers::{
    ATTEMPT_GAP, FIRST_PAUSE, LONGEST_PAUSE, LONGEST_PAUSE_AFTER_BREAK, LONGEST_PAUSE_AFTER_LANE,
    STEADY_LIFE,
};
use rsrust_os::Os;
use rsrust_os::time::{Nanos, SECOND};
use rsrust_settings::{Mode, Settings};
use rsrust_status::Reason;

/// Work is one for each call, and one for each of this many bytes.
const BYTES_PER_UNIT: usize = 8 << 10;
/// Eight round trips, or 128 KiB.
const BUSY: u64 = 16;
/// The same for a connection that is expected to be long.
pub const EARLY: u64 = 2;
/// Attempts come after ever more work, up to this much.
const LONGEST_STEP: u64 = 4096;
/// An eager connection tries at each of its first calls.
const EAGER_ATTEMPTS: u32 = 64;
/// Relatives may each use a socket as they sort out whose it is. Only more lanes than this that end
/// young, here or at the peer, are a sign that the next one will.
const FREE_HAND_OVERS: u32 = 2;
const MOST_DOUBLINGS: u32 = 6;

pub struct Schedule {
    work: u64,
    /// The work at which it counts as busy.
    busy_at: u64,
    /// All of its work on TCP.
    pub total: u64,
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
pub fn first_attempt(settings: &Settings) -> u64 {
    if settings.has_rules() || settings.mode != Mode::Auto { 0 } else { BUSY }
}

#[inline]
pub fn work_of(bytes: usize) -> u64 {
    (bytes / BYTES_PER_UNIT) as u64
}

impl Schedule {
    pub fn new(settings: &Settings, work: u64) -> Self {
        Self {
            work,
            busy_at: BUSY,
            total: work,
            next_work: first_attempt(settings),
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
        self.work += work_of(bytes);
        self.total += work_of(bytes);
    }

    /// Counts a call. Returns the time if an attempt is due.
    #[inline]
    pub fn is_due<O: Os>(&mut self) -> Option<Nanos> {
        self.work += 1;
        self.total += 1;
        if self.attempts == 0 && self.work < self.next_work {
            return None;
        }
        let now = O::now();
        (now >= self.paused_until && (self.work >= self.next_work || now >= self.next_time))
            .then_some(now)
    }

    pub fn is_busy(&self) -> bool {
        self.work >= self.busy_at
    }

    pub fn is_first_round(&self) -> bool {
        self.setbacks <= 1
    }

    pub fn wait_until_busy(&mut self) {
        self.next_work = self.busy_at;
    }

    pub fn start_early(&mut self) {
        (self.busy_at, self.next_work) = (EARLY, self.next_work.min(EARLY));
    }

    /// Returns the number of attempts since the last pause, with this one.
    pub fn note_attempt(&mut self, now: Nanos, eager: bool) -> u32 {
        self.attempts = self.attempts.saturating_add(1);
        let step = if eager && self.attempts < EAGER_ATTEMPTS {
            0
        } else {
            u64::from(self.attempts).pow(2) / 4
        };
        self.next_work = self.work + 1 + step.min(LONGEST_STEP);
        self.next_time = now + ATTEMPT_GAP;
        self.attempts
    }

    pub fn set_back(&mut self, now: Nanos) {
        self.paused_until =
            now + (FIRST_PAUSE << (2 * self.setbacks.min(8))).min(self.longest_pause);
        self.setbacks = self.setbacks.saturating_add(1);
        (self.attempts, self.work, self.next_work) = (0, BUSY, BUSY);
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
        self.busy_at = BUSY;
        if lived > SECOND {
            (self.setbacks, self.hand_overs) = (0, 0);
        }
        if lived > STEADY_LIFE {
            self.breaks = 0;
        }
        self.longest_pause = match reason {
            Reason::LinkFailed => LONGEST_PAUSE_AFTER_BREAK,
            _ => self.longest_pause.min(LONGEST_PAUSE_AFTER_LANE),
        };
        if matches!(reason, Reason::Shared | Reason::PeerLeft) && self.hand_overs < FREE_HAND_OVERS
        {
            // The peer may have left in order to close, so the connection must first be busy again.
            self.hand_overs += 1;
            (self.attempts, self.work, self.next_work) = (0, 0, BUSY);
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
        if reason == Reason::Idle {
            self.work = 0;
        }
    }
}
