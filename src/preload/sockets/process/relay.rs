//! Delivers a lane's backlog to a reader that can see only the kernel's socket.
//!
//! Nothing can put bytes back into a TCP socket. So a small process takes over the real one, and
//! every holder gets a loopback connection in its place, on which the backlog comes first.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, IPPROTO_TCP, POLLIN, POLLOUT, SOL_SOCKET, pollfd};
use log::info;
use rsrust_status::Reason;
use rustix::io::FdFlags;
use rustix::net::{self, RecvFlags, Shutdown, SocketFlags};

use crate::runtime;
use crate::sockets::connection::Connection;
use crate::sockets::lane::Receive;
use crate::sys::buffers::Buffers;
use crate::sys::{self, Errno, Result, borrow, tcp};

const BUFFER: usize = 64 << 10;
/// More than the largest ring and TCP's buffers hold: the peer has reopened a closed gate.
const MOST_BACKLOG: usize = 2 * rsrust_shm::MAX_RING;

impl Connection {
    /// The lane must have been retired.
    pub(super) fn relay_backlog(&mut self, reason: Reason) {
        if !self.has_backlog() {
            return;
        }
        self.pin(reason);
        match self.start_relay() {
            Ok(()) => info!("fd {}: relaying its backlog: {}", self.fd, reason.name()),
            Err(_) => self.reset(reason, Errno::CONNRESET),
        }
    }

    fn start_relay(&mut self) -> Result<()> {
        // In a child of vfork, our own number may be closed already.
        let own = self.fd;
        let real = self.descriptors().find(|fd| self.is_named_by(*fd)).ok_or(Errno::BADF)?;
        self.fd = real;
        let backlog = self.take_backlog();
        self.fd = own;
        let backlog = backlog?;

        let addresses = tcp::addresses(real)?;
        let theirs = tcp::bound_near(addresses.0, SocketFlags::empty())?;
        let ours = tcp::meet(addresses.0, theirs.as_raw_fd(), |at| net::connect(&theirs, &at))?;
        imitate(real, theirs.as_raw_fd())?;
        if self.common.write_shut {
            net::shutdown(&theirs, Shutdown::Write)?;
        }
        let mut flows = [
            Flow::new(real, ours.as_raw_fd(), backlog),
            Flow::new(ours.as_raw_fd(), real, Vec::new()),
        ];
        // What was readable a moment ago must be readable when we return.
        while !flows[0].pending.is_empty() && flows[0].step().is_ok() {}
        sys::process::run_detached(|| run(&mut flows))?;

        let common = &mut self.common;
        (common.relayed, common.addresses, common.unswapped) =
            (true, Some(addresses), common.holders);
        if self.has_relatives() || runtime::in_borrowed_memory() {
            self.deposit(&theirs)?;
        }
        self.swap(&theirs)
    }

    fn take_backlog(&mut self) -> Result<Vec<u8>> {
        let mut backlog = Vec::new();
        while self.lane.is_some() {
            let start = backlog.len();
            if start > MOST_BACKLOG {
                return Err(Errno::NOBUFS);
            }
            backlog.resize(start + BUFFER, 0);
            let len = Buffers::over(&mut backlog[start..], |into| {
                self.receive(into, Receive::Take, true);
                into.done()
            });
            backlog.truncate(start + len);
            if len == 0 {
                self.drop_lane();
            }
        }
        Ok(backlog)
    }

    pub(super) fn swap_if_relayed(&mut self) {
        if self.common.relayed && self.seat.as_ref().is_some_and(|seat| !seat.swapped) {
            let swapped =
                self.fetch_deposit().ok_or(Errno::NOENT).and_then(|socket| self.swap(&socket));
            if swapped.is_err() {
                self.note_swapped();
                self.reset(Reason::Shared, Errno::CONNRESET);
            }
        }
    }

    fn swap(&mut self, replacement: &OwnedFd) -> Result<()> {
        let borrowed = runtime::in_borrowed_memory();
        if !borrowed {
            self.catch_up_members();
            self.rejoin_sets(EPOLL_CTL_DEL);
        }
        for fd in self.descriptors().filter(|fd| self.is_named_by(*fd)) {
            let cloexec = rustix::io::fcntl_getfd(borrow(fd))?.contains(FdFlags::CLOEXEC);
            sys::replace_fd(replacement.as_raw_fd(), fd, cloexec)?;
        }
        if !borrowed {
            self.rejoin_sets(EPOLL_CTL_ADD);
            self.note_swapped();
        }
        Ok(())
    }

