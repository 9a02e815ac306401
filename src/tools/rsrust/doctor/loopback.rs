//! The RDMA self-test: streams from a port to itself carry data, then register more and more memory.

use std::io::IoSlice;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::thread;
use std::time::{Duration, Instant};

use rsrust_rdma::{ConnectionManager, Event, Sizes, Space, Stream, Untracked, Wire};
use rsrust_settings::format_size;
use rsrust_status::{Failure, Reason, Step};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Findings;
use crate::advice::{advice, describe};
use crate::output::short_size;
use crate::ports::Port;

pub const SMALLEST_RING: usize = 16 << 10;
const LARGEST_RING: usize = 64 << 20;
/// Two streams, with a ring each way.
const RINGS_PER_PAIR: u64 = 4;
const TEST_BYTES: usize = 256 << 10;
const PATIENCE: Duration = Duration::from_secs(5);

pub fn check(port: &Port, cap: u64, findings: &mut Findings) {
    let Some(&address) = port.addresses.first() else { return };
    let name = port.name();
    let tested = Loopback::open(address).and_then(|mut loopback| {
        loopback.add_pair(SMALLEST_RING)?;
        loopback.transfer().map(|()| loopback)
    });
    let mut loopback = match tested {
        Ok(loopback) => loopback,
        // A pair needs twice what a lane does.
        Err(failure) if failure.reason == Reason::Memlock => {
            let text = format_args!("{name}: no room for both ends: {}", describe(&failure));
            return findings.warn("rdma-test", text, advice(Reason::Memlock).remedy);
        }
        Err(failure) => return findings.fail_at("rdma-test", name, &failure),
    };
    let size = format_size(TEST_BYTES as u64);
    findings.fine("rdma-test", format_args!("{name} sent {size} to itself intact, at {address}"));

    let outcome = loopback.register_up_to(cap);
    let (total, cap) = (short_size(loopback.registered()), format_size(cap));
    let text = format!("{name} registered {total} in steps, under a cap of {cap}");
    match outcome {
        Ok(()) => findings.fine("registration", text),
        Err(failure) if matches!(failure.reason, Reason::Memlock | Reason::DeviceLimit) => {
            let text =
                format!("{text}, then met {} ({})", failure.reason.name(), describe(&failure));
            findings.warn("registration", text, advice(failure.reason).remedy);
        }
        Err(failure) => findings.fail_at("registration", text, &failure),
    }
}

pub fn with_rings(ring: usize) -> Sizes {
    Sizes { send_ring: ring, recv_ring: ring, ..Sizes::default() }
}

/// `None` once the deadline has passed.
pub fn next_event(manager: &mut ConnectionManager, deadline: Instant) -> Option<Event> {
    loop {
        if let Some(event) = manager.poll() {
            return Some(event);
        }
        let left = Timespec::try_from(deadline.checked_duration_since(Instant::now())?).ok()?;
        let _ = poll(&mut [PollFd::from_borrowed_fd(manager.fd(), PollFlags::IN)], Some(&left));
    }
}

struct Loopback {
    streams: Vec<Stream>,
    manager: ConnectionManager,
    address: SocketAddr,
    /// Lanes listen at their TCP ports, so holding the TCP port keeps the RDMA one ours.
    _reservation: TcpListener,
}

impl Loopback {
    fn open(address: IpAddr) -> Result<Self, Failure> {
        let cannot_bind =
            |error: std::io::Error| Failure::new(Step::Bind, error.raw_os_error().unwrap_or(0));
        let _reservation = TcpListener::bind((address, 0)).map_err(cannot_bind)?;
        let address = _reservation.local_addr().map_err(cannot_bind)?;
        let mut manager = ConnectionManager::new(&Untracked)?;
        manager.listen(Space::Lane, address)?;
        Ok(Self { streams: Vec::new(), manager, address, _reservation })
    }

    /// Returns the ring size that was granted, which is smaller after a refusal.
    fn add_pair(&mut self, ring: usize) -> Result<usize, Failure> {
        let (sizes, deadline) = (with_rings(ring), Instant::now() + PATIENCE);
        let (wanted, mut granted) = (self.streams.len() + 2, ring);
        self.manager.dial(Space::Lane, None, self.address, sizes, &[])?;
        while self.streams.len() < wanted {
            match next_event(&mut self.manager, deadline) {
                Some(Event::Request { cm_id, peer, .. }) if peer.ip() == self.address.ip() => {
                    self.manager.accept(cm_id, sizes, &[])?;
                }
                Some(Event::Request { cm_id, .. }) => self.manager.reject(cm_id, &[]),
                Some(Event::Established { stream, .. }) => {
                    granted = granted.min(stream.sizes().recv_ring);
                    self.streams.push(*stream);
                }
                Some(Event::Failed { failure, .. }) => return Err(failure),
                Some(_) => return Err(Failure::new(Step::Connect, libc::ECONNRESET)),
                None => return Err(Failure::new(Step::Connect, libc::ETIMEDOUT)),
            }
        }
        Ok(granted)
    }

    fn transfer(&mut self) -> Result<(), Failure> {
        let [sender, receiver, ..] = &mut self.streams[..] else {
            return Err(Failure::new(Step::Post, libc::ENOTCONN));
        };
        let data: Vec<u8> = (0..TEST_BYTES).map(|position| (position % 251) as u8).collect();
        let (mut sent, mut arrived, deadline) = (0, Vec::new(), Instant::now() + PATIENCE);
        while arrived.len() < data.len() {
            if Instant::now() > deadline {
                return Err(Failure::new(Step::Complete, libc::ETIMEDOUT));
            }
            sent += sender.send(&[IoSlice::new(&data[sent..])]);
            sender.push();
            // Soft-RoCE needs the processor to move the data.
            thread::sleep(Duration::from_micros(100));
            sender.pump()?;
            receiver.pump()?;
            let fresh = receiver.unread();
            receiver.consume(fresh.len());
            arrived.extend(fresh);
        }
        if arrived == data { Ok(()) } else { Err(Failure::new(Step::Complete, libc::EBADMSG)) }
    }

    /// Each step at most doubles the total, and all of it is held at once.
    fn register_up_to(&mut self, cap: u64) -> Result<(), Failure> {
        let mut ring = SMALLEST_RING;
        loop {
            let room = cap.saturating_sub(self.registered()) / RINGS_PER_PAIR;
            if room < SMALLEST_RING as u64 {
                return Ok(());
            }
            let fitting = (ring as u64).min(1 << room.ilog2()) as usize;
            ring = (self.add_pair(fitting)? * 2).min(LARGEST_RING);
        }
    }

    fn registered(&self) -> u64 {
        self.streams.iter().map(|stream| stream.registered_bytes() as u64).sum()
    }
}
