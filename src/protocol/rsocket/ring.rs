//! Maps stream positions onto a ring.

use std::ops::Range;

/// The geometry of a ring whose size is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ring {
    size: u32,
}

impl Ring {
    pub const MIN: usize = 4 << 10;
    pub const MAX: usize = 256 << 20;

    /// The largest ring within `bytes`, clamped to `MIN..=MAX`.
    pub fn within(bytes: usize) -> Self {
        Self { size: 1 << bytes.clamp(Self::MIN, Self::MAX).ilog2() }
    }

    pub fn size(self) -> usize {
        self.size as usize
    }

    /// Where the stream positions `span` lie: the part before the wrap, and the part after it.
    pub fn locate(self, span: Range<u64>) -> [Range<usize>; 2] {
        let start = (span.start & u64::from(self.size - 1)) as usize;
        let length = span.end.saturating_sub(span.start).min(self.size.into()) as usize;
        let first = length.min(self.size() - start);
        [start..start + first, 0..length - first]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_round_down_within_the_limits() {
        assert_eq!(Ring::within(0).size(), Ring::MIN);
        assert_eq!(Ring::within(100_000).size(), 65_536);
        assert_eq!(Ring::within(usize::MAX).size(), Ring::MAX);
    }

    #[test]
    fn a_span_splits_at_the_wrap() {
        let ring = Ring::within(4096);
        assert_eq!(ring.locate(4100..4110), [4..14, 0..0]);
        assert_eq!(ring.locate(8190..8200), [4094..4096, 0..8]);
    }
}
