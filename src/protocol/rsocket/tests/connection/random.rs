//! Seeded schedules between honest ends.

use std::collections::VecDeque;

use fastrand::Rng;

use crate::end::{End, config, pair, settle};

type Marks = VecDeque<(u64, u32)>;

fn take_marks(end: &mut End, expected: &mut Marks) {
    while let Some(mark) = end.connection.next_mark() {
        assert_eq!(Some(mark), expected.pop_front());
    }
    end.post();
}

fn step(rng: &mut Rng, end: &mut End, peer: &mut End, ours: &mut Marks, theirs: &mut Marks) {
    let scale = rng.u32(0..15);
    let size = rng.usize(1..=1 << scale);
    match rng.u32(0..100) {
        0..20 => drop(end.send(size)),
        20..35 => drop(end.read(size * 2)),
        35..55 => drop(end.deliver_to(peer)),
        55..75 => drop(end.take_arrival()),
        75..95 => drop(end.acknowledge()),
        95 => end.connection.flush(),
        96 => end.connection.push(),
        97 => end.connection.keepalive(),
        98 => take_marks(end, theirs),
        _ => {
            let value = rng.u32(..1 << 29);
            if end.connection.send_mark(value).is_ok() {
                ours.push_back((end.connection.sent(), value));
            }
        }
    }
    end.post();
    // Failover resends from `confirmed`, so it must never run ahead of delivery.
    let undelivered = end.on_wire.iter().filter_map(|write| match &write.payload {
        rsrust_rsocket::Payload::Data(part) => Some(part.len() as u64),
        _ => None,
    });
    assert!(end.connection.confirmed() + undelivered.sum::<u64>() <= end.connection.sent());
}

#[test]
fn any_schedule_delivers_every_byte_and_mark_in_order() {
    for seed in 0..100 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let [a, b] =
            [(); 2].map(|()| config(4096 << rng.u32(..6), 4096 << rng.u32(..6), rng.u16(16..40)));
        let (mut a, mut b) = pair(a, b);
        let (mut from_a, mut from_b) = (Marks::new(), Marks::new());
        for _ in 0..2000 {
            step(&mut rng, &mut a, &mut b, &mut from_a, &mut from_b);
            step(&mut rng, &mut b, &mut a, &mut from_b, &mut from_a);
        }
        // No flush: whatever is staged must go by itself.
        for _ in 0..20 {
            settle(&mut a, &mut b);
            take_marks(&mut a, &mut from_b);
            take_marks(&mut b, &mut from_a);
            a.read(usize::MAX);
            b.read(usize::MAX);
        }
        assert_eq!(a.connection.sent(), b.connection.consumed());
        assert_eq!(b.connection.sent(), a.connection.consumed());
        assert!(from_a.is_empty() && from_b.is_empty());
        assert!(a.connection.send_room() >= 2048 && b.connection.send_room() >= 2048);

        a.connection.flush();
        a.post();
        settle(&mut a, &mut b);
        assert!(a.connection.is_settled() && !a.connection.has_staged());
    }
}

#[test]
fn sequence_numbers_wrap() {
    let (mut a, mut b) = pair(config(4096, 4096, 16), config(4096, 4096, 16));
    for _ in 0..70_000 {
        a.send(3);
        settle(&mut a, &mut b);
        assert_eq!(b.read(9), 3);
    }
}
