//! The kernel's TCP socket.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};

use libc::{IPPROTO_TCP, MSG_DONTWAIT, MSG_PEEK, MSG_TRUNC, SOL_SOCKET};
use rsrust_status::Role;
use rustix::net::{self, AddressFamily, SendFlags, Shutdown, SocketFlags, SocketType};

use super::hidden::Transient;
use super::raw::{borrow, syscall};
use super::window::Window;
use super::{Linux, blocking};
use crate::time::{MICROSECOND, NEVER, Nanos, SECOND};
use crate::{Buffers, Counts, Descriptors, Errno, Queue, Result, Tcp, Waits};

/// `tcpi_state`, `tcpi_bytes_acked` and `tcpi_bytes_received`, as 64-bit words of `struct tcp_info`.
const STATE: usize = 0;
const ACKED: usize = 15;
const RECEIVED: usize = 16;
/// The word that begins with `tcpi_segs_out`.
const PACKETS: usize = 17;
/// The one that begins with `tcpi_notsent_bytes`, and two that came with Linux 4.19.
const UNSENT: usize = 18;
const SENT: usize = 25;
const SENT_AGAIN: usize = 26;
/// Values of `tcpi_state`.
const ESTABLISHED: u8 = 1;
const CLOSE_WAIT: u8 = 8;

fn payload_written(info: &[i64]) -> i64 {
    info[SENT] - info[SENT_AGAIN] + i64::from(info[UNSENT] as u32)
}

impl Tcp for Linux {
    #[inline]
    fn waiting(fd: RawFd, limit: usize) -> Result<usize> {
        let flags = MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT;
        // SAFETY: under MSG_TRUNC, TCP writes nothing.
        unsafe { syscall(libc::SYS_recvfrom, [fd as usize, 0, limit, flags as usize]) }
    }

    fn take(fd: RawFd, into: &mut Buffers<'_>, limit: usize) -> Result<usize> {
        let flags = if into.has_memory() { MSG_DONTWAIT } else { MSG_DONTWAIT | MSG_TRUNC };
        let taken = into.with_message(limit, |message, _| {
            let args = [fd as usize, std::ptr::from_mut(message) as usize, flags as usize];
            // SAFETY: the message describes memory that `Buffers` vouches for, or is not written.
            unsafe { syscall(libc::SYS_recvmsg, args) }
        })?;
        into.advance(taken);
        Ok(taken)
    }

    fn peek(fd: RawFd, into: &mut [u8]) -> Result<usize> {
        net::recv(borrow(fd), into, net::RecvFlags::PEEK | net::RecvFlags::DONTWAIT)
            .map(|(len, _)| len)
    }

