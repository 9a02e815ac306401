//! Waking a peer that sleeps in epoll, for less than a byte on TCP costs.

use std::os::fd::RawFd;

use super::descriptors::Descriptors;
use crate::Result;

/// A doorbell is an eventfd that both processes hold. It is always writable, and each ring is an edge.
pub const DOORBELL_EVENTS: u32 = (libc::EPOLLOUT | libc::EPOLLET) as u32;

pub trait Doorbells: Descriptors {
    fn create_doorbell() -> Result<Self::Transient>;
    /// Does not block, whatever the peer has done to the file.
    fn ring_doorbell(doorbell: RawFd) -> Result<()>;
}
