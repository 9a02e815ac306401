//! What the service thread can be asked to do.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use rsrust_lane::link::Ports;
use rsrust_os::{Os, SharedMemory};
use rsrust_rdma::{CmId, PathOptions};
use rsrust_status::{Failure, Reason, Role};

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
}

impl Request {
    pub fn ports(&self) -> Ports {
        self.client_first(self.local.port(), self.peer.port())
    }

    pub fn client_first<T>(&self, own: T, peer: T) -> [T; 2] {
        if self.role == Role::Client { [own, peer] } else { [peer, own] }
    }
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
