//! epoll reports connections in the order in which they became ready, whatever their data.

use super::prelude::*;

pub const CASES: &[Case] = cases![
    level_triggered,
    edge_triggered,
    one_event_at_a_time,
    one_event_at_a_time_with_heartbeats,
    data_is_shared_with_a_pipe_before_promotion,
    data_is_shared_with_a_pipe_on_a_lane
];

const CONNECTIONS: usize = 4;

fn follows_arrival(pair: &Pair, trigger: c_int, most: usize) {
    follows_arrival_on(pair, [(); CONNECTIONS].map(|()| pair.lane()), trigger, most, || ());
}

/// `most` is the room for events in each call.
fn follows_arrival_on(
    pair: &Pair,
    sockets: [Fd; CONNECTIONS],
    trigger: c_int,
    most: usize,
    between_rounds: fn(),
) {
    let set = Epoll::create();
    for (token, socket) in (0..).zip(sockets) {
        socket
            .set_option(SOL_TCP, TCP_NODELAY, 1)
            .and(set.add(socket, IN | trigger, token))
            .unwrap();
    }
    let (mut order, mut rng) = (sockets, fastrand::Rng::with_seed(1));
    for round in 0..30 {
        rng.shuffle(&mut order);
        between_rounds();
        // Now and then the reader has been asleep.
        pair.a(|| note!(set.wait(if round % 5 == 0 { 10 } else { 0 })));
        pair.b(|| order.iter().for_each(|socket| socket.send_all(b"first")));
        // More bytes do not move a connection that is ready already.
        pair.b(|| order[0].send_all(b"again"));
        pair.a(|| {
            order[0].await_unread(10);
            sockets.iter().for_each(|socket| socket.await_unread(5));
            for _ in 0..CONNECTIONS / most {
                let tokens = set.tokens_in_order(most).unwrap();
                note!(tokens);
                tokens.iter().for_each(|token| drop(sockets[*token as usize].read(100)));
            }
        });
    }
    sockets.into_iter().for_each(|socket| pair.prove_lane(socket));
}

fn level_triggered(pair: &Pair) {
    follows_arrival(pair, 0, CONNECTIONS);
}

fn edge_triggered(pair: &Pair) {
    follows_arrival(pair, EPOLLET, CONNECTIONS);
}

fn one_event_at_a_time(pair: &Pair) {
    follows_arrival(pair, 0, 1);
}

/// The user time-out makes two of the sockets put a byte on TCP in every second round or so.
fn one_event_at_a_time_with_heartbeats(pair: &Pair) {
    let sockets = [(); CONNECTIONS].map(|()| pair.lane());
    for socket in &sockets[..2] {
        socket.set_option(SOL_TCP, libc::TCP_USER_TIMEOUT, 60_000).unwrap();
    }
    follows_arrival_on(pair, sockets, 0, 1, pause);
}

/// As when both belong to one session, whose address is the data.
fn shares_its_data_with_a_pipe(pair: &Pair, socket: Fd) {
    for trigger in [EPOLLONESHOT, EPOLLET, 0] {
        let (set, [reader, writer]) = (Epoll::watching(socket, IN | trigger), new_pipe());
        set.add(reader, IN | EPOLLET, 1).unwrap();
        pair.a(|| note!(writer.write(b"x"), set.wait(0), set.wait(0)));
        pair.deliver_to_a(socket, b"one");
        pair.a(|| note!(set.wait(0), writer.write(b"x"), set.wait(0), set.wait(0)));
        pair.deliver_to_a(socket, b"two");
        pair.a(|| note!(writer.write(b"x"), set.wait(0), socket.read(100), set.wait(0)));
        set.0.close().unwrap();
    }
}

fn data_is_shared_with_a_pipe_before_promotion(pair: &Pair) {
    shares_its_data_with_a_pipe(pair, pair.connection());
}

fn data_is_shared_with_a_pipe_on_a_lane(pair: &Pair) {
    shares_its_data_with_a_pipe(pair, pair.lane());
}
