//! An in-memory stand-in for an RDMA stream: the real rsocket protocol, on the model's queue pair.

use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};

use rsrust_os::{Errno, Threads, Wire};
use rsrust_rdma::{Extra, Sizes};
use rsrust_rsocket::{Config, Connection, Payload, Ring, TARGET_SLOTS, Target};
use rsrust_status::{Failure, Step};

use super::descriptors::counter;
use super::rings::failed;
use super::{Owned, Sim};
use crate::kernel::{Completion, Greeting, PairId, Write};
use crate::machine::{self, kernel, syscall, world};

/// Where the peer believes our memory to be.
const BASE: u64 = 1 << 40;

/// A queue pair that is not connected yet.
pub struct Endpoint {
    pair: PairId,
    channel: Owned,
    sizes: Sizes,
    config: Config,
}

impl Endpoint {
    pub fn new(sizes: Sizes) -> Result<Self, Failure> {
        if Sim::is_short_of_memory() {
            return Err(failed(Step::RegMr)(Errno::NOMEM));
        }
        let (sizes, channel) = (sizes.clamped(), counter(0).map_err(failed(Step::CreateCq))?);
        let config = Config {
            send_ring: Ring::within(sizes.send_ring),
            recv_ring: Ring::within(sizes.recv_ring),
            send_queue: sizes.sq,
            credits: sizes.rq,
            recv_address: BASE,
            target_list_address: BASE + sizes.recv_ring as u64,
            key: 1,
        };
        let memory = sizes.recv_ring + TARGET_SLOTS * Target::SIZE;
        let pair = syscall(format_args!("create_qp"), |kernel, process| {
            kernel.create_queue_pair(process, channel.file(), memory)
        });
        Ok(Self { pair, channel, sizes, config })
    }

    pub fn greeting(&self, extra: Extra) -> Greeting {
        Greeting { hello: self.config.hello(), pair: self.pair, extra }
    }

    pub fn connect(self, peer: Greeting) -> Stream {
        kernel(|kernel| kernel.queue_pair(self.pair).peer = Some(peer.pair));
        let mut stream = Stream {
            connection: Connection::new(&self.config, peer.hello),
            outgoing: vec![0; self.sizes.send_ring],
            endpoint: self,
            peer: peer.pair,
            failure: None,
            is_armed: false,
        };
        stream.post_due();
        stream
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        syscall(format_args!("destroy_qp"), |kernel, _| kernel.destroy_queue_pair(self.pair));
    }
}

pub struct Stream {
    endpoint: Endpoint,
    peer: PairId,
    connection: Connection,
    outgoing: Vec<u8>,
    failure: Option<Failure>,
    is_armed: bool,
}

impl Stream {
    fn acting<T>(&mut self, work: impl FnOnce(&mut Connection) -> T) -> T {
        let result = work(&mut self.connection);
        self.post_due();
        result
    }

    fn fail(&mut self, errno: Errno) {
        self.failure.get_or_insert(failed(Step::Complete)(errno));
    }

    fn post_due(&mut self) {
        while self.failure.is_none()
            && let Some(next) = self.connection.poll_transmit()
        {
            let bytes = match &next.payload {
                Payload::Empty => Vec::new(),
                Payload::Data(range) => self.outgoing[range.clone()].to_vec(),
                Payload::Entry { bytes, .. } => bytes.to_vec(),
            };
            let write = Write {
                bytes,
                offset: next.address.saturating_sub(BASE) as usize,
                immediate: next.message.map(|message| message.encode()),
                is_signalled: next.signalled,
            };
            let pair = self.endpoint.pair;
            syscall(format_args!("post {:?}", next.message), |kernel, process| {
                assert_eq!(
                    kernel.queue_pair(pair).owner,
                    process,
                    "a child uses its parent's stream"
                );
                kernel.post(pair, write);
            });
        }
    }

    fn collect(&mut self) {
        machine::step();
        let Endpoint { pair, sizes, .. } = self.endpoint;
        for completion in kernel(|kernel| std::mem::take(&mut kernel.queue_pair(pair).completions))
        {
            let target = |slot| {
                let at = sizes.recv_ring + slot * Target::SIZE;
                kernel(|kernel| {
                    *kernel.queue_pair(pair).memory[at..].first_chunk().expect("a slot")
                })
            };
            match completion {
                Completion::Sent => self.connection.handle_completion(),
                Completion::Received { immediate, length } => self
                    .connection
                    .handle_message(immediate, length, target)
                    .expect("an honest peer"),
                Completion::Failed => self.fail(Errno::TIMEDOUT),
            }
        }
    }

    fn outgoing(&self, positions: Range<u64>) -> [Range<usize>; 2] {
        self.endpoint.config.send_ring.locate(positions)
    }
}

impl Wire for Stream {
    fn window(&self) -> usize {
        self.connection.peer_ring_size().min(self.outgoing.len())
    }

