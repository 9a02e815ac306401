//! What a program and all the processes that it forks state together: their settings, and totals
//! that outlive any one of them.
//!
//! The file has a page of text, and then words that each process adds to. The library never reads
//! them, so a child that has dropped its privileges can spoil only the figures.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;

use crate::file::{create_file, file_size_limit};
use crate::layout::{MAX_REASONS, PATHS};
use crate::mapping::Words;
use crate::{Connection, Path, Traffic};

/// The name by which readers recognise the file among a process's descriptors.
pub const SERVICE_MEMFD_NAME: &str = "rsrust-service";
/// It names the format.
pub(crate) const FIRST_LINE: &str = "rsrust service 1\n";
pub(crate) const TEXT_BYTES: usize = 4096;

/// An open connection's bytes are added in whole steps of this size, and the rest when it closes.
pub(crate) const STEP: u64 = 4096;

/// Word positions. Processes and threads spread over the stripes, so that few share a cache line.
pub(crate) const CONNECTIONS: usize = TEXT_BYTES / 8;
pub(crate) const REASONS: usize = CONNECTIONS + 16;
pub(crate) const REASON_BYTES: usize = REASONS + MAX_REASONS;
const FIRST_STRIPE: usize = REASON_BYTES + MAX_REASONS;
pub(crate) const STRIPES: usize = 64;
const STRIPE_WORDS: usize = 16;
pub(crate) const WORDS: usize = FIRST_STRIPE + STRIPES * STRIPE_WORDS;

/// Word positions in a stripe.
pub(crate) const SENT: usize = 0;
pub(crate) const RECEIVED: usize = SENT + PATHS;
pub(crate) const NEVER_BUSY: usize = RECEIVED + PATHS;
pub(crate) const NEVER_BUSY_BYTES: usize = NEVER_BUSY + 1;

/// The writers' side.
pub struct Service(Words);

impl Service {
    /// `settings` is cut to a page. Readers can find the file while the descriptor stays open.
    pub fn create(settings: &str) -> io::Result<(Self, OwnedFd)> {
        if file_size_limit() < 8 * WORDS as u64 {
            return Err(rustix::io::Errno::FBIG.into());
        }
        let (file, text) = (create_file(SERVICE_MEMFD_NAME)?, [FIRST_LINE, settings].concat());
        rustix::io::write(&file, &text.as_bytes()[..text.len().min(TEXT_BYTES)])?;
        Ok((Self(Words::seal_and_map(file.as_fd(), WORDS)?), file))
    }

    /// Whether [`Self::add_steps`] has anything to do for a count that has grown by `bytes`.
    #[inline(always)]
    pub(crate) fn completes_step(before: u64, bytes: usize) -> bool {
        before % STEP + bytes as u64 >= STEP
    }

    #[inline]
    pub(crate) fn add_steps(
        &self,
        stripe: usize,
        (path, is_sent): (Path, bool),
        before: u64,
        bytes: usize,
    ) {
        let word = path as usize + if is_sent { SENT } else { RECEIVED };
        self.add(in_stripe(stripe, word), (before % STEP + bytes as u64) / STEP * STEP);
    }

    #[inline]
    pub(crate) fn add_never_busy(&self, stripe: usize, traffic: Traffic) {
        self.add_rest(stripe, Path::Tcp, traffic);
        self.add(in_stripe(stripe, NEVER_BUSY), 1);
        self.add(in_stripe(stripe, NEVER_BUSY_BYTES), traffic.both_ways());
    }

    pub(crate) fn add_closed(&self, stripe: usize, connection: &Connection) {
        Path::ALL.iter().for_each(|&path| self.add_rest(stripe, path, connection.traffic(path)));
        self.add(CONNECTIONS + connection.best_path as usize, 1);
        if let (Path::Tcp, Some(reason)) = (connection.best_path, connection.reason) {
            self.add(REASONS + reason as usize, 1);
        }
        for (reason, bytes) in connection.tcp_bytes_by_reason() {
            self.add(REASON_BYTES + reason as usize, bytes);
        }
    }

    #[inline]
    fn add_rest(&self, stripe: usize, path: Path, Traffic { sent, received }: Traffic) {
        self.add(in_stripe(stripe, SENT + path as usize), sent % STEP);
        self.add(in_stripe(stripe, RECEIVED + path as usize), received % STEP);
    }

    #[inline]
    fn add(&self, word: usize, amount: u64) {
        self.0.get()[word].fetch_add(amount, Relaxed);
    }
}

#[inline]
pub(crate) fn in_stripe(stripe: usize, word: usize) -> usize {
    FIRST_STRIPE + stripe % STRIPES * STRIPE_WORDS + word
}
