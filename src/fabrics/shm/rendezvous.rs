//! How the two ends of a TCP connection in one network namespace find each other. Nothing here blocks.
//!
//! The client listens on an abstract Unix socket named after the addresses as it sees them. The
//! server dials it and sends the lane's memory. Anyone can bind or dial such a name, so each side
//! first checks that the process it reached belongs to the owner of the peer's TCP socket, or to root.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rsrust_status::{Failure, Reason, Step};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};

use crate::fd_passing::{self, Message};
use crate::owner::{is_holder, is_unmapped};
use crate::{Mapping, doorbell, failed, owner_of_peer, sys};

pub(crate) const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub struct Offer<Fd> {
    pub memory: Fd,
    /// The server's, and then the client's.
    pub doorbells: Vec<Fd>,
}

/// Who was at the other end of a call when it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    pub process: u32,
    pub user: u32,
}

/// What a peer's word is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// Our own user or root, who could read our memory anyway.
    Trusted,
    /// Another user, who owns or holds the socket in question.
    Owner,
}

pub fn listen(client: SocketAddr, server: SocketAddr) -> Result<OwnedFd, Failure> {
    let socket = unix_socket().map_err(failed(Step::Listen))?;
    address(client, server).and_then(|at| net::bind(&socket, &at)).map_err(failed(Step::Bind))?;
    net::listen(&socket, 4).map_err(failed(Step::Listen))?;
    Ok(socket)
}

/// The client takes a waiting call from anyone, if there is one.
pub fn accept(listener: impl AsFd) -> Result<Option<OwnedFd>, Failure> {
    match net::accept_with(listener, FLAGS) {
        Ok(call) => Ok(Some(call)),
        Err(Errno::AGAIN) => Ok(None),
        Err(errno) => Err(failed(Step::Accept)(errno)),
    }
}

/// The server calls whoever has the client's name.
pub fn dial(client: SocketAddr, server: SocketAddr) -> Result<OwnedFd, Failure> {
    let call = unix_socket().map_err(failed(Step::Connect))?;
    address(client, server)
        .and_then(|at| net::connect(&call, &at))
        .map_err(|errno| failed(Step::Connect)(errno).because(Reason::PlainPeer))?;
    Ok(call)
}

pub fn identify(call: impl AsFd) -> Result<Peer, Failure> {
    sys::peer(call).map(|(process, user)| Peer { process, user }).map_err(failed(Step::CheckOwner))
}

/// Checks the caller against the owner of the socket that is connected from `peer` to `local`.
pub fn vouch(
    Peer { process, user: caller }: Peer,
    local: SocketAddr,
    peer: SocketAddr,
) -> Result<Caller, Failure> {
    if caller == 0 {
        return Ok(Caller::Trusted);
    }
    let refuse = |errno, reason| Err(failed(Step::CheckOwner)(errno).because(reason));
    match owner_of_peer(local, peer) {
        Ok(owner) if owner == caller && is_trusted(caller) => Ok(Caller::Trusted),
        Ok(owner) if owner == caller => Ok(Caller::Owner),
        Ok(_) if is_holder((process, caller), local, peer) == Ok(true) => Ok(Caller::Owner),
        Ok(_) => refuse(Errno::PERM, Reason::Untrusted),
        Err(Errno::OVERFLOW) => refuse(Errno::OVERFLOW, Reason::UnmappedUser),
        Err(errno) => Err(failed(Step::CheckOwner)(errno)),
    }
}

/// Whether the other end of the call is root, or the user that made `socket`.
pub fn is_from_maker(call: impl AsFd, socket: impl AsFd) -> bool {
    let is_maker = |user| rustix::fs::fstat(socket).is_ok_and(|status| status.st_uid == user);
    sys::peer_user(call).is_ok_and(|user| user == 0 || !is_unmapped(user) && is_maker(user))
}

fn is_trusted(user: u32) -> bool {
    user == 0 || user == rustix::process::geteuid().as_raw() && !is_unmapped(user)
}

pub fn offer(call: impl AsFd, bytes: &[u8], offer: Offer<BorrowedFd<'_>>) -> Result<(), Failure> {
    let files = [&[offer.memory], &offer.doorbells[..]].concat();
    fd_passing::send_all(call, bytes, &files).map_err(failed_call(Step::Connect))
}

/// The length of the next message once it has come, and whether it has files. It stays in the queue.
pub fn peek(call: impl AsFd, into: &mut [u8]) -> Result<Option<(usize, bool)>, Failure> {
    match fd_passing::peek(call, into) {
        Ok((0, _)) => Err(failed_call(Step::Accept)(Errno::CONNRESET)),
        Ok(message) => Ok(Some(message)),
        Err(Errno::AGAIN) => Ok(None),
        Err(errno) => Err(failed_call(Step::Accept)(errno)),
    }
}

/// The files of a message that has come. Until they are known to be harmless it stays in the queue,
/// so that ours is not their last close.
pub fn take_offer(call: impl AsFd) -> Result<Offer<OwnedFd>, Failure> {
    let peeked = fd_passing::receive_all(&call, &mut [], RecvFlags::PEEK);
    let Message { files, is_cut_short, .. } = peeked.map_err(failed_call(Step::Accept))?;
    let (count, mut files) = (files.len(), files.into_iter());
    let memory = files.next().filter(|memory| Mapping::is_sealed(memory));
    let memory = memory.ok_or(match count {
        0 if is_cut_short => failed(Step::Accept)(Errno::MFILE),
        _ => failed(Step::Accept)(Errno::PROTO).because(Reason::Protocol),
    })?;
    let doorbells: Vec<_> = files.collect();
    if is_cut_short || !doorbells.iter().all(doorbell::is_doorbell) {
        return Ok(Offer { memory, doorbells: Vec::new() });
    }
    let _ = net::recv(&call, &mut [0_u8; 0], RecvFlags::DONTWAIT);
    Ok(Offer { memory, doorbells })
}

/// A peer that hangs up has its own reason.
fn failed_call(step: Step) -> impl Fn(Errno) -> Failure {
    move |errno| match errno {
        Errno::CONNRESET | Errno::PIPE => failed(step)(errno).because(Reason::PeerLeft),
        _ => failed(step)(errno),
    }
}

pub fn is_listener(socket: impl AsFd) -> bool {
    sockopt::socket_acceptconn(socket) == Ok(true)
}

/// For a listener that is about to be closed: turns new calls away.
pub fn stop_listening(listener: impl AsFd) {
    let _ = net::shutdown(listener, Shutdown::Read);
}

/// For a call that is about to be closed: whether it holds a stranger's message. None can come later.
pub fn holds_strangers_message(call: impl AsFd) -> bool {
    if sys::peer_user(&call).is_ok_and(is_trusted) {
        return false;
    }
    // With credentials attached, even an empty message differs from the end.
    let is_sealed =
        sockopt::set_socket_passcred(&call, true).and(net::shutdown(&call, Shutdown::Read));
    is_sealed.and_then(|()| fd_passing::peek(&call, &mut [])) != Ok((0, false))
}

pub(crate) fn unix_socket() -> Result<OwnedFd, Errno> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
}

fn address(client: SocketAddr, server: SocketAddr) -> Result<SocketAddrUnix, Errno> {
    let (from, to) = (client.ip(), server.ip());
    let name = format!("rsrust/{from}/{}/{to}/{}", client.port(), server.port());
    SocketAddrUnix::new_abstract_name(name.as_bytes())
}
