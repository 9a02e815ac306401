//! What poll, select and epoll have in common, through each of their calls.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::prelude::*;

pub const CASES: &[Case] = cases![
    events_in_each_state,
    data_wakes_every_waiter,
    room_wakes_every_kind_of_waiter,
    time_outs_last_their_time,
    idle_waits_sleep,
    select_reports_the_time_left,
    lanes_beside_other_descriptors,
    bad_and_repeated_descriptors,
    busy_lane_does_not_starve_a_pipe
];

const ALL_EVENTS: c_int = IN | PRI | OUT | RDHUP;

fn note_every_waiter(interests: &[(Fd, c_int)]) {
    for waiter in Waiter::ALL {
        note!((waiter, waiter.wait(interests, 0)));
    }
}

fn events_in_each_state(pair: &Pair) {
    let socket = pair.lane();
    let interests = [(socket, ALL_EVENTS)];
    pair.a(|| note_every_waiter(&interests));
    pair.deliver_to_a(socket, b"readable");
    pair.a(|| note_every_waiter(&interests));
    pair.a(|| note_every_waiter(&[(socket, OUT)]));
    pair.a(|| note!(socket.poll(EPOLLRDNORM | EPOLLWRNORM, 0), socket.poll(0, 0)));
    pair.at_once(|| socket.await_event(RDHUP), || note!(socket.shutdown(SHUT_WR)));
    pair.a(|| note_every_waiter(&interests));
    pair.at_once(|| socket.await_event(HUP), || socket.abort());
    pair.a(|| note_every_waiter(&interests));
}

fn data_wakes_every_waiter(pair: &Pair) {
    let socket = pair.lane();
    for waiter in Waiter::ALL {
        pair.prove_lane(socket);
        pair.a_woken_by_b(
            || note!((waiter, waiter.wait(&[(socket, IN)], LONG)), socket.recv(2000, MSG_DONTWAIT)),
            || socket.send_all(&pattern(1200)),
        );
    }
}

fn room_wakes_every_kind_of_waiter(pair: &Pair) {
    let socket = pair.lane();
    for waiter in [Waiter::Poll, Waiter::Select, Waiter::Epoll] {
        pair.prove_lane(socket);
        let sent = pair.number_from_a(|| socket.fill());
        pair.a_woken_by_b(
            || note!((waiter, waiter.wait(&[(socket, OUT)], LONG))),
            || note!(socket.recv_exactly(sent).is_pattern()),
        );
    }
}

fn time_outs_last_their_time(pair: &Pair) {
    let socket = pair.lane();
    pair.a(|| {
        for waiter in Waiter::ALL {
            let start = Instant::now();
            note!((waiter, waiter.wait(&[(socket, IN)], 20), start.elapsed().as_millis() >= 20));
        }
    });
}

fn idle_waits_sleep(pair: &Pair) {
    let socket = pair.lane();
    let processor_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    for waiter in [Waiter::Poll, Waiter::Epoll] {
        pair.a(|| {
            let start = processor_time();
            note!((waiter, waiter.wait(&[(socket, IN)], 1000)));
            note!(processor_time() - start < Duration::from_millis(500));
        });
    }
}

fn select_reports_the_time_left(pair: &Pair) {
    let socket = pair.lane();
    let microseconds = |left: timeval| left.tv_sec * 1_000_000 + left.tv_usec;
    pair.a(|| note!(select_readable(socket, 30).map(|(ready, left)| (ready, microseconds(left)))));
    let partly_used = |left| (1..=microseconds(timeval_of(LONG))).contains(&microseconds(left));
    pair.a_woken_by_b(
        || note!(select_readable(socket, LONG).map(|(ready, left)| (ready, partly_used(left)))),
        || socket.send_all(b"ready"),
    );
}

fn lanes_beside_other_descriptors(pair: &Pair) {
    let (ready, idle) = (pair.lane(), pair.lane());
    let ([full, writer], [empty, _]) = (new_pipe(), new_pipe());
    writer.send_all(b"x");
    pair.deliver_to_a(ready, b"data");
    pair.a(|| note_every_waiter(&[(idle, IN), (full, IN), (ready, IN), (empty, IN)]));
}

fn bad_and_repeated_descriptors(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, b"data");
    pair.a(|| {
        let (closed, _above) = (socket.dup().unwrap(), socket.dup().unwrap());
        closed.close().unwrap();
        note!(Waiter::Poll.wait(&[(socket, IN), (Fd(-1), IN), (closed, IN), (socket, OUT)], 0));
        note!(Waiter::Select.wait(&[(socket, IN), (closed, IN)], 0));
    });
}

fn busy_lane_does_not_starve_a_pipe(pair: &Pair) {
    let socket = pair.lane();
    let [reader, writer] = new_pipe();
    let set = Epoll::watching(socket, IN);
    set.add(reader, IN, 2).unwrap();
    pair.deliver_to_a(socket, b"never read");
    pair.a(|| {
        (0..100).for_each(|_| assert_eq!(set.wait(0).unwrap().len(), 1));
        writer.send_all(b"x");
        let pipe_is_polled = || Waiter::Poll.wait(&[(socket, IN), (reader, IN)], 0).unwrap().0 == 2;
        let pipe_has_a_turn = || set.wait_by(Waiter::Epoll, 1, 0).unwrap()[0].0 == 2;
        note!((0..10_000).any(|_| pipe_is_polled()), (0..10_000).any(|_| pipe_has_a_turn()));
    });
}
