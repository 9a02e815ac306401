//! Readiness. A lane adds to what the kernel reports, and takes away only "writable".
//!
//! A thread that is about to sleep in the kernel first [watches](Connection::watch) each socket,
//! so that the peer's next bytes wake it, and then looks at the lane once more.

pub mod epoll;
pub mod poll;
pub mod select;
pub mod spin;

use std::os::fd::RawFd;

use libc::{POLLIN, pollfd};

use super::connection::Connection;
use super::lane::{Lane, Writable};
use crate::sys::clock::{MICROSECOND, Nanos};

/// One sleeper's claim on a socket.
#[derive(Clone, Copy)]
pub struct Watch {
    reading: bool,
    /// The completion channel to sleep on as well.
    pub channel: Option<RawFd>,
}

impl Watch {
    pub fn entry(self) -> pollfd {
        pollfd { fd: self.channel.unwrap_or(-1), events: POLLIN, revents: 0 }
    }
}

/// What a lane knows without the kernel.
#[derive(Clone, Copy)]
pub struct Readiness {
    pub readable: bool,
    pub writable: Writable,
    /// The kernel may have events for this socket.
    pub ask_kernel: bool,
}

impl Connection {
    /// `None` means that it is too early to sleep: look again.
    pub fn watch(&mut self, reading: bool) -> Option<Watch> {
        let channel = self.arm_link().ok()?;
        self.common.sleepers += u32::from(reading);
        if let (Some(Lane::Rdma(link)), Some(_)) = (&mut self.lane, channel) {
            link.add_watcher();
        }
        self.sync_gate();
        self.refresh();
        Some(Watch { reading, channel })
    }

    pub fn unwatch(&mut self, watch: Watch, channel_fired: bool) {
        self.common.sleepers -= u32::from(watch.reading);
        if let (Some(Lane::Rdma(link)), Some(_)) = (&mut self.lane, watch.channel) {
            link.remove_watcher(channel_fired);
        }
        self.sync_gate();
    }

    /// `None` if the socket has no lane. Writability is worked out only if `writing`.
    #[inline]
    pub fn readiness(&mut self, writing: bool) -> Option<Readiness> {
        self.common.waits_seen = true;
        self.lane.as_ref()?;
        self.sync_gate();
        let exact = self.refresh();
        let readable = self.lane_is_readable();
        let writable = if writing { self.writable() } else { Writable::AskKernel };
        let ask_kernel = !exact
            || self.common.tcp.known > self.common.tcp.read
            || writing && writable == Writable::AskKernel;
        if !readable && !writing {
            self.before_waiting();
        }
        Some(Readiness { readable, writable, ask_kernel })
    }
}

/// Decides when a busy wait may leave the kernel unasked.
#[derive(Clone, Copy, Default)]
pub struct Patience {
    quiet_answers: u32,
    asked_at: Nanos,
}

impl Patience {
    const STREAK: u32 = 16;
    const LIMIT: Nanos = 25 * MICROSECOND;

    pub fn may_skip(self, now: Nanos) -> bool {
        self.quiet_answers >= Self::STREAK && now.saturating_sub(self.asked_at) < Self::LIMIT
    }

    #[must_use]
    pub fn after_answer(self, quiet: bool, now: Nanos) -> Self {
        let quiet_answers = if quiet { self.quiet_answers.saturating_add(1) } else { 0 };
        Self { quiet_answers, asked_at: now }
    }
}
