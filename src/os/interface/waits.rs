//! The kernel's poll and epoll.

use std::ffi::c_int;
use std::os::fd::RawFd;

use libc::{epoll_event, pollfd, sigset_t};

use crate::Result;
use crate::time::Nanos;

/// The signal mask to sleep under, if not the thread's own.
pub type Mask<'a> = Option<&'a sigset_t>;

pub trait Waits {
    /// Our own poll: no cancellation point. `span` is rounded up to whole milliseconds.
    fn poll(entries: &mut [pollfd], span: Nanos) -> Result<usize>;
    /// The program's poll, to be called outside the hook guard.
    fn blocking_poll(entries: &mut [pollfd], span: Nanos, mask: Mask<'_>) -> Result<usize>;

    fn epoll_control(set: RawFd, operation: c_int, fd: RawFd, events: u32, data: u64)
    -> Result<()>;
    /// Takes the events that are ready now.
    fn epoll_take(set: RawFd, events: &mut [epoll_event]) -> Result<usize>;
    /// To be called outside the hook guard. `span` is rounded up to whole milliseconds.
    fn blocking_epoll_wait(
        set: RawFd,
        events: &mut [epoll_event],
        span: Nanos,
        mask: Mask<'_>,
    ) -> Result<usize>;

    /// Which of `events`, and of the error events, `fd` has now.
    #[inline]
    fn poll_now(fd: RawFd, events: i16) -> i16 {
        let mut entry = [pollfd { fd, events, revents: 0 }];
        let _ = Self::poll(&mut entry, 0);
        entry[0].revents
    }
}
