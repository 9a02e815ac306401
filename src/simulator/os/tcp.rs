//! The calls on a TCP socket.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::os::fd::RawFd;

use libc::{IPPROTO_TCP, MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL, SOL_SOCKET};
use rsrust_os::time::{NEVER, Nanos};
use rsrust_os::{Buffers, Counts, Errno, Queue, Result, Tcp};
use rsrust_status::Role;
use rustix::net::Shutdown;

use super::descriptors::{FIRST_TRANSIENT, on_file};
use super::{Owned, Sim, block};
use crate::kernel::{FileId, Kernel};
use crate::machine::{self, Detail, kernel, syscall, tell};

fn copy_into(into: &mut Buffers<'_>, bytes: &[u8]) -> usize {
    into.fill(bytes.len(), |at, piece| rsrust_os::Source::from(&bytes[at..]).copy_to(piece))
}

/// From TCP, or from a call between two libraries.
fn receive(kernel: &mut Kernel, file: FileId, limit: usize, is_peek: bool) -> Result<Vec<u8>> {
    match kernel.receive(file, limit, is_peek) {
        Err(Errno::NOTSOCK) => kernel.receive_packet(file, is_peek),
        received => received,
    }
}

/// A blocking call that moves bytes piece by piece, until it has `enough` or a piece is empty.
fn transfer(
    fd: RawFd,
    (flags, timeout): (c_int, c_int),
    enough: usize,
    mut piece: impl FnMut(&mut Kernel, FileId, usize) -> Result<usize>,
) -> Result<usize> {
    let span = Sim::timeout(fd, timeout);
    let (file, is_nonblocking) = on_file("transfer", fd, |kernel, file| {
        Ok((file, *kernel.is_nonblocking(file) || flags & MSG_DONTWAIT != 0))
    })?;
    let deadline = kernel(|kernel| kernel.now()).saturating_add(span);
    let (process, mut done) = (machine::current_process(), 0);
    let stops = kernel(|kernel| kernel.process(process).stops);
    let outcome = loop {
        let may_restart = done == 0 && span == NEVER;
        let left = if is_nonblocking { 0 } else { deadline.saturating_sub(kernel(|k| k.now())) };
        let attempt = |kernel: &mut Kernel| {
            if may_restart && kernel.process(process).stops != stops {
                return Err(Errno::RESTART);
            }
            // An error that follows some progress is left for the next call.
            let error = kernel.socket(file)?.error;
            let moved = piece(kernel, file, done);
            if done > 0 {
                kernel.socket(file)?.error = error.or(kernel.socket(file)?.error);
            }
            moved
        };
        match block(left, may_restart, attempt) {
            // After a stop, the call begins anew.
            Err(Errno::RESTART) => return transfer(fd, (flags, timeout), enough, piece),
            // The kernel lets go of the socket's lock only to sleep.
            Ok(moved) if moved > 0 && done + moved < enough && !is_nonblocking => done += moved,
            Ok(moved) => break Ok(done + moved),
            Err(errno) => break if done > 0 { Ok(done) } else { Err(errno) },
        }
    };
    tell!(Detail::Steps, "    transfer({fd}, flags {flags:#x}) -> {outcome:?}");
    outcome
}

impl Tcp for Sim {
    fn waiting(fd: RawFd, limit: usize) -> Result<usize> {
        on_file("waiting", fd, |kernel, file| Ok(kernel.receive(file, limit, true)?.len()))
    }

    fn take(fd: RawFd, into: &mut Buffers<'_>, limit: usize) -> Result<usize> {
        let limit = limit.min(into.left());
        on_file("take", fd, |kernel, file| {
            Ok(copy_into(into, &receive(kernel, file, limit, false)?))
        })
    }

    fn peek(fd: RawFd, into: &mut [u8]) -> Result<usize> {
        on_file("peek", fd, |kernel, file| {
            let bytes = receive(kernel, file, into.len(), true)?;
            Ok(Buffers::over(into, |into| copy_into(into, &bytes)))
        })
    }

    fn put(fd: RawFd, bytes: &[u8]) -> Result<usize> {
        on_file("put", fd, |kernel, file| match kernel.send(file, bytes) {
            Err(Errno::NOTSOCK) => kernel.send_packet(file, bytes),
            sent => sent,
        })
    }

    fn has_send_room(fd: RawFd) -> bool {
        on_file("has_send_room", fd, |kernel, file| Ok(kernel.socket(file)?.can_send(64)))
            == Ok(true)
    }

    fn send_window(fd: RawFd) -> usize {
        on_file("send_window", fd, Kernel::send_window).unwrap_or(0)
    }

