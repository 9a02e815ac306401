//! A peer's connection data, then its messages and target list entries, between our own calls.
#![no_main]

#[path = "../../lane/tests/properties/input.rs"]
mod input;

use input::Input;
use rsrust_rsocket::{Config, Connection, Hello, Message, Payload, Ring, TARGET_SLOTS, Target};

const RING: usize = 4096;
const BASE: u64 = 1 << 20;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run(bytes));

fn run(bytes: &[u8]) {
    let Ok(peer) = Hello::decode(bytes) else { return };
    assert_eq!(Hello::decode(&peer.encode()), Ok(peer));
    let config = Config {
        send_ring: Ring::within(RING),
        recv_ring: Ring::within(RING),
        send_queue: 16,
        credits: 16,
        recv_address: BASE,
        target_list_address: BASE + RING as u64,
        key: 1,
    };
    let (mut connection, input) =
        (Connection::new(&config, peer), &mut Input(&bytes[Hello::SIZE..]));
    while let Some(choice) = input.choice(8) {
        match choice {
            0 => connection.commit(input.short().into()),
            1 => connection.consume(input.short().into()),
            2 => connection.handle_completion(),
            3 => connection.flush(),
            4 => connection.push(),
            _ if !receive(&mut connection, input) => return,
            _ => {}
        }
        check_ranges(&mut connection, peer);
    }
}

fn receive(connection: &mut Connection, input: &mut Input<'_>) -> bool {
    let value = input.short();
    let (message, length) = match input.byte() % 3 {
        0 => (Message::Data(value.into()), value.into()),
        1 => (Message::Credits(value), Target::SIZE as u64),
        _ => (Message::Shutdown, 0),
    };
    let (immediate, length) =
        (input.near(message.encode().into()) as u32, input.near(length) as u32);
    let entry = input.array();
    let read_slot = |slot| {
        assert!(slot < TARGET_SLOTS);
        entry
    };
    connection.handle_message(immediate, length, read_slot).is_ok()
}

fn check_ranges(connection: &mut Connection, peer: Hello) {
    while let Some(write) = connection.poll_transmit() {
        match write.payload {
            Payload::Data(part) => assert!(!part.is_empty() && part.end <= RING),
            Payload::Entry { buffer, bytes } => {
                let grant = Target::decode(bytes, peer.big_endian);
                assert!(buffer < TARGET_SLOTS);
                assert!(grant.address - BASE + u64::from(grant.length) <= RING as u64);
            }
            Payload::Empty => {}
        }
    }
    assert!(connection.received() - connection.consumed() <= RING as u64);
    assert!(connection.sent() - connection.confirmed() <= RING as u64);
}
