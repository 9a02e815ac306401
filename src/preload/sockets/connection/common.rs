//! The part of a connection that forked relatives share. Plain data: no pointers, no descriptors.

use std::net::SocketAddr;

use rsrust_lane::TcpView;
use rsrust_lane::ring::{Receiver, Sender};
use rsrust_status::{Reason, Role};

use super::options::{Blocking, Overridden};
use crate::sys::Errno;
use crate::sys::clock::Nanos;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LaneKind {
    #[default]
    None,
    /// Any relative can map it.
    Shm,
    /// Only this process can use it; a relative must ask it to let go.
    Rdma { owner: i32 },
}

/// What ended the latest send, and so what decides when the socket is writable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outlet {
    #[default]
    Lane,
    /// TCP's own buffer was full.
    Kernel,
}

#[derive(Clone, Copy, Default)]
pub struct Common {
    /// `None` until the socket connects.
    pub role: Option<Role>,
    pub tcp: TcpView,
    pub tcp_sent: u64,
    /// Threads inside a real receive or send, whose bytes are not counted yet.
    pub raw_readers: u32,
    pub raw_writers: u32,
    /// Waits that only the kernel's socket can wake.
    pub sleepers: u32,
    /// The program waits in ways that we see, so a lane's data needs no sign on TCP.
    pub waits_seen: bool,
    pub read_shut: bool,
    pub write_shut: bool,
    /// An error that we took from the kernel, or that a lane caused, and still owe the program.
    pub error: Option<Errno>,
    /// The socket never gets a lane again.
    pub pinned: Option<Reason>,
    /// Processes from this id on may have inherited the socket through an exec.
    pub lent_since: Option<i32>,

    pub lane: LaneKind,
    /// Changes whenever `lane` does.
    pub generation: u32,
    /// The lane takes no new bytes, and ends once it has been read.
    pub retiring: Option<Reason>,
    pub inode: u64,
    pub sender: Sender,
    /// The latest record has a byte on TCP, so the kernel knows if it is never read.
    pub last_rung: bool,
    pub receiver: Receiver,
    /// The terms last set on the incoming gate.
    pub terms: u64,
    pub outlet: Outlet,
    /// Since when the lane has been full, and the reader's progress then.
    pub full_since: Option<(Nanos, u64)>,
    pub blocking: Blocking,
    /// Whether an option asks for control data with each receive; `None` if not known.
    pub control_data: Option<bool>,
    pub overridden: Option<Overridden>,

    /// Processes that hold the socket. One that is killed stays counted.
    pub holders: u32,
    /// A relative waits for the owner of an RDMA lane to let go.
    pub wanted: bool,
    /// The family's locker holds a descriptor for this socket.
    pub deposited: bool,
    /// The local and peer addresses to show, where the kernel's socket is a stand-in.
    pub addresses: Option<(SocketAddr, SocketAddr)>,
    /// It leads to a bridge to a stock rsocket peer.
    pub stock: bool,
    /// It leads to a relay, which has the real socket.
    pub relayed: bool,
    /// Holders that have not yet taken the relay's socket in its place.
    pub unswapped: u32,
}
