//! A process that has run out of address space or descriptors, or has little stack.

use std::hint::black_box;

use rustix::process::Resource;

use super::prelude::*;

pub const CASES: &[Case] = cases![
    no_address_space_for_new_connections,
    no_address_space_for_connections_that_get_busy,
    no_address_space_on_a_lane,
    no_descriptors_before_promotion,
    no_descriptors_on_a_lane,
    forks_with_no_address_space,
    forks_with_no_descriptors,
    calls_use_little_stack
];

const MOST_STACK: usize = 2 * KIB;

/// The case itself lives on what its heap has free.
fn without_address_space(work: impl FnOnce()) {
    let room: Vec<_> = (0..16).map(|_| vec![0_u8; 64 * KIB]).collect();
    let keeps_the_heap_from_shrinking = black_box(vec![0_u8; 64 * KIB]);
    drop((black_box(room), pattern(1)));
    under_limit(Resource::As, 0, work);
    drop(keeps_the_heap_from_shrinking);
}

fn without_descriptors(socket: Fd, work: impl FnOnce()) {
    let lowest_free = socket.dup().unwrap();
    lowest_free.close().unwrap();
    under_limit(Resource::Nofile, lowest_free.0 as u64, work);
}

fn no_address_space_for_new_connections(pair: &Pair) {
    allow_many_descriptors();
    without_address_space(|| {
        let set = Epoll::create();
        for token in 0..200 {
            let socket = pair.connection();
            set.add(socket, IN, token).unwrap();
            pair.trade_messages(socket);
            pair.trade_messages(socket.fcntl(F_DUPFD, 600).map(|copy| Fd(copy as c_int)).unwrap());
        }
    });
}

/// More than the library's reserve could hold in full.
fn no_address_space_for_connections_that_get_busy(pair: &Pair) {
    allow_many_descriptors();
    let (set, sockets) =
        (Epoll::create(), (0..1500).map(|_| pair.connection()).collect::<Vec<_>>());
    (0..).zip(&sockets).for_each(|(token, socket)| _ = set.add(*socket, IN, token).unwrap());
    without_address_space(|| {
        sockets.iter().for_each(|socket| pair.trade_messages(*socket));
        for socket in [sockets[0], sockets[1499]] {
            pair.a_woken_by_b(
                || note!(set.wait(LONG), socket.read(4)),
                || socket.send_all(b"wake"),
            );
        }
    });
}

/// Sleeps in each way.
fn carries_on(pair: &Pair, socket: Fd, set: Epoll) {
    (0..4).for_each(|_| pair.trade_messages(socket));
    let send = || socket.send_all(b"wake");
    pair.a_woken_by_b(|| note!(socket.recv_exactly(4)), send);
    pair.a_woken_by_b(|| note!(socket.poll(IN, LONG), socket.recv_exactly(4)), send);
    pair.a_woken_by_b(|| note!(set.wait(LONG), socket.recv_exactly(4)), send);
}

fn forks_with_bytes_unread(pair: &Pair, socket: Fd) {
    pair.deliver_to_a(socket, b"child parent");
    pair.a(|| note!(in_child(|| note!(socket.recv_exactly(6))).wait(), socket.recv_exactly(6)));
    pair.trade_messages(socket);
}

fn no_address_space_on_a_lane(pair: &Pair) {
    let socket = pair.lane();
    without_address_space(|| carries_on(pair, socket, Epoll::watching(socket, IN)));
}

fn no_descriptors(pair: &Pair, socket: Fd) {
    let set = Epoll::watching(socket, IN);
    without_descriptors(socket, || note!(socket.dup(), carries_on(pair, socket, set)));
    pair.trade_messages(socket);
}

fn no_descriptors_before_promotion(pair: &Pair) {
    no_descriptors(pair, pair.connection());
}

fn no_descriptors_on_a_lane(pair: &Pair) {
    no_descriptors(pair, pair.lane());
}

fn forks_with_no_address_space(pair: &Pair) {
    let socket = pair.lane();
    without_address_space(|| forks_with_bytes_unread(pair, socket));
}

fn forks_with_no_descriptors(pair: &Pair) {
    for socket in [pair.connection(), pair.lane()] {
        without_descriptors(socket, || forks_with_bytes_unread(pair, socket));
    }
}

/// From the first byte on TCP, through the set-up of a lane and a sleep on it, to the end of file.
fn calls_use_little_stack(pair: &Pair) {
    use EchoStyle::*;
    for style in [Blocking, Messages, Polling, Selecting, Epolling] {
        let socket = pair.connection();
        let echo = || {
            let used = stack_used_to_echo(style, socket.0);
            note!(style, Some(used).filter(|used| *used >= MOST_STACK), socket.close());
        };
        pair.at_once(echo, || {
            let round_trip = || {
                socket.send_all(&pattern(4 * KIB));
                assert!(socket.recv_exactly(4 * KIB).is_pattern());
            };
            wait_until(|| socket.tcp_bytes_during(round_trip) < KIB || !pair.expects_lane);
            note!(pause(), round_trip(), socket.shutdown(SHUT_WR), socket.read_to_end());
        });
    }
}
