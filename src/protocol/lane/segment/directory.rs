//! Where a link's client says which connections want a lane, and its server answers with a row.
//!
//! An entry is `tag (40) | state (8) | row (16)`. The tag only says where to look: the row has the
//! addresses in full.

use std::hash::BuildHasher;
use std::net::SocketAddr;

use rustc_hash::FxBuildHasher;

use super::Atomics;

/// A connection's entry is one of these many, which share a cache line.
const WAYS: usize = 8;
const WANTED: u64 = 1 << 16;
const ANSWERED: u64 = 2 << 16;
const ROW: u64 = 0xffff;

/// One connection's entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    wanted: u64,
    at: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    NotYet,
    Row(usize),
    /// Another connection has taken the entry's place.
    Lost,
}

impl Entry {
    /// The ways of the connection with these addresses, as its client sees them.
    fn ways(addresses: [SocketAddr; 2]) -> impl Iterator<Item = Self> + Clone {
        let hash = FxBuildHasher.hash_one(addresses.map(|it| (it.ip(), it.port())));
        let hash = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (wanted, line) = (hash << 24 | WANTED, (hash >> 48) as usize);
        (0..WAYS)
            .map(move |way| Self { wanted, at: 8 * (line * WAYS + (hash as usize + way) % WAYS) })
    }

    /// For a client. If need be it takes the place of another that has no answer.
    pub fn post(directory: &impl Atomics, addresses: [SocketAddr; 2]) -> Option<Self> {
        let mut ways = Self::ways(addresses);
        let take = |entry: &Self, old| directory.replace(entry.at, old, entry.wanted).is_ok();
        ways.clone().find(|entry| take(entry, 0)).or_else(|| {
            ways.find(|entry| {
                Some(directory.load(entry.at))
                    .is_some_and(|it| it & ANSWERED == 0 && take(entry, it))
            })
        })
    }

    /// For a server.
    pub fn find(directory: &impl Atomics, addresses: [SocketAddr; 2]) -> Option<Self> {
        Self::ways(addresses).find(|entry| directory.load(entry.at) == entry.wanted)
    }

    /// Returns false if the entry has gone.
    pub fn answer(self, directory: &impl Atomics, row: usize) -> bool {
        directory.replace(self.at, self.wanted, self.answered() | row as u64).is_ok()
    }

    /// An answer frees the entry.
    pub fn collect(self, directory: &impl Atomics) -> Answer {
        match directory.load(self.at) {
            word if word == self.wanted => Answer::NotYet,
            word if word & !ROW == self.answered()
                && directory.replace(self.at, word, 0).is_ok() =>
            {
                Answer::Row((word & ROW) as usize)
            }
            _ => Answer::Lost,
        }
    }

    /// As [`Self::collect`], and no answer can come later.
    pub fn withdraw(self, directory: &impl Atomics) -> Answer {
        match directory.replace(self.at, self.wanted, 0) {
            Ok(()) => Answer::Lost,
            Err(_) => self.collect(directory),
        }
    }

    fn answered(self) -> u64 {
        self.wanted & !WANTED | ANSWERED
    }
}
