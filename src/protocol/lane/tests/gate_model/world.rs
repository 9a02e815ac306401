//! What the two ends share: a ring in loom's memory, and the kernel's TCP queue.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Deref;
use std::sync::atomic::Ordering;

use loom::cell::Cell;
use loom::sync::atomic::AtomicU64;
use loom::sync::{Condvar, Mutex};
use rsrust_lane::gate::Gate;
use rsrust_lane::ring::{HEADER, Memory, Word};
use rsrust_lane::segment::{Atomics, offset_of};

/// The footprint of every record in the model.
pub const RECORD: u64 = 2 * HEADER;

#[derive(Default)]
struct Slot {
    header: [AtomicU64; 2],
    /// Not atomic, so loom reports any access that the gate and the head leave unordered.
    payload: Cell<[u8; HEADER as usize]>,
}

pub struct Ring {
    capacity: u64,
    area: Area,
}

/// It has the shape that the production `atomics.rs` expects. The records follow the ring's words.
#[derive(Default)]
pub struct Area {
    words: [AtomicU64; FOLLOWED.len()],
    slots: BTreeMap<u64, Slot>,
}

const FOLLOWED: [Word; 5] = [Word::Gate, Word::Start, Word::TcpSent, Word::Head, Word::Progress];
const FIRST_RECORD: usize = 4096;

impl Ring {
    /// Only the records at `offsets` exist, which keeps a large ring cheap.
    pub fn new(capacity: u64, offsets: impl Iterator<Item = u64>) -> Self {
        let slots = offsets.map(|offset| (offset, Slot::default())).collect();
        Self { capacity, area: Area { slots, ..Area::default() } }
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
        self.area.slot(position % self.capacity)
    }

    fn place(&self, word: Word) -> usize {
        match word {
            Word::Record(position) => FIRST_RECORD + (position % self.capacity) as usize,
            _ => offset_of(word),
        }
    }
}

impl Memory for Ring {
    fn capacity(&self) -> u64 {
        self.capacity
    }

    fn load(&self, word: Word) -> u64 {
        self.area.load(self.place(word))
    }

    fn store(&self, word: Word, value: u64) {
        self.area.store(self.place(word), value);
    }

    fn swap_gate(&self, from: Gate, to: Gate) -> Result<(), Gate> {
        self.area.replace(offset_of(Word::Gate), from.0, to.0).map_err(Gate)
    }

    fn set_terms(&self, bits: u64) {
        self.area.set_bits(offset_of(Word::Gate), bits);
    }

    fn clear_terms(&self, bits: u64) {
        self.area.clear_bits(offset_of(Word::Gate), bits);
    }
}

impl Area {
    fn slot(&self, offset: u64) -> &Slot {
        &self.slots[&(offset / RECORD * RECORD)]
    }

    pub fn word(&self, at: usize) -> Atomic<'_> {
        Atomic(match at.checked_sub(FIRST_RECORD) {
            Some(offset) => Some(&self.slot(offset as u64).header[offset % RECORD as usize / 8]),
            None => FOLLOWED.iter().position(|it| offset_of(*it) == at).map(|it| &self.words[it]),
        })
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
