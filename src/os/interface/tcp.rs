//! The kernel's TCP socket.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::os::fd::RawFd;

use rsrust_status::Role;
use rustix::net::Shutdown;

use super::descriptors::Descriptors;
use crate::time::Nanos;
use crate::{Buffers, Result};

/// The kernel's count of sequence numbers written to and read from a socket. Each is a range,
/// because traffic moves while we ask, and each includes any SYN or FIN that the kernel counts.
pub struct Counts {
    pub written: RangeInclusive<i64>,
    pub read: RangeInclusive<i64>,
    /// All that had arrived, read or not, when we began to ask.
    pub received: i64,
    /// Of all kinds, when we had finished asking.
    pub packets_sent: u32,
    pub fin_received: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// Also for a pipe.
    Unread,
    Unsent,
    Unacknowledged,
}

/// Only the functions that say so may block. Those must be called outside the hook guard.
pub trait Tcp: Descriptors {
    /// How many bytes wait, up to `limit`. 0 is the end of the stream. Takes a pending error.
    fn waiting(fd: RawFd, limit: usize) -> Result<usize>;
    /// Takes up to `limit` bytes and advances `into`. If that has no memory, they are discarded.
    fn take(fd: RawFd, into: &mut Buffers<'_>, limit: usize) -> Result<usize>;
    fn peek(fd: RawFd, into: &mut [u8]) -> Result<usize>;
    /// Raises no SIGPIPE.
    fn put(fd: RawFd, bytes: &[u8]) -> Result<usize>;
    /// Whether the kernel would take a short send whole.
    fn has_send_room(fd: RawFd) -> bool;
    /// How many more bytes the peer's window has room for; all, if the kernel does not say.
    fn send_window(fd: RawFd) -> usize;
    /// Blocks, as a recv would, until the socket has a byte or has ended. Takes nothing.
    fn await_bytes(fd: RawFd) -> Result<usize>;
    /// May block. Fills up to `limit` of the next bytes, without advancing `into`. Returns the
    /// outcome, and how many bytes it asked for.
    fn recv(
        fd: RawFd,
        into: &mut Buffers<'_>,
        limit: usize,
        flags: c_int,
    ) -> (Result<usize>, usize);
    /// May block. Returns the outcome, and how many bytes it offered.
    fn send(fd: RawFd, from: &Buffers<'_>, limit: usize, flags: c_int) -> (Result<usize>, usize);

    /// Sends a reset now, whoever else holds the socket.
    fn disconnect(fd: RawFd);
    fn shutdown(fd: RawFd, how: Shutdown) -> Result<()>;
    fn local_address(fd: RawFd) -> Result<SocketAddr>;
    fn peer_address(fd: RawFd) -> Result<SocketAddr>;

    /// The address that accept gave. Unlike the peer's, it outlasts a reset.
    fn accepted_from(fd: RawFd) -> Result<SocketAddr>;

    fn queued(fd: RawFd, queue: Queue) -> Result<usize>;
    fn counts(fd: RawFd) -> Result<Counts>;
    /// No less than the payload that has been read, and that has been written. It is cheaper than
    /// [`Self::counts`], and exact unless something is under way.
    fn most_moved(fd: RawFd) -> Option<[u64; 2]>;
    /// How many of the sequence numbers written the peer has acknowledged. `None` once the connection
    /// has ended, so that nothing is sent again.
    fn acknowledged(fd: RawFd) -> Option<i64>;

    /// Which end of an established connection this is. `None` if the kernel cannot tell.
    fn established_as(fd: RawFd) -> Option<Role>;

    /// An option of `N` ints.
    fn option<const N: usize>(fd: RawFd, level: c_int, name: c_int) -> Result<[c_int; N]>;
    fn set_option<const N: usize>(fd: RawFd, level: c_int, name: c_int, value: [c_int; N]);
    /// SO_RCVTIMEO or SO_SNDTIMEO; [`crate::time::NEVER`] if there is none.
    fn timeout(fd: RawFd, name: c_int) -> Nanos;
    fn set_receive_timeout(fd: RawFd, span: Nanos);

    /// Whether a route reaches `peer` without a gateway.
    fn is_on_link(peer: SocketAddr) -> bool;
    /// A new socket, bound to a free port at this address's host.
    fn bound_near(address: SocketAddr, nonblocking: bool) -> Result<Self::Transient>;
    /// For local addresses, where it does not take long.
    fn connect(fd: RawFd, to: SocketAddr) -> Result<()>;
    /// Has `connect` join `caller` to a private listener at a local address. Returns the other end.
    fn meet(
        host: SocketAddr,
        caller: RawFd,
        connect: impl FnOnce(SocketAddr) -> Result<()>,
    ) -> Result<Self::Transient>;
    /// A connection that has just these addresses, in a network namespace of its own. The first end
    /// is the one at `local`, and has called connect.
    fn pair_at(local: SocketAddr, peer: SocketAddr) -> Result<[Self::Transient; 2]>;
    /// Gives `copy` the time-outs, flags and options by which a program would tell it from `model`.
    fn imitate(model: RawFd, copy: RawFd) -> Result<()>;

    /// As [`Self::counts`], asked again while bytes move between its steps.
    fn exact_counts(fd: RawFd) -> Option<Counts> {
        let is_exact = |Counts { written, read, .. }: &Counts| {
            written.start() == written.end() && read.start() == read.end()
        };
        let answers = std::iter::repeat_with(|| Self::counts(fd)).take(16);
        answers.map_while(Result::ok).find(is_exact)
    }

    /// 0 if the option cannot be read.
    fn int_option(fd: RawFd, level: c_int, name: c_int) -> c_int {
        Self::option(fd, level, name).map_or(0, |[value]| value)
    }

    /// The local and the peer's address.
    fn addresses(fd: RawFd) -> Result<(SocketAddr, SocketAddr)> {
        let peer = Self::peer_address(fd)?;
        Ok((Self::local_address(fd)?, peer))
    }

    /// Makes the last close, even by a kill, send a reset.
    fn reset_on_close(fd: RawFd) {
        Self::set_option(fd, libc::SOL_SOCKET, libc::SO_LINGER, [1, 0]);
    }
}
