//! Payloads in which a lost, repeated or moved byte shows.

use std::fmt;
use std::hash::{DefaultHasher, Hasher};
use std::sync::LazyLock;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// A prime, so that the pattern never lines up with a ring or a buffer.
const PERIOD: usize = 65_521;

static ONE_PERIOD: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = vec![0; PERIOD];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
});

/// `length` bytes from `offset` in an endless, fixed stream.
pub fn pattern_at(offset: usize, length: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(length);
    while bytes.len() < length {
        let rest = &ONE_PERIOD[(offset + bytes.len()) % PERIOD..];
        bytes.extend_from_slice(&rest[..rest.len().min(length - bytes.len())]);
    }
    bytes
}

pub fn pattern(length: usize) -> Vec<u8> {
    pattern_at(0, length)
}

/// Received bytes. A transcript shows short text as it is, and anything else by checksum.
#[derive(Default, PartialEq, Eq)]
pub struct Data(pub Vec<u8>);

impl Data {
    pub fn is_pattern(&self) -> bool {
        self.0 == pattern(self.0.len())
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.len() <= 80 {
            return write!(f, "\"{}\"", self.0.escape_ascii());
        }
        let mut hasher = DefaultHasher::new();
        hasher.write(&self.0);
        write!(f, "{} bytes, checksum {:016x}", self.0.len(), hasher.finish())
    }
}
