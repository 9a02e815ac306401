//! What only a lane in shared memory does: doorbells, rings that grow, and events in order.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::prelude::*;

pub const CASES: &[Case] = cases![
    sleepers_wake_without_tcp,
    sets_that_share_a_link_wake_without_tcp,
    one_message_wakes_two_readers,
    one_message_wakes_two_sets,
    ready_pipe_is_seen_though_a_lanes_bytes_are_taken,
    relatives_wake_and_are_woken,
    stopped_reader_follows_a_relay,
    poll_from_before_the_fork_follows_a_relay,
    poll_beside_an_epoll_set_follows_a_relay,
    peer_that_died_asleep_is_noticed,
    megabytes_wait_on_the_lane,
    events_keep_their_order_while_they_are_awaited
];

/// A wait that finds bytes on a lane need not ask the kernel, but another thread may read them first.
fn ready_pipe_is_seen_though_a_lanes_bytes_are_taken(pair: &Pair) {
    let (socket, [reader, writer]) = (pair.lane(), new_pipe());
    let set = Epoll::watching(socket, IN);
    set.add(reader, IN, 1).unwrap();
    let wait = || {
        let (other_reader, mut empty_waits) = (thread::spawn(move || socket.read_to_end()), 0);
        while !other_reader.is_finished() {
            for room in [1, 64] {
                (0..20).for_each(|_| _ = set.wait(0));
                writer.send_all(b"x");
                for _ in 0..2 {
                    empty_waits +=
                        usize::from(set.wait_by(Waiter::Epoll, room, 0).unwrap().is_empty());
                }
                reader.recv_exactly(1);
            }
        }
        note!(empty_waits, other_reader.join().unwrap());
    };
    pair.at_once(wait, || {
        pattern(MIB).chunks(8).for_each(|piece| socket.send_all(piece));
        note!(socket.shutdown(SHUT_WR));
    });
}

fn sleepers_wake_without_tcp(pair: &Pair) {
    const MESSAGES: usize = 20;
    let socket = pair.lane();
    let exchange = |wait: &dyn Fn()| {
        let answer = || {
            for _ in 0..MESSAGES {
                wait();
                socket.send_all(&socket.recv_exactly(1).0);
            }
        };
        let ask = || {
            for turn in 0..MESSAGES {
                thread::sleep(Duration::from_millis(2));
                socket.send_all(&pattern_at(turn, 1));
                assert!(socket.recv_exactly(1).0 == pattern_at(turn, 1));
            }
        };
        // A wake byte would be the whole of its message.
        pair.at_once(|| pair.receive_by_lane(socket, MESSAGES, answer), ask);
    };
    exchange(&|| ());
    for waiter in [Waiter::Poll, Waiter::Select] {
        exchange(&|| note!(waiter.wait(&[(socket, IN)], LONG)));
    }
    for events in [IN, IN | EPOLLET] {
        let set = pair.pick(|| Some(Epoll::watching(socket, events)), || None);
        exchange(&|| note!(set.map(|set| set.wait(LONG))));
        set.map(|set| set.0.close());
    }
}

fn sets_that_share_a_link_wake_without_tcp(pair: &Pair) {
    const MESSAGES: usize = 20;
    let sets = [(); 4].map(|()| Epoll::create());
    // The first lane has memory of its own, and on the second the client asks for its doorbells.
    let _earlier = [pair.lane(), pair.lane()];
    let sockets = sets.map(|_| pair.lane());
    let answer = |set: Epoll, socket: Fd| {
        set.add(socket, IN, 0).unwrap();
        pair.receive_by_lane(socket, MESSAGES, || {
            for _ in 0..MESSAGES {
                assert_eq!(set.wait(LONG).unwrap().len(), 1);
                socket.send_all(&socket.recv_exactly(1).0);
            }
        });
    };
    let answer_all = || {
        thread::scope(|scope| {
            for (set, socket) in sets.into_iter().zip(sockets) {
                scope.spawn(move || answer(set, socket));
            }
        });
    };
    let ask = || {
        for socket in sockets.iter().cycle().take(MESSAGES * sockets.len()) {
            thread::sleep(Duration::from_millis(2));
            socket.send_all(b"x");
            assert_eq!(socket.recv_exactly(1).0, b"x");
        }
    };
    pair.at_once(answer_all, ask);
    pair.at_once(ask, answer_all);
}

