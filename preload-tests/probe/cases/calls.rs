//! Each way to send and to receive.

use std::os::fd::IntoRawFd;

use super::prelude::*;

pub const CASES: &[Case] = cases![
    every_sender_uses_the_lane,
    every_receiver_finds_waiting_bytes,
    every_receiver_wakes,
    one_read_joins_several_sends,
    zero_lengths,
    too_many_vectors,
    no_source_address_or_control_data,
    peek,
    waitall,
    trunc_discards,
    error_queue_is_not_the_stream,
    more_keeps_the_order,
    urgent_data,
    several_messages_a_call,
    spinning_receive_sees_only_eagain,
    slow_small_messages_between_large_ones,
    blocking_send_is_never_short,
    sendfile_moves_the_right_offset,
    sendfile_from_a_direct_file,
    nonblocking_sendfile_takes_only_what_it_sends,
    splice_at_its_limits
];

fn every_sender_uses_the_lane(pair: &Pair) {
    const LENGTH: usize = 4 * KIB;
    const REPEATS: usize = 32;
    let socket = pair.lane();
    for (name, send) in SENDERS {
        let receive = || {
            for turn in 0..REPEATS {
                assert!(socket.recv_exactly(LENGTH).0 == pattern_at(turn, LENGTH), "{name}");
                socket.send_all(b"next");
            }
        };
        pair.at_once(
            || pair.receive_by_lane(socket, REPEATS * LENGTH, receive),
            || {
                for turn in 0..REPEATS {
                    assert_eq!(send(socket, &pattern_at(turn, LENGTH)), Ok(LENGTH), "{name}");
                    socket.recv_exactly(4);
                }
            },
        );
    }
}

fn every_receiver_finds_waiting_bytes(pair: &Pair) {
    let socket = pair.lane();
    for (name, receive) in RECEIVERS {
        pair.prove_lane(socket);
        pair.deliver_to_a(socket, &pattern(3000));
        pair.a(|| note!(name, receive(socket, 1000), receive(socket, 5000)));
    }
}

fn every_receiver_wakes(pair: &Pair) {
    let socket = pair.lane();
    for (name, receive) in RECEIVERS {
        pair.prove_lane(socket);
        pair.a_woken_by_b(
            || note!(name, receive(socket, 5000)),
            || socket.send_all(&pattern(1200)),
        );
    }
}

fn one_read_joins_several_sends(pair: &Pair) {
    let socket = pair.lane();
    for part in [&b"one "[..], b"two ", b"three"] {
        pair.deliver_to_a(socket, part);
    }
    pair.a(|| note!(socket.read(100)));
}

fn zero_lengths(pair: &Pair) {
    let socket = pair.lane();
    pair.b(|| {
        note!(socket.write(b""), socket.send(b"", 0), socket.writev(&[]), socket.sendmsg(&[b""], 0))
    });
    pair.a(|| {
        note!(socket.read(0), socket.readv(&[]), socket.recv(0, MSG_DONTWAIT), socket.poll(IN, 0))
    });
    pair.b(|| note!(socket.writev(&[b"", b"some", b"", b" text"])));
    pair.a(|| {
        socket.await_unread(9);
        note!(socket.recv(0, 0), socket.readv(&[0, 2, 0, 100]));
    });
}

fn too_many_vectors(pair: &Pair) {
    let socket = pair.lane();
    let parts = [&b"x"[..]; 1025];
    pair.b(|| note!(socket.writev(&parts), socket.sendmsg(&parts, 0), socket.writev(&parts[1..])));
    pair.a(|| {
        socket.await_unread(1024);
        note!(socket.readv(&[1; 1025]), socket.recvmsg(&[1; 1025], 0), socket.readv(&[1; 1024]));
    });
}

fn no_source_address_or_control_data(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, b"first second");
    pair.a(|| note!(socket.recvfrom(6), socket.recvmsg(&[2, 100], 0)));
}

fn peek(pair: &Pair) {
    let socket = pair.lane();
    pair.a_woken_by_b(|| note!(socket.recv(100, MSG_PEEK)), || socket.send_all(b"look "));
    pair.deliver_to_a(socket, b"twice");
    pair.a(|| {
        note!(socket.recv(100, MSG_PEEK), socket.recvmsg(&[3, 3], MSG_PEEK), socket.unread())
    });
    pair.a(|| note!(socket.read(100), socket.recv(1, MSG_PEEK | MSG_DONTWAIT)));
}

fn waitall(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, b"early ");
    pair.a_woken_by_b(
        || note!(socket.recv(10, MSG_WAITALL | MSG_PEEK)),
        || socket.send_all(b"late "),
    );
    pair.a_woken_by_b(|| note!(socket.recv(MIB, MSG_WAITALL)), || socket.send_all(&pattern(MIB)));
    pair.a(|| socket.await_unread(11));
    pair.a(|| note!(socket.recv(100, MSG_WAITALL | MSG_DONTWAIT)));
    pair.deliver_to_a(socket, b"cut short");
    pair.a_woken_by_b(|| note!(socket.recv(100, MSG_WAITALL)), || note!(socket.close()));
}

fn trunc_discards(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, b"dropkeep");
    pair.a(|| {
        note!(socket.recv(100, MSG_TRUNC | MSG_PEEK), socket.recv(4, MSG_TRUNC), socket.read(100))
    });
}

fn error_queue_is_not_the_stream(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, b"data");
    pair.a(|| {
        note!(socket.recvmsg(&[100], MSG_ERRQUEUE), socket.recv(1, MSG_OOB), socket.read(100))
    });
}

