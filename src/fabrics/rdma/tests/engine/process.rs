//! Living inside somebody else's process.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::os::fd::RawFd;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::{fs, mem};

use rsrust_rdma::{ConnectionManager, Descriptors, Event, Sizes, Untracked};
use rsrust_status::{Reason, Step};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::bench::{Bench, carry};

/// Moves descriptors to high numbers, as the preloaded library does.
struct Mover(Mutex<BTreeSet<RawFd>>);

static MOVER: Mover = Mover(Mutex::new(BTreeSet::new()));

impl Descriptors for Mover {
    fn adopt(&self, fd: RawFd) -> RawFd {
        // SAFETY: the descriptor is handed to us.
        let moved = unsafe { (libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 500), libc::close(fd)).0 };
        assert!(self.0.lock().unwrap().insert(moved));
        moved
    }

    fn release(&self, fd: RawFd) {
        assert!(self.0.lock().unwrap().remove(&fd));
    }
}

fn rdma_descriptors() -> BTreeSet<RawFd> {
    let is_rdma = |fd: &RawFd| {
        let target = fs::read_link(format!("/proc/self/fd/{fd}"));
        target.is_ok_and(|target| target.to_string_lossy().contains("infiniband"))
    };
    (0..32).chain(500..532).filter(is_rdma).collect()
}

fn talk(bench: &mut Bench) {
    let mut pair = bench.connect(Sizes::default());
    carry(&mut pair.dialler, &mut pair.acceptor, b"hello");
    bench.board.hang_up(pair.dialled);
    assert!(matches!(bench.next_event(), Event::Disconnected { .. }));
}

pub fn every_descriptor_is_adopted_and_released(ip: IpAddr) {
    for _ in 0..2 {
        let mut bench = Bench::with(ip, &MOVER);
        let mut pair = bench.connect(Sizes::default());
        carry(&mut pair.dialler, &mut pair.acceptor, b"hello");
        // The channel, two contexts of two each, and a completion channel for each stream.
        assert_eq!(rdma_descriptors().len(), 7);
        assert_eq!(rdma_descriptors(), *MOVER.0.lock().unwrap());

        bench.board.close();
        drop(pair);
        assert_eq!(rdma_descriptors(), BTreeSet::new());
        assert!(MOVER.0.lock().unwrap().is_empty());
    }
}

pub fn a_forked_child_starts_afresh(ip: IpAddr) {
    // librdmacm is in one state when the parent has ids on the device, and another when not.
    for parent_is_connected in [false, true] {
        talk(&mut Bench::with(ip, &MOVER));
        let mut inherited = parent_is_connected.then(|| {
            let mut bench = Bench::with(ip, &MOVER);
            (bench.connect(Sizes::default()), bench)
        });
        // SAFETY: the only other thread is the test runner's, which waits for this one. The child
        // closes what it has forgotten, and never returns.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                mem::forget(inherited);
                for fd in mem::take(&mut *MOVER.0.lock().unwrap()) {
                    libc::close(fd);
                }
                libc::_exit(catch_unwind(|| talk(&mut Bench::with(ip, &MOVER))).is_err().into());
            }
            let mut status = -1;
            assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
        }
        if let Some((pair, _)) = &mut inherited {
            carry(&mut pair.acceptor, &mut pair.dialler, b"still here");
        }
    }
}

pub fn rings_shrink_to_the_memlock_limit_after_setuid(ip: IpAddr) {
    let limit_to = |bytes| {
        setrlimit(Resource::Memlock, Rlimit { current: Some(bytes), maximum: Some(bytes) })
            .unwrap();
    };
    talk(&mut Bench::new(ip));
    limit_to(192 << 10);
    // SAFETY: no memory is involved. An ordinary user stays who they are.
    unsafe { libc::setuid(65_534) };

    let mut bench = Bench::new(ip);
    let mut pair = bench.connect(Sizes::default());
    carry(&mut pair.dialler, &mut pair.acceptor, b"hello");
    assert_eq!(
        [&pair.dialler, &pair.acceptor].map(|end| end.sizes().recv_ring),
        [64 << 10, 16 << 10]
    );

    bench.dial(Sizes::default());
    let Event::Failed { failure, .. } = bench.next_event() else { panic!("no failure") };
    assert_eq!(
        (failure.reason, failure.step, failure.errno),
        (Reason::Memlock, Step::RegMr, libc::ENOMEM)
    );
    assert_eq!((failure.wanted, failure.limit), (40 << 10, 192 << 10));

    limit_to(0);
    let failure = ConnectionManager::new(&Untracked).err().unwrap();
    assert_eq!((failure.reason, failure.errno), (Reason::Memlock, libc::EPERM));
}