    #[inline]
    fn put(fd: RawFd, bytes: &[u8]) -> Result<usize> {
        net::send(borrow(fd), bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
    }

    fn disconnect(fd: RawFd) {
        let _ = net::connect_unspec(borrow(fd));
    }

    /// POLLOUT asks for a third of the buffer, which a bulk sender may never leave free.
    fn has_send_room(fd: RawFd) -> bool {
        let has_free_memory = || {
            let memory = Self::option(fd, SOL_SOCKET, libc::SO_MEMINFO);
            memory.is_ok_and(|[_, _, _, limit, _, queued]| queued < limit)
                && Self::int_option(fd, IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT) == 0
        };
        match Self::poll_now(fd, libc::POLLOUT) {
            0 => has_free_memory(),
            events => events == libc::POLLOUT,
        }
    }

    fn send_window(fd: RawFd) -> usize {
        // `tcpi_snd_wnd`, as a 32-bit word of `struct tcp_info`. It came with Linux 5.4.
        const WINDOW: usize = 57;
        let info = get_over::<c_int, { WINDOW + 1 }>(fd, IPPROTO_TCP, libc::TCP_INFO, -1);
        let window = info.map_or(0, |info| info[WINDOW].cast_unsigned() as usize);
        window.saturating_sub(Self::queued(fd, Queue::Unacknowledged).unwrap_or(0))
    }

    #[inline]
    fn await_bytes(fd: RawFd) -> Result<usize> {
        blocking::peek(fd, 1)
    }

    fn recv(
        fd: RawFd,
        into: &mut Buffers<'_>,
        limit: usize,
        flags: c_int,
    ) -> (Result<usize>, usize) {
        blocking::recv(fd, into, limit, flags)
    }

    fn send(fd: RawFd, from: &Buffers<'_>, limit: usize, flags: c_int) -> (Result<usize>, usize) {
        blocking::send(fd, from, limit, flags)
    }

    fn shutdown(fd: RawFd, how: Shutdown) -> Result<()> {
        net::shutdown(borrow(fd), how)
    }

    fn local_address(fd: RawFd) -> Result<SocketAddr> {
        net::getsockname(borrow(fd))?.try_into()
    }

    fn peer_address(fd: RawFd) -> Result<SocketAddr> {
        net::getpeername(borrow(fd))?.ok_or(Errno::NOTCONN)?.try_into()
    }

    fn accepted_from(fd: RawFd) -> Result<SocketAddr> {
        // The kernel refuses a length beyond that of the family's addresses.
        let mut address = net::getsockname(borrow(fd))?;
        let mut len = address.addr_len();
        let (level, name) = (SOL_SOCKET as usize, libc::SO_PEERNAME as usize);
        let args = [fd as usize, level, name, address.as_mut_ptr() as usize, &raw mut len as usize];
        // SAFETY: one address is written over another of the same family and length.
        unsafe { syscall(libc::SYS_getsockopt, args) }?;
        address.try_into()
    }

    fn queued(fd: RawFd, queue: Queue) -> Result<usize> {
        let request = match queue {
            Queue::Unread => libc::FIONREAD,
            Queue::Unsent => libc::SIOCOUTQNSD,
            Queue::Unacknowledged => libc::TIOCOUTQ,
        };
        let mut bytes: c_int = 0;
        // SAFETY: each request writes one int.
        unsafe {
            syscall(libc::SYS_ioctl, [fd as usize, request as usize, &raw mut bytes as usize])
        }
        .map(|_| bytes as usize)
    }

    #[inline(never)]
    fn counts(fd: RawFd) -> Result<Counts> {
        let info = || {
            get::<i64, { PACKETS + 1 }>(fd, IPPROTO_TCP, libc::TCP_INFO)
                .map(|it| (it[ACKED], it[RECEIVED], it[PACKETS]))
        };
        let before = info()?;
        let unacked = Self::queued(fd, Queue::Unacknowledged)? as i64;
        let unread = Self::queued(fd, Queue::Unread)? as i64;
        let after = info()?;
        Ok(Counts {
            written: before.0 + unacked..=after.0 + unacked,
            read: before.1 - unread..=after.1 - unread,
            received: before.1,
            // Both of our architectures are little-endian.
            packets_sent: after.2 as u32,
            fin_received: Self::poll_now(fd, libc::POLLRDHUP) & libc::POLLRDHUP != 0,
        })
    }

    fn most_moved(fd: RawFd) -> Option<[u64; 2]> {
        let unread = Self::queued(fd, Queue::Unread).ok()? as i64;
        let info = get_over::<i64, { SENT_AGAIN + 1 }>(fd, IPPROTO_TCP, libc::TCP_INFO, -1).ok()?;
        let fin = [ESTABLISHED, CLOSE_WAIT].iter().position(|it| *it == info[STATE] as u8)?;
        let moved = [info[RECEIVED] - unread - fin as i64, payload_written(&info)];
        (info[SENT_AGAIN] >= 0).then(|| moved.map(i64::cast_unsigned))
    }

    fn acknowledged(fd: RawFd) -> Option<i64> {
        const CLOSED: u8 = 7;
        let info = get::<i64, { ACKED + 1 }>(fd, IPPROTO_TCP, libc::TCP_INFO).ok()?;
        (info[STATE].to_ne_bytes()[0] != CLOSED).then_some(info[ACKED])
    }

    /// The kernel counts a client's SYN among the bytes acknowledged, but not among those sent.
    fn established_as(fd: RawFd) -> Option<Role> {
        let info = || get::<i64, { SENT_AGAIN + 1 }>(fd, IPPROTO_TCP, libc::TCP_INFO).ok();
        let progress = |info: &[i64]| [info[ACKED], info[SENT], info[SENT_AGAIN]];
        let steady = || {
            let (before, queued, after) =
                (info()?, Self::queued(fd, Queue::Unacknowledged).ok()?, info()?);
            (progress(&before) == progress(&after)).then_some((after, queued as i64))
        };
        let (info, queued) = (0..8).find_map(|_| steady())?;
        match (info[STATE] as u8, info[ACKED] + queued - payload_written(&info)) {
            (ESTABLISHED, 0) => Some(Role::Server),
            (ESTABLISHED, 1) => Some(Role::Client),
            _ => None,
        }
    }

    fn option<const N: usize>(fd: RawFd, level: c_int, name: c_int) -> Result<[c_int; N]> {
        get(fd, level, name)
    }

    fn set_option<const N: usize>(fd: RawFd, level: c_int, name: c_int, value: [c_int; N]) {
        set(fd, level, name, value);
    }

    fn timeout(fd: RawFd, name: c_int) -> Nanos {
        match get::<i64, 2>(fd, SOL_SOCKET, name).unwrap_or_default().map(i64::cast_unsigned) {
            [0, 0] => NEVER,
            [seconds, micros] => {
                seconds.saturating_mul(SECOND).saturating_add(micros * MICROSECOND)
            }
        }
    }

    fn set_receive_timeout(fd: RawFd, span: Nanos) {
        let value = [span / SECOND, span % SECOND / MICROSECOND].map(u64::cast_signed);
        set(fd, SOL_SOCKET, libc::SO_RCVTIMEO, value);
    }

    /// Connecting a datagram socket looks up the route and sends nothing.
    fn is_on_link(peer: SocketAddr) -> bool {
        let _window = Window::open();
        let probe =
            net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None);
        probe.is_ok_and(|probe| {
            Self::set_option(probe.as_raw_fd(), SOL_SOCKET, libc::SO_DONTROUTE, [1]);
            net::connect(&probe, &peer).is_ok()
        })
    }