fn more_keeps_the_order(pair: &Pair) {
    let socket = pair.lane();
    pair.b(|| {
        note!(
            socket.send(b"head ", MSG_MORE),
            socket.send(b"body ", MSG_EOR),
            socket.send(b"tail", MSG_MORE)
        )
    });
    pair.a(|| note!(socket.recv_exactly(14)));
}

fn urgent_data(pair: &Pair) {
    const SIOCATMARK: Ioctl = 0x8905;
    let socket = pair.lane();
    pair.b(|| {
        note!(
            socket.write(b"before"),
            socket.send(b"!", MSG_OOB),
            socket.write(b"after"),
            socket.shutdown(SHUT_WR)
        )
    });
    pair.a(|| {
        socket.await_event(RDHUP);
        note!(socket.poll(IN | PRI, 0), socket.ioctl(SIOCATMARK, 0), socket.recv(1, MSG_OOB));
        note!(socket.recv_exactly(6), socket.ioctl(SIOCATMARK, 0), socket.read_to_end());
    });
}

fn several_messages_a_call(pair: &Pair) {
    let socket = pair.lane();
    pair.b(|| note!(socket.sendmmsg(&[b"one", b"", b"two", b"three"])));
    pair.a(|| {
        socket.await_unread(11);
        note!(socket.recvmmsg(&[2, 2], 0), socket.recvmmsg(&[4, 100, 100], MSG_WAITFORONE));
        note!(socket.recvmmsg(&[4, 4], MSG_DONTWAIT));
    });
}

fn spinning_receive_sees_only_eagain(pair: &Pair) {
    let socket = pair.lane();
    let spin = || {
        std::iter::repeat_with(|| socket.recv(100, MSG_DONTWAIT))
            .find(|got| *got != Err(Errno(EAGAIN)))
    };
    pair.a_woken_by_b(|| note!(spin()), || socket.send_all(b"at last"));
    pair.a(|| note!(socket.preadv2(&[10], RWF_NOWAIT)));
    pair.a_woken_by_b(|| note!(spin()), || note!(socket.close()));
}

fn slow_small_messages_between_large_ones(pair: &Pair) {
    let socket = pair.lane();
    for _ in 0..3 {
        pair.chat_slowly(socket);
        pair.a_woken_by_b(|| note!(socket.recv_exactly(MIB)), || socket.send_all(&pattern(MIB)));
        pair.prove_lane(socket);
    }
}

fn blocking_send_is_never_short(pair: &Pair) {
    let socket = pair.lane();
    pair.a_woken_by_b(
        || note!(socket.send(&pattern(8 * MIB), 0)),
        || note!(socket.recv_exactly(8 * MIB)),
    );
}

fn sendfile_moves_the_right_offset(pair: &Pair) {
    let socket = pair.lane();
    let (file, mut offset) = (new_file(b"0123456789"), 6);
    pair.b(|| {
        note!(
            socket.sendfile_from(file, None, 4),
            socket.sendfile_from(file, Some(&mut offset), 100)
        );
        note!(offset, file.seek(0, SEEK_CUR), socket.sendfile_from(file, Some(&mut offset), 100));
        note!(socket.sendfile_from(Fd(-1), None, 1), socket.close());
    });
    pair.a(|| note!(socket.read_to_end()));
}

fn sendfile_from_a_direct_file(pair: &Pair) {
    let socket = pair.lane();
    let send = || {
        std::fs::write("direct", pattern(64 * KIB)).unwrap();
        let file = Fd(std::fs::File::open("direct").unwrap().into_raw_fd());
        note!(file.fcntl(F_SETFL, O_DIRECT), socket.sendfile_from(file, None, MIB), socket.close());
    };
    pair.at_once(send, || note!(socket.read_to_end()));
}

fn nonblocking_sendfile_takes_only_what_it_sends(pair: &Pair) {
    const LENGTH: usize = 8 * MIB;
    let socket = pair.lane();
    let send = || {
        let (file, mut total) = (new_file(&pattern(LENGTH)), 0);
        socket.make_nonblocking();
        while total < LENGTH {
            match socket.sendfile_from(file, None, LENGTH) {
                Err(Errno(EAGAIN)) => socket.await_event(OUT),
                sent => total += sent.unwrap(),
            }
            assert_eq!(file.seek(0, SEEK_CUR), Ok(total));
        }
    };
    pair.a_woken_by_b(send, || note!(socket.recv_exactly(LENGTH)));
}

fn splice_at_its_limits(pair: &Pair) {
    let socket = pair.lane();
    let [reader, writer] = new_pipe();
    pair.a(|| note!(socket.splice_from(reader, 100, SPLICE_F_NONBLOCK)));
    pair.deliver_to_a(socket, b"kept until the pipe has room");
    pair.a(|| {
        let capacity = writer.fcntl(F_GETPIPE_SZ, 0).unwrap();
        writer.send_all(&pattern(capacity));
        note!(
            writer.splice_from(socket, 100, SPLICE_F_NONBLOCK),
            socket.splice_from(socket, 100, 0)
        );
        reader.recv_exactly(capacity);
        note!(writer.splice_from(socket, 100, 0), reader.read(100));
        socket.make_nonblocking();
        note!(writer.splice_from(socket, 100, SPLICE_F_NONBLOCK));
    });
    pair.at_once(|| socket.await_event(RDHUP), || note!(socket.close()));
    pair.a(|| note!(writer.splice_from(socket, 100, 0)));
}
