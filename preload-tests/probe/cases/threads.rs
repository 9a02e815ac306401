//! Several threads on one socket, or on one table of sockets.

use std::sync::Barrier;
use std::thread;

use super::prelude::*;

pub const CASES: &[Case] = cases![
    cancelled_in_a_blocked_call,
    cancelled_in_a_blocked_send,
    pending_cancellation_takes_no_bytes,
    a_reader_and_several_writers,
    several_writing_processes,
    several_readers_get_each_byte_once,
    descriptor_numbers_change_hands,
    fork_beside_a_busy_thread
];

fn cancelled_in_a_blocked_call(pair: &Pair) {
    let socket = pair.lane();
    for call in BlockingCall::READERS {
        pair.a(|| note!((call, cancel_thread_in(call, socket.0))));
        pair.prove_lane(socket);
    }
}

fn cancelled_in_a_blocked_send(pair: &Pair) {
    let socket = pair.lane();
    pair.a(|| note!(cancel_thread_in(BlockingCall::Send, socket.0)));
    pair.at_once(
        || note!(socket.write(b"end"), socket.close()),
        || {
            let (Data(bytes), end) = socket.read_to_end();
            note!(end, Data(bytes.into_iter().skip_while(|&byte| byte == 0).collect()));
        },
    );
}

fn pending_cancellation_takes_no_bytes(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, b"kept");
    pair.a(|| note!(cancel_thread_before_recv(socket.0), socket.recv(100, MSG_DONTWAIT)));
}

const WRITERS: u8 = 4;
const BYTES_FROM_EACH: usize = 256 * KIB;

/// TCP may interleave blocked writers at any byte, so each byte names its writer and its turn.
fn write_marked_bytes(socket: Fd, writer: u8) {
    let bytes: Vec<_> = (0..BYTES_FROM_EACH).map(|turn| marked(writer, turn)).collect();
    bytes.chunks(1000).for_each(|part| socket.send_all(part));
}

fn marked(writer: u8, turn: usize) -> u8 {
    (turn % 61) as u8 * WRITERS + writer
}

fn check_marked_bytes(socket: Fd) {
    let mut turns = [0; WRITERS as usize];
    for byte in socket.recv_exactly(turns.len() * BYTES_FROM_EACH).0 {
        let turn = &mut turns[usize::from(byte % WRITERS)];
        assert_eq!(byte, marked(byte % WRITERS, *turn));
        *turn += 1;
    }
    note!(turns);
}

fn a_reader_and_several_writers(pair: &Pair) {
    let socket = pair.lane();
    pair.both(|| {
        thread::scope(|scope| {
            for writer in 0..WRITERS {
                scope.spawn(move || write_marked_bytes(socket, writer));
            }
            check_marked_bytes(socket);
        })
    });
}

fn several_writing_processes(pair: &Pair) {
    let socket = pair.lane();
    let start_writer = |writer| in_child(|| write_marked_bytes(socket, writer));
    pair.at_once(
        || note!([0, 1, 2, 3].map(start_writer).map(Child::wait)),
        || check_marked_bytes(socket),
    );
}

fn several_readers_get_each_byte_once(pair: &Pair) {
    let socket = pair.lane();
    let sum_to_end = move || socket.read_to_end().0.0.into_iter().map(u64::from).sum::<u64>();
    let read = || {
        note!(
            [sum_to_end; 3]
                .map(thread::spawn)
                .map(|reader| reader.join().unwrap())
                .iter()
                .sum::<u64>()
        )
    };
    pair.at_once(read, || note!(socket.write(&pattern(MIB)), socket.close()));
}

fn descriptor_numbers_change_hands(pair: &Pair) {
    const THREADS: usize = 6;
    const CONNECTIONS_EACH: usize = 10;
    let (listener, address) = pair.listen();
    let start = Barrier::new(THREADS);
    let serve = || {
        let socket = listener.accept().unwrap();
        socket.echo_to_end();
        socket
    };
    let ask = |seed| {
        let (socket, message) = (Fd::connected_to(address), pattern_at(seed, 2 * KIB));
        for _ in 0..10 {
            socket.send_all(&message);
            assert!(socket.recv_exactly(message.len()).0 == message);
        }
        socket
    };
    let work = |seed| {
        start.wait();
        for _ in 0..CONNECTIONS_EACH {
            pair.pick(serve, || ask(seed)).close().unwrap();
            let file = new_file(b"not a socket");
            assert_eq!((file.read(100).unwrap().0, file.close()), (b"not a socket".into(), Ok(0)));
        }
    };
    pair.both(|| {
        thread::scope(|scope| (0..THREADS).for_each(|seed| drop(scope.spawn(move || work(seed)))))
    });
}

fn fork_beside_a_busy_thread(pair: &Pair) {
    let socket = pair.lane();
    // Only what is safe in the child of a threaded process.
    let close_and_exit = || {
        let _ = socket.close();
        exit_without_handlers();
    };
    thread::scope(|scope| {
        scope.spawn(|| (0..20).for_each(|_| pair.trade_messages(socket)));
        (0..10).for_each(|_| note!(in_child(close_and_exit).wait()));
    });
    pair.prove_lane(socket);
}
