//! The rendezvous of two processes on one host.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{OwnedFd, RawFd};
use std::path::Path;

use rsrust_shm::folder::{self, Meeting, Name, ReceivedSyn, SentSyn, Tag, Tagging};
use rsrust_shm::rendezvous;
use rsrust_status::Failure;

use super::Linux;
use super::raw::borrow;
use crate::{Errno, Offer, Rendezvous};

impl Rendezvous for Linux {
    fn is_same_host(local: SocketAddr, peer: SocketAddr) -> bool {
        matches!(
            rsrust_shm::owner_of_peer(local, peer),
            Ok(_) | Err(Errno::AGAIN | Errno::OVERFLOW)
        )
    }

    fn listen(client: SocketAddr, server: SocketAddr) -> Result<OwnedFd, Failure> {
        rendezvous::listen(client, server)
    }

    fn answer(
        listener: RawFd,
        client: SocketAddr,
        server: SocketAddr,
    ) -> Result<Option<OwnedFd>, Failure> {
        rendezvous::answer(borrow(listener), client, server)
    }

    fn dial(client: SocketAddr, server: SocketAddr) -> Result<OwnedFd, Failure> {
        rendezvous::dial(client, server)
    }

    fn offer(call: RawFd, Offer { memory, doorbells }: Offer<RawFd>) -> Result<(), Failure> {
        let (memory, doorbells) = (borrow(memory), doorbells.map(|both| both.map(borrow)));
        rendezvous::offer(borrow(call), Offer { memory, doorbells })
    }

    fn take_offer(call: RawFd) -> Result<Option<Offer<OwnedFd>>, Failure> {
        rendezvous::take_offer(borrow(call))
    }

    fn has_peer_closed(local: SocketAddr, peer: SocketAddr) -> bool {
        rsrust_shm::has_peer_closed(local, peer)
    }

    fn is_behind_virtual_link(peer: IpAddr) -> bool {
        rsrust_shm::is_behind_virtual_link(peer)
    }

    fn namespace_of(socket: RawFd) -> Result<u64, Errno> {
        folder::namespace_of(borrow(socket))
    }

    fn lease_tag(path: &Path, namespace: u64) -> Result<(Tag, OwnedFd), Failure> {
        folder::lease(path, namespace)
    }

    fn begin_tagging(socket: RawFd, tag: Tag, server: SocketAddr) -> Option<Tagging> {
        Tagging::begin(borrow(socket), tag, server)
    }

    fn end_tagging(socket: RawFd, tagging: Tagging) -> Option<SentSyn> {
        tagging.end(borrow(socket))
    }

    fn keep_syns(listener: RawFd) {
        folder::keep_syns(borrow(listener));
    }

    fn take_syn(socket: RawFd) -> Option<ReceivedSyn> {
        ReceivedSyn::take(borrow(socket))
    }

    fn listen_in(
        path: &Path,
        syn: SentSyn,
        client: SocketAddr,
        server: SocketAddr,
    ) -> Result<(OwnedFd, Name, Meeting), Failure> {
        folder::listen(path, syn, client, server)
    }

    fn accept_call(listener: RawFd) -> Result<Option<OwnedFd>, Failure> {
        rendezvous::accept(borrow(listener))
    }

    fn dial_in(
        path: &Path,
        syn: ReceivedSyn,
        client: SocketAddr,
        server: SocketAddr,
    ) -> Result<(OwnedFd, Meeting), Failure> {
        folder::dial(path, syn, client, server)
    }
}
