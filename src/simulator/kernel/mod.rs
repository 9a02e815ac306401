//! A model of Linux on two hosts. It is plain data: nothing here blocks or knows of threads.
//!
//! Unix sockets and RDMA are in-memory stand-ins. TCP and epoll are held against the real ones in
//! `conformance.rs`.

mod cm;
#[cfg(test)]
mod conformance;
mod epoll;
mod files;
mod headers;
mod listen;
mod nat;
mod processes;
mod queue_pair;
mod tcp;
mod unix;

use std::collections::BTreeMap;
use std::net::IpAddr;

use fastrand::Rng;
use rsrust_os::time::{NEVER, Nanos, SECOND};

pub use self::cm::{CmMessage, Greeting};
pub use self::nat::{CLIENT_PORT, Nat, REDIRECTED_PORT, SERVER_PORT};
pub use self::processes::{Descriptor, Life, Pid};
pub use self::queue_pair::{Completion, PairId, Write};

/// The time at which a run begins.
pub const BOOT: Nanos = 1000 * SECOND;
pub const HOSTS: [IpAddr; 2] = [host(1), host(2)];

const fn host(number: u8) -> IpAddr {
    IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, number))
}

/// Never used again, so it serves as the inode too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId(pub usize);

pub enum Kind {
    Tcp(Box<tcp::Socket>),
    Epoll(epoll::Epoll),
    /// An eventfd, or a channel of the RDMA libraries: readable while it is not 0.
    Counter(u64),
    Unix(unix::Unix),
    /// A status board, which a process keeps for good.
    Kept,
    /// A memfd, or a file that is read by sendfile.
    Memory(Vec<u8>),
    /// Both ends in one. It never fills up.
    Pipe(Vec<u8>),
}

#[derive(Clone, Copy, Debug)]
pub struct Network {
    /// The bytes that a TCP socket queues in each direction.
    pub buffer: usize,
    /// The longest that a packet takes. With 0, a TCP send delivers before it returns.
    pub delay: Nanos,
    pub has_rdma: bool,
    /// TCP's addresses are not those of RDMA.
    pub has_front_end: bool,
    /// The two addresses are containers on one host, with a rendezvous folder.
    pub has_folder: bool,
    pub nat: Nat,
    /// False as with SYN cookies.
    pub saves_syns: bool,
    /// As containers have that use the same addresses, and connect in the same instant.
    pub has_equal_sequence_numbers: bool,
    /// False as with `net.core.tstamp_allow_data=0`.
    pub loops_packets: bool,
    pub timestamps_cover_ports: bool,
    /// The client and the server belong to one user.
    pub has_one_user: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Timer {
    Segment(FileId),
    Packet(PairId),
    CmMessage,
}

pub struct Kernel {
    pub rng: Rng,
    /// RDMA packets between the hosts are lost. TCP goes on.
    pub is_link_cut: bool,
    pub network: Network,
    now: Nanos,
    /// Grows whenever a sleeper may have something to look at.
    changes: u64,
    timers: BTreeMap<(Nanos, u64), Timer>,
    next_timer: Nanos,
    files: Vec<files::File>,
    processes: Vec<processes::Process>,
    queue_pairs: Vec<queue_pair::QueuePair>,
    cm: cm::Cm,
}

impl Kernel {
    pub fn new(rng: Rng, network: Network) -> Self {
        Self {
            rng,
            is_link_cut: false,
            now: BOOT,
            network,
            changes: 0,
            timers: BTreeMap::new(),
            next_timer: NEVER,
            files: Vec::new(),
            processes: Vec::new(),
            queue_pairs: Vec::new(),
            cm: cm::Cm::default(),
        }
    }

    pub fn now(&self) -> Nanos {
        self.now
    }

    pub fn changes(&self) -> u64 {
        self.changes
    }

    pub fn note_change(&mut self) {
        self.changes += 1;
    }

    /// When the next packet arrives.
    pub fn next_timer(&self) -> Nanos {
        self.next_timer
    }

    #[inline]
    pub fn advance_to(&mut self, time: Nanos) {
        self.now = self.now.max(time);
        if self.next_timer <= self.now {
            self.fire_timers();
        }
    }

    #[cold]
    fn fire_timers(&mut self) {
        while self.next_timer <= self.now {
            let (_, timer) = self.timers.pop_first().expect("a timer is due");
            self.next_timer = self.timers.first_key_value().map_or(NEVER, |((due, _), _)| *due);
            match timer {
                Timer::Segment(socket) => self.deliver_segment(socket),
                Timer::Packet(pair) => self.deliver_packet(pair),
                Timer::CmMessage => self.deliver_cm_message(),
            }
        }
    }

    fn after(&mut self, span: Nanos, timer: Timer) {
        self.note_change();
        self.timers.insert((self.now + span, self.changes), timer);
        self.next_timer = self.next_timer.min(self.now + span);
    }

    fn after_a_delay(&mut self, timer: Timer) {
        let delay = self.rng.u64(..=self.network.delay);
        self.after(delay, timer);
    }
}
