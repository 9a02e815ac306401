//! An eventfd with which two processes that do not trust each other can wake one another.
//!
//! They share its flags and its count, so either could make the other's write block for ever. It is
//! therefore rung by a read, which can be told not to wait. That wakes whoever watches for room.

use std::io::IoSliceMut;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::{self, Errno, ReadWriteFlags};

/// Each ring takes one.
const RINGS: u64 = 1 << 62;
const NO_OFFSET: u64 = u64::MAX;

pub fn create() -> Result<OwnedFd, Errno> {
    let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK | EventfdFlags::SEMAPHORE;
    let doorbell = eventfd(0, flags)?;
    io::write(&doorbell, &RINGS.to_ne_bytes()).map(|_| doorbell)
}

/// Whether a file from the peer is an eventfd. To read any other could take what is not ours.
pub fn is_doorbell(file: impl AsFd) -> bool {
    let link = format!("/proc/thread-self/fd/{}", file.as_fd().as_raw_fd());
    rustix::fs::readlink(link, Vec::new()).is_ok_and(|target| *target == *c"anon_inode:[eventfd]")
}

/// Fails with EOPNOTSUPP before Linux 5.8.
#[inline]
pub fn ring(doorbell: impl AsFd) -> Result<(), Errno> {
    let mut count = [0; 8];
    io::preadv2(doorbell, &mut [IoSliceMut::new(&mut count)], NO_OFFSET, ReadWriteFlags::NOWAIT)
        .map(drop)
}

#[cfg(test)]
mod tests {
    use rustix::event::Timespec;
    use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
    use rustix::fs::{OFlags, fcntl_setfl};

    use super::*;

    #[test]
    fn each_ring_is_one_edge() {
        let (doorbell, set) = (create().unwrap(), epoll::create(CreateFlags::CLOEXEC).unwrap());
        epoll::add(&set, &doorbell, EventData::new_u64(0), EventFlags::OUT | EventFlags::ET)
            .unwrap();
        let edges = || {
            let mut events = Vec::with_capacity(2);
            let room = rustix::buffer::spare_capacity(&mut events);
            epoll::wait(&set, room, Some(&Timespec::default())).unwrap()
        };
        edges();
        for _ in 0..3 {
            assert_eq!(edges(), 0);
            ring(&doorbell).unwrap();
            assert_eq!(edges(), 1);
        }
    }

    #[test]
    fn no_other_file_passes_for_one() {
        assert!(is_doorbell(create().unwrap()));
        assert!(!is_doorbell(epoll::create(CreateFlags::CLOEXEC).unwrap()));
        assert!(!is_doorbell(rustix::pipe::pipe().unwrap().0));
    }

    #[test]
    fn one_that_is_empty_and_blocking_holds_nobody_up() {
        let doorbell = eventfd(0, EventfdFlags::SEMAPHORE).unwrap();
        fcntl_setfl(&doorbell, OFlags::empty()).unwrap();
        assert_eq!(ring(&doorbell), Err(Errno::AGAIN));
    }
}