    fn await_bytes(fd: RawFd) -> Result<usize> {
        Self::recv(fd, &mut Buffers::counting(1), 1, MSG_PEEK).0
    }

    fn recv(
        fd: RawFd,
        into: &mut Buffers<'_>,
        limit: usize,
        flags: c_int,
    ) -> (Result<usize>, usize) {
        let (asked, mut into) = (limit.min(into.left()), into.duplicate());
        let enough = if flags & (MSG_WAITALL | MSG_PEEK) == MSG_WAITALL { asked } else { 1 };
        let piece = |kernel: &mut Kernel, file, done| {
            Ok(copy_into(&mut into, &kernel.receive(file, asked - done, flags & MSG_PEEK != 0)?))
        };
        (transfer(fd, (flags, libc::SO_RCVTIMEO), enough, piece), asked)
    }

    fn send(fd: RawFd, from: &Buffers<'_>, limit: usize, flags: c_int) -> (Result<usize>, usize) {
        let bytes = from.to_vec(limit);
        let piece = |kernel: &mut Kernel, file, done| kernel.send(file, &bytes[done..]);
        (transfer(fd, (flags, libc::SO_SNDTIMEO), bytes.len(), piece), bytes.len())
    }

    fn disconnect(fd: RawFd) {
        let _ = on_file("disconnect", fd, Kernel::disconnect);
    }

    fn shutdown(fd: RawFd, how: Shutdown) -> Result<()> {
        let (read, write) = (how != Shutdown::Write, how != Shutdown::Read);
        on_file("shutdown", fd, |kernel, file| kernel.shutdown(file, read, write))
    }

    fn local_address(fd: RawFd) -> Result<SocketAddr> {
        on_file("local_address", fd, |kernel, file| Ok(kernel.socket(file)?.local))
    }

    fn peer_address(fd: RawFd) -> Result<SocketAddr> {
        on_file("peer_address", fd, |kernel, file| kernel.socket(file)?.peer_address())
    }

    fn accepted_from(fd: RawFd) -> Result<SocketAddr> {
        on_file("accepted_from", fd, |kernel, file| kernel.socket(file)?.accepted_from())
    }

    fn queued(fd: RawFd, queue: Queue) -> Result<usize> {
        on_file("queued", fd, |kernel, file| {
            if let crate::kernel::Kind::Unix(socket) = kernel.kind(file) {
                return Ok(socket.unread());
            }
            Ok(match (kernel.socket(file), queue) {
                (Ok(socket), Queue::Unread) => socket.unread(),
                (Ok(socket), Queue::Unsent | Queue::Unacknowledged) => socket.unacknowledged(),
                (Err(_), _) => kernel.memory(file).len(),
            })
        })
    }

    /// As on Linux, it takes several calls, and traffic moves between them.
    fn counts(fd: RawFd) -> Result<Counts> {
        let look = || on_file("counts", fd, |kernel, file| Ok(kernel.socket(file)?.progress()));
        let (before, middle, after) = (look()?, look()?, look()?);
        let (unacknowledged, unread) = (middle.unacknowledged, middle.unread);
        Ok(Counts {
            written: before.acknowledged + unacknowledged..=after.acknowledged + unacknowledged,
            read: before.received - unread..=after.received - unread,
            received: before.received,
            // The model has no packets, so every segment has its SYN's salt.
            packets_sent: 0,
            fin_received: <Self as rsrust_os::Waits>::poll_now(fd, libc::POLLRDHUP)
                & libc::POLLRDHUP
                != 0,
        })
    }

    /// The model is asked the long way.
    fn most_moved(_: RawFd) -> Option<[u64; 2]> {
        None
    }

    fn acknowledged(fd: RawFd) -> Option<i64> {
        let progress =
            on_file("acknowledged", fd, |kernel, file| Ok(kernel.socket(file)?.progress())).ok()?;
        let has_ended = <Self as rsrust_os::Waits>::poll_now(fd, 0) & libc::POLLHUP != 0;
        (!has_ended || progress.unacknowledged > 0).then_some(progress.acknowledged)
    }

