//! What the service thread can be asked to do.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use rsrust_lane::link::Ports;
use rsrust_os::time::Nanos;
use rsrust_os::{Os, SharedMemory};
use rsrust_rdma::{CmId, PathOptions, RailUse, Space};
use rsrust_settings::Rails;
use rsrust_status::{Failure, Reason, Role, Step};

use crate::options::Bounds;
use crate::path::PathSource;

/// Names one connection of a process. It stops matching when that connection closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SocketId {
    /// Dense from 0, and used again.
    pub index: u32,
    /// Never 0.
    pub serial: u32,
}

pub enum Command<O: Os> {
    /// Find the peer, and set up a lane.
    Connect(Request),
    Cancel(SocketId),
    /// The lane has woken, or needs the thread sooner than planned.
    Service(SocketId),
    /// The same for a link.
    Tend(CmId),
    Rsocket(Order<O>),
    End(Reason),
}

#[derive(Clone, Copy)]
pub struct Request {
    pub(crate) made: Nanos,
    pub handle: SocketId,
    pub role: Role,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// Dial again for a while if nobody listens yet.
    pub persistent: bool,
    /// This connection has had a lane, so silence means a broken link and not a plain host.
    pub proven: bool,
    pub required: bool,
    /// For a server's greeting.
    pub hint: Option<u8>,
    pub traffic: Traffic,
    pub(crate) bounds: Bounds,
    /// Where `path` came from.
    pub(crate) source: PathSource,
    pub path: PathOptions,
    /// What the settings say. `path` has what comes of that.
    pub(crate) rails: Rails,
}

impl Request {
    pub fn ports(&self) -> Ports {
        self.client_first(self.local.port(), self.peer.port())
    }

    /// Where the two ends may meet, the usual way first.
    pub(crate) fn spaces(&self) -> &'static [Space] {
        match self.path.rails {
            RailUse::None | RailUse::Mapped => &[Space::Lane],
            RailUse::Any => &[Space::Lane, Space::Rail],
            RailUse::Device(_) => &[Space::Rail],
        }
    }

    /// Our address there, and the peer's.
    pub(crate) fn meeting_place(&self) -> [SocketAddr; 2] {
        [self.local, self.peer].map(|mut address| {
            address.set_ip(self.rails.map(address.ip()));
            address
        })
    }

    /// For a failure to meet at the TCP address: says so if only the operator's word is missing.
    pub(crate) fn explain(&self, failure: Failure) -> Failure {
        let needs_word = self.rails == Rails::Auto && self.path.rails == RailUse::None;
        match needs_word && is_not_on_rdma(failure) {
            true => Failure::new(Step::ChooseRail, libc::EPERM).because(Reason::NoRoute),
            false => failure,
        }
    }

    pub fn client_first<T>(&self, own: T, peer: T) -> [T; 2] {
        if self.role == Role::Client { [own, peer] } else { [peer, own] }
    }
}

/// Whether it says that our own address is not one of an RDMA port.
pub(crate) fn is_not_on_rdma(failure: Failure) -> bool {
    failure.reason == Reason::NoRoute && matches!(failure.errno, libc::ENODEV | libc::EADDRNOTAVAIL)
}

/// The bytes that a connection has moved over TCP.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub sent: u64,
    pub received: u64,
}

/// For connections with stock rsocket peers.
pub enum Order<O: Os> {
    Serve {
        address: SocketAddr,
        arrivals: Arc<Arrivals<O>>,
        reply: Reply<()>,
    },
    Unserve(SocketAddr),
    Dial {
        source: Option<SocketAddr>,
        peer: SocketAddr,
        reply: Reply<(CmId, Ends)>,
    },
    /// Our end of the program's connection, if it could be made.
    Attach(CmId, Option<O::Hidden>),
}

impl<O: Os> Order<O> {
    pub fn refuse(self, failure: Failure) {
        match self {
            Self::Serve { reply, .. } => _ = reply.set(Err(failure)),
            Self::Dial { reply, .. } => _ = reply.set(Err(failure)),
            Self::Unserve(_) | Self::Attach(..) => {}
        }
    }
}

pub type Reply<T> = Arc<OnceLock<Result<T, Failure>>>;

/// An established rsocket stream, as the program should see it.
#[derive(Clone, Copy)]
pub struct Ends {
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub ring_size: usize,
    pub device: [u8; 24],
}

/// The record of streams that are on their way to a listener. Forked workers accept too, so it is in
/// shared memory.
pub type Arrivals<O> = <O as SharedMemory>::Words;
