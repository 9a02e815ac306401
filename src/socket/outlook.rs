//! What a process's connections have lately done, as a forecast for the next.
//!
//! A lane can serve only what follows the first exchanges. If recent connections went on long after
//! those, the next asks for a lane at once. If they became busy only to end, it waits for longer.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rsrust_status::Role;

/// Work is one for each call, and one for each of this many bytes.
const BYTES_PER_UNIT: u64 = 8 << 10;
/// Eight round trips, or 128 KiB.
pub const BUSY: u32 = 16;
/// The exchanges that pass before a lane on a link is in use.
const FIRST_TURNS: u64 = 2;
/// This much work after those repays a lane in shared memory, and this much one on RDMA.
const WORTH_SHM: u32 = 17;
const WORTH_RDMA: u32 = 28;
/// No forecast is for more, and no connection waits for more before it tries.
const MOST: u64 = 1024;
/// After this many connections have tried in vain, the peers are taken to be plain.
const FUTILE: u32 = 16;

#[inline]
pub fn work_of(bytes: u64) -> u64 {
    bytes / BYTES_PER_UNIT
}

/// What a connection has done, by any path.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// The sends and the receives that have moved bytes.
    transfers: [u32; 2],
    bytes: u64,
}

impl Tally {
    #[inline(always)]
    pub fn count(&mut self, is_receive: bool, bytes: usize) {
        let transfers = &mut self.transfers[usize::from(is_receive)];
        *transfers = transfers.wrapping_add((bytes > 0).into());
        self.bytes += bytes as u64;
    }
}

/// When a connection tries for a lane.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Plan {
    /// The work after which it does.
    pub start: u32,
    /// Until it is busy, these say what it may try.
    pub may_make_contact: bool,
    pub is_worth_rdma: bool,
}

impl Plan {
    pub const USUAL: Self = Self { start: BUSY, may_make_contact: true, is_worth_rdma: true };
    pub const AT_ONCE: Self = Self { start: 0, ..Self::USUAL };
    const EARLY: u32 = 2;
}

#[derive(Default)]
pub struct Outlook([Forecast; 2]);

/// Threads may lose each other's updates, which does no harm.
#[derive(Default)]
struct Forecast {
    /// Running means of a connection's work, and of the part after its first exchanges.
    work: AtomicU32,
    later_work: AtomicU32,
    /// Connections since the last that had a lane, from the first that tried in vain.
    without_lane: AtomicU32,
}

impl Outlook {
    #[inline]
    pub fn note_end(&self, role: Role, tally: Tally, has_tried: bool, had_lane: bool) {
        let [sends, receives] = tally.transfers.map(u64::from);
        let (turns, bulk) = (sends.min(receives), work_of(tally.bytes));
        let later = (2 * turns + bulk).min(MOST) * turns.saturating_sub(FIRST_TURNS) / turns.max(1);
        let forecast = self.of(role);
        for (mean, value) in
            [(&forecast.work, sends + receives + bulk), (&forecast.later_work, later)]
        {
            let old = mean.load(Relaxed);
            set(mean, (3 * old + value.min(MOST) as u32 + 2) / 4);
        }
        let without = forecast.without_lane.load(Relaxed);
        let counts = has_tried || without >= FUTILE;
        set(
            &forecast.without_lane,
            if had_lane { 0 } else { without.saturating_add(counts.into()) },
        );
    }

    #[inline]
    pub fn plan(&self, role: Role, has_links: bool) -> Plan {
        let Forecast { work, later_work, without_lane } = self.of(role);
        let [work, later, without] = [work, later_work, without_lane].map(|it| it.load(Relaxed));
        // Clients try again now and then, and servers in runs that are sure to meet one of those.
        let is_trial = if role == Role::Client {
            without.is_multiple_of(FUTILE)
        } else {
            (without / FUTILE).is_multiple_of(FUTILE)
        };
        let has_hope = without < FUTILE || is_trial;
        if later >= WORTH_SHM && (has_hope || has_links) {
            let may_make_contact = has_hope && !has_links;
            Plan {
                start: Plan::EARLY,
                may_make_contact,
                is_worth_rdma: later >= WORTH_RDMA && has_hope,
            }
        } else {
            Plan { start: (2 * work).clamp(BUSY, MOST as u32), ..Plan::USUAL }
        }
    }

    #[inline]
    fn of(&self, role: Role) -> &Forecast {
        &self.0[usize::from(role == Role::Server)]
    }
}

/// Spares the cache line if nothing has changed.
#[inline]
fn set(word: &AtomicU32, value: u32) {
    if word.load(Relaxed) != value {
        word.store(value, Relaxed);
    }
}
