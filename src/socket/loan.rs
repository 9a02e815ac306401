//! A socket that other programs may have inherited. It stays on TCP until they have let go.

use rsrust_os::Os;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Loan {
    /// The least id that a borrower can have.
    first: i32,
    /// Borrowers that are being started, and may not exist yet.
    starting: u32,
}

impl Loan {
    pub fn new(first: i32) -> Self {
        Self { first, starting: 0 }
    }

    /// A borrower may be older than those so far, as when a relative calls exec.
    pub fn extend_to(&mut self, id: i32) {
        // Ids wrap round, far beyond what a process forks between two looks.
        const NEARBY: i32 = 1 << 14;
        if (1..NEARBY).contains(&(self.first - id)) || id - self.first > NEARBY {
            self.first = id;
        }
    }

    pub fn note_starting(&mut self, starting: bool) {
        self.starting = self.starting.saturating_add_signed(if starting { 1 } else { -1 });
    }

    /// Whether no process can hold the socket but those that `is_known` vouches for.
    pub fn is_repaid<O: Os>(&self, inode: u64, is_known: impl Fn(i32) -> bool) -> bool {
        let Some(latest) = O::latest_process().filter(|_| self.starting == 0) else { return false };
        let is_recent = |id| match latest >= self.first - 1 {
            true => (self.first..=latest).contains(&id),
            false => id >= self.first || id <= latest,
        };
        !O::any_may_hold(inode, &|id| is_recent(id) && !is_known(id))
    }
}
