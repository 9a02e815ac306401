//! Socket options that a lane depends on, overrides or cannot honour.

use std::ffi::c_int;
use std::os::fd::RawFd;

use libc::{IPPROTO_TCP, SO_LINGER, SOL_SOCKET, TCP_CORK, TCP_NODELAY};
use rustix::fs::OFlags;

use super::Connection;
use crate::sys::clock::{MICROSECOND, NEVER, Nanos, SECOND};
use crate::sys::{Errno, Result, tcp};

const TINY_BUFFER: c_int = 32 << 10;
const TCP_INQ: c_int = 36;
const TCP_ULP: c_int = 31;
/// SO_TIMESTAMPING, in its old and new forms, which stamps sends too.
const TIMESTAMPING: [c_int; 2] = [37, 65];

/// Whether setting this option to `value` needs every byte to pass through the kernel.
pub fn needs_kernel(level: c_int, name: c_int, value: c_int) -> bool {
    match (level, name) {
        (SOL_SOCKET, libc::SO_RCVLOWAT) => !(0..=1).contains(&value),
        (SOL_SOCKET, libc::SO_PEEK_OFF) => value >= 0,
        (SOL_SOCKET, name) if TIMESTAMPING.contains(&name) => value != 0,
        (SOL_SOCKET, libc::SO_ATTACH_FILTER | libc::SO_ATTACH_BPF) => true,
        (IPPROTO_TCP, libc::TCP_REPAIR) => value != 0,
        (IPPROTO_TCP, TCP_ULP) => true,
        _ => false,
    }
}

/// Whether the socket got such an option where we did not see it, as from its listener.
pub fn has_kernel_option(fd: RawFd) -> bool {
    let is_set = |name| {
        tcp::option(fd, SOL_SOCKET, name).is_ok_and(|value| needs_kernel(SOL_SOCKET, name, value))
    };
    is_set(libc::SO_RCVLOWAT)
        || is_set(libc::SO_TIMESTAMPING)
        || tcp::status_flags(fd).contains(OFlags::ASYNC)
}

/// Whether a recvmsg with room for control data would get some from the kernel.
fn gives_control_data(fd: RawFd) -> bool {
    // SO_TIMESTAMP and SO_TIMESTAMPNS, in their old and new forms.
    let options =
        [29, 35, 63, 64].map(|name| (SOL_SOCKET, name)).into_iter().chain([(IPPROTO_TCP, TCP_INQ)]);
    options
        .into_iter()
        .any(|(level, name)| tcp::option::<c_int>(fd, level, name).is_ok_and(|value| value != 0))
}

/// When calls on the socket wait, and for how long: a copy of the kernel's state, kept while the
/// socket has a lane.
#[derive(Clone, Copy, Default)]
pub struct Blocking {
    pub nonblocking: bool,
    pub recv_timeout: Nanos,
    pub send_timeout: Nanos,
    /// The program has shrunk SO_SNDBUF, and counts on being held back early.
    pub tiny_buffer: bool,
}

impl Blocking {
    pub fn of(fd: RawFd) -> Self {
        let timeout = |name| match tcp::option::<[u64; 2]>(fd, SOL_SOCKET, name) {
            Ok([0, 0]) | Err(_) => NEVER,
            Ok([seconds, micros]) => {
                seconds.saturating_mul(SECOND).saturating_add(micros * MICROSECOND)
            }
        };
        Self {
            nonblocking: tcp::status_flags(fd).contains(OFlags::NONBLOCK),
            recv_timeout: timeout(libc::SO_RCVTIMEO),
            send_timeout: timeout(libc::SO_SNDTIMEO),
            tiny_buffer: tcp::option(fd, SOL_SOCKET, libc::SO_SNDBUF)
                .is_ok_and(|bytes: c_int| bytes <= TINY_BUFFER),
        }
    }
}

/// The program's values of the options that a lane sets for itself. Wake-up bytes must not wait
/// for Nagle or a cork, and an RDMA sender's death must show as a reset.
#[derive(Clone, Copy)]
pub struct Overridden {
    nodelay: c_int,
    cork: c_int,
    linger: [c_int; 2],
}

