//! What the two ends share: a ring in loom's memory, and the kernel's TCP queue.

use std::collections::{BTreeMap, VecDeque};
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::atomic::Ordering;

use loom::cell::Cell;
use loom::sync::atomic::AtomicU64;
use loom::sync::{Condvar, Mutex};
use rsrust_lane::ring::{HEADER, Word};

/// The footprint of every record in the model.
pub const RECORD: u64 = 2 * HEADER;

#[derive(Default)]
struct Slot {
    header: [AtomicU64; 2],
    /// Not atomic, so loom reports any access that the gate and the head leave unordered.
    payload: Cell<[u8; HEADER as usize]>,
}

/// It has the shape that the production `atomics.rs` expects.
#[derive(Default)]
pub struct Ring<'a> {
    capacity: u64,
    gate: AtomicU64,
    start: AtomicU64,
    tcp_sent: AtomicU64,
    head: AtomicU64,
    progress: AtomicU64,
    slots: BTreeMap<u64, Slot>,
    mapping: PhantomData<&'a ()>,
}

impl Ring<'_> {
    /// Only the records at `offsets` exist, which keeps a large ring cheap.
    pub fn new(capacity: u64, offsets: impl Iterator<Item = u64>) -> Self {
        let slots = offsets.map(|offset| (offset, Slot::default())).collect();
        Self { capacity, slots, ..Self::default() }
    }

    pub fn write(&self, position: u64, bytes: &[u8]) {
        let mut payload = [0; HEADER as usize];
        payload[..bytes.len()].copy_from_slice(bytes);
        self.slot(position).payload.set(payload);
    }

    pub fn read(&self, position: u64, len: usize) -> Vec<u8> {
        self.slot(position).payload.get()[(position % HEADER) as usize..][..len].to_vec()
    }

    fn slot(&self, position: u64) -> &Slot {
        &self.slots[&(position % self.capacity / RECORD * RECORD)]
    }

    pub fn size(&self) -> u64 {
        self.capacity
    }

    pub fn word(&self, word: Word) -> Atomic<'_> {
        Atomic(Some(match word {
            Word::Gate => &self.gate,
            Word::Start => &self.start,
            Word::TcpSent => &self.tcp_sent,
            Word::LastWithWakeByte => return Atomic(None),
            Word::Head => &self.head,
            Word::Progress => &self.progress,
            Word::Record(position) => &self.slot(position).header[(position % RECORD / 8) as usize],
            _ => unreachable!("only lanes use it"),
        }))
    }
}

/// `None` is a word that no end reads. Following its stores would only lengthen the search.
pub struct Atomic<'a>(Option<&'a AtomicU64>);

impl Atomic<'_> {
    pub fn store(&self, value: u64, ordering: Ordering) {
        self.0.inspect(|word| word.store(value, ordering));
    }
}

impl Deref for Atomic<'_> {
    type Target = AtomicU64;

    fn deref(&self) -> &AtomicU64 {
        self.0.expect("no end has relatives")
    }
}

/// With the doorbell, on which a reader sleeps at the same time.
#[derive(Default)]
pub struct Tcp {
    /// The bytes, and whether the doorbell has been rung.
    queue: Mutex<(VecDeque<u8>, bool)>,
    readable: Condvar,
}

impl Tcp {
    pub fn put(&self, bytes: &[u8]) {
        self.queue.lock().unwrap().0.extend(bytes);
        self.readable.notify_one();
    }

    pub fn ring_doorbell(&self) {
        self.queue.lock().unwrap().1 = true;
        self.readable.notify_one();
    }

    pub fn take(&self, limit: usize) -> Vec<u8> {
        let queue = &mut self.queue.lock().unwrap().0;
        let len = limit.min(queue.len());
        queue.drain(..len).collect()
    }

    /// Sleeps until it is woken, and counts the bytes that wait. A lost wake-up is a deadlock, which
    /// loom reports.
    pub fn sleep(&self) -> u64 {
        let mut queue = self.queue.lock().unwrap();
        while queue.0.is_empty() && !std::mem::take(&mut queue.1) {
            queue = self.readable.wait(queue).unwrap();
        }
        queue.0.len() as u64
    }
}
