//! Seeded schedules between honest ends.

use fastrand::Rng;

use crate::end::{End, config, pair, settle};

fn step(rng: &mut Rng, end: &mut End, peer: &mut End) {
    let scale = rng.u32(0..15);
    let size = rng.usize(1..=1 << scale);
    match rng.u32(0..98) {
        0..20 => drop(end.send(size)),
        20..35 => drop(end.read(size * 2)),
        35..55 => drop(end.deliver_to(peer)),
        55..75 => drop(end.take_arrival()),
        75..95 => drop(end.acknowledge()),
        95 => end.connection.flush(),
        96 => end.connection.push(),
        _ => end.connection.keepalive(),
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
fn any_schedule_delivers_every_byte_in_order() {
    for seed in 0..100 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let [a, b] =
            [(); 2].map(|()| config(4096 << rng.u32(..6), 4096 << rng.u32(..6), rng.u16(16..40)));
        let (mut a, mut b) = pair(a, b);
        for _ in 0..2000 {
            step(&mut rng, &mut a, &mut b);
            step(&mut rng, &mut b, &mut a);
        }
        // No flush: whatever is staged must go by itself.
        for _ in 0..20 {
            settle(&mut a, &mut b);
            a.read(usize::MAX);
            b.read(usize::MAX);
        }
        assert_eq!(a.connection.sent(), b.connection.consumed());
        assert_eq!(b.connection.sent(), a.connection.consumed());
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
