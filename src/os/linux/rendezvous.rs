//! The rendezvous of two processes on one host.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::path::Path;

use libc::{POLLIN, pollfd};
use rsrust_shm::folder::{self, Name};
use rsrust_shm::rendezvous;
use rsrust_status::Failure;

use super::hidden::Transient;
use super::raw::borrow;
use super::window::Window;
use super::{Linux, exiting};
use crate::{Caller, Errno, Exposed, Offer, Peer, Place, Rendezvous, Threads, Waits};

type Socket = Exposed<Linux, Transient>;

impl Rendezvous for Linux {
    fn is_same_host(local: SocketAddr, peer: SocketAddr) -> bool {
        let _window = Window::open();
        matches!(
            rsrust_shm::owner_of_peer(local, peer),
            Ok(_) | Err(Errno::AGAIN | Errno::OVERFLOW)
        )
    }

    fn has_peer_closed(local: SocketAddr, peer: SocketAddr) -> bool {
        let _window = Window::open();
        rsrust_shm::has_peer_closed(local, peer)
    }

    fn is_behind_virtual_link(peer: IpAddr) -> bool {
        let _window = Window::open();
        rsrust_shm::is_behind_virtual_link(peer)
    }

    fn listen(client: SocketAddr, server: SocketAddr) -> Result<Socket, Failure> {
        Transient::make(|| rendezvous::listen(client, server)).map(Exposed::new)
    }

    fn dial(client: SocketAddr, server: SocketAddr) -> Result<Socket, Failure> {
        Transient::make(|| rendezvous::dial(client, server)).map(Exposed::new)
    }

    fn sweep_folder(path: &Path) {
        let _window = Window::open();
        let _ = folder::sweep(path);
    }

    fn listen_in(path: &Path, place: Place) -> Result<(Socket, Name, u64), Failure> {
        let window = Window::open();
        let (socket, name, inode) = folder::listen(path, place)?;
        Ok((Exposed::new(Transient::new(socket, &window)), name, inode))
    }

    fn dial_in(path: &Path, place: Place, shunned: Option<u64>) -> Result<(Socket, u64), Failure> {
        let window = Window::open();
        let (call, inode) = folder::dial(path, place, shunned)?;
        Ok((Exposed::new(Transient::new(call, &window)), inode))
    }

    fn answer(listener: RawFd) -> Result<Option<Socket>, Failure> {
        // Even an accept that finds nobody makes a socket. A hundred of those a second can
        // slow a bulk transfer on TCP by a seventh.
        if Self::poll(&mut [pollfd { fd: listener, events: POLLIN, revents: 0 }], 0) == Ok(0) {
            return Ok(None);
        }
        let window = Window::open();
        let call = rendezvous::accept(borrow(listener))?;
        Ok(call.map(|call| Exposed::new(Transient::new(call, &window))))
    }

    fn identify(call: RawFd) -> Result<Peer, Failure> {
        rendezvous::identify(borrow(call))
    }

    fn vouch(caller: Peer, local: SocketAddr, peer: SocketAddr) -> Result<Caller, Failure> {
        let _window = Window::open();
        rendezvous::vouch(caller, local, peer)
    }

    fn is_from_maker(call: RawFd, socket: RawFd) -> bool {
        let _window = Window::open();
        rendezvous::is_from_maker(borrow(call), borrow(socket))
    }

    fn offer(call: RawFd, bytes: &[u8], offer: Offer<RawFd>) -> Result<(), Failure> {
        let doorbells = offer.doorbells.into_iter().map(borrow).collect();
        rendezvous::offer(borrow(call), bytes, Offer { memory: borrow(offer.memory), doorbells })
    }

    fn peek_call(call: RawFd, into: &mut [u8]) -> Result<Option<(usize, bool)>, Failure> {
        rendezvous::peek(borrow(call), into)
    }

    fn take_offer(call: RawFd) -> Result<Offer<Transient>, Failure> {
        let window = Window::open();
        let hide = |file| Transient::new(file, &window);
        let Offer { memory, doorbells } = rendezvous::take_offer(borrow(call))?;
        Ok(Offer { memory: hide(memory), doorbells: doorbells.into_iter().map(hide).collect() })
    }

    fn hang_up(socket: impl AsRawFd) {
        Self::on_spare_stack(|| {
            if may_hold_strangers_files(socket.as_raw_fd()) {
                exiting::close_last(socket);
            }
        })
    }
}

/// None can come afterwards.
fn may_hold_strangers_files(socket: RawFd) -> bool {
    // Without a window we cannot look, as that takes descriptors.
    let Some(_window) = Window::try_open() else { return true };
    if !rendezvous::is_listener(borrow(socket)) {
        return rendezvous::holds_strangers_message(borrow(socket));
    }
    rendezvous::stop_listening(borrow(socket));
    loop {
        match Linux::answer(socket) {
            Ok(Some(call)) => drop(call),
            Ok(None) => return false,
            // So the kernel says that none is left at a listener which has stopped.
            Err(failure) => return failure.errno != libc::EINVAL,
        }
    }
}
