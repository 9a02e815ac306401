//! The byte layouts in docs/rsocket.md.

use rsrust_rsocket::{Hello, Message, Target, Violation};

#[rustfmt::skip]
const BYTES: [u8; 40] = [
    1, 0x80, 0x01, 0x80, 0, 0, 0, 0,
    0, 0, 0, 0, 0, 0, 0x10, 0,   0, 0, 0, 7,   0, 0, 0, 2,
    0, 0, 0, 0, 0, 0, 0x20, 0,   0, 0, 0, 9,   0, 1, 0, 0,
];

#[test]
fn connection_data_has_its_layout() {
    let hello = Hello {
        big_endian: false,
        credits: 384,
        mtu: 0,
        target_list: Target { address: 0x1000, key: 7, length: 2 },
        first_target: Target { address: 0x2000, key: 9, length: 65_536 },
    };
    assert_eq!(hello.encode(), BYTES);
    assert_eq!(Hello::decode(&BYTES), Ok(hello));
}

#[test]
fn bad_connection_data_is_refused() {
    let with = |index: usize, value| {
        let mut bytes = BYTES;
        bytes[index] = value;
        Hello::decode(&bytes)
    };
    assert_eq!(with(0, 2), Err(Violation::Version(2)));
    assert_eq!(with(23, 0), Err(Violation::Hello));
    assert_eq!(with(37, 0), Err(Violation::Hello));
    assert_eq!(Hello::decode(&BYTES[..39]), Err(Violation::Hello));
}

#[test]
fn a_little_endian_entry_swaps_each_field() {
    let entry = Target { address: 1, key: 2, length: 3 };
    assert_eq!(entry.encode(false), [1, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0]);
}

#[test]
fn messages_have_their_numbers() {
    for (message, immediate) in [
        (Message::Data(64), 0x0000_0040),
        (Message::Credits(384), 0x8000_0180),
        (Message::Disconnect, 0xe000_0000),
        (Message::Shutdown, 0xe000_0002),
    ] {
        assert_eq!((message.encode(), Message::decode(immediate)), (immediate, Ok(message)));
    }
    assert_eq!(Message::decode(0x8001_0005), Ok(Message::Credits(5)));
    for unknown in [0x2000_0001, 0xbfff_ffff] {
        assert_eq!(Message::decode(unknown), Err(Violation::Opcode));
    }
}
