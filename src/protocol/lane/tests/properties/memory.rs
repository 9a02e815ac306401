//! A ring in ordinary memory, for one thread.

use std::cell::Cell;

use rsrust_lane::gate::Gate;
use rsrust_lane::ring::{Memory, Word};

pub struct Ring {
    shared: [Cell<u64>; 10],
    records: Vec<Cell<u64>>,
}

impl Ring {
    pub fn new(capacity: usize) -> Self {
        Self { shared: Default::default(), records: vec![Cell::new(0); capacity / 8] }
    }

    fn word(&self, word: Word) -> &Cell<u64> {
        match word {
            Word::Gate => &self.shared[0],
            Word::Start => &self.shared[1],
            Word::TcpSent => &self.shared[2],
            Word::Finished => &self.shared[3],
            Word::Head => &self.shared[4],
            Word::Progress => &self.shared[5],
            Word::LastWithWakeByte => &self.shared[6],
            Word::SentAt => &self.shared[7],
            Word::Doorbells => &self.shared[8],
            Word::PayloadRead => &self.shared[9],
            Word::Record(position) => {
                assert!(position.is_multiple_of(8), "a header word at {position}");
                &self.records[(position % self.capacity() / 8) as usize]
            }
            _ => unreachable!("only lanes use it"),
        }
    }
}

impl Memory for Ring {
    fn capacity(&self) -> u64 {
        self.records.len() as u64 * 8
    }

    fn load(&self, word: Word) -> u64 {
        self.word(word).get()
    }

    fn store(&self, word: Word, value: u64) {
        self.word(word).set(value);
    }

    fn swap_gate(&self, from: Gate, to: Gate) -> Result<(), Gate> {
        if self.gate() != from {
            return Err(self.gate());
        }
        self.store(Word::Gate, to.0);
        Ok(())
    }

    fn set_terms(&self, bits: u64) {
        self.store(Word::Gate, self.gate().0 | bits);
    }

    fn clear_terms(&self, bits: u64) {
        self.store(Word::Gate, self.gate().0 & !bits);
    }
}
