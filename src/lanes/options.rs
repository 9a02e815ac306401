//! Socket options that a lane depends on or overrides.

use std::ffi::c_int;
use std::os::fd::RawFd;

use libc::{IPPROTO_TCP, SO_LINGER, SOL_SOCKET, TCP_CORK, TCP_NODELAY};
use rsrust_os::Os;
use rsrust_os::time::Nanos;
use rustix::fs::OFlags;

/// A lane holds at least this much, whatever the program asks.
const LEAST_BOUND: usize = 32 << 10;
/// What a TCP receiver takes in before its buffer has grown.
const FIRST_WINDOW: usize = 64 << 10;
/// The bits of SO_BUF_LOCK.
const SEND_BUFFER_LOCKED: c_int = 1;
const RECEIVE_BUFFER_LOCKED: c_int = 2;

/// Options that we saw the program set, and that the kernel does not always tell of.
#[derive(Clone, Copy, Default)]
pub struct OptionsSeen {
    pub send_buffer: bool,
    pub receive_buffer: bool,
    /// One for TCP-MD5 or TCP-AO.
    pub key: bool,
}

/// When calls on the socket wait, and for how long: a copy of the kernel's state.
#[derive(Clone, Copy, Default)]
pub struct Blocking {
    pub nonblocking: bool,
    /// O_APPEND, with which the kernel refuses a splice.
    pub appends: bool,
    pub recv_timeout: Nanos,
    pub send_timeout: Nanos,
}

impl Blocking {
    pub fn of<O: Os>(fd: RawFd) -> Self {
        let flags = O::status_flags(fd);
        Self {
            nonblocking: flags.contains(OFlags::NONBLOCK),
            appends: flags.contains(OFlags::APPEND),
            recv_timeout: O::timeout(fd, libc::SO_RCVTIMEO),
            send_timeout: O::timeout(fd, libc::SO_SNDTIMEO),
        }
    }
}

/// The most bytes that the program lets wait in each direction. Each is a power of two.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    pub outgoing: usize,
    pub incoming: usize,
    /// TCP_USER_TIMEOUT bounds how long they wait, too.
    pub is_timed: bool,
    /// What `outgoing` would be without that time-out.
    pub(crate) ceiling: usize,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { outgoing: Self::NONE, incoming: Self::NONE, is_timed: false, ceiling: Self::NONE }
    }
}

impl Bounds {
    pub const NONE: usize = 1 << 31;

    pub fn of<O: Os>(fd: RawFd, seen: OptionsSeen) -> Self {
        let size = |level, name| O::int_option(fd, level, name).cast_unsigned() as usize;
        // The kernel tunes a buffer until it is set, and tells which it is from Linux 5.14.
        let locks = O::int_option(fd, SOL_SOCKET, libc::SO_BUF_LOCK);
        let mut bounds = Self::default();
        if seen.receive_buffer || locks & RECEIVE_BUFFER_LOCKED != 0 {
            bounds.incoming = size(SOL_SOCKET, libc::SO_RCVBUF);
        }
        if seen.send_buffer || locks & SEND_BUFFER_LOCKED != 0 {
            bounds.outgoing = size(SOL_SOCKET, libc::SO_SNDBUF);
        }
        if let unsent @ 1.. = size(IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT) {
            bounds.outgoing = bounds.outgoing.min(unsent + FIRST_WINDOW);
        }
        // The kernel times only bytes that it holds, so it must get those that a reader leaves.
        let is_timed = size(IPPROTO_TCP, libc::TCP_USER_TIMEOUT) > 0;
        let round = |bytes: usize| bytes.clamp(LEAST_BOUND, Self::NONE).next_power_of_two();
        let (ceiling, incoming) = (round(bounds.outgoing), round(bounds.incoming));
        let mut bounds = Self { outgoing: ceiling, incoming, is_timed, ceiling };
        bounds.lower();
        bounds
    }

    /// For a receiver whose window has not grown.
    pub(crate) fn lower(&mut self) {
        if self.is_timed {
            self.outgoing = self.ceiling.min(2 * FIRST_WINDOW);
        }
    }

