//! The board's format: one header, the links, then slots, all in native-endian 64-bit words.

use crate::ledger::LEDGER_WORDS;
use crate::{CompletionStatus, Failure, Reason, Step};

/// The name by which readers recognise the board among a process's descriptors.
pub const MEMFD_NAME: &str = "rsrust-status";
pub const MAX_SLOTS: u32 = 1 << 20;

pub(crate) const MAGIC: u64 = u64::from_le_bytes(*b"rsrustST");
/// Raised when a word moves or changes meaning, here or in a lane's memory, which the tools read too.
/// New reasons and steps do not raise it.
pub(crate) const VERSION: u64 = 5;

pub(crate) const HEADER_WORDS: usize = 512;
pub(crate) const SLOT_WORDS: usize = 32;
pub(crate) const HEADER_BYTES: usize = HEADER_WORDS * 8;
pub(crate) const SLOT_BYTES: usize = SLOT_WORDS * 8;
pub(crate) const MAX_LINKS: usize = 512;
pub(crate) const LINK_WORDS: usize = 8;
pub(crate) const LINKS_BYTES: usize = MAX_LINKS * LINK_WORDS * 8;
pub(crate) const PATHS: usize = 3;
pub(crate) const MAX_REASONS: usize = 64;
pub(crate) const FAILURE_WORDS: usize = 3;

/// Word positions in the header.
pub(crate) mod header {
    use super::{FAILURE_WORDS, MAX_REASONS, PATHS};

    pub const MAGIC: usize = 0;
    pub const VERSION: usize = 1;
    pub const PID: usize = 2;
    /// One more than the highest slot index handed out.
    pub const SLOTS_USED: usize = 3;
    /// These two differ while a slot is being folded into the totals.
    pub const CLOSES_BEGUN: usize = 4;
    pub const CLOSES_DONE: usize = 5;
    /// In `observe` mode, nanoseconds of CPU: in the socket calls that lanes could take, and in all.
    pub const SOCKET_TIME: usize = 6;
    pub const CPU_TIME: usize = 7;
    pub const CONNECTIONS: usize = 8;
    pub const SENT: usize = CONNECTIONS + PATHS;
    pub const RECEIVED: usize = SENT + PATHS;
    pub const REASONS: usize = RECEIVED + PATHS;
    pub const FAILURES: usize = REASONS + MAX_REASONS;
    pub const REASON_BYTES: usize = FAILURES + MAX_REASONS * FAILURE_WORDS;
}

/// Word positions in a slot. The counters come first, to share one cache line.
pub(crate) mod slot {
    use super::{FAILURE_WORDS, LEDGER_WORDS, PATHS};

    pub const SENT: usize = 0;
    pub const RECEIVED: usize = SENT + PATHS;
    /// `generation << 8 | role`. The role is 0 in a free slot.
    pub const IDENTITY: usize = RECEIVED + PATHS;
    pub const FD: usize = IDENTITY + 1;
    /// `ring_size << 16 | latest lane << 8 | path`.
    pub const ROUTE: usize = FD + 1;
    pub const REASON: usize = ROUTE + 1;
    pub const FAILURE: usize = REASON + 1;
    pub const DEVICE: usize = FAILURE + FAILURE_WORDS;
    pub const DEVICE_WORDS: usize = 3;
    pub const LEDGER: usize = DEVICE + DEVICE_WORDS;
    /// A lane in shared memory: its file's inode, or 0 if the process keeps no descriptor of that.
    pub const FILE: usize = LEDGER + LEDGER_WORDS;
    pub const ROW: usize = FILE + 1;
    /// A lane on RDMA: the bytes that it holds.
    pub const UNREAD: usize = ROW + 1;
    pub const UNSENT: usize = UNREAD + 1;
}

/// Word positions in a link's entry.
pub(crate) mod link {
    /// `path << 8 | role`, or 0 in a free entry.
    pub const IDENTITY: usize = 0;
    /// The identity of an entry that is being filled in.
    pub const RESERVED: u64 = 1 << 16;
    pub const LANES: usize = 1;
    pub const MEMORY: usize = 2;
    /// A process id or an IPv6 address, with its low half first.
    pub const REMOTE: usize = 3;
    pub const DEVICE: usize = REMOTE + 2;
}

const _: () = {
    assert!(link::DEVICE + slot::DEVICE_WORDS == LINK_WORDS);
    assert!(Reason::ALL.len() <= MAX_REASONS);
    assert!(header::REASON_BYTES + MAX_REASONS <= HEADER_WORDS);
    assert!(slot::UNSENT < SLOT_WORDS);
};

pub(crate) const fn board_bytes(slots: u32) -> usize {
    HEADER_BYTES + LINKS_BYTES + slots as usize * SLOT_BYTES
}

pub(crate) fn encode_failure(failure: Failure) -> [u64; FAILURE_WORDS] {
    let (errno, completion) = (u64::from(failure.errno as u16), u64::from(failure.completion.0));
    let what = completion << 32 | errno << 16 | (failure.step as u64) << 8 | failure.reason as u64;
    [what, failure.wanted, failure.limit]
}

/// No step has code 0, so zeroed words mean that nothing has failed.
pub(crate) fn decode_failure(words: &[u64]) -> Option<Failure> {
    let &[what, wanted, limit] = words.first_chunk()?;
    Some(Failure {
        reason: Reason::from_code(what as u8)?,
        step: Step::from_code((what >> 8) as u8)?,
        errno: ((what >> 16) as u16).into(),
        completion: CompletionStatus((what >> 32) as u32),
        wanted,
        limit,
    })
}
