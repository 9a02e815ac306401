//! How long a call may wait: a time-out bounds all of it, and a non-blocking call does not wait.

use std::os::fd::IntoRawFd;
use std::thread;
use std::time::{Duration, Instant};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketType};

use super::prelude::*;

pub const CASES: &[Case] = cases![
    send_timeout_bounds_the_call_to_a_plain_peer,
    send_timeout_bounds_the_call_on_a_lane,
    receive_timeout_bounds_the_call_to_a_plain_peer,
    receive_timeout_bounds_the_call_on_a_lane,
    nonblocking_sends_to_plain_peers_do_not_sleep,
    nonblocking_sends_to_late_readers_do_not_sleep,
    stopped_peer_holds_up_no_call,
    last_thread_ends_the_process
];

/// The library at `b` never sees this socket, so long as `b` keeps to inline calls.
fn connection_with_a_plain_peer(pair: &Pair) -> Fd {
    let (listener, address) = pair.listen();
    let connect = || {
        let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        net::connect(&socket, &address).unwrap();
        Fd(socket.into_raw_fd())
    };
    let socket = pair.pick(|| listener.accept().unwrap(), connect);
    listener.close().unwrap();
    socket
}

/// `b` makes steady progress, which would take far longer than the time-out to finish the call.
fn times_out(pair: &Pair, socket: Fd, call: impl FnOnce() -> bool, progress: impl Fn() -> bool) {
    let is_cut_short = || {
        for name in [SO_SNDTIMEO, SO_RCVTIMEO] {
            socket.set_option(SOL_SOCKET, name, timeval_of(200)).unwrap();
        }
        note!(call());
        socket.abort();
    };
    pair.at_once(is_cut_short, || {
        while progress() {
            thread::sleep(Duration::from_millis(10));
        }
    });
}

fn send_times_out(pair: &Pair, socket: Fd, receive: impl Fn(&mut [u8]) -> bool) {
    let bytes = vec![0; 48 * MIB];
    let is_short = || socket.write(&bytes).is_ok_and(|sent| sent < bytes.len());
    times_out(pair, socket, is_short, || receive(&mut vec![0; 256 * KIB]));
}

fn send_timeout_bounds_the_call_to_a_plain_peer(pair: &Pair) {
    let socket = connection_with_a_plain_peer(pair);
    send_times_out(pair, socket, |room| {
        net::recv(socket.round_libc(), room, RecvFlags::WAITALL).is_ok_and(|(got, _)| got > 0)
    });
}

fn send_timeout_bounds_the_call_on_a_lane(pair: &Pair) {
    let socket = pair.lane();
    send_times_out(pair, socket, |room| {
        socket.recv_into(room, MSG_WAITALL).is_ok_and(|got| got > 0)
    });
}

fn receive_times_out(pair: &Pair, socket: Fd, send: impl Fn(&[u8]) -> bool) {
    const LENGTH: usize = 8 * MIB;
    let is_short = || socket.recv(LENGTH, MSG_WAITALL).unwrap_or_default().0.len() < LENGTH;
    times_out(pair, socket, is_short, || send(&[0; 32 * KIB]));
}

fn receive_timeout_bounds_the_call_to_a_plain_peer(pair: &Pair) {
    let socket = connection_with_a_plain_peer(pair);
    receive_times_out(pair, socket, |bytes| {
        net::send(socket.round_libc(), bytes, SendFlags::NOSIGNAL).is_ok()
    });
}

fn receive_timeout_bounds_the_call_on_a_lane(pair: &Pair) {
    let socket = pair.lane();
    receive_times_out(pair, socket, |bytes| socket.send(bytes, MSG_NOSIGNAL).is_ok());
}

/// The kernel itself sleeps on a lock now and then, but less than once for each connection.
fn sends_do_not_sleep(pair: &Pair, connect: fn(&Pair) -> Fd) {
    const CONNECTIONS: usize = 16;
    let (sockets, bytes) = ([(); CONNECTIONS].map(|()| connect(pair)), pattern(700 * KIB));
    let send_twice = |socket: Fd| [(); 2].map(|()| socket.send(&bytes, MSG_DONTWAIT));
    pair.a(|| {
        let sleeps = sockets.map(|socket| sleeps_during(|| _ = send_twice(socket)));
        note!(sleeps.iter().sum::<usize>() < CONNECTIONS);
    });
}

fn nonblocking_sends_to_plain_peers_do_not_sleep(pair: &Pair) {
    sends_do_not_sleep(pair, connection_with_a_plain_peer);
}

fn nonblocking_sends_to_late_readers_do_not_sleep(pair: &Pair) {
    sends_do_not_sleep(pair, Pair::connection);
}

/// Tells a call that waits for the peer until it gives up from one that is merely slow.
fn is_prompt<T>(call: impl FnOnce() -> T) -> bool {
    let start = Instant::now();
    call();
    start.elapsed() < Duration::from_millis(2500)
}

fn stopped_peer_holds_up_no_call(pair: &Pair) {
    let socket = pair.lane();
    let mut sent = 0;
    let mut send = || sent += socket.send(&pattern_at(sent, MIB), MSG_DONTWAIT).unwrap_or(0);
    pair.a_while_b_is_stopped(|| {
        note!(is_prompt(&mut send), is_prompt(change_effective_user_and_back));
        note!(is_prompt(&mut send), is_prompt(|| run_system(c"exit")));
        note!(is_prompt(&mut send), is_prompt(|| socket.recv(1, MSG_DONTWAIT)));
    });
    let sent = pair.number_from_a(|| sent);
    pair.b(|| note!(socket.recv_exactly(sent).is_pattern()));
    pair.prove_lane(socket);
}

/// As after `pthread_exit` in `main`: a thread of the library's must not keep the process alive.
fn last_thread_ends_the_process(pair: &Pair) {
    let in_a_child_of_one_thread = || match fork_process() {
        Some(child) => note!(child.wait()),
        None => pair.lane().send_all(b"last"),
    };
    let serve = || thread::scope(|scope| drop(scope.spawn(in_a_child_of_one_thread)));
    pair.at_once(serve, || {
        let socket = pair.lane();
        note!(socket.recv_exactly(4), socket.poll(IN, 8000), socket.recv(1, MSG_DONTWAIT));
    });
}
