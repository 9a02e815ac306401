//! Memory that faults gives EFAULT or a short count, and costs neither a byte nor the lane.

use super::prelude::*;

pub const CASES: &[Case] = cases![
    sending,
    receiving,
    sending_what_is_bad_part_way,
    receiving_where_it_is_bad_part_way,
    other_arguments,
    results_that_cannot_be_written,
    with_the_signals_blocked,
];

fn try_to_send(pair: &Pair, socket: Fd) {
    let places = Flaw::UNREADABLE.map(Place::flawed);
    for place in places.into_iter().chain([Place::NULL, Place::NON_CANONICAL]) {
        pair.a(|| {
            note!(socket.write(b"one "));
            for length in [1, 64, 3000, BAD_LENGTH] {
                note!(socket.send_from(place, length, 0));
            }
            note!(socket.send_from(place, 1, MSG_DONTWAIT), socket.send_from(place, 0, 0));
            note!(socket.writev_from(place), socket.write(b"two"));
            note!(socket.poll(IN, 0));
        });
        pair.b(|| note!(socket.recv_exactly(7), socket.recv(1, MSG_DONTWAIT)));
    }
}

fn try_to_receive(pair: &Pair, socket: Fd) {
    for place in Flaw::ALL.map(Place::flawed).into_iter().chain([Place::NULL]) {
        pair.a(|| note!(socket.recv_at(place, 100, MSG_DONTWAIT)));
        let wait = || note!(socket.recv_at(place, 100, 0));
        pair.a_woken_by_b(wait, || socket.send_all(b"still here"));
        pair.a(|| {
            socket.await_unread(10);
            for flags in [0, MSG_PEEK, MSG_WAITALL, MSG_DONTWAIT] {
                note!(socket.recv_at(place, 100, flags));
            }
            note!(socket.readv_at(place), socket.poll(IN, 0), socket.read(100));
        });
    }
}

fn sending(pair: &Pair) {
    let socket = pair.lane();
    try_to_send(pair, socket);
    pair.prove_lane(socket);
}

fn receiving(pair: &Pair) {
    let socket = pair.lane();
    try_to_receive(pair, socket);
    pair.prove_lane(socket);
    pair.at_once(|| note!(socket.recv_at(Place::NULL, 1, 0)), || note!(socket.close()));
}

/// Where the count is cut depends on the kernel's buffers, but it is what the peer gets.
fn sending_what_is_bad_part_way(pair: &Pair) {
    let socket = pair.lane();
    for flaw in [Flaw::NoAccess, Flaw::Truncated] {
        for good in [1, 5000, 100 * KIB, 300 * KIB] {
            let send = || {
                let place = Place::flawed_after(&pattern(good), flaw);
                let sent = socket.send_from(place, good + BAD_LENGTH, 0);
                assert!(sent == Err(Errno(EFAULT)) || sent.is_ok_and(|n| (1..=good).contains(&n)));
                assert!(sent.is_ok() || good < BAD_LENGTH);
                note!(socket.write(b"the end"));
                sent.unwrap_or(0)
            };
            let mut received = Vec::new();
            let receive = || {
                while !received.ends_with(b"the end") {
                    received.extend(socket.read(MIB).unwrap().0);
                }
                0
            };
            let sent = pair.pick(send, receive);
            let sent = pair.number_from_a(|| sent);
            pair.b(|| note!(received == [&pattern(sent)[..], b"the end"].concat()));
        }
    }
    pair.prove_lane(socket);
}

fn receiving_where_it_is_bad_part_way(pair: &Pair) {
    let socket = pair.lane();
    for flaw in [Flaw::NoAccess, Flaw::Truncated, Flaw::ReadOnly] {
        for (good, length) in [(10, 10), (10, 11), (5000, 9000), (200 * KIB, 230 * KIB)] {
            let receive = || {
                let place = Place::flawed_after(&vec![0; good], flaw);
                let outcome = socket.recv_at(place, length, MSG_WAITALL);
                assert!(outcome == Err(Errno(EFAULT)) || outcome.is_ok_and(|count| count > 0));
                assert!(outcome.is_ok() || good < BAD_LENGTH && good < length);
                let first = place.contents(outcome.unwrap_or(0));
                let rest = socket.recv_exactly(length - first.len());
                note!([first, rest.0].concat() == pattern(length));
            };
            pair.at_once(receive, || socket.send_all(&pattern(length)));
        }
    }
    pair.prove_lane(socket);
}

fn misplace(pair: &Pair, socket: Fd, calls: &[Misplaced], flaws: &[Flaw]) {
    pair.deliver_to_a(socket, b"waiting");
    pair.a(|| {
        for place in flaws.iter().copied().map(Place::flawed) {
            calls.iter().for_each(|(name, call)| note!(name, call(socket, place)));
        }
        note!(socket.read(100), socket.write(b"first"));
    });
    pair.b(|| note!(socket.recv_exactly(5)));
    pair.prove_lane(socket);
}

fn other_arguments(pair: &Pair) {
    for socket in [pair.connection(), pair.lane()] {
        misplace(pair, socket, &UNREADABLE_ARGUMENTS, &Flaw::UNREADABLE);
    }
}

fn results_that_cannot_be_written(pair: &Pair) {
    misplace(pair, pair.lane(), &READ_ONLY_RESULTS, &[Flaw::ReadOnly]);
}

fn with_the_signals_blocked(pair: &Pair) {
    let socket = pair.lane();
    for signals in [[SIGSEGV, SIGBUS], [SIGILL, SIGFPE]] {
        signals.into_iter().for_each(block_signal);
        try_to_send(pair, socket);
        try_to_receive(pair, socket);
    }
    pair.prove_lane(socket);
}