fn one_message_wakes_two_readers(pair: &Pair) {
    let socket = pair.lane();
    let read_one = move || socket.read(1);
    for _ in 0..3 {
        pair.a_woken_by_b(
            || note!([read_one; 2].map(thread::spawn).map(|reader| reader.join().unwrap())),
            || socket.send_all(b"xx"),
        );
    }
}

fn one_message_wakes_two_sets(pair: &Pair) {
    let socket = pair.lane();
    let waits = [IN, IN | EPOLLET].map(|events| Epoll::watching(socket, events));
    let waits = waits.map(|set| move || set.wait(LONG));
    for _ in 0..3 {
        pair.a_woken_by_b(
            || note!(waits.map(thread::spawn).map(|wait| wait.join().unwrap()), socket.read(9)),
            || socket.send_all(b"abc"),
        );
    }
}

fn relatives_wake_and_are_woken(pair: &Pair) {
    let socket = pair.lane();
    let set = Epoll::watching(socket, IN);
    let (receive, send) = (|| note!(set.wait(LONG), socket.read(9)), || socket.send_all(b"abc"));
    for _ in 0..2 {
        pair.a_woken_by_b(receive, send);
        pair.a_woken_by_b(receive, || note!(in_child(send).wait()));
        pair.a_woken_by_b(|| note!(in_child(receive).wait()), send);
    }
}

/// A lane that came after the fork has no doorbell for the child, which so sleeps on the socket.
fn stopped_reader_follows_a_relay(pair: &Pair) {
    let (socket, has_lane) = (pair.connection(), shared_counter());
    let read = || {
        wait_until(|| has_lane.load(SeqCst) == 1);
        note!(socket.read(4));
    };
    let reader = pair.pick(|| Some(in_child(read)), || None);
    pair.prove_lane(socket);
    pair.a(|| {
        has_lane.store(1, SeqCst);
        pause();
        reader.iter().for_each(Child::stop);
    });
    pair.deliver_to_a(socket, b"kept");
    pair.a(|| {
        note!(run_system(c"true"));
        reader.iter().for_each(|reader| reader.send_signal(SIGCONT));
        note!(reader.map(Child::wait));
    });
    pair.trade_messages(socket);
}

/// A child that stops its parent, lets `b` send, and runs a program, which starts a relay.
fn exec_while_the_parent_is_stopped(pair: &Pair) -> Child {
    in_child(|| {
        pause();
        signal_parent(SIGSTOP);
        pause();
        pair.channel.meet();
        pair.channel.meet();
        note!(run_system(c"true"));
        signal_parent(SIGCONT);
    })
}

/// `on_a` must wake for the bytes that `b` sends meanwhile, and not only find them at its time-out.
fn poll_follows_a_relay(pair: &Pair, on_a: impl FnOnce(Fd, &(dyn Fn() + Sync))) {
    const TIME_OUT: Duration = Duration::from_secs(8);
    // The supervisor would wake its own child as soon as that stopped.
    if let Some(child) = fork_process() {
        return note!(child.wait());
    }
    let socket = pair.lane();
    pair.chat_slowly(socket);
    let poll = || {
        let start = Instant::now();
        let events = socket.poll(IN, TIME_OUT.as_millis() as i32);
        note!(events, start.elapsed() < TIME_OUT, socket.read(4));
    };
    let send = || {
        pair.channel.meet();
        socket.send_all(b"kept");
        pair.channel.meet();
    };
    pair.at_once(|| on_a(socket, &poll), send);
    pair.trade_messages(socket);
}

