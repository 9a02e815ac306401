//! Half-close, close, resets and SIGPIPE.

use std::thread;

use super::prelude::*;

pub const CASES: &[Case] = cases![
    half_close,
    end_of_file_outlasts_a_peek,
    shutdown_of_reading_keeps_waiting_bytes,
    shutdown_wakes_a_reading_thread,
    shutdown_wakes_a_writing_thread,
    close_delivers_everything_queued,
    lingering_close_delivers,
    zero_linger_resets,
    close_with_unread_bytes_resets,
    bytes_before_a_reset_can_be_read,
    reset_fails_the_next_send,
    reset_wakes_a_blocked_sender,
    send_just_after_the_peers_close_is_refused,
    sigpipe_unless_nosignal,
    sigpipe_kills_by_default
];

const ALL_EVENTS: c_int = IN | OUT | RDHUP;

fn half_close(pair: &Pair) {
    let socket = pair.lane();
    pair.b(|| {
        note!(
            socket.write(b"last words"),
            socket.shutdown(SHUT_WR),
            socket.send(b"x", MSG_NOSIGNAL)
        )
    });
    pair.a(|| {
        socket.await_event(RDHUP);
        note!(
            socket.poll(ALL_EVENTS, 0),
            socket.read(100),
            socket.read(100),
            socket.poll(ALL_EVENTS, 0)
        );
    });
    pair.at_once(|| socket.send_all(&pattern(MIB)), || note!(socket.recv_exactly(MIB)));
    pair.at_once(
        || note!(socket.shutdown(SHUT_WR)),
        || note!(socket.read(1), socket.poll(ALL_EVENTS, 0)),
    );
}

fn end_of_file_outlasts_a_peek(pair: &Pair) {
    let socket = pair.lane();
    pair.at_once(|| socket.await_event(RDHUP), || note!(socket.shutdown(SHUT_WR)));
    pair.a(|| {
        note!(socket.poll(IN, 0), [MSG_PEEK, 0, 0].map(|flag| socket.recv(1, flag | MSG_DONTWAIT)))
    });
}

fn shutdown_of_reading_keeps_waiting_bytes(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, b"still here");
    pair.a(|| {
        note!(
            socket.shutdown(99),
            socket.shutdown(SHUT_RD),
            socket.read(100),
            socket.read(100),
            socket.poll(ALL_EVENTS, 0)
        )
    });
    pair.at_once(|| note!(socket.write(b"can write")), || note!(socket.recv_exactly(9)));
}

fn shutdown_wakes_a_reading_thread(pair: &Pair) {
    let socket = pair.lane();
    pair.a(|| {
        let reader = thread::spawn(move || socket.read(100));
        pause();
        let shut_down = socket.shutdown(SHUT_RDWR);
        note!(shut_down, reader.join().unwrap());
    });
    pair.b(|| note!(socket.read(100)));
}

fn shutdown_wakes_a_writing_thread(pair: &Pair) {
    let socket = pair.lane();
    let sent = pair.number_from_a(|| {
        let writer = thread::spawn(move || socket.send_until_error(MSG_NOSIGNAL));
        pause();
        socket.shutdown(SHUT_WR).unwrap();
        let (sent, errno) = writer.join().unwrap();
        note!(errno);
        sent
    });
    pair.b(|| note!(socket.recv_exactly(sent).is_pattern(), socket.read(1)));
}

fn close_delivers_everything_queued(pair: &Pair) {
    let socket = pair.lane();
    let sent = pair.number_from_a(|| {
        let sent = socket.fill();
        note!(socket.close());
        sent
    });
    pair.b(|| note!(socket.recv_exactly(sent).is_pattern(), socket.read(1)));
}

fn lingering_close_delivers(pair: &Pair) {
    let socket = pair.lane();
    socket.set_linger(60);
    pair.a_woken_by_b(
        || note!(socket.write(&pattern(MIB)), socket.close()),
        || note!(socket.read_to_end()),
    );
}

fn note_reset(socket: Fd) {
    socket.await_event(HUP);
    note!(
        socket.poll(ALL_EVENTS, 0),
        socket.read(100),
        socket.read(100),
        socket.send(b"x", MSG_NOSIGNAL)
    );
}

fn zero_linger_resets(pair: &Pair) {
    let socket = pair.lane();
    pair.at_once(|| note_reset(socket), || socket.abort());
}

fn close_with_unread_bytes_resets(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, &pattern(2 * KIB));
    pair.at_once(|| note!(socket.close()), || note_reset(socket));
}

fn bytes_before_a_reset_can_be_read(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, b"before the reset");
    pair.at_once(|| note_reset(socket), || socket.abort());
}

fn reset_fails_the_next_send(pair: &Pair) {
    let socket = pair.lane();
    pair.at_once(|| socket.await_event(HUP), || socket.abort());
    pair.a(|| {
        note!(
            socket.send(b"x", MSG_NOSIGNAL),
            socket.send(b"x", MSG_NOSIGNAL),
            socket.peer_address()
        )
    });
}

fn reset_wakes_a_blocked_sender(pair: &Pair) {
    let socket = pair.lane();
    // A send that has moved some bytes returns their count, and may use up the error.
    let fails = || [ECONNRESET, EPIPE].contains(&socket.send_until_error(MSG_NOSIGNAL).1.0);
    pair.a_woken_by_b(|| note!(fails()), || socket.abort());
}

/// With no call in the pause, an RDMA lane may hear of the close and of the bytes' arrival together.
fn send_just_after_the_peers_close_is_refused(pair: &Pair) {
    for _ in 0..8 {
        let socket = pair.lane();
        let send_late = || {
            socket.send_all(&pattern(2 * KIB));
            pause();
            socket.await_event(HUP);
            note!(socket.send(b"x", MSG_NOSIGNAL), socket.close());
        };
        pair.b(|| note!(socket.close()));
        pair.a(send_late);
    }
}

/// Leaves `a` with a connection whose peer has closed and then refused a write.
fn broken_pipe(pair: &Pair) -> Fd {
    let socket = pair.lane();
    pair.at_once(|| note!(socket.read(1)), || note!(socket.close()));
    pair.a(|| {
        note!(socket.write(&pattern(2 * KIB)));
        socket.await_event(HUP);
    });
    socket
}

fn sigpipe_unless_nosignal(pair: &Pair) {
    let socket = broken_pipe(pair);
    count_signal(SIGPIPE, 0);
    pair.a(|| {
        note!(
            socket.send(b"x", MSG_NOSIGNAL),
            socket.sendmsg(&[b"x"], MSG_NOSIGNAL),
            signals_caught()
        );
        for (name, send) in SENDERS {
            note!(name, send(socket, b"refused"), signals_caught());
        }
    });
}

fn sigpipe_kills_by_default(pair: &Pair) {
    let socket = broken_pipe(pair);
    restore_default_action(SIGPIPE);
    pair.a(|| note!(socket.write(b"x")));
}
