//! Large transfers in both directions.

use std::thread;
use std::time::Duration;

use fastrand::Rng;

use super::prelude::*;

pub const CASES: &[Case] = cases![
    both_write_before_reading,
    random_sizes_both_ways_at_once,
    stalled_reader_loses_nothing_and_regains_the_lane,
    splice_receives_from_the_lane
];

fn both_write_before_reading(pair: &Pair) {
    let socket = pair.lane();
    // Between hosts TCP itself buffers less than a megabyte.
    let length = if pair.a_ipv4.is_loopback() { MIB } else { 128 * KIB };
    pair.both(|| note!(socket.write(&pattern(length)), socket.recv_exactly(length)));
    pair.prove_lane(socket);
}

/// Sizes from one byte to 256 KiB, with each power of two as likely as the next.
fn random_size(random: &mut Rng) -> usize {
    let bits = random.u32(0..=18);
    random.usize(1..=1 << bits)
}

fn random_sizes_both_ways_at_once(pair: &Pair) {
    const LENGTH: usize = 12 * MIB;
    let socket = pair.lane();
    let seed = pair.side as u64;
    let send = || {
        let (mut random, mut sent) = (Rng::with_seed(seed), 0);
        while sent < LENGTH {
            let length = random_size(&mut random).min(LENGTH - sent);
            assert_eq!(socket.write(&pattern_at(sent, length)), Ok(length));
            sent += length;
        }
    };
    let receive = || {
        let (mut random, mut received) = (Rng::with_seed(seed + 2), Vec::new());
        while received.len() < LENGTH {
            let Data(part) = socket.read(random_size(&mut random)).unwrap();
            assert!(
                !part.is_empty() && part == pattern_at(received.len(), part.len()),
                "damage at {}",
                received.len()
            );
            received.extend(part);
        }
        note!(Data(received));
    };
    pair.both(|| {
        thread::scope(|scope| {
            scope.spawn(send);
            pair.receive_by_lane(socket, LENGTH, receive);
        })
    });
}

fn stalled_reader_loses_nothing_and_regains_the_lane(pair: &Pair) {
    let socket = pair.lane();
    let read_with_stalls = || {
        for _ in 0..3 {
            thread::sleep(Duration::from_millis(300));
            note!(socket.recv_exactly(2 * MIB));
        }
    };
    pair.at_once(read_with_stalls, || socket.send_all(&pattern(6 * MIB)));
    pair.prove_lane(socket);
}

fn splice_receives_from_the_lane(pair: &Pair) {
    const LENGTH: usize = 4 * MIB;
    let socket = pair.lane();
    let [reader, writer] = new_pipe();
    let receive = || {
        let next_part =
            || Some(writer.splice_from(socket, MIB, 0).unwrap()).filter(|&length| length > 0);
        note!(Data(
            std::iter::from_fn(next_part)
                .flat_map(|length| reader.recv_exactly(length).0)
                .collect()
        ));
    };
    pair.at_once(
        || pair.receive_by_lane(socket, LENGTH, receive),
        || note!(socket.write(&pattern(LENGTH)), socket.close()),
    );
}
