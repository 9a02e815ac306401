//! What goes on the wire, step by step.

use rsrust_rsocket::Message::{Credits, Data, Disconnect, Shutdown};
use rsrust_rsocket::{Hello, Payload, Target};

use crate::end::{End, config, pair, settle};

const RING: usize = 256 << 10;

fn usual() -> (End, End) {
    pair(config(RING, RING, 64), config(RING, RING, 64))
}

#[test]
fn a_lone_send_goes_at_once_and_those_behind_it_are_joined() {
    let (mut a, mut b) = usual();
    for _ in 0..10 {
        a.send(64);
    }
    assert_eq!(a.trace(), [(Some(Data(64)), true)]);
    assert!(a.connection.has_staged());

    a.deliver_to(&mut b);
    a.acknowledge();
    assert_eq!(a.trace(), [(Some(Data(576)), true)]);
    settle(&mut a, &mut b);
    a.send(1);
    assert_eq!(a.trace(), [(Some(Data(1)), true)]);
}

#[test]
fn enough_staged_data_or_a_push_ends_the_joining() {
    let (mut a, _) = usual();
    for _ in 0..18 {
        a.send(1024);
    }
    a.connection.push();
    a.post();
    let expected =
        [(Some(Data(1024)), true), (Some(Data(16_384)), true), (Some(Data(1024)), false)];
    assert_eq!(a.trace(), expected);
}

#[test]
fn an_answer_is_one_unsignalled_request_until_it_is_flushed() {
    let (mut a, mut b) = usual();
    a.send(64);
    settle(&mut a, &mut b);
    b.send(64);
    assert_eq!(b.trace(), [(Some(Data(64)), false)]);
    settle(&mut a, &mut b);
    assert_eq!((b.connection.confirmed(), b.connection.is_settled()), (0, false));

    for _ in 0..2 {
        b.connection.flush();
        b.post();
    }
    assert_eq!(b.trace(), [(None, true)]);
    settle(&mut a, &mut b);
    assert_eq!((b.connection.confirmed(), b.connection.is_settled()), (64, true));
}

#[test]
fn credits_return_without_the_reader_but_space_does_not() {
    let (mut a, mut b) = pair(config(4096, 4096, 16), config(4096, 4096, 16));
    while a.send(1) == 1 {
        settle(&mut a, &mut b);
    }
    assert_eq!(b.connection.received(), 4096);

    b.read(1023);
    assert_eq!(b.trace(), []);
    b.read(1);
    settle(&mut a, &mut b);
    assert_eq!(a.connection.send_room(), 1024);
}

#[test]
fn shutdown_follows_staged_data_and_leaves_the_other_direction_open() {
    let (mut a, mut b) = usual();
    a.send(1);
    a.send(2);
    a.connection.shutdown_write();
    assert_eq!(a.send(3), 0);
    assert_eq!(a.trace()[1..], [(Some(Data(2)), false), (Some(Shutdown), true)]);
    settle(&mut a, &mut b);
    assert!(b.connection.peer_shut_down() && !b.connection.peer_disconnected());

    b.send(5);
    b.connection.disconnect();
    b.post();
    assert_eq!(b.trace()[1], (Some(Disconnect), true));
    settle(&mut a, &mut b);
    assert!(a.connection.peer_disconnected() && b.connection.is_settled());
    assert_eq!((a.read(99), b.read(99)), (5, 3));
}

#[test]
fn a_stock_peer_gets_halves_in_its_two_slots_and_its_byte_order() {
    let own = config(4096, 4096, 16);
    let target_list = Target { address: 0x1000, key: 9, length: 2 };
    let mut end = End::new(own, Hello { big_endian: true, target_list, ..own.hello() });
    end.connection.handle_message(Data(2048).encode(), 2048, |_| unreachable!()).unwrap();
    end.connection.consume(2047);
    end.post();
    assert_eq!(end.trace().len(), 1);
    end.connection.consume(1);
    end.post();

    let grants: Vec<_> = (end.on_wire.iter())
        .map(|write| {
            let Payload::Entry { bytes, .. } = write.payload else { panic!("{write:?}") };
            let target = Target::decode(bytes, true);
            (write.address, target.address - own.recv_address, target.length, write.message)
        })
        .collect();
    assert_eq!(
        grants,
        [(0x1010, 2048, 2048, Some(Credits(16))), (0x1000, 0, 2048, Some(Credits(17)))]
    );
}
