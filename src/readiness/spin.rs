//! Spins briefly before a sleep, and learns when not to.
//!
//! Spinning pays only while the peer runs on another core. On a shared core we yield, so that
//! threads which outnumber the cores take turns, and need not wake each other. When neither helps,
//! each thread backs off until it almost always sleeps at once.

use std::cell::Cell;
use std::marker::PhantomData;

use rsrust_os::Os;
use rsrust_os::time::{MICROSECOND, MILLISECOND, Nanos};

/// The time between yields, and between looks at the kernel.
const SLICE: Nanos = 2 * MICROSECOND;
/// A yield this long ran someone else.
const SWITCHED: Nanos = 3 * MICROSECOND / 2;
/// About the CPU time that it takes to sleep and be woken. A yield that ran someone else counts as this
/// much spinning too.
pub const SLEEP_COST: Nanos = 5 * MICROSECOND;
/// After a yield this long, the kernel may have news.
const STALE: Nanos = 25 * MICROSECOND;
/// A yield this long may have gone to a thread that does not yield in turn.
const WASTED: Nanos = MILLISECOND;
/// Long yields are paid for with credit, which shorter ones earn: twice their length, and a little
/// more. So those of a hypervisor, or of a neighbour with a large batch, are put down to chance.
const FIRST_CREDIT: Nanos = 8 * MILLISECOND;
const MOST_CREDIT: Nanos = 32 * MILLISECOND;
const EARNING: Nanos = 32 * MICROSECOND;
/// With this much credit, a yield of any length is forgiven.
const FORGIVING: Nanos = 4 * MILLISECOND;
/// A thread that cannot pay does not yield for up to this long, and longer if it happens again.
const FIRST_PENALTY: Nanos = 1 << 28;
const LONGEST_PENALTY: Nanos = 1 << 33;
/// A long yield paid off if a call followed, without a wait, for each such part of it.
const CALL_WORTH: Nanos = MICROSECOND / 2;
const MAX_SKIPS: u32 = 256;
/// After a wait this long, a spin is unlikely to see the end of the next.
const IDLE: Nanos = 5 * MILLISECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    Again,
    /// Again, and look at the kernel too.
    LookAround,
    Stop,
}

/// What one thread has learnt.
#[derive(Clone, Copy)]
pub struct Habit {
    /// Waits that will sleep at once, and how many the next failure adds.
    skips: u32,
    backoff: u32,
    /// Its latest sleep was long, or it has had none.
    is_idle: bool,
    shares_core: bool,
    credit: Nanos,
    unjudged: Option<LongYield>,
    no_yield_until: Nanos,
    penalty: Nanos,
}

#[derive(Clone, Copy)]
struct LongYield {
    began: Nanos,
    ended: Nanos,
    /// The thread's count of calls at the time.
    calls: u32,
}

impl Habit {
    pub const NEW: Self = Self {
        skips: 0,
        backoff: 0,
        is_idle: true,
        shares_core: false,
        credit: FIRST_CREDIT,
        unjudged: None,
        no_yield_until: 0,
        penalty: 0,
    };

    /// A peer on the same core needs a long turn to fill a ring with small messages.
    fn judge(&mut self, LongYield { began, ended, calls }: LongYield, calls_now: u32) {
        if Nanos::from(calls_now.wrapping_sub(calls)) * CALL_WORTH < ended - began {
            let repeated = began < self.no_yield_until + self.penalty;
            self.penalty =
                if repeated { LONGEST_PENALTY.min(2 * self.penalty) } else { FIRST_PENALTY };
            // Among threads that do not yield, every yield is long. So all on the host try again at once.
            self.no_yield_until = (ended + 1).next_multiple_of(self.penalty);
            self.credit = FIRST_CREDIT;
        }
    }
}

/// One wait. Dropping it before [`Turn::Stop`] counts as a success.
pub struct Spinner<'a, O: Os> {
    habit: &'a Cell<Habit>,
    spin: Option<Spin>,
    stopped_at: Option<Nanos>,
    os: PhantomData<O>,
}

struct Spin {
    calls: u32,
    ends: Nanos,
    slice_ends: Nanos,
    habit: Habit,
}

impl<'a, O: Os> Spinner<'a, O> {
    #[inline]
    pub fn new(habit: &'a Cell<Habit>) -> Self {
        Self { habit, spin: None, stopped_at: None, os: PhantomData }
    }

    /// `limit` gets the time, and gives the longest that the whole wait may spin.
    #[inline]
    pub fn turn(&mut self, limit: impl FnOnce(Nanos) -> Nanos) -> Turn {
        if self.stopped_at.is_some() || O::signal_is_deferred() {
            return Turn::Stop;
        }
        let now = O::now();
        if self.spin.is_none() {
            self.spin = Spin::begin(self.habit, now, limit, O::hook_calls());
        }
        let turn = self.spin.as_mut().map_or(Turn::Stop, |spin| spin.turn::<O>(now));
        self.stopped_at = (turn == Turn::Stop).then_some(now);
        turn
    }
}

impl<O: Os> Drop for Spinner<'_, O> {
    #[inline]
    fn drop(&mut self) {
        if let Some(Spin { mut habit, .. }) = self.spin {
            if self.stopped_at.is_some() {
                habit.skips = habit.backoff;
                habit.backoff = (2 * habit.backoff + 1).min(MAX_SKIPS);
            } else {
                habit.backoff /= 2;
            }
            self.habit.set(habit);
        }
        if let Some(time) = self.stopped_at {
            self.habit.set(Habit { is_idle: O::now() > time + IDLE, ..self.habit.get() });
        }
    }
}

impl Spin {
    fn begin(
        own: &Cell<Habit>,
        now: Nanos,
        limit: impl FnOnce(Nanos) -> Nanos,
        calls: u32,
    ) -> Option<Self> {
        let mut habit = own.get();
        if let Some(long_yield) = habit.unjudged.take() {
            habit.judge(long_yield, calls);
        }
        if habit.is_idle || habit.skips > 0 {
            own.set(Habit { skips: habit.skips.saturating_sub(1), ..habit });
            return None;
        }
        let slice_ends = if habit.shares_core { now } else { now + SLICE };
        Some(Self { calls, ends: now + limit(now), slice_ends, habit })
    }

    #[inline]
    fn turn<O: Os>(&mut self, now: Nanos) -> Turn {
        if now >= self.ends {
            return Turn::Stop;
        } else if now < self.slice_ends {
            O::relax();
            return Turn::Again;
        }
        if now < self.habit.no_yield_until {
            (self.habit.shares_core, self.slice_ends) = (false, now + SLICE);
            return Turn::LookAround;
        }
        O::yield_now();
        let (after, habit) = (O::now(), &mut self.habit);
        let away = after - now;
        habit.shares_core = away >= SWITCHED;
        self.slice_ends = if habit.shares_core { after } else { after + SLICE };
        if away < WASTED {
            self.ends += away.saturating_sub(SLEEP_COST);
            habit.credit = MOST_CREDIT.min(habit.credit + 2 * away + EARNING);
        } else {
            if habit.credit < away.min(FORGIVING) {
                habit.unjudged = Some(LongYield { began: now, ended: after, calls: self.calls });
            }
            habit.credit = habit.credit.saturating_sub(away);
        }
        if habit.shares_core && away < STALE { Turn::Again } else { Turn::LookAround }
    }
}