impl Connection {
    pub fn override_options(&mut self) {
        let flag = |name| tcp::option(self.fd, IPPROTO_TCP, name).unwrap_or(0);
        let linger = tcp::option(self.fd, SOL_SOCKET, SO_LINGER).unwrap_or_default();
        let own = Overridden { nodelay: flag(TCP_NODELAY), cork: flag(TCP_CORK), linger };
        self.set_flags(own, 1, 0);
        self.common.overridden = Some(own);
        self.common.blocking = Blocking::of(self.fd);
    }

    pub fn restore_options(&mut self) {
        if matches!(self.common.lane, super::LaneKind::Rdma { .. }) {
            self.restore_linger();
        }
        if let Some(own) = self.common.overridden.take() {
            self.set_flags(Overridden { nodelay: 1, cork: 0, ..own }, own.nodelay, own.cork);
        }
    }

    pub fn restore_linger(&self) {
        if let Some(own) = self.common.overridden {
            tcp::set_option(self.fd, SOL_SOCKET, SO_LINGER, own.linger);
        }
    }

    fn set_flags(&self, present: Overridden, nodelay: c_int, cork: c_int) {
        for (name, from, to) in
            [(TCP_NODELAY, present.nodelay, nodelay), (TCP_CORK, present.cork, cork)]
        {
            if from != to {
                tcp::set_option(self.fd, IPPROTO_TCP, name, to);
            }
        }
    }

    /// The answer to a getsockopt, where it is not the kernel's: one int, or two for a linger.
    pub fn own_option(&mut self, level: c_int, name: c_int) -> Option<([c_int; 2], usize)> {
        if (level, name) == (SOL_SOCKET, libc::SO_ERROR) {
            self.check_peer();
            return self.take_error().map(|errno| ([errno.raw_os_error(), 0], 1));
        }
        let own = self.common.overridden?;
        match (level, name) {
            (IPPROTO_TCP, TCP_NODELAY) => Some(([own.nodelay, 0], 1)),
            (IPPROTO_TCP, TCP_CORK) => Some(([own.cork, 0], 1)),
            (SOL_SOCKET, SO_LINGER) => Some((own.linger, 2)),
            _ => None,
        }
    }

    /// A setsockopt whose first int is `value`. `real` makes the program's call.
    pub fn set_option(
        &mut self,
        level: c_int,
        name: c_int,
        value: c_int,
        real: impl FnOnce() -> Result<usize>,
    ) -> Result<usize> {
        let Some(own) = &mut self.common.overridden else {
            return real().inspect(|_| self.options_may_have_changed());
        };
        match (level, name) {
            (IPPROTO_TCP, TCP_NODELAY) => own.nodelay = (value != 0).into(),
            (IPPROTO_TCP, TCP_CORK) => own.cork = (value != 0).into(),
            (SOL_SOCKET, SO_LINGER) => {
                real()?;
                own.linger = tcp::option(self.fd, level, name)?;
                if self.lane.as_ref().is_some_and(|lane| lane.resets_on_close()) {
                    tcp::reset_on_close(self.fd);
                }
            }
            _ => return real().inspect(|_| self.options_may_have_changed()),
        }
        Ok(0)
    }

    /// Whether only the kernel can serve a recvmsg with room for control data.
    pub fn owes_control_data(&mut self) -> bool {
        let fd = self.fd;
        self.lane.is_some()
            && *self.common.control_data.get_or_insert_with(|| gives_control_data(fd))
    }

    pub fn options_may_have_changed(&mut self) {
        self.common.control_data = None;
        if self.common.lane != super::LaneKind::None {
            self.common.blocking = Blocking::of(self.fd);
        }
    }

    /// The error that we owe the program, if any. It replaces the kernel's.
    #[inline]
    pub fn take_error(&mut self) -> Option<Errno> {
        let errno = self.common.error.take()?;
        let _ = tcp::option::<c_int>(self.fd, SOL_SOCKET, libc::SO_ERROR);
        Some(errno)
    }

    /// Keeps an error that one of our own calls took from the kernel.
    pub fn keep_error(&mut self, errno: Errno) {
        if errno != Errno::AGAIN && errno != Errno::PIPE {
            self.common.error.get_or_insert(errno);
        }
    }
}
