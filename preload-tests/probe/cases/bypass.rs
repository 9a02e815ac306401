//! I/O that does not come by libc's usual functions is seen, or finds the socket back on TCP.

use super::prelude::*;

pub const CASES: &[Case] = cases![
    every_seen_writer_uses_the_lane,
    every_seen_reader_uses_the_lane,
    every_pinning_writer_keeps_its_place,
    every_pinning_reader_gets_the_backlog,
    waits_by_syscall,
    streams_use_the_lane,
    a_ring_is_woken,
    a_ring_is_woken_through_epoll,
    a_ring_for_files_leaves_the_lane,
    closing_a_ring_ends_its_requests
];

fn write_in_the_middle(pair: &Pair, socket: Fd, name: &str, write: Transfer) {
    pair.b(|| {
        note!(name, socket.write(b"before;"), write(socket, &mut b"between;".to_owned()));
        note!(socket.write(b"after."));
    });
    pair.a(|| {
        let next = || Some(socket.recv_exactly(1).0[0]).filter(|byte| *byte != b'.');
        note!(Data(std::iter::from_fn(next).collect()));
    });
}

fn read_in_the_middle(pair: &Pair, socket: Fd, name: &str, read: Transfer) {
    pair.deliver_to_a(socket, b"before;between;after");
    pair.a(|| {
        note!(name, socket.recv_exactly(7));
        let middle = receive_with(read, socket, 8);
        note!(middle, socket.recv_exactly(if middle.0.is_ok() { 5 } else { 13 }));
    });
}

fn every_seen_writer_uses_the_lane(pair: &Pair) {
    let socket = pair.lane();
    for (name, write) in SEEN_WRITERS {
        write_in_the_middle(pair, socket, name, write);
        pair.prove_lane(socket);
    }
}

fn every_seen_reader_uses_the_lane(pair: &Pair) {
    let socket = pair.lane();
    for (name, read) in SEEN_READERS {
        read_in_the_middle(pair, socket, name, read);
        pair.prove_lane(socket);
    }
}

fn every_pinning_writer_keeps_its_place(pair: &Pair) {
    for (name, write) in PINNING_WRITERS {
        let socket = pair.lane();
        write_in_the_middle(pair, socket, name, write);
        pair.trade_messages(socket);
    }
}

fn every_pinning_reader_gets_the_backlog(pair: &Pair) {
    for (name, read) in PINNING_READERS {
        let socket = pair.lane();
        read_in_the_middle(pair, socket, name, read);
        pair.trade_messages(socket);
    }
}

fn waits_by_syscall(pair: &Pair) {
    let socket = pair.lane();
    for number in [SYS_ppoll, SYS_pselect6] {
        pair.a_woken_by_b(
            || note!(await_by_syscall(number, socket), socket.read(100)),
            || socket.send_all(b"woken"),
        );
        pair.prove_lane(socket);
    }
}

fn streams_use_the_lane(pair: &Pair) {
    let socket = pair.lane();
    let (input, output) = (stream_over(socket, c"r"), stream_over(socket, c"w"));
    pair.b(|| note!(socket.write(b"direct;"), output.put(c"flushed\n"), output.flush()));
    pair.a(|| note!(input.read_line()));
    pair.prove_lane(socket);
    pair.b(|| note!(socket.close(), input.fclose(), output.put(c"closed"), output.fclose()));
    pair.a(|| note!(socket.read_to_end()));
}

fn ring_waits_on(pair: &Pair, socket: Fd, watched: Fd) {
    for _ in 0..3 {
        pair.a_woken_by_b(
            || {
                note!(Ring::new().and_then(|mut ring| ring.await_readable(watched)));
                note!(socket.recv_exactly(5));
            },
            || socket.send_all(b"woken"),
        );
        pair.trade_messages(socket);
    }
}

fn a_ring_is_woken(pair: &Pair) {
    let socket = pair.lane();
    ring_waits_on(pair, socket, socket);
}

fn a_ring_is_woken_through_epoll(pair: &Pair) {
    let socket = pair.lane();
    ring_waits_on(pair, socket, Epoll::watching(socket, IN).0);
}

fn a_ring_for_files_leaves_the_lane(pair: &Pair) {
    let (socket, file) = (pair.lane(), new_file(b""));
    let mut ring = Ring::new();
    note!(ring.as_mut().map(|ring| ring.write(file, b"on disk")), file.read(100));
    pair.prove_lane(socket);
    pair.lane();
}

fn closing_a_ring_ends_its_requests(_: &Pair) {
    let [reader, writer] = new_pipe();
    let ring = Ring::new().map(|mut ring| {
        ring.watch(writer);
        ring
    });
    note!(writer.close(), ring.map(drop), reader.read_to_end());
}
