//! The rendezvous of two processes on one host.

use std::net::SocketAddr;
use std::os::fd::{OwnedFd, RawFd};

use rsrust_shm::rendezvous;
use rsrust_status::Failure;

use super::Linux;
use super::raw::borrow;
use crate::{Errno, Rendezvous};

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

    fn offer(call: RawFd, memory: RawFd) -> Result<(), Failure> {
        rendezvous::offer(borrow(call), borrow(memory))
    }

    fn take_offer(call: RawFd) -> Result<Option<OwnedFd>, Failure> {
        rendezvous::take_offer(borrow(call))
    }
}
