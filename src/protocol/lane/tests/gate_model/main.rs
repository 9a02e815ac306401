//! Runs a sender against a receiver under loom, through their interleavings and stale loads.
//!
//! Every run must deliver each byte once and in order, wake a sleeping reader, and commit nothing
//! after the lane has closed. `LOOM_MAX_PREEMPTIONS` deepens the search.

#[path = "../../../../fabrics/shm/atomics.rs"]
mod atomics;
mod ends;
mod world;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use rsrust_lane::gate::Gate;
use rsrust_lane::ring::Memory;

use ends::{Reader, Wake, Went};
use world::{Area, RECORD, Ring};

const PREEMPTIONS: usize = 2;
const MESSAGE: usize = 2;

#[derive(Clone, Copy)]
struct Scenario {
    capacity: u64,
    offset: u64,
    /// One message for each.
    wakes: &'static [Wake],
    writer_closes: bool,
    /// What the reader does before it reads to the end.
    opening: fn(&mut Reader),
}

const PLAIN: Scenario = Scenario {
    capacity: 4 * RECORD,
    offset: 0,
    wakes: &[Wake::IfAsked; 2],
    writer_closes: false,
    opening: |reader| reader.ring.set_terms(Gate::ADMIT),
};

impl Scenario {
    /// Messages must have gone in each of the `expected` ways, or the search proved too little.
    fn check(self, expected: &[Went]) {
        let seen = Arc::new(Mutex::new(BTreeSet::new()));
        let mut model = loom::model::Builder::new();
        model.preemption_bound.get_or_insert(PREEMPTIONS);
        let record = seen.clone();
        model.check(move || {
            let ways = self.run();
            record.lock().unwrap().extend(ways);
        });
        let seen = seen.lock().unwrap();
        assert!(expected.iter().all(|went| seen.contains(went)), "only saw {seen:?}");
    }

    fn run(self) -> Vec<Went> {
        let slots =
            (0..self.wakes.len() as u64).flat_map(|i| [i * RECORD, self.offset + i * RECORD]);
        let (mut writer, mut reader) = ends::connect(Ring::new(self.capacity, slots), self.offset);
        let stream: Vec<u8> = (1..).take(MESSAGE * self.wakes.len()).collect();
        let sent = stream.clone();
        let writing = loom::thread::spawn(move || {
            let messages = sent.chunks(MESSAGE).zip(self.wakes);
            let ways = messages.map(|(bytes, wake)| writer.send(bytes, *wake)).collect();
            if self.writer_closes {
                writer.ring.set_terms(Gate::CLOSED);
            }
            ways
        });
        (self.opening)(&mut reader);
        reader.read_to(stream.len());
        let ways = writing.join().unwrap();
        assert_eq!(reader.stream, stream);
        let tail = reader.ring.gate().tail();
        assert!(reader.dropped_at.is_none_or(|dropped_at| dropped_at == tail), "a late commit");
        ways
    }
}

#[test]
fn a_reader_admits_sleeps_and_wakes() {
    PLAIN.check(&[Went::Refused, Went::Quietly, Went::WithBell]);
}

#[test]
fn a_doorbell_wakes_and_so_does_a_writer_without_one() {
    let opening = |reader: &mut Reader| {
        reader.wakes |= Gate::DOORBELL;
        reader.ring.set_terms(Gate::ADMIT);
    };
    Scenario { opening, wakes: &[Wake::ByDoorbell, Wake::IfAsked, Wake::ByDoorbell], ..PLAIN }
        .check(&[Went::Quietly, Went::WithBell, Went::WithDoorbell]);
}

#[test]
fn a_full_ring_gives_way_to_tcp_and_is_used_again() {
    Scenario { capacity: RECORD, wakes: &[Wake::IfAsked; 3], ..PLAIN }.check(&[
        Went::RingFull,
        Went::Quietly,
        Went::WithBell,
    ]);
}

#[test]
fn a_bell_may_ring_unasked() {
    Scenario { wakes: &[Wake::Always, Wake::IfAsked], ..PLAIN }
        .check(&[Went::WithBell, Went::Quietly]);
}

#[test]
fn a_revoked_record_never_happened() {
    Scenario { wakes: &[Wake::Fails, Wake::IfAsked], ..PLAIN }.check(&[
        Went::Revoked,
        Went::Quietly,
        Went::WithBell,
    ]);
}

#[test]
fn the_reader_closes_at_any_moment() {
    let opening = |reader: &mut Reader| {
        reader.ring.set_terms(Gate::ADMIT);
        reader.read_to(1);
        reader.ring.set_terms(Gate::CLOSED);
    };
    Scenario { opening, wakes: &[Wake::IfAsked, Wake::Fails, Wake::IfAsked], ..PLAIN }.check(&[
        Went::Refused,
        Went::Quietly,
        Went::WithBell,
    ]);
}

#[test]
fn a_writer_that_closes_leaves_its_records_readable() {
    Scenario { writer_closes: true, ..PLAIN }.check(&[Went::Quietly, Went::WithBell]);
}

#[test]
fn an_empty_ring_restarts_at_its_beginning() {
    // The second record is the first at which the sender looks whether the ring is empty.
    Scenario { capacity: 16 << 10, offset: (12 << 10) - 2 * RECORD, ..PLAIN }.check(&[
        Went::AfterRestart,
        Went::Quietly,
        Went::WithBell,
    ]);
}
