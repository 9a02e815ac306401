//! Peers that exit without closing, are killed, or are stopped.

use std::thread;
use std::time::Duration;

use super::prelude::*;

pub const CASES: &[Case] = cases![
    exit_without_close,
    underscore_exit_without_close,
    killed_sender_leaves_its_bytes,
    kill_wakes_every_kind_of_wait,
    kill_wakes_a_blocked_sender,
    slow_writes_to_a_killed_reader_fail,
    reader_killed_with_unread_bytes_resets,
    reader_killed_after_a_slow_chat_resets,
    stopped_reader_gets_everything_later,
    stopped_peer_does_not_hold_up_fork_or_close
];

/// Over RDMA a sender killed just after a send cannot be told from one that lost bytes.
fn die_when_settled() {
    thread::sleep(Duration::from_millis(500));
    signal_self(SIGKILL);
}

fn last_bytes_survive(pair: &Pair, exit: fn()) {
    let socket = pair.lane();
    pair.at_once(
        || note!(socket.read_to_end()),
        || {
            socket.send_all(&pattern(MIB));
            exit();
        },
    );
}

fn exit_without_close(pair: &Pair) {
    last_bytes_survive(pair, || std::process::exit(0));
}

fn underscore_exit_without_close(pair: &Pair) {
    last_bytes_survive(pair, || exit_without_handlers());
}

fn killed_sender_leaves_its_bytes(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, &pattern(8 * KIB));
    pair.b(die_when_settled);
    pair.a(|| note!(socket.read_to_end()));
}

fn kill_wakes_every_kind_of_wait(pair: &Pair) {
    let read = pair.lane();
    let watched = [Waiter::Poll, Waiter::Select, Waiter::Epoll].map(|waiter| (waiter, pair.lane()));
    let wait_in_every_way = || {
        let threads = watched.map(|(waiter, socket)| {
            thread::spawn(move || (waiter.wait(&[(socket, IN | RDHUP)], LONG), socket.read(1)))
        });
        note!(read.read(1), threads.map(|thread| thread.join().unwrap()));
    };
    pair.at_once(wait_in_every_way, die_when_settled);
}

fn kill_wakes_a_blocked_sender(pair: &Pair) {
    let socket = pair.lane();
    let fails = || [ECONNRESET, EPIPE].contains(&socket.send_until_error(MSG_NOSIGNAL).1.0);
    pair.at_once(|| note!(fails()), die_when_settled);
}

fn slow_writes_to_a_killed_reader_fail(pair: &Pair) {
    let socket = pair.lane();
    pair.b(die_when_settled);
    // Too few bytes to fill any ring, and no other call that could notice the death.
    let write_slowly = |_| {
        pause();
        socket.send(b"anyone?", MSG_NOSIGNAL).is_err()
    };
    pair.a(|| note!((0..200).any(write_slowly)));
}

fn reader_killed_with_unread_bytes_resets(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, &pattern(2 * KIB));
    pair.at_once(die_when_settled, || note!(socket.read(1)));
}

fn reader_killed_after_a_slow_chat_resets(pair: &Pair) {
    let socket = pair.lane();
    pair.both(|| pair.chat_slowly(socket));
    pair.a(|| socket.send_all(b"never read"));
    pair.at_once(|| note!(socket.read(1)), die_when_settled);
}

fn stopped_reader_gets_everything_later(pair: &Pair) {
    let socket = pair.lane();
    let mut sent = 0;
    pair.a_while_b_is_stopped(|| {
        sent = socket.fill();
        note!(socket.poll(IN, 50), socket.recv(1, MSG_DONTWAIT));
    });
    let sent = pair.number_from_a(|| sent);
    pair.b(|| note!(socket.recv_exactly(sent).is_pattern()));
    pair.prove_lane(socket);
}

fn stopped_peer_does_not_hold_up_fork_or_close(pair: &Pair) {
    let socket = pair.lane();
    pair.a_while_b_is_stopped(|| {
        note!(socket.write(&pattern(8 * KIB)), in_child(|| ()).wait(), socket.close())
    });
    pair.b(|| note!(socket.read_to_end()));
}
