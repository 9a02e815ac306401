//! Triggers, nesting and sharing of epoll sets.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::prelude::*;

pub const CASES: &[Case] = cases![
    level_triggered,
    edge_triggered,
    edge_triggered_behind_unread_bytes,
    edge_triggered_across_promotion,
    edge_triggered_across_fork,
    edge_triggered_writer_wakes_after_eagain,
    short_read_means_drained,
    one_shot,
    data_and_hang_up_make_one_event,
    exclusive,
    changes_and_their_errors,
    members_may_share_a_token,
    small_batches_take_turns,
    registration_lasts_as_long_as_the_socket,
    copied_and_reused_set_descriptors,
    set_inside_another_wait,
    set_inside_another_wait_after_a_silence,
    set_nested_before_promotion,
    another_thread_makes_a_member_ready,
    another_thread_adds_an_idle_member,
    sleeper_wakes_after_another_thread_has_polled,
    set_inherited_over_fork
];

fn level_triggered(pair: &Pair) {
    let socket = pair.lane();
    let set = Epoll::watching(socket, IN);
    pair.a(|| note!(set.wait(0)));
    pair.deliver_to_a(socket, b"abcd");
    pair.a(|| {
        note!(set.wait(0), set.wait(0), socket.read(2), set.wait(0), socket.read(2), set.wait(0))
    });
}

fn edge_triggered(pair: &Pair) {
    let socket = pair.lane();
    let set = Epoll::watching(socket, IN | EPOLLET);
    pair.deliver_to_a(socket, b"abcd");
    pair.a(|| note!(set.wait(0), set.wait(0), socket.read(2), set.wait(20)));
    pair.a_woken_by_b(
        || note!(set.wait(LONG), socket.unread(), set.wait(0)),
        || socket.send_all(b"efgh"),
    );
    pair.a(|| {
        note!(set.modify(socket, IN | EPOLLET, 2), set.wait(0), set.wait(0), socket.read(100))
    });
}

/// The byte that is left unread is the one that woke the reader.
fn edge_triggered_behind_unread_bytes(pair: &Pair) {
    let socket = pair.lane();
    let set = Epoll::watching(socket, IN | EPOLLET);
    pair.a_woken_by_b(|| note!(set.wait(LONG), socket.read(3)), || socket.send_all(b"abcd"));
    pair.deliver_to_a(socket, b"efgh");
    pair.a(|| note!(set.wait(0), set.wait(0), socket.read(100)));
}

/// Nothing is read until the end, so the first bytes stay in the kernel's socket.
fn edge_triggered_across_promotion(pair: &Pair) {
    const ROUNDS: usize = 40;
    let socket = pair.connection();
    socket.set_option(SOL_TCP, TCP_NODELAY, 1).unwrap();
    let set = Epoll::watching(socket, IN | EPOLLET);
    for _ in 0..ROUNDS {
        pair.deliver_to_a(socket, b"abcd");
        pair.at_once(
            || note!(set.wait(0), set.wait(20), socket.send_all(b"efgh")),
            || note!(socket.recv_exactly(4)),
        );
    }
    pair.a(|| note!(socket.recv_exactly(4 * ROUNDS)));
    pair.prove_lane(socket);
}

fn edge_triggered_across_fork(pair: &Pair) {
    let socket = pair.lane();
    let set = Epoll::watching(socket, IN | EPOLLET);
    pair.deliver_to_a(socket, b"abcd");
    pair.a(|| {
        note!(set.wait(0), socket.read(1));
        note!(in_child(|| note!(socket.unread())).wait());
        note!(set.wait(0), socket.read(100));
    });
}

fn edge_triggered_writer_wakes_after_eagain(pair: &Pair) {
    const LENGTH: usize = 8 * MIB;
    let socket = pair.lane();
    let set = Epoll::watching(socket, IN | OUT | EPOLLET);
    let (bytes, mut received) = (pattern(LENGTH), Vec::new());
    let until_done = |transfer: &mut dyn FnMut(usize) -> Result| {
        let mut done = 0;
        while done < LENGTH {
            match transfer(done) {
                Err(Errno(EAGAIN)) => assert_eq!(set.wait(LONG).unwrap().len(), 1),
                moved => done += moved.unwrap(),
            }
        }
    };
    pair.a_woken_by_b(
        || until_done(&mut |done| socket.send(&bytes[done..], MSG_DONTWAIT)),
        || {
            until_done(&mut |_| {
                let Data(part) = socket.recv(64 * KIB, MSG_DONTWAIT)?;
                received.extend_from_slice(&part);
                Ok(part.len())
            })
        },
    );
    note!(Data(received));
}

