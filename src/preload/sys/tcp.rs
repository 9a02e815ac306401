//! The real TCP socket. Nothing here waits for a peer.

use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_TRUNC};
use rustix::fs::OFlags;
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType};

use super::buffers::Buffers;
use super::raw::syscall;
use super::{Errno, Result, borrow};

/// How many bytes wait, up to `limit`. 0 is the end of the stream. Takes a pending error.
pub fn waiting(fd: RawFd, limit: usize) -> Result<usize> {
    let flags = MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT;
    // SAFETY: under MSG_TRUNC, TCP writes nothing.
    unsafe { syscall(libc::SYS_recvfrom, [fd as usize, 0, limit, flags as usize]) }
}

/// Takes up to `limit` bytes and advances `into`.
pub fn take(fd: RawFd, into: &mut Buffers<'_>, limit: usize) -> Result<usize> {
    let flags = if into.has_memory() { MSG_DONTWAIT } else { MSG_DONTWAIT | MSG_TRUNC };
    let taken = into.with_message(limit, |message, _| {
        let args = [fd as usize, std::ptr::from_mut(message) as usize, flags as usize];
        // SAFETY: the message describes memory that `Buffers` vouches for, or is not written.
        unsafe { syscall(libc::SYS_recvmsg, args) }
    })?;
    into.advance(taken);
    Ok(taken)
}

pub fn peek(fd: RawFd, into: &mut [u8]) -> Result<usize> {
    net::recv(borrow(fd), into, net::RecvFlags::PEEK | net::RecvFlags::DONTWAIT).map(|(len, _)| len)
}

pub fn put(fd: RawFd, bytes: &[u8]) -> Result<usize> {
    net::send(borrow(fd), bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
}

/// Sends a reset now, whoever else holds the socket.
pub fn disconnect(fd: RawFd) {
    let _ = net::connect_unspec(borrow(fd));
}

/// The local and the peer's address, as the program sees them.
pub fn addresses(fd: RawFd) -> Result<(SocketAddr, SocketAddr)> {
    let peer = net::getpeername(borrow(fd))?.ok_or(Errno::NOTCONN)?;
    Ok((local_address(fd)?, peer.try_into()?))
}

pub fn local_address(fd: RawFd) -> Result<SocketAddr> {
    net::getsockname(borrow(fd))?.try_into()
}

/// An IPv4 address in its own form, even if an IPv6 socket gave it.
pub fn unmapped(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        IpAddr::V4(ip) => (ip, address.port()).into(),
        IpAddr::V6(_) => address,
    }
}

/// A new socket, bound to a free port at this address's host.
pub fn bound_near(mut address: SocketAddr, flags: SocketFlags) -> Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::STREAM, flags | SocketFlags::CLOEXEC, None)?;
    address.set_port(0);
    net::bind(&socket, &address).map(|()| socket)
}

/// Has `connect` join `caller` to a private listener at a local address. Returns the other end.
pub fn meet(
    host: SocketAddr,
    caller: RawFd,
    connect: impl FnOnce(SocketAddr) -> Result<()>,
) -> Result<OwnedFd> {
    let listener = bound_near(host, SocketFlags::empty())?;
    set_option(listener.as_raw_fd(), libc::SOL_SOCKET, libc::SO_RCVTIMEO, [2_u64, 0]);
    net::listen(&listener, 8)?;
    connect(local_address(listener.as_raw_fd())?)?;
    let expected = unmapped(local_address(caller)?);
    loop {
        // Anyone may connect in this instant, and gets nothing.
        let end = net::accept_with(&listener, SocketFlags::CLOEXEC)?;
        if addresses(end.as_raw_fd()).is_ok_and(|(_, peer)| unmapped(peer) == expected) {
            return Ok(end);
        }
    }
}

pub fn unsent(fd: RawFd) -> i64 {
    queued(fd, libc::SIOCOUTQNSD).unwrap_or(0)
}

pub fn unacknowledged(fd: RawFd) -> i64 {
    queued(fd, libc::TIOCOUTQ).unwrap_or(0)
}

pub fn inode(fd: RawFd) -> Result<u64> {
    rustix::fs::fstat(borrow(fd)).map(|status| status.st_ino)
}

pub fn status_flags(fd: RawFd) -> OFlags {
    rustix::fs::fcntl_getfl(borrow(fd)).unwrap_or(OFlags::empty())
}

/// An option's value: plain integers, for which any bytes will do.
pub trait Plain: Copy + Default {}
impl Plain for c_int {}
impl<T: Plain, const N: usize> Plain for [T; N] where Self: Default {}
impl Plain for u64 {}

pub fn option<T: Plain>(fd: RawFd, level: c_int, name: c_int) -> Result<T> {
    let (mut value, mut len) = (T::default(), size_of::<T>() as libc::socklen_t);
    let args = [
        fd as usize,
        level as usize,
        name as usize,
        &raw mut value as usize,
        &raw mut len as usize,
    ];
    // SAFETY: the kernel writes at most `len` bytes, and any bytes are a valid `T`.
    unsafe { syscall(libc::SYS_getsockopt, args) }.map(|_| value)
}

pub fn set_option<T: Plain>(fd: RawFd, level: c_int, name: c_int, value: T) {
    let args =
        [fd as usize, level as usize, name as usize, &raw const value as usize, size_of::<T>()];
    // SAFETY: the kernel reads `value` and no more.
    let _ = unsafe { syscall(libc::SYS_setsockopt, args) };
}

/// Makes the last close, even by a kill, send a reset.
pub fn reset_on_close(fd: RawFd) {
    set_option(fd, libc::SOL_SOCKET, libc::SO_LINGER, [1, 0]);
}

/// The kernel's count of sequence numbers written to and read from a socket. Each is a range,
/// because traffic moves while we ask, and each includes any SYN or FIN that the kernel counts.
pub struct Counts {
    pub written: RangeInclusive<i64>,
    pub read: RangeInclusive<i64>,
    pub fin_received: bool,
}

pub fn counts(fd: RawFd) -> Result<Counts> {
    // `tcpi_bytes_acked` and `tcpi_bytes_received`, as 64-bit words of `struct tcp_info`.
    const ACKED: usize = 15;
    const RECEIVED: usize = 16;
    let info = || option::<[u64; RECEIVED + 1]>(fd, libc::IPPROTO_TCP, libc::TCP_INFO);
    let before = info()?;
    let (unacked, unread) = (queued(fd, libc::TIOCOUTQ)?, queued(fd, libc::FIONREAD)?);
    let after = info()?;
    Ok(Counts {
        written: before[ACKED] as i64 + unacked..=after[ACKED] as i64 + unacked,
        read: before[RECEIVED] as i64 - unread..=after[RECEIVED] as i64 - unread,
        fin_received: super::poll_now(fd, libc::POLLRDHUP) & libc::POLLRDHUP != 0,
    })
}

fn queued(fd: RawFd, request: libc::Ioctl) -> Result<i64> {
    let mut bytes: c_int = 0;
    // SAFETY: both requests write one int.
    unsafe { syscall(libc::SYS_ioctl, [fd as usize, request as usize, &raw mut bytes as usize]) }
        .map(|_| bytes.into())
}
