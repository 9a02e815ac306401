//! How much work a process's connections have lately done, as a forecast for the next.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use rsrust_status::Role;

/// A connection that does this much work repays a lane on a link that exists.
const LONG: u64 = 20;
const FULL: u8 = 4;

/// For each role, a score that long connections raise and brief ones lower.
#[derive(Default)]
pub struct Outlook([AtomicU8; 2]);

impl Outlook {
    #[inline]
    pub fn note_end(&self, role: Role, work: u64) {
        let (score, old) = (self.of(role), self.of(role).load(Relaxed));
        let new = if work >= LONG { (old + 1).min(FULL) } else { old / 2 };
        if new != old {
            score.store(new, Relaxed);
        }
    }

    #[inline]
    pub fn expects_long(&self, role: Role) -> bool {
        self.of(role).load(Relaxed) >= FULL / 2
    }

    #[inline]
    fn of(&self, role: Role) -> &AtomicU8 {
        &self.0[usize::from(role == Role::Server)]
    }
}
