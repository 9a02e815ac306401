//! Turns arbitrary bytes into choices.

/// Gives zeros once it is used up.
pub struct Input<'a>(pub &'a [u8]);

impl Input<'_> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    /// The next choice out of `count`, until the input ends.
    pub fn choice(&mut self, count: u8) -> Option<u8> {
        (!self.0.is_empty()).then(|| self.byte() % count)
    }

    pub fn array<const N: usize>(&mut self) -> [u8; N] {
        std::array::from_fn(|_| self.byte())
    }

    pub fn short(&mut self) -> u16 {
        u16::from_le_bytes(self.array())
    }

    /// Mostly close to `honest` or extreme, because such values get past the first check.
    pub fn near(&mut self, honest: u64) -> u64 {
        let small = u64::from(self.byte());
        match self.byte() % 8 {
            0 | 1 => honest,
            2 => honest.wrapping_add(small * 16),
            3 => honest.wrapping_add(small).wrapping_sub(128),
            4 => honest ^ 1 << (small % 64),
            5 => small,
            6 => !small,
            _ => u64::from_le_bytes(self.array()),
        }
    }
}
