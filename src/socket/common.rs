//! The part of a connection that forked relatives share. Plain data: no pointers, no descriptors.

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
    pub waiters: Waiters,
    pub sending: Sending,
    pub stand_in: StandIn,
    /// Whether the reads, and the writes, are still to be checked against the kernel's counts,
    /// because a call was under way when the lane came, or nothing had been read.
    pub unchecked: [bool; 2],
    /// Whether those counts still lack what borrowers moved, because a call was under way when the
    /// loan ended.
    pub uncounted: [bool; 2],
    /// A relative that was stopped in mid-step may read from TCP without our knowledge.
    pub counts_in_doubt: bool,
    /// A relative that was cut short may have taken the socket out of an epoll set, and not put the
    /// relay's in its place.
    pub entries_in_doubt: bool,
    /// Whether receives are stamped, and whether they say how much is left; `None` if not known.
    pub control_data: Option<[bool; 2]>,
    /// The socket's, once it has had a lane.
    pub inode: u64,
    /// Processes that hold the socket. One that is killed stays counted.
    pub holders: u32,
    /// A process is no longer among them because it began an exec, which may fail.
    pub may_regain_holder: bool,
    /// How many descriptors have been left with the group for this socket, and whether one is there.
    pub deposits: (u32, bool),
    /// The epoll sets in which a one-shot has fired.
    pub spent_in: [u32; 2],
    pub last_change: Option<EntryChange>,
}

/// An epoll_ctl for the socket. Relatives share the kernel's set, so they must follow it.
#[derive(Clone, Copy)]
pub struct EntryChange {
    /// The set's name among relatives.
    pub set: u32,
    pub fd: std::os::fd::RawFd,
    /// The events and the data, unless the entry was deleted.
    pub entry: Option<(u32, u64)>,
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

/// Whether the kernel's socket stands in for something else.
#[derive(Clone, Copy, Default)]
pub enum StandIn {
    #[default]
    No,
    Rsocket(RsocketLane),
    /// A holder has taken the backlog for a relay, so that its death would lose those bytes.
    Coming,
    /// A relay has the real socket, with these addresses. `unswapped` holders still have it too.
    Relay {
        addresses: (SocketAddr, SocketAddr),
        /// The stand-in's.
        inode: u64,
        unswapped: u32,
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
    /// Relatives wait on one epoll set, where any of them could take another's doorbell event.
    pub share_a_set: bool,
}

/// What shows that the program waits in ways that we see.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    #[default]
    None,
    /// It makes receives that would block.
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
    /// Since when the lane has been full, and the reader's progress then.
    pub full_since: Option<(Nanos, u64)>,
    /// The present lane has carried some of our bytes.
    pub used_lane: bool,
}
