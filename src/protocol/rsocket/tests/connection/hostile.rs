//! A peer that lies gets an error, never a panic or a range outside the rings.

use fastrand::Rng;
use rsrust_rsocket::Message::{self, Credits, Data, Shutdown};
use rsrust_rsocket::{Connection, Hello, Payload, TARGET_SLOTS, Target, Violation};

use crate::end::config;

const GOOD: Target = Target { address: 0x1000, key: 1, length: 64 };

/// The outcome of the last message; those before it must pass.
fn verdict(entry: Target, messages: &[(Message, u32)]) -> Result<(), Violation> {
    let own = config(4096, 4096, 16);
    let mut connection = Connection::new(&own, own.hello());
    let entry = entry.encode(own.hello().big_endian);
    let mut outcome = Ok(());
    for (message, length) in messages {
        outcome.unwrap();
        outcome = connection.handle_message(message.encode(), *length, |_| entry);
    }
    outcome
}

#[test]
fn each_lie_has_its_name() {
    let check = |messages: &[_], violation| assert_eq!(verdict(GOOD, messages), Err(violation));
    check(&[(Data(2048), 2048), (Data(1), 1)], Violation::RingOverrun);
    check(&[(Data(8), 4)], Violation::Length);
    check(&[(Credits(16), 15)], Violation::Length);
    check(&[(Data(1), 1); 17], Violation::CreditOverrun);
    check(&[(Credits(17), 0)], Violation::Credits);
    check(&[(Credits(15), 0)], Violation::Credits);
    check(&[(Credits(16), 16); TARGET_SLOTS], Violation::Target);
    check(&[(Shutdown, 0), (Data(1), 1)], Violation::AfterShutdown);

    for entry in [Target { length: 0, ..GOOD }, Target { address: u64::MAX - 8, ..GOOD }] {
        assert_eq!(verdict(entry, &[(Credits(16), 16)]), Err(Violation::Target));
    }
}

/// Mostly small or extreme, because those are the values that get past the first check.
fn awkward(rng: &mut Rng) -> u64 {
    let bits = rng.u32(0..64);
    let value = rng.u64(..) >> bits;
    if rng.u8(..8) == 0 { !value } else { value }
}

fn awkward_target(rng: &mut Rng) -> Target {
    Target { address: awkward(rng), key: rng.u32(..), length: awkward(rng) as u32 }
}

#[test]
fn random_input_keeps_every_range_inside_the_rings() {
    let own = config(8192, 4096, 16);
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let (target_list, first_target) = (awkward_target(rng), awkward_target(rng));
        let claim = Hello { credits: rng.u16(..40), target_list, first_target, ..own.hello() };
        let Ok(peer) = Hello::decode(&claim.encode()) else { continue };
        let mut connection = Connection::new(&own, peer);
        for _ in 0..200 {
            let size = rng.u32(..3000);
            let (immediate, length) = match rng.u8(..5) {
                0 => (Data(size).encode(), size),
                1 => (Credits(rng.u16(..80)).encode(), 16 * rng.u32(..2)),
                2 => (Data(size % 16).encode(), size % 16),
                _ => (rng.u32(..), awkward(rng) as u32),
            };
            let entry = awkward_target(rng).encode(own.hello().big_endian);
            let read_slot = |slot| {
                assert!(slot < TARGET_SLOTS, "seed {seed}");
                entry
            };
            // A driver stops at the first error. Going on reaches more states.
            match connection.handle_message(immediate, length, read_slot) {
                Ok(()) => accepted += 1,
                Err(_) => refused += 1,
            }
            match rng.u8(..4) {
                0 => connection.commit(awkward(rng) as usize),
                1 => connection.consume(awkward(rng) as usize),
                2 => connection.handle_completion(),
                _ => connection.flush(),
            }
            while let Some(write) = connection.poll_transmit() {
                match write.payload {
                    Payload::Data(part) => {
                        assert!(!part.is_empty() && part.end <= 8192, "seed {seed}")
                    }
                    Payload::Entry { bytes, .. } => {
                        let grant = Target::decode(bytes, peer.big_endian);
                        let end = grant.address - own.recv_address + u64::from(grant.length);
                        assert!(end <= 4096, "seed {seed}");
                    }
                    Payload::Empty => {}
                }
            }
            assert!(connection.received() - connection.consumed() <= 4096, "seed {seed}");
            assert!(connection.sent() - connection.confirmed() <= 8192, "seed {seed}");
        }
    }
    assert!(accepted > 50_000 && refused > 50_000, "{accepted} accepted, {refused} refused");
}
