//! What a call leaves behind when it fails or has no room, and the count that TCP_INQ adds.

use super::prelude::*;

pub const CASES: &[Case] = cases![
    failed_splice_leaves_the_pipe_full,
    short_splice_leaves_the_rest_in_the_pipe,
    failed_splice_leaves_the_socket_full,
    splice_checks_its_arguments_first,
    failed_sendfile_keeps_the_offset,
    receive_with_no_room,
    queue_length_comes_with_each_receive,
    queue_length_keeps_the_lane
];

const CONTROL_ROOM: usize = 32;

/// One that was reset, which no call through libc has noticed yet, and one that `a` has shut down.
fn unwritable_sockets(pair: &Pair) -> [Fd; 2] {
    use rustix::event::{PollFd, PollFlags, poll};
    let [reset, shut] = [pair.lane(), pair.lane()];
    let entry = PollFd::from_borrowed_fd(reset.round_libc(), PollFlags::empty());
    pair.at_once(|| note!(poll(&mut [entry], None)), || reset.abort());
    pair.a(|| note!(shut.shutdown(SHUT_WR), pause()));
    [reset, shut]
}

fn failed_splice_leaves_the_pipe_full(pair: &Pair) {
    let [reader, writer] = new_pipe();
    writer.send_all(&pattern(1000));
    count_signal(SIGPIPE, 0);
    for socket in unwritable_sockets(pair) {
        let attempt = || (socket.splice_from(reader, 1000, 0), reader.unread(), signals_caught());
        pair.a(|| note!(attempt(), attempt()));
    }
    note!(reader.read(1000));
}

/// The socket fills up, so that the last calls move a part, and then nothing.
fn short_splice_leaves_the_rest_in_the_pipe(pair: &Pair) {
    const PIECE: usize = 50_000;
    for is_nonblocking in [true, false] {
        let (socket, [reader, writer]) = (pair.lane(), new_pipe());
        let sent = pair.number_from_a(|| {
            socket.set_option(SOL_SOCKET, SO_SNDTIMEO, timeval_of(50)).unwrap();
            socket.ioctl(FIONBIO, is_nonblocking.into()).unwrap();
            let (mut offered, mut sent) = (0, 0);
            let errno = loop {
                if offered == sent {
                    offered += writer.write(&pattern_at(offered, PIECE)).unwrap();
                }
                match socket.splice_from(reader, PIECE, 0) {
                    Ok(moved) => sent += moved,
                    Err(errno) => break errno,
                }
                assert_eq!(reader.unread(), offered - sent);
            };
            note!(errno, reader.unread() == offered - sent);
            sent
        });
        pair.b(|| note!(socket.recv_exactly(sent).is_pattern(), socket.recv(1, MSG_DONTWAIT)));
    }
}

fn failed_splice_leaves_the_socket_full(pair: &Pair) {
    let (socket, [reader, writer], file) = (pair.lane(), new_pipe(), new_file(b""));
    count_signal(SIGPIPE, 0);
    pair.deliver_to_a(socket, b"kept");
    pair.a(|| {
        note!(reader.splice_from(socket, 4, 0), file.splice_from(socket, 4, 0));
        note!(reader.close(), writer.splice_from(socket, 4, 0), signals_caught());
        note!(socket.read(100));
    });
}

fn splice_checks_its_arguments_first(pair: &Pair) {
    const UNKNOWN_FLAG: c_uint = 1 << 20;
    let (socket, [reader, writer]) = (pair.lane(), new_pipe());
    writer.send_all(b"in the pipe");
    pair.deliver_to_a(socket, b"in the socket");
    pair.a(|| {
        for (source, target) in [(reader, socket), (socket, writer)] {
            note!(target.splice_at_offset(source, true), target.splice_at_offset(source, false));
            note!(target.splice_from(source, 0, 0), target.splice_from(source, 1, UNKNOWN_FLAG));
        }
        note!(socket.splice_from(writer, 1, 0), reader.read(100), socket.read(100));
    });
    pair.trade_messages(socket);
}

fn failed_sendfile_keeps_the_offset(pair: &Pair) {
    let (file, mut offset) = (new_file(&pattern(1000)), 10);
    for socket in unwritable_sockets(pair) {
        pair.a(|| {
            note!(socket.sendfile_from(file, None, 100), file.seek(0, SEEK_CUR));
            note!(socket.sendfile_from(file, Some(&mut offset), 100), offset);
        });
    }
}

fn receive_with_no_room(pair: &Pair) {
    let socket = pair.lane();
    let look = || {
        note!(socket.recvmsg(&[], MSG_DONTWAIT), socket.recvmsg(&[0], MSG_DONTWAIT));
        note!(socket.recv(0, MSG_DONTWAIT), socket.readv(&[]), socket.readv(&[0, 0]));
    };
    pair.a(look);
    pair.a_woken_by_b(|| note!(socket.recvmsg(&[0], 0)), || socket.send_all(b"kept"));
    pair.a(look);
    pair.a(|| note!(socket.recv_exactly(4)));
    pair.at_once(|| socket.await_event(HUP), || socket.abort());
    pair.a(look);
}

fn queue_length_comes_with_each_receive(pair: &Pair) {
    let socket = pair.lane();
    let receive = |length, flags| socket.recv_with_control(length, CONTROL_ROOM, flags);
    pair.deliver_to_a(socket, b"one two six ten ");
    pair.a(|| {
        note!(receive(4, 0), socket.set_option(SOL_TCP, TCP_INQ, 1), receive(4, MSG_PEEK));
        note!(receive(4, 0), socket.recv_with_control(2, 0, 0), socket.recv_with_control(2, 8, 0));
        note!(receive(100, 0), receive(100, MSG_DONTWAIT));
    });
    pair.a_woken_by_b(|| note!(socket.poll(IN, LONG)), || socket.send_all(b"wake"));
    pair.a(|| note!(socket.await_unread(4), receive(1, 0), receive(100, 0)));
    // The end of the stream counts as one byte, so that the reader comes back for it.
    pair.at_once(|| socket.await_event(RDHUP), || note!(socket.write(b"last"), socket.close()));
    pair.a(|| note!(receive(2, 0), receive(100, 0), receive(100, 0)));
}

/// As gRPC reads.
fn queue_length_keeps_the_lane(pair: &Pair) {
    const LENGTH: usize = 4 * KIB;
    let socket = pair.connection();
    note!(socket.set_option(SOL_TCP, TCP_INQ, 1));
    pair.prove_lane(socket);
    let receive = || {
        for _ in 0..20 {
            pair.deliver_to_a(socket, &pattern(LENGTH));
            let half = || socket.recv_with_control(LENGTH / 2, CONTROL_ROOM, 0);
            pair.a(|| note!(half(), half()));
        }
    };
    pair.receive_by_lane(socket, 20 * LENGTH, receive);
}
