//! The rendezvous of two processes on one host.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::RawFd;
use std::path::Path;

use rsrust_shm::folder::{self, Meeting, Name, ReceivedSyn, SentSyn, Tag, Tagging};
use rsrust_shm::rendezvous;
use rsrust_status::Failure;

use super::Linux;
use super::hidden::Transient;
use super::raw::borrow;
use super::window::Window;
use crate::{Errno, Offer, Rendezvous};

impl Rendezvous for Linux {
    fn is_same_host(local: SocketAddr, peer: SocketAddr) -> bool {
        let _window = Window::open();
        matches!(
            rsrust_shm::owner_of_peer(local, peer),
            Ok(_) | Err(Errno::AGAIN | Errno::OVERFLOW)
        )
    }

    fn listen(client: SocketAddr, server: SocketAddr) -> Result<Transient, Failure> {
        Transient::make(|| rendezvous::listen(client, server))
    }

    fn answer(
        listener: RawFd,
        client: SocketAddr,
        server: SocketAddr,
    ) -> Result<Option<Transient>, Failure> {
        let window = Window::open();
        let call = rendezvous::answer(borrow(listener), client, server)?;
        Ok(call.map(|call| Transient::new(call, &window)))
    }

    fn dial(client: SocketAddr, server: SocketAddr) -> Result<Transient, Failure> {
        Transient::make(|| rendezvous::dial(client, server))
    }

    fn offer(call: RawFd, Offer { memory, doorbells }: Offer<RawFd>) -> Result<(), Failure> {
        let (memory, doorbells) = (borrow(memory), doorbells.map(|both| both.map(borrow)));
        rendezvous::offer(borrow(call), Offer { memory, doorbells })
    }

    fn take_offer(call: RawFd) -> Result<Option<Offer<Transient>>, Failure> {
        let window = Window::open();
        let hide = |file| Transient::new(file, &window);
        Ok(rendezvous::take_offer(borrow(call))?.map(|Offer { memory, doorbells }| Offer {
            memory: hide(memory),
            doorbells: doorbells.map(|both| both.map(hide)),
        }))
    }

    fn has_peer_closed(local: SocketAddr, peer: SocketAddr) -> bool {
        let _window = Window::open();
        rsrust_shm::has_peer_closed(local, peer)
    }

    fn is_behind_virtual_link(peer: IpAddr) -> bool {
        let _window = Window::open();
        rsrust_shm::is_behind_virtual_link(peer)
    }

    fn namespace_of(socket: RawFd) -> Result<u64, Errno> {
        folder::namespace_of(borrow(socket))
    }

    fn lease_tag(path: &Path, namespace: u64) -> Result<(Tag, Transient), Failure> {
        let window = Window::open();
        let (tag, lock) = folder::lease(path, namespace)?;
        Ok((tag, Transient::new(lock, &window)))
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
    ) -> Result<(Transient, Name, Meeting), Failure> {
        let window = Window::open();
        let (socket, name, meeting) = folder::listen(path, syn, client, server)?;
        Ok((Transient::new(socket, &window), name, meeting))
    }

    fn accept_call(listener: RawFd) -> Result<Option<Transient>, Failure> {
        let window = Window::open();
        Ok(rendezvous::accept(borrow(listener))?.map(|call| Transient::new(call, &window)))
    }

    fn dial_in(
        path: &Path,
        syn: ReceivedSyn,
        client: SocketAddr,
        server: SocketAddr,
    ) -> Result<(Transient, Meeting), Failure> {
        let window = Window::open();
        let (call, meeting) = folder::dial(path, syn, client, server)?;
        Ok((Transient::new(call, &window), meeting))
    }
}