/// The thread has the doorbell. The set, which has none, makes the peer send a wake byte instead.
fn poll_from_before_the_fork_follows_a_relay(pair: &Pair) {
    poll_follows_a_relay(pair, |socket, poll| {
        let child = thread::scope(|threads| {
            threads.spawn(poll);
            pause();
            note!(Epoll::watching(socket, IN).wait(20));
            exec_while_the_parent_is_stopped(pair)
        });
        note!(child.wait());
    });
}

/// The set has the doorbell, so the poll has only the socket.
fn poll_beside_an_epoll_set_follows_a_relay(pair: &Pair) {
    poll_follows_a_relay(pair, |socket, poll| {
        let set = Epoll::watching(socket, IN);
        note!(set.wait(20));
        let child = exec_while_the_parent_is_stopped(pair);
        poll();
        note!(child.wait());
    });
}

fn peer_that_died_asleep_is_noticed(pair: &Pair) {
    let socket = pair.lane();
    pair.chat_slowly(socket);
    let die = || {
        thread::spawn(move || socket.read(1));
        pause();
        signal_self(SIGKILL);
    };
    let send = || {
        socket.await_event(RDHUP);
        note!(socket.send(b"a", MSG_NOSIGNAL), pause(), socket.send(b"b", MSG_NOSIGNAL));
        note!(socket.read(1));
    };
    pair.pick(send, die);
}

fn megabytes_wait_on_the_lane(pair: &Pair) {
    const LENGTH: usize = 3 * MIB / 2;
    for mode in [0, O_NONBLOCK] {
        let socket = pair.lane();
        pair.both(|| note!(socket.fcntl(F_SETFL, mode)));
        pair.both(|| socket.send_all(&pattern(LENGTH)));
        note!(socket.fcntl(F_SETFL, 0), socket.recv_exactly(LENGTH));
        let over_tcp = socket.bytes_received_over_tcp() as usize;
        assert!(!pair.expects_lane || over_tcp < LENGTH / 8, "TCP carried {over_tcp} bytes");
    }
}

/// Each one's token is its index.
fn watched(pair: &Pair, count: u64) -> (Vec<Fd>, Epoll) {
    let (sockets, set): (Vec<_>, _) = ((0..count).map(|_| pair.lane()).collect(), Epoll::create());
    for (token, socket) in (0..).zip(&sockets) {
        socket.set_option(SOL_TCP, TCP_NODELAY, 1).unwrap();
        set.add(*socket, IN | EPOLLET, token).unwrap();
    }
    (sockets, set)
}

/// Reads a byte from each socket that is reported, until there have been `count`.
fn tokens_in_order(sockets: &[Fd], set: Epoll, count: usize) -> Vec<u64> {
    let mut tokens = Vec::new();
    while tokens.len() < count {
        for (token, _) in set.wait_in_order(Waiter::Epoll, 64, LONG).unwrap() {
            sockets[token as usize].recv_exactly(1);
            tokens.push(token);
        }
    }
    tokens
}

fn events_keep_their_order_while_they_are_awaited(pair: &Pair) {
    const PAIRS: usize = 1000;
    let ((sockets, set), mut random) = (watched(pair, 2), Rng::with_seed(1));
    let orders: Vec<_> = (0..PAIRS).map(|_| if random.bool() { [0, 1] } else { [1, 0] }).collect();
    let is_wrong = |order: &&[u64; 2]| {
        let tokens = tokens_in_order(&sockets, set, 2);
        sockets[0].send_all(b"x");
        tokens != **order
    };
    let send = |order: &[u64; 2]| {
        order.iter().for_each(|at| sockets[*at as usize].send_all(b"x"));
        sockets[0].recv_exactly(1);
    };
    // Linux itself gets a few wrong.
    let receive = || note!(orders.iter().filter(is_wrong).count() < PAIRS / 100);
    pair.at_once(receive, || orders.iter().for_each(send));
}
