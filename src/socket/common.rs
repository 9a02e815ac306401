//! The part of a connection that a child of fork starts from. Plain data: no pointers, no descriptors.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::SocketAddr;

use rsrust_lanes::StreamState;
use rsrust_lanes::rsocket::RsocketLane;
use rsrust_os::time::Nanos;
use rsrust_status::Reason;

use crate::loan::Loan;

#[derive(Clone, Copy, Default)]
pub struct Common {
    pub stream: StreamState,
    pub standing: Standing,
    /// Another program connected it.
    pub is_adopted: bool,
    /// How many times the usual span its relay gets on top, to offer the real socket.
    pub relay_slowness: u8,
    pub waiters: Waiters,
    pub sending: Sending,
    pub stand_in: StandIn,
    /// Whether the reads, and the writes, are still to be checked against the kernel's counts,
    /// because a call was under way when the lane came, or nothing had been read.
    pub unchecked: [bool; 2],
    /// Whether our counts may lack what relatives or other programs have moved.
    pub uncounted: [bool; 2],
    /// Whether receives are stamped, and whether they say how much is left; `None` if not known.
    pub control_data: Option<[bool; 2]>,
    /// The socket's, once it has had a lane or been shared.
    pub inode: Option<u64>,
    /// Another process may have got the socket from us, or from its maker, until this time.
    pub handed_on_at: Nanos,
    /// A spawn's file actions name it, so it may be inherited although it is marked close-on-exec.
    pub is_named_for_spawn: bool,
    /// Relatives have held it, so [`Self::spent_in`] is what knows of one-shots.
    pub was_shared: bool,
    /// The names of two epoll sets in which a one-shot has fired.
    pub spent_in: u64,
    pub last_change: Option<EntryChange>,
}

impl Common {
    #[inline(always)]
    pub fn is_swapped(&self) -> bool {
        matches!(self.stand_in, StandIn::Relay { is_swapped: true, .. })
    }

    /// Whether this process has yet to put the relay's socket in place of the real one.
    #[inline(always)]
    pub fn must_swap(&self) -> bool {
        matches!(self.stand_in, StandIn::Relay { is_swapped: false, .. })
    }
}

/// An epoll_ctl for the socket. Relatives share the kernel's set, so they must follow it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct EntryChange {
    /// The set's name among relatives.
    pub set: u32,
    pub fd: std::os::fd::RawFd,
    /// The events and the data, unless the entry was deleted.
    pub entry: Option<(u32, u64)>,
}

impl EntryChange {
    const DELETED: u64 = 1 << 31;

    pub(crate) fn to_words(self) -> [u64; 3] {
        let (events, data) = self.entry.unwrap_or_default();
        let deleted = if self.entry.is_none() { Self::DELETED } else { 0 };
        let place = u64::from(self.set) << 32 | deleted | self.fd as u64;
        [place, checksum(place, events, data) << 32 | u64::from(events), data]
    }

    /// `None` too for words from two different changes, as they are not written in one step.
    pub(crate) fn from_words([place, events, data]: [u64; 3]) -> Option<Self> {
        let is_whole = place != 0 && events >> 32 == checksum(place, events as u32, data);
        let entry = (place & Self::DELETED == 0).then_some((events as u32, data));
        is_whole.then_some(Self {
            set: (place >> 32) as u32,
            fd: (place % Self::DELETED) as i32,
            entry,
        })
    }
}

fn checksum(place: u64, events: u32, data: u64) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((place, events, data)) >> 32
}

/// Whether the socket may get a lane.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Standing {
    #[default]
    Eligible,
    Lent(Loan),
    /// Never again.
    Pinned(Reason),
}

impl Standing {
    const LENT: u64 = 1;
    const PINNED: u64 = 2;

    pub fn to_word(self) -> u64 {
        match self {
            Self::Eligible => 0,
            Self::Lent(loan) => loan.to_word() << 2 | Self::LENT,
            Self::Pinned(reason) => (reason as u64) << 2 | Self::PINNED,
        }
    }

    pub fn from_word(word: u64) -> Self {
        match word & 3 {
            0 => Self::Eligible,
            Self::LENT => Self::Lent(Loan::from_word(word >> 2)),
            _ => Self::Pinned(Reason::from_code((word >> 2) as u8).unwrap_or(Reason::Shared)),
        }
    }
}

/// Whether the kernel's socket stands in for something else.
#[derive(Clone, Copy, Default)]
pub enum StandIn {
    #[default]
    No,
    Rsocket(RsocketLane),
    /// This process is taking the backlog for a relay.
    Coming,
    /// A relay has the real socket, with these addresses.
    Relay {
        addresses: (SocketAddr, SocketAddr),
        /// The stand-in's.
        inode: u64,
        /// This process's descriptors name the stand-in.
        is_swapped: bool,
    },
}

#[derive(Clone, Copy, Default)]
pub struct Waiters {
    pub evidence: Evidence,
    /// A receive has come through the hooks. Until then, the program's may all go round them.
    pub has_asked: bool,
    /// Its latest receive gave EAGAIN, and it has not begun a wait that we see.
    pub was_turned_away: bool,
    /// It has had to be woken from a wait that we did not see, so only one that we do counts now.
    pub has_slept_unseen: bool,
    /// Threads that are asleep until there is something to read.
    pub threads: u32,
    /// Memberships of epoll sets that count on the kernel to report the socket.
    pub members: u32,
    /// How many of both also watch the channel of the lane with this generation.
    pub on_channel: (u32, u32),
    pub threads_on_channel: u32,
}

/// What shows that the program waits in ways that we see.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    #[default]
    None,
    /// It makes receives that would block, or makes them from an epoll loop.
    Likely,
    /// It follows one that fails with another at once.
    Spinning,
    /// It has waited for bytes in one of our hooks.
    Seen,
}

#[derive(Clone, Copy, Default)]
pub struct Sending {
    /// The latest send ended because TCP's own buffer was full, so the kernel decides when the
    /// socket is writable.
    pub kernel_was_full: bool,
    /// That send took some of its bytes.
    pub was_cut_short: bool,
    /// Since when the lane has been full, and the reader's progress then.
    pub full_since: Option<(Nanos, u64)>,
    /// The present lane has carried some of our bytes.
    pub used_lane: bool,
    /// Its reader has had a chance to run dry.
    pub has_paused: bool,
    pub lead: Lead,
}

#[derive(Clone, Copy, Default)]
pub struct Lead {
    pub lane_came: Nanos,
    /// What had been sent on TCP by then.
    pub sent_before: u64,
    /// How long the sender may be kept waiting for the peer.
    pub patience: Nanos,
    /// Set when a non-blocking sender is first held back.
    pub hold_ends: Option<Nanos>,
}
