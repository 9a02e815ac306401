//! Descriptors of any kind.

use std::os::fd::{AsRawFd, RawFd};

use rustix::fs::OFlags;

use crate::Result;

pub trait Descriptors {
    /// One of ours that outlives a call. It has a high number, which may change, and the program
    /// cannot close it. Closes on drop.
    type Hidden: AsRawFd + Send + Sync;
    /// One of ours that is closed before the call returns.
    type Transient: AsRawFd;

    /// Runs work that makes descriptors and can be put off, such as a step of set-up. `None` if
    /// the program could notice: it has other threads and one of 0 to 2 is free, or it is in the
    /// midst of a slow close. Outside this, a descriptor is made even then, after a wait.
    fn try_making_descriptors<T>(work: impl FnOnce() -> T) -> Option<T>;
    /// The number that it was made at, which was the lowest free one.
    fn first_number(file: &Self::Transient) -> RawFd;
    /// Makes a hidden duplicate.
    fn hide(fd: RawFd) -> Result<Self::Hidden>;
    fn hidden_count() -> usize;
    fn descriptor_limit() -> u64;
    fn is_close_on_exec(fd: RawFd) -> Result<bool>;
    fn inode(fd: RawFd) -> Result<u64>;
    /// Empty if `fd` is not open.
    fn status_flags(fd: RawFd) -> OFlags;
    /// Makes `target` another name for `source`, as dup3 does.
    fn replace(source: RawFd, target: RawFd, close_on_exec: bool) -> Result<()>;

    /// A non-blocking eventfd.
    fn eventfd(initial: u32) -> Result<Self::Hidden>;
    fn notify(eventfd: RawFd);
    fn drain(eventfd: RawFd);

    /// A new epoll set.
    fn epoll() -> Result<Self::Hidden>;

    /// A pair of non-blocking datagram sockets, which can carry descriptors.
    fn socket_pair() -> Result<[Self::Hidden; 2]>;
    fn send_descriptor(socket: RawFd, label: u64, content: RawFd) -> Result<()>;
    /// With `peek` the message stays in the queue. Fails with EBADMSG if no number was free.
    fn receive_descriptor(socket: RawFd, peek: bool) -> Result<(u64, Self::Transient)>;

    /// Whether a few more hidden descriptors would leave the program all but a small share.
    fn may_hide_more() -> bool {
        Self::hidden_count() < (Self::descriptor_limit() as usize / 8).max(8)
    }
}
