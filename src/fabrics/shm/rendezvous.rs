//! How the two ends of a TCP connection on one host find each other. Nothing here blocks.
//!
//! The client listens on an abstract Unix socket named after the connection. The server dials it
//! and sends the lane's memory. Anyone can bind or dial such a name, so each side first checks
//! that the process it reached belongs to the owner of the peer's TCP socket, or to root.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rsrust_status::{Failure, Reason, Step};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SocketAddrUnix, SocketFlags, SocketType};

use crate::{failed, fd_passing, owner_of_peer, sys};

/// The label of the parcel: the oldest version that can use the offer. Each end states its own in
/// the lane's memory.
const VERSION: u64 = 1;
pub(crate) const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub struct Offer<Fd> {
    pub memory: Fd,
    /// The client's and the server's.
    pub doorbells: Option<[Fd; 2]>,
}

pub fn listen(client: SocketAddr, server: SocketAddr) -> Result<OwnedFd, Failure> {
    let socket = unix_socket().map_err(failed(Step::Listen))?;
    address(client, server).and_then(|at| net::bind(&socket, &at)).map_err(failed(Step::Bind))?;
    net::listen(&socket, 4).map_err(failed(Step::Listen))?;
    Ok(socket)
}

/// The client takes a waiting call, if there is one.
pub fn answer(
    listener: impl AsFd,
    client: SocketAddr,
    server: SocketAddr,
) -> Result<Option<OwnedFd>, Failure> {
    accept(listener)?.map(|call| vouch(&call, client, server).map(|()| call)).transpose()
}

/// As [`answer`], from anyone.
pub fn accept(listener: impl AsFd) -> Result<Option<OwnedFd>, Failure> {
    match net::accept_with(listener, FLAGS) {
        Ok(call) => Ok(Some(call)),
        Err(Errno::AGAIN) => Ok(None),
        Err(errno) => Err(failed(Step::Accept)(errno)),
    }
}

/// The server calls the client.
pub fn dial(client: SocketAddr, server: SocketAddr) -> Result<OwnedFd, Failure> {
    let call = unix_socket().map_err(failed(Step::Connect))?;
    address(client, server)
        .and_then(|at| net::connect(&call, &at))
        .map_err(|errno| failed(Step::Connect)(errno).because(Reason::PlainPeer))?;
    vouch(&call, server, client)?;
    Ok(call)
}

pub fn offer(call: impl AsFd, offer: Offer<BorrowedFd<'_>>) -> Result<(), Failure> {
    match offer.doorbells {
        Some([client, server]) => {
            fd_passing::send_all(call, VERSION, &[offer.memory, client, server])
        }
        None => fd_passing::send(call, VERSION, offer.memory),
    }
    .map_err(failed_call(Step::Connect))
}

/// What is offered on `call`, once it has come.
pub fn take_offer(call: impl AsFd) -> Result<Option<Offer<OwnedFd>>, Failure> {
    match fd_passing::receive_all(call, RecvFlags::empty()) {
        Ok((VERSION, memory, doorbells)) => Ok(Some(Offer { memory, doorbells })),
        Ok(_) => Err(Failure::new(Step::Accept, libc::EPROTONOSUPPORT).because(Reason::Version)),
        Err(Errno::AGAIN) => Ok(None),
        Err(errno) => Err(failed_call(Step::Accept)(errno)),
    }
}

/// A peer that hangs up has its own reason.
fn failed_call(step: Step) -> impl Fn(Errno) -> Failure {
    move |errno| match errno {
        Errno::CONNRESET | Errno::PIPE => failed(step)(errno).because(Reason::PeerLeft),
        _ => failed(step)(errno),
    }
}

fn vouch(call: &OwnedFd, local: SocketAddr, peer: SocketAddr) -> Result<(), Failure> {
    let caller = sys::peer_user(call).map_err(failed(Step::CheckOwner))?;
    if caller == 0 {
        return Ok(());
    }
    let refuse = |errno, reason| Err(failed(Step::CheckOwner)(errno).because(reason));
    match owner_of_peer(local, peer) {
        Ok(owner) if owner == caller => Ok(()),
        Ok(_) => refuse(Errno::PERM, Reason::Untrusted),
        Err(Errno::OVERFLOW) => refuse(Errno::OVERFLOW, Reason::UnmappedUser),
        Err(errno) => Err(failed(Step::CheckOwner)(errno)),
    }
}

pub(crate) fn unix_socket() -> Result<OwnedFd, Errno> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
}

fn address(client: SocketAddr, server: SocketAddr) -> Result<SocketAddrUnix, Errno> {
    let (from, to) = (client.ip(), server.ip());
    let name = format!("rsrust/{from}/{}/{to}/{}", client.port(), server.port());
    SocketAddrUnix::new_abstract_name(name.as_bytes())
}