    fn bound_near(mut address: SocketAddr, nonblocking: bool) -> Result<Transient> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let mut flags = SocketFlags::CLOEXEC;
        flags.set(SocketFlags::NONBLOCK, nonblocking);
        let socket = Transient::make(|| net::socket_with(family, SocketType::STREAM, flags, None))?;
        address.set_port(0);
        net::bind(borrow(socket.as_raw_fd()), &address).map(|()| socket)
    }

    fn connect(fd: RawFd, to: SocketAddr) -> Result<()> {
        net::connect(borrow(fd), &to)
    }

    fn meet(
        host: SocketAddr,
        caller: RawFd,
        connect: impl FnOnce(SocketAddr) -> Result<()>,
    ) -> Result<Transient> {
        let listener = Self::bound_near(host, true)?;
        net::listen(borrow(listener.as_raw_fd()), 8)?;
        connect(Self::local_address(listener.as_raw_fd())?)?;
        let canonical = |address: SocketAddr| (address.ip().to_canonical(), address.port());
        let expected = canonical(Self::local_address(caller)?);
        loop {
            // An accept that waited would hold a number, and the window, all the while.
            let mut entry =
                [libc::pollfd { fd: listener.as_raw_fd(), events: libc::POLLIN, revents: 0 }];
            rustix::io::retry_on_intr(|| Self::poll(&mut entry, 2 * SECOND))?;
            // Anyone may connect in this instant, and gets nothing.
            let accept = || net::accept_with(borrow(listener.as_raw_fd()), SocketFlags::CLOEXEC);
            let end = Transient::make(accept)?;
            if Self::peer_address(end.as_raw_fd()).map(canonical) == Ok(expected) {
                return Ok(end);
            }
        }
    }

    fn pair_at(local: SocketAddr, peer: SocketAddr) -> Result<[Transient; 2]> {
        super::namespace::pair_at(local, peer)
    }

    fn imitate(model: RawFd, copy: RawFd) -> Result<()> {
        for name in [libc::SO_RCVTIMEO, libc::SO_SNDTIMEO] {
            set(copy, SOL_SOCKET, name, get::<i64, 2>(model, SOL_SOCKET, name)?);
        }
        set(
            copy,
            SOL_SOCKET,
            libc::SO_LINGER,
            get::<c_int, 2>(model, SOL_SOCKET, libc::SO_LINGER)?,
        );
        for (level, name) in [(IPPROTO_TCP, libc::TCP_NODELAY), (SOL_SOCKET, libc::SO_KEEPALIVE)] {
            set(copy, level, name, get::<c_int, 1>(model, level, name)?);
        }
        rustix::fs::fcntl_setfl(borrow(copy), Self::status_flags(model))
    }
}

/// An integer, for which any bytes will do.
trait Plain: Copy + Default {}
impl Plain for c_int {}
impl Plain for i64 {}

fn get<T: Plain, const N: usize>(fd: RawFd, level: c_int, name: c_int) -> Result<[T; N]> {
    get_over(fd, level, name, T::default())
}

/// Words that the kernel does not fill in keep the value `absent`.
fn get_over<T: Plain, const N: usize>(
    fd: RawFd,
    level: c_int,
    name: c_int,
    absent: T,
) -> Result<[T; N]> {
    let mut value = [absent; N];
    let mut len = size_of_val(&value) as libc::socklen_t;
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

fn set<T: Plain, const N: usize>(fd: RawFd, level: c_int, name: c_int, value: [T; N]) {
    let args = [
        fd as usize,
        level as usize,
        name as usize,
        &raw const value as usize,
        size_of_val(&value),
    ];
    // SAFETY: the kernel reads `value` and no more.
    let _ = unsafe { syscall(libc::SYS_setsockopt, args) };
}
