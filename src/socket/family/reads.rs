//! How far relatives have read a stream that has a shared-memory lane.
//!
//! Two words say so: the place in the ring, and the count of TCP's bytes. The stream's order lets
//! only one of them move next, so a compare-and-swap on that one takes the bytes. TCP's cannot be
//! given back, so a reader first puts its id in that word, then asks the kernel once, and then puts
//! the new count there. If it is stopped or killed after asking, the kernel's count tells the others.

/// This process's view of those words.
#[derive(Clone, Copy)]
pub struct Reads {
    pub ring: u64,
    /// Differs for each lane, so that a claim on an earlier one, made outside a step, cannot succeed.
    pub mask: u64,
    pub tcp: TcpWord,
    pub progress: Progress,
    /// The lane must outlast the receive, so that no relative's read falls between its parts.
    pub is_receiving: bool,
}

impl Reads {
    /// Before the words have been read.
    pub fn new(generation: u32) -> Self {
        let mask = u64::from(generation).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self {
            ring: 0,
            mask,
            tcp: TcpWord::ENDED,
            progress: Progress::Overtaken,
            is_receiving: false,
        }
    }

    pub fn is_current(&self) -> bool {
        self.progress == Progress::Current
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Current,
    /// A relative has moved a word since we looked.
    Overtaken,
    /// A relative is about to ask the kernel for the stream's next bytes, and is not getting on.
    HeldUp,
}

/// The low bits of the count, and above them the process that is taking more, if any.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TcpWord(pub u64);

impl TcpWord {
    /// The lane has been read to its end, or a relay gets the rest.
    pub const ENDED: Self = Self(u64::MAX);
    /// Linux's process ids have 22 bits.
    const TAKER_BITS: u32 = 22;
    const COUNT: u64 = u64::MAX >> Self::TAKER_BITS;

    pub fn at(count: u64) -> Self {
        Self(count & Self::COUNT)
    }

    #[must_use]
    pub fn taken_by(self, process: i32) -> Self {
        Self(self.0 | (process as u64) << Self::COUNT.count_ones())
    }

    pub fn taker(self) -> Option<i32> {
        Some((self.0 >> Self::COUNT.count_ones()) as i32).filter(|id| *id != 0)
    }

    /// The count with these low bits that is closest to `estimate`.
    pub fn count_near(self, estimate: u64) -> u64 {
        let ahead = (self.0.wrapping_sub(estimate) << Self::TAKER_BITS).cast_signed();
        estimate.saturating_add_signed(ahead >> Self::TAKER_BITS)
    }
}

#[cfg(test)]
mod tests {
    use super::TcpWord;

    #[test]
    fn a_count_survives_the_loss_of_its_high_bits() {
        for count in [0, 5, (1 << 42) - 1, 1 << 42, (3 << 42) + 7] {
            let word = TcpWord::at(count).taken_by(4_194_303);
            assert_eq!(word.taker(), Some(4_194_303));
            assert_eq!(word.count_near(count + 1000), count);
            assert_eq!(word.count_near(count.saturating_sub(1000)), count);
        }
    }
}
