//! An end with its memory and a queue pair that the test steps by hand.

use std::collections::VecDeque;

use rsrust_rsocket::{
    Config, Connection, Hello, Message, Payload, Ring, TARGET_SLOTS, Target, Transmit,
};

const BASE: u64 = 0x7f00_0000_0000;
const KEY: u32 = 0x1234;

pub fn config(send_ring: usize, recv_ring: usize, queue: u16) -> Config {
    let recv_ring = Ring::within(recv_ring);
    Config {
        send_ring: Ring::within(send_ring),
        recv_ring,
        send_queue: queue,
        credits: queue,
        recv_address: BASE,
        target_list_address: BASE + recv_ring.size() as u64,
        key: KEY,
    }
}

/// The byte at each position of a stream. Its period divides no ring.
fn pattern(position: u64) -> u8 {
    (position % 251) as u8
}

pub struct End {
    pub connection: Connection,
    config: Config,
    send_ring: Vec<u8>,
    /// The receive ring, then the target list.
    memory: Vec<u8>,
    /// Posted, and not yet at the peer.
    pub on_wire: VecDeque<Transmit>,
    /// At the peer, and not yet acknowledged: whether each is signalled.
    landed: VecDeque<bool>,
    /// Requests that hold an entry of the send queue.
    queued: usize,
    unsignalled: usize,
    /// Completions of receives, as immediate data and length.
    arrivals: VecDeque<(u32, u32)>,
}

pub fn pair(a: Config, b: Config) -> (End, End) {
    let hello = |config: Config| Hello::decode(&config.hello().encode()).unwrap();
    let (mut a, mut b) = (End::new(a, hello(b)), End::new(b, hello(a)));
    settle(&mut a, &mut b);
    (a, b)
}

/// Delivers and completes everything, until both ends are quiet.
pub fn settle(a: &mut End, b: &mut End) {
    while a.deliver_to(b)
        | b.deliver_to(a)
        | a.take_arrival()
        | b.take_arrival()
        | a.acknowledge()
        | b.acknowledge()
    {}
}

impl End {
    pub fn new(config: Config, peer: Hello) -> Self {
        let mut end = Self {
            connection: Connection::new(&config, peer),
            config,
            send_ring: vec![0; config.send_ring.size()],
            memory: vec![0; config.recv_ring.size() + TARGET_SLOTS * Target::SIZE],
            on_wire: VecDeque::new(),
            landed: VecDeque::new(),
            queued: 0,
            unsignalled: 0,
            arrivals: VecDeque::new(),
        };
        end.post();
        end
    }

    pub fn post(&mut self) {
        while let Some(write) = self.connection.poll_transmit() {
            self.queued += 1;
            assert!(self.queued <= self.config.send_queue.into(), "the send queue overflowed");
            self.on_wire.push_back(write);
        }
    }

    pub fn send(&mut self, most: usize) -> usize {
        let (start, count) = (self.connection.sent(), most.min(self.connection.send_room()));
        let offsets = self.config.send_ring.locate(start..start + count as u64);
        for (offset, position) in offsets.into_iter().flatten().zip(start..) {
            self.send_ring[offset] = pattern(position);
        }
        self.connection.commit(count);
        self.post();
        count
    }

    /// Checks every byte that it takes.
    pub fn read(&mut self, most: usize) -> usize {
        let start = self.connection.consumed();
        let end = self.connection.received().min(start.saturating_add(most as u64));
        for (offset, position) in
            self.config.recv_ring.locate(start..end).into_iter().flatten().zip(start..)
        {
            assert_eq!(self.memory[offset], pattern(position), "byte {position}");
        }
        self.connection.consume((end - start) as usize);
        self.post();
        (end - start) as usize
    }

    /// The messages on the wire, each with whether it is signalled.
    pub fn trace(&self) -> Vec<(Option<Message>, bool)> {
        self.on_wire.iter().map(|write| (write.message, write.signalled)).collect()
    }

    /// Like a device, reads the send ring only now.
    pub fn deliver_to(&mut self, peer: &mut End) -> bool {
        let Some(write) = self.on_wire.pop_front() else { return false };
        let bytes = match &write.payload {
            Payload::Empty => &[][..],
            Payload::Data(part) => &self.send_ring[part.clone()],
            Payload::Entry { bytes, .. } => bytes,
        };
        if !bytes.is_empty() {
            assert_eq!(write.key, KEY);
            peer.memory[(write.address - BASE) as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        peer.arrivals.extend(write.message.map(|message| (message.encode(), bytes.len() as u32)));
        self.landed.push_back(write.signalled);
        true
    }

    pub fn take_arrival(&mut self) -> bool {
        let Some((immediate, length)) = self.arrivals.pop_front() else { return false };
        let list = &self.memory[self.config.recv_ring.size()..];
        let read_slot =
            |slot: usize| list[slot * Target::SIZE..][..Target::SIZE].try_into().unwrap();
        self.connection.handle_message(immediate, length, read_slot).unwrap();
        self.post();
        true
    }

    pub fn acknowledge(&mut self) -> bool {
        let Some(signalled) = self.landed.pop_front() else { return false };
        self.unsignalled += 1;
        if signalled {
            self.queued -= std::mem::take(&mut self.unsignalled);
            self.connection.handle_completion();
            self.post();
        }
        true
    }
}