    fn send_room(&self) -> usize {
        self.failure.map_or(self.connection.send_room(), |_| 0)
    }

    fn sent(&self) -> u64 {
        self.connection.sent()
    }

    fn confirmed(&self) -> u64 {
        self.connection.confirmed()
    }

    fn unconfirmed(&self) -> [&[u8]; 2] {
        self.outgoing(self.confirmed()..self.sent()).map(|range| &self.outgoing[range])
    }

    fn received(&self) -> u64 {
        self.connection.received()
    }

    fn consumed(&self) -> u64 {
        self.connection.consumed()
    }

    fn peek(&self, skip: usize, into: &mut [u8]) -> usize {
        let start = self.received().min(self.consumed() + skip as u64);
        let end = self.received().min(start + into.len() as u64);
        let (ranges, mut rest) = (self.endpoint.config.recv_ring.locate(start..end), into);
        for range in ranges {
            let piece = rest.split_off_mut(..range.len()).expect("it fits");
            kernel(|kernel| {
                piece.copy_from_slice(&kernel.queue_pair(self.endpoint.pair).memory[range])
            });
        }
        (end - start) as usize
    }

    fn consume(&mut self, bytes: usize) {
        self.acting(|connection| connection.consume(bytes));
    }

    fn vacancy(&mut self, skip: usize, len: usize) -> &mut [u8] {
        assert!(skip + len <= self.connection.send_room(), "a frame overruns the ring");
        let start = self.sent() + skip as u64;
        let [first, _] = self.outgoing(start..start + len as u64);
        &mut self.outgoing[first]
    }

    fn commit(&mut self, len: usize) {
        world(|world| world.lane_bytes[1] += len as u64);
        self.connection.commit(len);
    }

    fn post(&mut self) {
        self.post_due();
        if self.connection.is_joining() {
            let _ = rsrust_os::Stream::pump(self);
        }
    }
}

impl rsrust_os::Stream for Stream {
    fn pump(&mut self) -> Result<(), Failure> {
        self.collect();
        self.post_due();
        self.failure.map_or(Ok(()), Err)
    }

    fn send_with(&mut self, max: usize, mut fill: impl FnMut(&mut [u8]) -> usize) -> usize {
        let (start, mut taken) = (self.sent(), 0);
        let rooms = self.outgoing(start..start + max.min(self.send_room()) as u64);
        for room in rooms.into_iter().filter(|room| !room.is_empty()) {
            let filled = fill(&mut self.outgoing[room.clone()]);
            taken += filled;
            if filled < room.len() {
                break;
            }
        }
        self.commit(taken);
        self.post();
        taken
    }

    fn has_staged(&self) -> bool {
        self.connection.has_staged()
    }

    fn is_held_up(&self) -> bool {
        self.connection.is_held_up()
    }

    fn push(&mut self) {
        self.acting(Connection::push);
    }

    fn flush(&mut self) {
        self.acting(Connection::flush);
    }

    fn is_settled(&self) -> bool {
        self.connection.is_settled()
    }

    fn peek_into(&self, skip: usize, into: rsrust_os::Target<'_>) -> Option<usize> {
        let mut bytes = vec![0; into.len()];
        let len = self.peek(skip, &mut bytes);
        rsrust_os::Source::from(&bytes[..len]).copy_to(into).then_some(len)
    }

    fn shutdown_write(&mut self) {
        self.acting(Connection::shutdown_write);
    }

    fn disconnect(&mut self) {
        self.acting(Connection::disconnect);
    }

    fn peer_shut_down(&self) -> bool {
        self.connection.peer_shut_down()
    }

    fn peer_disconnected(&self) -> bool {
        self.connection.peer_disconnected()
    }

    fn abort(&mut self) {
        self.fail(Errno::CONNABORTED);
        syscall(format_args!("break_qp"), |kernel, _| kernel.break_queue_pair(self.endpoint.pair));
        self.collect();
    }

    fn channel(&self) -> RawFd {
        self.endpoint.channel.as_raw_fd()
    }

    fn arm(&mut self) {
        if !std::mem::replace(&mut self.is_armed, true) {
            let pair = self.endpoint.pair;
            syscall(format_args!("arm"), |kernel, _| kernel.queue_pair(pair).is_armed = true);
        }
    }

    fn drain_events(&mut self) -> bool {
        let channel = self.endpoint.channel.file();
        let has_fired = self.is_armed
            && syscall(format_args!("take_cq_event"), |kernel, _| kernel.take_count(channel) > 0);
        self.is_armed &= !has_fired;
        has_fired
    }

    fn device_name(&self) -> &str {
        "model"
    }

    fn queue_pair_numbers(&self) -> [u32; 2] {
        [self.endpoint.pair, self.peer].map(|pair| pair.0 as u32)
    }

    fn sizes(&self) -> Sizes {
        self.endpoint.sizes
    }
}
