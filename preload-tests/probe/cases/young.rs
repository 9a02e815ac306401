//! What a connection did before it was busy must still count once it is.

use std::thread;
use std::time::{Duration, Instant};

use super::prelude::*;

pub const CASES: &[Case] = cases![
    blocked_receive_sees_the_lane_come,
    sleepers_see_the_lane_come,
    wait_keeps_its_time_out_when_the_lane_comes,
    changed_events_hold_on_the_lane,
    same_events_again_repeat_only_an_edge,
    deleted_entry_stays_deleted,
    closed_set_is_not_confused_with_its_successor,
    fired_one_shot_stays_fired,
    shared_data_is_told_apart,
    half_closed_by_the_client,
    half_closed_by_the_server,
    half_closed_peer_is_killed,
    polls_spare_the_wake_bytes,
    file_and_peek_are_counted,
    closed_by_a_child_of_vfork
];

/// Only one end sends, until that goes round TCP.
fn stream_from(pair: &Pair, sender: Side, socket: Fd) {
    let deadline = Instant::now() + Duration::from_secs(20);
    // The polls show that each end waits in a way that the library sees.
    let send = || {
        socket.poll(IN, 0).unwrap();
        (0..8).for_each(|_| socket.send_all(&pattern(2 * KIB)));
    };
    let receive = || {
        assert!(socket.poll(IN, LONG).is_ok() && socket.recv_exactly(16 * KIB).0.len() == 16 * KIB)
    };
    let round = || {
        let over_tcp = socket.tcp_bytes_during(|| {
            pair.channel.meet();
            pair.both(|| if pair.side == sender { send() } else { receive() })
        });
        let ours = usize::from(pair.expects_lane && over_tcp > KIB);
        ours + pair.channel.exchange(ours).unwrap() > 0
    };
    while round() {
        assert!(Instant::now() < deadline, "no lane");
    }
}

/// Between hosts a client can prove itself only once it has sent something.
fn greeted(pair: &Pair) -> Fd {
    let socket = pair.connection();
    pair.at_once(|| note!(socket.read(1)), || socket.send_all(b"!"));
    socket
}

/// `sleep` begins while the socket is young, and ends at `b`'s next bytes.
fn sleeps_through_promotion(pair: &Pair, socket: Fd, sleep: impl FnOnce() + Send) {
    thread::scope(|scope| {
        let sleeper = pair.pick(|| Some(scope.spawn(sleep)), || None);
        pair.both(pause);
        stream_from(pair, Side::A, socket);
        pair.at_once(|| sleeper.unwrap().join().unwrap(), || socket.send_all(b"wake"));
    });
    pair.prove_lane(socket);
}

fn blocked_receive_sees_the_lane_come(pair: &Pair) {
    let socket = greeted(pair);
    sleeps_through_promotion(pair, socket, || note!(socket.recv_exactly(4)));
}

fn sleepers_see_the_lane_come(pair: &Pair) {
    for waiter in [Waiter::Poll, Waiter::Select] {
        let socket = greeted(pair);
        let sleep = || note!(waiter.wait(&[(socket, IN)], LONG), socket.recv_exactly(4));
        sleeps_through_promotion(pair, socket, sleep);
    }
    for events in [IN, IN | EPOLLET] {
        let socket = greeted(pair);
        let set = waited_on(socket, events);
        sleeps_through_promotion(pair, socket, || note!(set.wait(LONG), socket.recv_exactly(4)));
    }
}

/// The first wait on a set is special.
fn waited_on(socket: Fd, events: c_int) -> Epoll {
    let set = Epoll::create();
    note!(set.wait(0), set.add(socket, events, 7));
    set
}

/// Another thread takes every message first, so the set may be woken but has nothing to tell.
fn wait_keeps_its_time_out_when_the_lane_comes(pair: &Pair) {
    let socket = pair.connection();
    let set = waited_on(socket, EPOLLPRI);
    let waiter = thread::spawn(move || {
        let start = Instant::now();
        (set.wait(1000), start.elapsed() >= Duration::from_secs(1))
    });
    pair.both(pause);
    pair.prove_lane(socket);
    note!(waiter.join().unwrap());
}

fn changed_events_hold_on_the_lane(pair: &Pair) {
    let (socket, other) = (pair.connection(), pair.connection());
    let set = waited_on(socket, OUT);
    note!(set.modify(socket, IN, 7), set.modify(socket, OUT | EPOLLEXCLUSIVE, 7));
    note!(set.add(other, OUT, 8), set.add(other, OUT, 9), set.modify(other, IN, 9));
    for socket in [socket, other] {
        pair.prove_lane(socket);
        pair.deliver_to_a(socket, b"word");
        pair.a(|| note!(set.wait(LONG), socket.recv_exactly(4), set.wait(0)));
    }
}

fn same_events_again_repeat_only_an_edge(pair: &Pair) {
    for events in [OUT, OUT | EPOLLET, OUT | EPOLLEXCLUSIVE] {
        let socket = pair.connection();
        let set = waited_on(socket, events);
        note!(set.wait(LONG), set.wait(0), set.modify(socket, events, 7), set.wait(0), set.wait(0));
        pair.prove_lane(socket);
    }
}

