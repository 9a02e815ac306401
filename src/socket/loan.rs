//! A socket that other programs may hold too. It stays on TCP until they have let go.

use std::os::fd::RawFd;

use rsrust_os::Os;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Loan {
    /// The least id that a borrower can have. `None` for a socket that came from another program.
    first: Option<i32>,
    /// Borrowers that are being started, and may not exist yet.
    starting: u16,
    /// Changes with each new borrower, so that a search that began earlier cannot end the loan.
    serial: u16,
}

impl Loan {
    pub const FOREIGN: Self = Self { first: None, starting: 0, serial: 0 };

    pub fn new(first: i32) -> Self {
        Self { first: Some(first), starting: 0, serial: 0 }
    }

    /// It fits in 56 bits.
    pub fn to_word(self) -> u64 {
        (self.first.unwrap_or(0) as u64) << 32
            | u64::from(self.starting) << 16
            | u64::from(self.serial)
    }

    pub fn from_word(word: u64) -> Self {
        let first = Some((word >> 32 & 0xff_ffff) as i32).filter(|id| *id != 0);
        Self { first, starting: (word >> 16) as u16, serial: word as u16 }
    }

    pub fn is_foreign(&self) -> bool {
        self.first.is_none()
    }

    /// A borrower may be older than those so far, as when a relative calls exec.
    pub fn extend_to(&mut self, id: i32) {
        // Ids wrap round, far beyond what a process forks between two looks.
        const NEARBY: i32 = 1 << 14;
        let is_older =
            |first: &&mut i32| (1..NEARBY).contains(&(**first - id)) || id - **first > NEARBY;
        self.first.iter_mut().filter(is_older).for_each(|first| *first = id);
        self.serial = self.serial.wrapping_add(1);
    }

    pub fn note_starting(&mut self, starting: bool) {
        self.starting = self.starting.saturating_add_signed(if starting { 1 } else { -1 });
    }

    /// Whether no process can hold the socket but this one, and those that `is_known` vouches for.
    pub fn have_others_let_go<O: Os>(
        &self,
        fd: RawFd,
        is_known: impl Fn(i32) -> bool,
        is_sole_holder: impl FnOnce(&dyn Fn(i32) -> bool) -> bool,
    ) -> bool {
        let (Ok(inode), 0) = (O::inode(fd), self.starting) else { return false };
        let Some(first) = self.first else { return is_sole_holder(&is_known) };
        let Some(latest) = O::latest_process() else { return false };
        let is_recent = |id| match latest >= first - 1 {
            true => (first..=latest).contains(&id),
            false => id >= first || id <= latest,
        };
        !O::any_may_hold(inode, &|id| is_recent(id) && !is_known(id))
    }
}
