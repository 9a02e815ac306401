//! Both ends of a connection in one process.

use std::io::IoSlice;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};
use std::{process, thread};

use rsrust_rdma::{
    CmId, ConnectionManager, Descriptors, Event, Sizes, Space, Stream, Untracked, Wire,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(1));
    }
}

pub fn becomes_readable(fd: BorrowedFd<'_>, seconds: i64) -> bool {
    let timeout = Timespec { tv_sec: seconds, tv_nsec: 0 };
    poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&timeout)).unwrap() == 1
}

pub fn fresh_address(ip: IpAddr) -> SocketAddr {
    static USED: AtomicU16 = AtomicU16::new(0);
    (ip, 10_000 + (process::id() % 2000) as u16 * 10 + USED.fetch_add(1, Ordering::Relaxed)).into()
}

pub struct Bench {
    pub board: ConnectionManager,
    pub address: SocketAddr,
}

pub struct Pair {
    pub dialler: Box<Stream>,
    pub acceptor: Box<Stream>,
    pub dialled: CmId,
    pub accepted: CmId,
}

impl Bench {
    pub fn new(ip: IpAddr) -> Self {
        Self::with(ip, &Untracked)
    }

    pub fn with(ip: IpAddr, descriptors: &'static dyn Descriptors) -> Self {
        let (mut board, address) =
            (ConnectionManager::new(descriptors).unwrap(), fresh_address(ip));
        board.listen(Space::Lane, address).unwrap();
        Self { board, address }
    }

    pub fn next_event(&mut self) -> Event {
        eventually(|| self.board.poll())
    }

    pub fn dial(&mut self, sizes: Sizes) -> CmId {
        self.board.dial(Space::Lane, None, self.address, sizes, b"sixteen bytes up").unwrap()
    }

    pub fn connect(&mut self, sizes: Sizes) -> Pair {
        let dialled = self.dial(sizes);
        let Event::Request { cm_id: accepted, local, peer, extra, .. } = self.next_event() else {
            panic!("no request");
        };
        assert_eq!(
            (local, peer.ip(), &extra),
            (self.address, self.address.ip(), b"sixteen bytes up")
        );
        self.board.accept(accepted, sizes, b"down").unwrap();
        let [dialler, acceptor] =
            [(dialled, &b"down\0"[..]), (accepted, b"sixteen")].map(|expected| {
                let Event::Established { cm_id, stream, extra, .. } = self.next_event() else {
                    panic!("not established");
                };
                assert_eq!((cm_id, &extra[..expected.1.len()]), expected);
                stream
            });
        Pair { dialler, acceptor, dialled, accepted }
    }
}

/// Sends a few bytes, and waits until the other end has read them.
pub fn carry(from: &mut Stream, to: &mut Stream, bytes: &[u8]) {
    assert_eq!(from.send(&[IoSlice::new(bytes)]), bytes.len());
    eventually(|| {
        from.pump().and(to.pump()).unwrap();
        (to.received() == from.sent()).then_some(())
    });
    assert_eq!(to.unread(), bytes);
    to.consume(bytes.len());
}