    fn option<const N: usize>(fd: RawFd, level: c_int, name: c_int) -> Result<[c_int; N]> {
        on_file("option", fd, |kernel, file| {
            let socket = kernel.socket(file)?;
            let value = match (level, name) {
                (IPPROTO_TCP, libc::TCP_NODELAY) => [socket.options.nodelay, 0],
                (IPPROTO_TCP, libc::TCP_CORK) => [socket.options.cork, 0],
                (SOL_SOCKET, libc::SO_LINGER) => socket.options.linger,
                (SOL_SOCKET, libc::SO_ERROR) => {
                    [socket.error.take().map_or(0, Errno::raw_os_error), 0]
                }
                (SOL_SOCKET, libc::SO_SNDBUF | libc::SO_RCVBUF) => [1 << 20, 0],
                (SOL_SOCKET, libc::SO_RCVLOWAT) => [1, 0],
                (SOL_SOCKET, libc::SO_PEEK_OFF | libc::SO_MAX_PACING_RATE) => [-1, 0],
                (IPPROTO_TCP, libc::TCP_MAXSEG) => [super::routes::MTU - 52, 0],
                (libc::IPPROTO_IP, libc::IP_MTU) => [super::routes::MTU, 0],
                (SOL_SOCKET, libc::SO_DOMAIN) => [libc::AF_INET, 0],
                (SOL_SOCKET, libc::SO_PROTOCOL) => [IPPROTO_TCP, 0],
                _ => [0; 2],
            };
            Ok(std::array::from_fn(|index| value.get(index).copied().unwrap_or(0)))
        })
    }

    fn set_option<const N: usize>(fd: RawFd, level: c_int, name: c_int, value: [c_int; N]) {
        let _ = syscall(
            format_args!("set_option({fd}, {level}, {name}, {value:?})"),
            |kernel, process| {
                let file = kernel.file(process, fd)?;
                let socket = kernel.socket(file)?;
                let options = &mut socket.options;
                match (level, name) {
                    (SOL_SOCKET, libc::SO_SNDBUF) => socket.send_capacity = value[0] as usize,
                    (IPPROTO_TCP, libc::TCP_NODELAY) => options.nodelay = value[0],
                    (IPPROTO_TCP, libc::TCP_CORK) => options.cork = value[0],
                    (SOL_SOCKET, libc::SO_LINGER) => options.linger.copy_from_slice(&value),
                    _ => {}
                }
                Result::Ok(())
            },
        );
    }

    fn timeout(fd: RawFd, name: c_int) -> Nanos {
        let span = on_file("timeout", fd, |kernel, file| {
            let options = kernel.socket(file)?.options;
            Ok(if name == libc::SO_RCVTIMEO {
                options.receive_timeout
            } else {
                options.send_timeout
            })
        });
        span.unwrap_or(NEVER)
    }

    fn set_receive_timeout(fd: RawFd, span: Nanos) {
        let _ = on_file("set_receive_timeout", fd, |kernel, file| {
            kernel.socket(file).map(|socket| socket.options.receive_timeout = span)
        });
    }

    fn established_as(fd: RawFd) -> Option<Role> {
        let role = on_file("established_as", fd, |kernel, file| Ok(kernel.socket(file)?.role()));
        role.ok()?
    }

    fn is_on_link(_: SocketAddr) -> bool {
        true
    }

    fn bound_near(address: SocketAddr, nonblocking: bool) -> Result<Owned> {
        syscall(format_args!("socket"), |kernel, process| {
            let file = kernel.create_socket(address.ip());
            *kernel.is_nonblocking(file) = nonblocking;
            Owned::open(kernel, process, FIRST_TRANSIENT, file)
        })
    }

    fn connect(fd: RawFd, to: SocketAddr) -> Result<()> {
        on_file("connect", fd, |kernel, file| kernel.connect(file, to))
    }

    fn meet(
        host: SocketAddr,
        _: RawFd,
        connect: impl FnOnce(SocketAddr) -> Result<()>,
    ) -> Result<Owned> {
        machine::this_thread(|thread| thread.is_starting_relay = true);
        let listener = Self::bound_near(host, false)?;
        connect(kernel(|kernel| kernel.listen(listener.file()))?)?;
        syscall(format_args!("accept"), |kernel, process| {
            let file = kernel.accept(listener.file())?;
            let end = Owned::open(kernel, process, FIRST_TRANSIENT, file);
            kernel.release(file);
            end
        })
    }

    /// As in a container.
    fn pair_at(_: SocketAddr, _: SocketAddr) -> Result<[Owned; 2]> {
        Err(Errno::PERM)
    }

    fn imitate(model: RawFd, copy: RawFd) -> Result<()> {
        let process = machine::current_process();
        on_file("imitate", model, |kernel, model| {
            let copy = kernel.file(process, copy)?;
            let mut options = kernel.socket(model)?.options;
            options.cork = 0;
            kernel.socket(copy)?.options = options;
            *kernel.is_nonblocking(copy) = *kernel.is_nonblocking(model);
            Ok(())
        })
    }
}
