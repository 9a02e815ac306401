//! An in-memory stand-in for the rendezvous. Every process belongs to one user.

use std::net::SocketAddr;
use std::os::fd::RawFd;

use rsrust_os::{Descriptors, Errno, Rendezvous};
use rsrust_status::{Failure, Reason, Step};

use super::descriptors::FIRST_TRANSIENT;
use super::rings::failed;
use super::{Owned, Sim};
use crate::machine::syscall;

fn next_message(socket: RawFd) -> Result<Option<Owned>, Failure> {
    match Sim::receive_descriptor(socket, false) {
        Ok((_, content)) => Ok(Some(content)),
        Err(Errno::AGAIN) => Ok(None),
        Err(errno) => Err(failed(Step::Accept)(errno)),
    }
}

impl Rendezvous for Sim {
    fn is_same_host(local: SocketAddr, peer: SocketAddr) -> bool {
        local.ip() == peer.ip()
    }

    fn listen(client: SocketAddr, server: SocketAddr) -> Result<Owned, Failure> {
        let listener = syscall(format_args!("listen for {server}"), |kernel, process| {
            let file = kernel.listen_at_name([client, server])?;
            Owned::open(kernel, process, FIRST_TRANSIENT, file)
        });
        listener.map_err(failed(Step::Bind))
    }

    fn answer(listener: RawFd, _: SocketAddr, _: SocketAddr) -> Result<Option<Owned>, Failure> {
        next_message(listener)
    }

    fn dial(client: SocketAddr, server: SocketAddr) -> Result<Owned, Failure> {
        let call = syscall(format_args!("dial {client}"), |kernel, process| {
            let file = kernel.dial_name([client, server])?;
            Owned::open(kernel, process, FIRST_TRANSIENT, file)
        });
        call.map_err(|errno| match failed(Step::Connect)(errno) {
            failure if errno == Errno::CONNREFUSED => failure.because(Reason::PlainPeer),
            failure => failure,
        })
    }

    fn offer(call: RawFd, memory: RawFd) -> Result<(), Failure> {
        Self::send_descriptor(call, 0, memory).map_err(failed(Step::Connect))
    }

    fn take_offer(call: RawFd) -> Result<Option<Owned>, Failure> {
        next_message(call)
    }
}
