//! The exchange's own sockets, none of which blocks.

use std::net::SocketAddr;

use rsrust_lane::exchange::{Knock, Message};
use rsrust_status::{Failure, Reason, Step};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use crate::Descriptors;
use crate::host::failure;
use crate::sys::Adopted;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
pub(super) const GARBLED: Failure =
    Failure::new(Step::Exchange, libc::EPROTO).because(Reason::Protocol);

pub(super) fn failed(errno: Errno) -> Failure {
    let failure = failure(Step::Exchange, errno.raw_os_error());
    match errno {
        Errno::CONNREFUSED | Errno::TIMEDOUT => failure.because(Reason::PlainPeer),
        Errno::CONNRESET | Errno::PIPE => failure.because(Reason::PeerLeft),
        Errno::HOSTUNREACH | Errno::NETUNREACH | Errno::PERM => failure.because(Reason::NoRoute),
        _ => failure,
    }
}

pub(super) fn bound(
    descriptors: &'static dyn Descriptors,
    kind: SocketType,
    address: SocketAddr,
) -> Result<Adopted, Errno> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = Adopted::make(descriptors, || net::socket_with(family, kind, FLAGS, None))?;
    net::bind(&socket, &address).map(|()| socket)
}

pub(super) fn with_port(mut address: SocketAddr, port: u16) -> SocketAddr {
    address.set_port(port);
    address
}

pub(super) fn local_address(socket: &Adopted) -> Result<SocketAddr, Errno> {
    net::getsockname(socket)?.try_into()
}

/// The next datagram, if it is a knock, and its sender.
pub(super) fn receive_knock(socket: &Adopted) -> Result<Option<(Knock, SocketAddr)>, Errno> {
    let mut bytes = [0; Knock::SIZE + 1];
    let (len, _, from) = net::recvfrom(socket, &mut bytes, RecvFlags::empty())?;
    Ok(Knock::decode(&bytes[..len]).zip(from.and_then(|from| from.try_into().ok())))
}

/// The TCP connection on which two ends join their queue pairs. Its close ends their link.
pub(super) struct Line {
    pub socket: Adopted,
    /// That of the client's listener.
    pub port: u16,
    input: Vec<u8>,
}

impl Line {
    pub fn new(socket: Adopted, port: u16) -> Self {
        Self { socket, port, input: Vec::new() }
    }

    pub fn accept(
        descriptors: &'static dyn Descriptors,
        listener: &Adopted,
    ) -> Result<(Self, [SocketAddr; 2]), Errno> {
        let socket = Adopted::make(descriptors, || net::accept_with(listener, FLAGS))?;
        let peer = net::getpeername(&socket)?.ok_or(Errno::NOTCONN)?.try_into()?;
        let local = local_address(&socket)?;
        Ok((Self::new(socket, local.port()), [local, peer]))
    }

    /// All the messages of one exchange fit any send buffer. EAGAIN means that it is still connecting.
    pub fn send(&self, message: &Message) -> Result<(), Errno> {
        net::send(&self.socket, &message.encode(), SendFlags::NOSIGNAL).map(drop)
    }

    pub fn receive(&mut self) -> Result<Option<Message>, Failure> {
        let mut bytes = [0; Message::SIZE];
        match net::recv(&self.socket, &mut bytes[self.input.len()..], RecvFlags::empty()) {
            Ok((0, _)) => return Err(failed(Errno::CONNRESET)),
            Ok((len, _)) => self.input.extend(&bytes[self.input.len()..][..len]),
            Err(Errno::AGAIN) => {}
            Err(errno) => return Err(failed(errno)),
        }
        if self.input.len() < Message::SIZE {
            return Ok(None);
        }
        Message::decode(&std::mem::take(&mut self.input)).map(Some).or(Err(GARBLED))
    }
}
