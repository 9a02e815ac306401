//! When a record was sent, so that a reader of several rings can tell which came first.

/// The monotonic time in units of 32 ns, in the 30 bits that a header has left. It wraps after 34 s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp(u64);

const UNIT_BITS: u32 = 5;
const SHIFT: u32 = 34;

impl Stamp {
    #[inline]
    pub fn at(nanos: u64) -> Self {
        Self(nanos >> UNIT_BITS << SHIFT)
    }

    /// `None` if the sender does not stamp.
    #[inline]
    pub(super) fn in_header(word: u64) -> Option<Self> {
        Some(Self(word >> SHIFT << SHIFT)).filter(|stamp| stamp.0 != 0)
    }

    #[inline]
    pub(super) fn bits(self) -> u64 {
        self.0
    }

    /// The latest time with this stamp that is not after `now`.
    #[inline]
    pub fn time(self, now: u64) -> u64 {
        let age = Self::at(now).0.wrapping_sub(self.0) >> SHIFT;
        (now >> UNIT_BITS).saturating_sub(age) << UNIT_BITS
    }
}

#[cfg(test)]
mod tests {
    use super::Stamp;

    #[test]
    fn a_stamp_keeps_its_time_across_a_wrap() {
        let wrap = 7 << 35;
        for (sent, now) in [(wrap - 64, wrap + 640), (wrap + 96, wrap + 100), (3200, 30 << 30)] {
            assert_eq!(Stamp::at(sent).time(now), sent);
        }
    }
}