    /// The locker's copy must go with the last holder to need it, or the socket would never close.
    pub(super) fn note_swapped(&mut self) {
        if let Some(seat) = self.seat.as_mut().filter(|seat| self.common.relayed && !seat.swapped) {
            seat.swapped = true;
            self.common.unswapped = self.common.unswapped.saturating_sub(1);
            if self.common.unswapped == 0 {
                self.withdraw_deposit();
            }
        }
    }
}

fn imitate(real: RawFd, replacement: RawFd) -> Result<()> {
    for name in [libc::SO_RCVTIMEO, libc::SO_SNDTIMEO] {
        tcp::set_option::<[u64; 2]>(
            replacement,
            SOL_SOCKET,
            name,
            tcp::option(real, SOL_SOCKET, name)?,
        );
    }
    for (level, name) in [(IPPROTO_TCP, libc::TCP_NODELAY), (SOL_SOCKET, libc::SO_KEEPALIVE)] {
        tcp::set_option::<i32>(replacement, level, name, tcp::option(real, level, name)?);
    }
    rustix::fs::fcntl_setfl(borrow(replacement), tcp::status_flags(real))
}

/// One direction.
struct Flow {
    from: RawFd,
    to: RawFd,
    buffer: Vec<u8>,
    pending: std::ops::Range<usize>,
    ended: bool,
}

impl Flow {
    fn new(from: RawFd, to: RawFd, mut buffer: Vec<u8>) -> Self {
        let pending = 0..buffer.len();
        buffer.resize(buffer.len().max(BUFFER), 0);
        Self { from, to, buffer, pending, ended: false }
    }

    fn awaits(&self) -> pollfd {
        let (fd, events) =
            if self.pending.is_empty() { (self.from, POLLIN) } else { (self.to, POLLOUT) };
        pollfd { fd: if self.ended { -1 } else { fd }, events, revents: 0 }
    }

    fn step(&mut self) -> Result<()> {
        if !self.pending.is_empty() {
            self.pending.start += tcp::put(self.to, &self.buffer[self.pending.clone()])?;
            return Ok(());
        }
        self.pending =
            0..net::recv(borrow(self.from), &mut self.buffer[..], RecvFlags::DONTWAIT)?.0;
        self.ended = self.pending.is_empty();
        if self.ended {
            let _ = net::shutdown(borrow(self.to), Shutdown::Write);
        }
        Ok(())
    }
}

/// The relay process. It must not allocate.
fn run(flows: &mut [Flow; 2]) {
    let mut sockets = [flows[0].from, flows[0].to];
    sockets.sort_unstable();
    let [low, high] = sockets.map(|fd| fd as u32);
    for (first, last) in [(0, low), (low + 1, high), (high + 1, u32::MAX)] {
        if first < last && sys::close_range(first, last - 1, 0).is_err() {
            (first..last.min(1 << 16)).for_each(|fd| sys::close_fd(fd as RawFd));
        }
    }
    let _ = rustix::process::setsid();
    let _ = rustix::thread::set_name(c"rsrust-relay");
    for fd in sockets {
        tcp::set_option(fd, IPPROTO_TCP, libc::TCP_NODELAY, 1);
    }
    // Finds out that the program has closed its end, and not only shut it down.
    tcp::set_option(flows[0].to, SOL_SOCKET, libc::SO_KEEPALIVE, 1);
    while flows.iter().any(|flow| !flow.ended) {
        let mut entries = [flows[0].awaits(), flows[1].awaits()];
        let _ = sys::poll(&mut entries, -1);
        for (flow, _) in flows.iter_mut().zip(entries).filter(|(_, entry)| entry.revents != 0) {
            if flow.step().is_err_and(|errno| errno != Errno::AGAIN) {
                return sockets.into_iter().for_each(tcp::disconnect);
            }
        }
    }
}
