//! How the two ends of a TCP connection on one host find each other. Nothing here blocks.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::RawFd;
use std::path::Path;

use rsrust_shm::folder::{Meeting, Name, ReceivedSyn, SentSyn, Tag, Tagging};
pub use rsrust_shm::rendezvous::Offer;
use rsrust_status::{Failure, Reason, Step};

use super::descriptors::Descriptors;
use crate::Errno;

const NO_FOLDER: Failure = Failure::new(Step::OpenFolder, libc::ENOENT).because(Reason::Rendezvous);

/// In one network namespace, each side checks that the other belongs to the owner of the peer's TCP
/// socket. Between two, they meet as [`rsrust_shm::folder`] describes. The defaults are those of a
/// host with one namespace.
pub trait Rendezvous: Descriptors {
    /// Whether the other end of the connection is in this network namespace.
    fn is_same_host(local: SocketAddr, peer: SocketAddr) -> bool;
    fn listen(client: SocketAddr, server: SocketAddr) -> Result<Self::Transient, Failure>;
    /// The client takes a waiting call, if there is one.
    fn answer(
        listener: RawFd,
        client: SocketAddr,
        server: SocketAddr,
    ) -> Result<Option<Self::Transient>, Failure>;
    /// The server calls the client. The reason is `PlainPeer` if nobody listens.
    fn dial(client: SocketAddr, server: SocketAddr) -> Result<Self::Transient, Failure>;
    fn offer(call: RawFd, offer: Offer<RawFd>) -> Result<(), Failure>;
    /// What is offered on `call`, once it has come.
    fn take_offer(call: RawFd) -> Result<Option<Offer<Self::Transient>>, Failure>;
    /// For a peer in this namespace: whether it is known to have closed its socket.
    fn has_peer_closed(_local: SocketAddr, _peer: SocketAddr) -> bool {
        false
    }

    /// Whether packets to `peer` leave by a veth or a bridge.
    fn is_behind_virtual_link(_peer: IpAddr) -> bool {
        false
    }

    fn namespace_of(_socket: RawFd) -> Result<u64, Errno> {
        Ok(0)
    }

    /// The namespace holds the tag while the descriptor is open.
    fn lease_tag(_folder: &Path, _namespace: u64) -> Result<(Tag, Self::Transient), Failure> {
        Err(NO_FOLDER)
    }

    fn begin_tagging(_socket: RawFd, _tag: Tag, _server: SocketAddr) -> Option<Tagging> {
        None
    }

    fn end_tagging(_socket: RawFd, _tagging: Tagging) -> Option<SentSyn> {
        None
    }

    fn keep_syns(_listener: RawFd) {}

    fn take_syn(_socket: RawFd) -> Option<ReceivedSyn> {
        None
    }

    fn listen_in(
        _folder: &Path,
        _syn: SentSyn,
        _client: SocketAddr,
        _server: SocketAddr,
    ) -> Result<(Self::Transient, Name, Meeting), Failure> {
        Err(NO_FOLDER)
    }

    /// As [`Self::answer`], from anyone.
    fn accept_call(_listener: RawFd) -> Result<Option<Self::Transient>, Failure> {
        Err(NO_FOLDER)
    }

    /// The reason is `PlainPeer` if nobody listens.
    fn dial_in(
        _folder: &Path,
        _syn: ReceivedSyn,
        _client: SocketAddr,
        _server: SocketAddr,
    ) -> Result<(Self::Transient, Meeting), Failure> {
        Err(NO_FOLDER)
    }
}