/// nginx takes a short read to mean that the socket is drained, and waits for the next edge.
fn short_read_means_drained(pair: &Pair) {
    const ROOM: usize = 16 * KIB;
    const LENGTH: usize = 2 * MIB;
    let socket = pair.lane();
    let receive = || {
        let (set, mut received) = (Epoll::watching(socket, IN | EPOLLET), Vec::new());
        while received.len() < LENGTH {
            set.wait(LONG).unwrap();
            while let Ok(Data(part)) = socket.recv(ROOM, MSG_DONTWAIT) {
                received.extend_from_slice(&part);
                if part.len() < ROOM {
                    break;
                }
            }
        }
        note!(Data(received));
    };
    pair.at_once(receive, || pattern(LENGTH).chunks(5000).for_each(|part| socket.send_all(part)));
}

fn one_shot(pair: &Pair) {
    let socket = pair.lane();
    let set = Epoll::watching(socket, IN | EPOLLONESHOT);
    pair.deliver_to_a(socket, b"first");
    pair.a(|| note!(set.wait(0), set.wait(20)));
    pair.deliver_to_a(socket, b"second");
    pair.a(|| {
        note!(set.wait(0), set.modify(socket, IN | EPOLLONESHOT, 2), set.wait(0), socket.read(100))
    });
    pair.at_once(|| socket.await_event(RDHUP), || note!(socket.close()));
    pair.a(|| {
        note!(set.wait(0), set.modify(socket, IN | EPOLLONESHOT, 3), set.wait(0), set.wait(0))
    });
}

fn data_and_hang_up_make_one_event(pair: &Pair) {
    let socket = pair.lane();
    let sets = [0, EPOLLET].map(|trigger| Epoll::watching(socket, IN | OUT | RDHUP | trigger));
    pair.b(|| note!(socket.write(b"goodbye"), socket.close()));
    pair.a(|| {
        socket.await_event(RDHUP);
        note!(
            socket.unread(),
            sets.map(|set| set.wait(0)),
            socket.read(100),
            sets.map(|set| set.wait(0))
        );
    });
}

fn exclusive(pair: &Pair) {
    let socket = pair.lane();
    let set = Epoll::watching(socket, IN | EPOLLEXCLUSIVE);
    pair.a(|| {
        note!(
            set.modify(socket, IN, 2),
            Epoll::create().add(socket, IN | EPOLLEXCLUSIVE | EPOLLONESHOT, 3)
        )
    });
    pair.a_woken_by_b(|| note!(set.wait(LONG), socket.read(100)), || socket.send_all(b"for one"));
}

fn changes_and_their_errors(pair: &Pair) {
    let socket = pair.lane();
    let set = Epoll::create();
    pair.deliver_to_a(socket, b"data");
    pair.a(|| {
        note!(set.modify(socket, IN, 1), set.delete(socket), set.wait(0));
        note!(set.add(socket, IN, u64::MAX), set.add(socket, OUT, 2), set.wait(0));
        note!(set.modify(socket, OUT, 3), set.wait(0), set.modify(socket, 0, 4), set.wait(0));
        note!(
            set.modify(socket, IN, 5),
            set.wait_by(Waiter::Epoll, 0, 0),
            set.delete(socket),
            set.wait(0)
        );
    });
}

fn members_may_share_a_token(pair: &Pair) {
    let (first, second) = (pair.lane(), pair.lane());
    let set = Epoll::watching(first, IN | OUT);
    set.add(second, IN | OUT, 1).unwrap();
    pair.deliver_to_a(first, b"one");
    pair.deliver_to_a(second, b"two");
    pair.a(|| note!(set.wait(0)));
}

fn small_batches_take_turns(pair: &Pair) {
    let set = Epoll::create();
    for token in 0..3 {
        let socket = pair.lane();
        set.add(socket, IN, token).unwrap();
        pair.deliver_to_a(socket, b"never read");
    }
    let next_token = |_| set.wait_by(Waiter::Epoll, 1, 0).unwrap()[0].0;
    pair.a(|| note!((0..12).map(next_token).collect::<BTreeSet<_>>()));
}

fn registration_lasts_as_long_as_the_socket(pair: &Pair) {
    let socket = pair.lane();
    let (set, copy) = (Epoll::watching(socket, IN), socket.dup().unwrap());
    pair.deliver_to_a(socket, b"data");
    pair.a(|| {
        note!(
            set.add(copy, IN, 2),
            set.wait(0),
            socket.close(),
            set.wait(0),
            copy.close(),
            set.wait(0)
        )
    });
}

fn copied_and_reused_set_descriptors(pair: &Pair) {
    let socket = pair.lane();
    let set = Epoll::watching(socket, IN);
    pair.deliver_to_a(socket, b"data");
    pair.a(|| {
        let copy = Epoll(set.0.dup().unwrap());
        note!(
            set.0.close(),
            Epoll::create().wait(0),
            copy.wait(0),
            copy.delete(socket),
            copy.wait(0)
        );
    });
}

