//! Decides when a busy wait may leave the kernel unasked.

use rsrust_os::time::{MICROSECOND, Nanos};

#[derive(Clone, Copy, Default)]
pub struct Patience {
    quiet_answers: u32,
    asked_at: Nanos,
}

impl Patience {
    pub const NEW: Self = Self { quiet_answers: 0, asked_at: 0 };
    const STREAK: u32 = 16;
    const LIMIT: Nanos = 25 * MICROSECOND;

    pub fn may_skip(self, now: Nanos) -> bool {
        self.quiet_answers >= Self::STREAK && now.saturating_sub(self.asked_at) < Self::LIMIT
    }

    pub fn asked_at(self) -> Nanos {
        self.asked_at
    }

    #[must_use]
    pub fn spent(self) -> Self {
        Self { quiet_answers: 0, ..self }
    }

    #[must_use]
    pub fn after_answer(self, quiet: bool, now: Nanos) -> Self {
        let quiet_answers = if quiet { self.quiet_answers.saturating_add(1) } else { 0 };
        Self { quiet_answers, asked_at: now }
    }
}