    /// For one whose window would have doubled. Returns whether the bound has too.
    pub(crate) fn raise(&mut self) -> bool {
        let rises = self.outgoing < self.ceiling;
        self.outgoing <<= u32::from(rises);
        rises
    }
}

/// The program's values of the options that a lane sets for itself. Wake bytes must not wait for
/// Nagle or a cork, and a death with bytes in flight must show as a reset.
#[derive(Clone, Copy, Default)]
pub struct Overridden {
    nodelay: bool,
    cork: bool,
    linger: [c_int; 2],
    resets_on_close: bool,
}

impl Overridden {
    pub fn begin<O: Os>(fd: RawFd) -> Self {
        let flag = |name| O::int_option(fd, IPPROTO_TCP, name) != 0;
        let linger = O::option(fd, SOL_SOCKET, SO_LINGER).unwrap_or_default();
        let (nodelay, cork) = (flag(TCP_NODELAY), flag(TCP_CORK));
        let own = Self { nodelay, cork, linger, resets_on_close: false };
        own.switch_flags::<O>(fd, true);
        own
    }

    pub fn end<O: Os>(mut self, fd: RawFd) {
        self.reset_on_close::<O>(fd, false);
        self.switch_flags::<O>(fd, false);
    }

    /// Never 0.
    #[inline(always)]
    pub(crate) fn to_word(self) -> u64 {
        let flags = [self.nodelay, self.cork, self.linger[0] != 0, self.resets_on_close, true];
        let seconds = u64::from(self.linger[1].cast_unsigned());
        seconds << 32 | flags.into_iter().rev().fold(0, |word, flag| word << 1 | u64::from(flag))
    }

    pub(crate) fn from_word(word: u64) -> Option<Self> {
        let [nodelay, cork, lingers, resets_on_close] =
            std::array::from_fn(|bit| word >> bit & 1 != 0);
        let linger = [lingers.into(), (word >> 32) as c_int];
        (word != 0).then_some(Self { nodelay, cork, linger, resets_on_close })
    }

    fn switch_flags<O: Os>(&self, fd: RawFd, on: bool) {
        if !self.nodelay {
            O::set_option(fd, IPPROTO_TCP, TCP_NODELAY, [on.into()]);
        }
        if self.cork {
            O::set_option(fd, IPPROTO_TCP, TCP_CORK, [(!on).into()]);
        }
    }

    #[inline]
    pub fn reset_on_close<O: Os>(&mut self, fd: RawFd, on: bool) {
        if std::mem::replace(&mut self.resets_on_close, on) != on {
            O::set_option(fd, SOL_SOCKET, SO_LINGER, if on { [1, 0] } else { self.linger });
        }
    }

    /// The program's value: one int, or two for a linger.
    pub fn get(&self, level: c_int, name: c_int) -> Option<([c_int; 2], usize)> {
        match (level, name) {
            (IPPROTO_TCP, TCP_NODELAY) => Some(([self.nodelay.into(), 0], 1)),
            (IPPROTO_TCP, TCP_CORK) => Some(([self.cork.into(), 0], 1)),
            (SOL_SOCKET, SO_LINGER) => Some((self.linger, 2)),
            _ => None,
        }
    }

    /// The same for a socket on which nothing is overridden.
    pub fn get_from_kernel<O: Os>(
        fd: RawFd,
        level: c_int,
        name: c_int,
    ) -> Option<([c_int; 2], usize)> {
        let (_, count) = Self::default().get(level, name)?;
        Some((O::option(fd, level, name).ok()?, count))
    }

    /// Returns whether the option is one of the flags, which the kernel must not be told of.
    pub fn set_flag(&mut self, level: c_int, name: c_int, value: c_int) -> bool {
        match (level, name) {
            (IPPROTO_TCP, TCP_NODELAY) => self.nodelay = value != 0,
            (IPPROTO_TCP, TCP_CORK) => self.cork = value != 0,
            _ => return false,
        }
        true
    }

    /// The program has just given the kernel a new linger.
    pub fn adopt_linger<O: Os>(&mut self, fd: RawFd) {
        self.linger = O::option(fd, SOL_SOCKET, SO_LINGER).unwrap_or(self.linger);
        if self.resets_on_close {
            O::reset_on_close(fd);
        }
    }
}