fn set_inside_another_wait(pair: &Pair) {
    let socket = pair.lane();
    let inner = Epoll::watching(socket, IN);
    for waiter in [Waiter::Poll, Waiter::Select, Waiter::Epoll] {
        let wait = |timeout| waiter.wait(&[(inner.0, IN)], timeout);
        pair.prove_lane(socket);
        pair.deliver_to_a(socket, b"already here");
        pair.a(|| note!(wait(0), inner.wait(0), socket.read(100), wait(0)));
        pair.a_woken_by_b(
            || note!(wait(LONG), inner.wait(0), socket.read(100)),
            || socket.send_all(b"later"),
        );
    }
}

/// The message is then a heartbeat, whose last byte comes later, by TCP.
fn set_inside_another_wait_after_a_silence(pair: &Pair) {
    let socket = pair.lane();
    let inner = Epoll::watching(socket, IN);
    let wait = |timeout| Waiter::Poll.wait(&[(inner.0, IN)], timeout);
    for _ in 0..3 {
        let send_late = || {
            thread::sleep(Duration::from_millis(1100));
            socket.send_all(b"later");
        };
        pair.a_woken_by_b(|| note!(wait(LONG), inner.wait(0), socket.read(100)), send_late);
    }
}

fn set_nested_before_promotion(pair: &Pair) {
    let socket = pair.connection();
    let inner = Epoll::watching(socket, IN);
    let outer = Epoll::watching(Epoll::watching(inner.0, IN).0, IN);
    pair.prove_lane(socket);
    pair.a_woken_by_b(
        || note!(outer.wait(LONG), inner.wait(0), socket.read(100), outer.wait(0)),
        || socket.send_all(b"deep"),
    );
}

fn another_thread_makes_a_member_ready(pair: &Pair) {
    let socket = pair.lane();
    let set = Epoll::create();
    pair.deliver_to_a(socket, b"data");
    let wait_through = |change: &dyn Fn() -> Result| {
        let waiting = thread::spawn(move || set.wait(LONG));
        pause();
        change().unwrap();
        waiting.join().unwrap()
    };
    pair.a(|| {
        note!(wait_through(&|| set.add(socket, IN | EPOLLONESHOT, 1)));
        note!(wait_through(&|| set.modify(socket, IN, 2)));
    });
}

fn another_thread_adds_an_idle_member(pair: &Pair) {
    let socket = pair.lane();
    let set = Epoll::create();
    let waiting = pair.pick(|| Some(thread::spawn(move || set.wait(LONG))), || None);
    pause();
    pair.a(|| note!(set.add(socket, IN, 1)));
    pair.b(|| socket.send_all(&pattern(1200)));
    note!(waiting.map(|thread| thread.join().unwrap()));
}

/// Go's monitor thread polls the set on which another thread sleeps. Here it always runs first.
fn sleeper_wakes_after_another_thread_has_polled(pair: &Pair) {
    let socket = pair.lane();
    let set = Epoll::watching(socket, IN | EPOLLET);
    let (report, reports) = mpsc::channel();
    let sleep = move || {
        never_preempt();
        while set.wait(-1).is_ok() && report.send(socket.unread()).is_ok() {}
    };
    pair.a(|| {
        stay_on_this_core();
        thread::spawn(sleep);
    });
    for _ in 0..5 {
        let poll = || (0..3).for_each(|_| drop(set.wait(0)));
        let take_the_first = || {
            pause();
            pair.channel.meet();
            while socket.unread() == 0 {
                poll();
            }
            poll();
            note!(socket.read(100));
            poll();
        };
        pair.at_once(take_the_first, || {
            pair.channel.meet();
            pause();
            socket.send_all(b"first");
        });
        let await_the_last = || {
            // Less than the time after which the library looks at idle lanes anyway.
            let patience = Duration::from_secs(20);
            while reports.recv_timeout(patience).expect("the sleeper was not woken") != 4 {}
            note!(socket.read(100));
        };
        pair.a_woken_by_b(await_the_last, || socket.send_all(b"last"));
    }
}

fn set_inherited_over_fork(pair: &Pair) {
    let socket = pair.lane();
    let set = Epoll::watching(socket, IN);
    let take = || note!(set.wait(LONG), socket.read(100), set.wait(0));
    pair.deliver_to_a(socket, b"sent before the fork");
    pair.a(|| note!(in_child(take).wait(), set.wait(0)));
    pair.a_woken_by_b(|| note!(in_child(take).wait()), || socket.send_all(b"for the child"));
    pair.a_woken_by_b(take, || socket.send_all(b"for the parent"));
}