fn deleted_entry_stays_deleted(pair: &Pair) {
    let socket = pair.connection();
    let set = waited_on(socket, IN);
    note!(set.delete(socket), set.delete(socket));
    pair.prove_lane(socket);
    pair.deliver_to_a(socket, b"word");
    pair.a(|| note!(set.wait(0), set.add(socket, IN, 7), set.wait(LONG)));
}

fn closed_set_is_not_confused_with_its_successor(pair: &Pair) {
    let socket = pair.connection();
    let first = waited_on(socket, IN);
    first.0.close().unwrap();
    let second = Epoll::create();
    note!(second.0.0 == first.0.0, second.modify(socket, IN, 7));
    pair.prove_lane(socket);
    pair.deliver_to_a(socket, b"word");
    pair.a(|| note!(second.wait(0), second.add(socket, IN, 8), second.wait(LONG)));
}

fn fired_one_shot_stays_fired(pair: &Pair) {
    let socket = pair.connection();
    let set = waited_on(socket, IN | EPOLLONESHOT);
    pair.deliver_to_a(socket, b"one");
    pair.a(|| note!(set.wait(LONG), socket.recv_exactly(3)));
    pair.prove_lane(socket);
    pair.deliver_to_a(socket, b"two");
    pair.a(|| note!(set.wait(50), set.modify(socket, IN | EPOLLONESHOT, 7), set.wait(LONG)));
}

fn shared_data_is_told_apart(pair: &Pair) {
    let (quiet, busy) = (pair.connection(), pair.lane());
    let set = waited_on(quiet, OUT);
    pair.deliver_to_a(busy, b"word");
    pair.a(|| note!(set.add(busy, IN, 7), set.wait(LONG), busy.recv_exactly(4), set.wait(0)));

    let late = pair.connection();
    pair.a(|| note!(set.delete(quiet), set.add(late, OUT, 7), set.wait(0)));
}

/// A request that ends with the stream, and a long answer.
fn half_closed(pair: &Pair, answerer: Side) {
    let (socket, answers) = (pair.connection(), pair.side == answerer);
    pair.both(|| match answers {
        true => note!(socket.read_to_end()),
        false => note!(socket.write(b"request"), socket.shutdown(SHUT_WR)),
    });
    stream_from(pair, answerer, socket);
    pair.both(|| match answers {
        true => note!(socket.read(1), socket.write(b"the end"), socket.close()),
        false => note!(socket.read_to_end()),
    });
}

fn half_closed_by_the_client(pair: &Pair) {
    half_closed(pair, Side::A);
}

fn half_closed_by_the_server(pair: &Pair) {
    half_closed(pair, Side::B);
}

/// The only edge for the end of the stream comes before the lane does.
fn half_closed_peer_is_killed(pair: &Pair) {
    let socket = greeted(pair);
    let set = waited_on(socket, IN | RDHUP | EPOLLET);
    pair.at_once(|| note!(set.wait(LONG)), || note!(socket.shutdown(SHUT_WR)));
    stream_from(pair, Side::A, socket);
    pair.b(|| {
        thread::sleep(Duration::from_millis(500));
        signal_self(SIGKILL);
    });
    let write_after_a_wait = |_| {
        set.wait(1).unwrap();
        socket.send(b"anyone?", MSG_NOSIGNAL).is_err()
    };
    pair.a(|| note!((0..1000).any(write_after_a_wait)));
}

/// Each message is there before it is asked for, so nothing later shows how the program waits.
fn polls_spare_the_wake_bytes(pair: &Pair) {
    let socket = pair.connection();
    let pass_each_way = || {
        for side in [Side::A, Side::B] {
            pair.both(|| match pair.side == side {
                true => socket.send_all(b"word"),
                false => {
                    socket.await_unread(4);
                    assert_eq!(socket.recv(4, MSG_DONTWAIT).unwrap().0, b"word");
                }
            });
        }
    };
    let is_spared = |_| {
        pair.both(|| _ = socket.poll(IN, 0));
        let ours = socket.tcp_bytes_during(|| (0..8).for_each(|_| pass_each_way()));
        !pair.expects_lane || ours + pair.channel.exchange(ours).unwrap() == 0
    };
    note!((0..200).any(is_spared));
}

fn file_and_peek_are_counted(pair: &Pair) {
    let socket = pair.connection();
    pair.b(|| note!(socket.sendfile_from(new_file(b"from a file"), None, 11)));
    pair.a(|| note!(socket.recv(4, MSG_PEEK | MSG_WAITALL), socket.recv_exactly(11)));
    pair.prove_lane(socket);
}

fn closed_by_a_child_of_vfork(pair: &Pair) {
    let socket = pair.connection();
    pair.a(|| note!(vfork_closing(c"true", socket).wait()));
    pair.prove_lane(socket);
}
