//! One TCP socket and everything that we keep beside it.

mod common;
mod lifecycle;
pub mod options;
pub mod pool;
pub mod report;

use std::os::fd::{AsRawFd, RawFd};

pub use self::common::{Common, LaneKind, Outlet};
pub use self::pool::{Guard, Handle};
use self::report::Report;
use super::descriptors::hidden::Hidden;
use super::lane::Lane;
use super::process::family::Seat;
use super::promotion::Promotion;
use super::wait::epoll::Membership;
use crate::sys::clock::{BurstClock, Nanos};
use crate::{runtime, sys};

/// This process's view of a socket. Methods are spread over the modules that they serve.
pub struct Connection {
    pub handle: Handle,
    /// The number that we use for our own calls.
    pub fd: RawFd,
    /// The socket's other numbers.
    pub aliases: Vec<RawFd>,
    /// Calls that have let go of the lock but still need the lane.
    pub calls: u32,
    /// The program closed the socket under those calls. As in the kernel, it lives until they end.
    parked: Option<Hidden>,
    closed: bool,
    pub common: Common,
    pub lane: Option<Lane>,
    pub promotion: Promotion,
    pub members: Vec<Membership>,
    /// Where `common` lives while forked relatives hold the socket too.
    pub seat: Option<Seat>,
    pub report: Report,
    /// When the kernel was last asked about the peer, on behalf of a sender and of a receiver.
    pub send_checked: Nanos,
    pub recv_checked: Nanos,
    /// A wait saw an event on the kernel's socket, which the next receive must look at.
    pub kernel_has_news: bool,
    /// Receives in a row that found nothing.
    pub empty_reads: u32,
    /// Receives since the last send.
    pub read_streak: u32,
    pub send_clock: BurstClock,
    /// The lane's traffic at the last sweep for idle lanes.
    pub swept_at: Option<u64>,
}

impl Connection {
    fn new(handle: Handle, fd: RawFd) -> Self {
        Self {
            handle,
            fd,
            aliases: Vec::new(),
            calls: 0,
            parked: None,
            closed: false,
            common: Common { holders: 1, ..Common::default() },
            lane: None,
            promotion: Promotion::default(),
            members: Vec::new(),
            seat: None,
            report: Report::default(),
            send_checked: 0,
            recv_checked: 0,
            kernel_has_news: false,
            empty_reads: 0,
            read_streak: 0,
            send_clock: BurstClock::default(),
            swept_at: None,
        }
    }

    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> + use<> {
        std::iter::once(self.fd).chain(self.aliases.clone())
    }

    pub fn add_descriptor(&mut self, fd: RawFd) {
        self.aliases.push(fd);
    }

    /// `fd` is about to be closed.
    pub fn drop_descriptor(&mut self, fd: RawFd) {
        self.catch_up_members();
        self.aliases.retain(|alias| *alias != fd);
        if fd != self.fd {
            return;
        }
        if self.aliases.is_empty() && self.calls > 0 {
            self.parked = Hidden::of(sys::borrow(fd)).ok();
        }
        match self.aliases.pop().or(self.parked.as_ref().map(Hidden::as_raw_fd)) {
            Some(other) => {
                self.fd = other;
                self.report.set_fd(other);
            }
            None => self.close(),
        }
    }

    /// A call counted in `calls` is over.
    pub fn end_call(&mut self) {
        self.calls = self.calls.saturating_sub(1);
        if self.calls == 0 && self.parked.is_some() {
            self.close();
        }
    }

    /// In a forked child, which has none of the parent's other threads.
    pub fn forget_calls(&mut self) {
        (self.calls, self.closed) = (0, self.parked.take().is_some());
    }

    fn close(&mut self) {
        self.closed = true;
        self.report.close();
        if runtime::is_active() {
            self.leave_all_sets();
            self.abandon_promotion();
            self.let_go();
        }
    }
}
