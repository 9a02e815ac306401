//! The limit for `scripts/bench`: two spinning threads on a 1 MiB ring, with no protocol at all.
//!
//! Prints microseconds one way (`latency`), millions of messages a second (`stream`) or Gb/s (`bulk`).

use std::sync::Arc;
use std::time::Instant;
use std::{env, thread};

use rsrust_lane::ring::Word;
use rsrust_lane::segment::{Atomics, Shape, offset_of};
use rsrust_shm::{Area, Mapping};

const RING: u64 = 1 << 20;

/// One end of one direction: its own position, and the other end's when last seen.
struct End {
    words: Area,
    ring: Area,
    own: u64,
    other: u64,
}

impl End {
    fn send(&mut self, bytes: &[u8]) {
        while self.own + bytes.len() as u64 - self.other > RING {
            self.other = self.words.load(offset_of(Word::Head));
        }
        self.ring.write(self.own as usize, bytes.into());
        self.own += bytes.len() as u64;
        self.words.store(offset_of(Word::Gate), self.own);
    }

    fn receive(&mut self, bytes: &mut [u8]) {
        while self.other == self.own {
            self.other = self.words.load(offset_of(Word::Gate));
        }
        self.ring.read(self.own as usize, bytes.into());
        self.own += bytes.len() as u64;
        self.words.store(offset_of(Word::Head), self.own);
    }
}

fn play(mapping: Mapping, leads: bool, answers: bool, size: usize, count: u32) {
    let mapping = Arc::new(Box::new(mapping));
    let [mut outgoing, mut incoming] = [leads, !leads].map(|way| {
        let place = Shape::single(RING as usize).ring(0, way);
        let [words, ring] =
            [place.words, place.data].map(|it| Area::new(&mapping, it).expect("an area"));
        End { words, ring, own: 0, other: 0 }
    });
    let mut message = vec![1; size];
    for _ in 0..count {
        if leads {
            outgoing.send(&message);
        }
        if !leads || answers {
            incoming.receive(&mut message);
        }
        if !leads && answers {
            outgoing.send(&message);
        }
    }
}

fn main() {
    let test = env::args().nth(1).unwrap_or_default();
    let (answers, size, count) = match test.as_str() {
        "latency" => (true, 64, 500_000),
        "stream" => (false, 64, 10_000_000),
        "bulk" => (false, 128 << 10, 50_000),
        _ => panic!("the tests are latency, stream and bulk"),
    };
    let (first, memory) =
        Mapping::create(Shape::single(RING as usize).size(), false).expect("a ring");
    let second = Mapping::open(memory, false).expect("a second view");
    let start = Instant::now();
    let follower = thread::spawn(move || play(second, false, answers, size, count));
    play(first, true, answers, size, count);
    follower.join().expect("the other end");
    let micros = start.elapsed().as_secs_f64() * 1e6 / f64::from(count);
    match test.as_str() {
        "latency" => println!("{}", micros / 2.0),
        "stream" => println!("{}", 1.0 / micros),
        _ => println!("{}", size as f64 * 8.0 / micros / 1000.0),
    }
}
