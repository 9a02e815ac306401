//! System calls that are inline instructions, on a socket that is otherwise used through libc.

use std::thread;
use std::time::Duration;

use rustix::event::{self, PollFd, PollFlags, Timespec, epoll};

use super::prelude::*;

pub const CASES: &[Case] = cases![
    greeting_is_read_inline,
    greeting_is_written_inline,
    answer_to_an_upload_is_read_inline,
    every_read_is_inline,
    every_wait_is_an_inline_poll,
    every_wait_is_an_inline_epoll,
    only_the_handshake_waits_through_libc,
    spins_and_then_waits_inline,
    empty_reads_between_inline_waits,
    waits_through_libc_and_then_inline
];

const MESSAGES: usize = 300;
const PATIENCE: Timespec = Timespec { tv_sec: 10, tv_nsec: 0 };

/// A thread of `a` is always inside a receive, so the library finds no quiet moment to check its counts.
fn read_and_write_from_two_threads(pair: &Pair, socket: Fd) {
    let stream = pattern(8 * MESSAGES);
    let ask = || {
        let reader = thread::spawn(move || socket.recv_exactly(8 * MESSAGES));
        for message in stream.chunks(8) {
            thread::sleep(Duration::from_micros(500));
            socket.send_all(message);
        }
        note!(reader.join().unwrap());
    };
    let answer = || {
        // The first requests get no answer for a while, so the reader stays in one call.
        socket.send_all(&socket.recv_exactly(8 * 100).0);
        (100..MESSAGES).for_each(|_| socket.send_all(&socket.recv_exactly(8).0));
    };
    pair.at_once(ask, answer);
}

fn greeting_is_read_inline(pair: &Pair) {
    let socket = pair.connection();
    pair.b(|| socket.send_all(b"greeting"));
    pair.a(|| note!(rustix::io::read(socket.round_libc(), &mut [0; 8])));
    read_and_write_from_two_threads(pair, socket);
}

fn greeting_is_written_inline(pair: &Pair) {
    let socket = pair.connection();
    pair.a(|| note!(rustix::io::write(socket.round_libc(), b"greeting")));
    pair.b(|| note!(socket.recv_exactly(8)));
    read_and_write_from_two_threads(pair, socket);
}

/// The upload alone gets the connection a lane, before `a` has read anything.
fn answer_to_an_upload_is_read_inline(pair: &Pair) {
    let socket = pair.connection();
    for _ in 0..40 {
        pair.a(|| socket.send_all(&pattern(KIB)));
        pair.b(|| assert!(socket.recv_exactly(KIB).is_pattern()));
    }
    pair.b(|| socket.send_all(b"received"));
    pair.a(|| note!(rustix::io::read(socket.round_libc(), &mut [0; 8])));
    read_and_write_from_two_threads(pair, socket);
}

/// `receive` takes the answer to each request of `a`.
fn converse(pair: &Pair, socket: Fd, mut receive: impl FnMut() -> Vec<u8>) {
    let ask = |turn: &usize| {
        socket.send_all(&pattern_at(*turn, 64));
        receive() == pattern_at(*turn, 64)
    };
    let ask_all = || note!((0..MESSAGES).take_while(ask).count(), socket.close());
    pair.at_once(ask_all, || {
        while let Ok(Data(request)) = socket.recv(64, MSG_WAITALL)
            && !request.is_empty()
        {
            socket.send_all(&request);
        }
    });
}

fn every_read_is_inline(pair: &Pair) {
    let socket = pair.connection();
    converse(pair, socket, || {
        let mut answer = vec![0; 64];
        let whole = rustix::net::RecvFlags::WAITALL;
        rustix::net::recv(socket.round_libc(), &mut answer[..], whole).unwrap();
        answer
    });
}

/// The one wait through libc is for the connection to be made, as many clients have it.
fn waits_inline(pair: &Pair, socket: Fd, mut is_woken: impl FnMut() -> bool) {
    note!(socket.poll(OUT, LONG));
    pair.pick(|| socket.make_nonblocking(), || ());
    converse(pair, socket, || if is_woken() { socket.read(64).unwrap().0 } else { Vec::new() });
}

fn every_wait_is_an_inline_poll(pair: &Pair) {
    let socket = pair.connection();
    waits_inline(pair, socket, || is_woken_inline(socket));
}

fn every_wait_is_an_inline_epoll(pair: &Pair) {
    let (socket, set) = (pair.connection(), epoll::create(epoll::CreateFlags::empty()).unwrap());
    let (data, flags) = (epoll::EventData::new_u64(1), epoll::EventFlags::IN);
    epoll::add(&set, socket.round_libc(), data, flags).unwrap();
    waits_inline(pair, socket, || {
        epoll::wait(&set, &mut [epoll::Event { flags, data }], Some(&PATIENCE)) == Ok(1)
    });
}

fn is_woken_inline(socket: Fd) -> bool {
    let mut entry = [PollFd::from_borrowed_fd(socket.round_libc(), PollFlags::IN)];
    event::poll(&mut entry, Some(&PATIENCE)) == Ok(1)
}

fn only_the_handshake_waits_through_libc(pair: &Pair) {
    let socket = pair.connection();
    pair.both(|| note!(socket.poll(IN, 0)));
    waits_inline(pair, socket, || is_woken_inline(socket));
}

/// Each of `b`'s bytes comes when `a` has long been asleep.
fn wakes_for_each_byte(pair: &Pair, socket: Fd, before_waiting: impl Fn()) {
    for _ in 0..3 {
        pair.a(&before_waiting);
        let wait = || note!(is_woken_inline(socket), socket.read(1));
        pair.a_woken_by_b(wait, || socket.send_all(b"x"));
    }
}

fn read_in_vain(socket: Fd, times: usize) {
    (0..times).for_each(|_| assert!(socket.read(64).is_err()));
}

/// Spins for every message, until the kernel's counters show a lane.
fn reach_lane_by_spinning(pair: &Pair) -> Fd {
    let socket = pair.connection();
    socket.make_nonblocking();
    let receive = || {
        let mut length = 0;
        while length < KIB {
            length += socket.read(KIB - length).map_or(0, |data| data.0.len());
        }
    };
    let round_trips = || {
        for _ in 0..4 {
            pair.pick(|| socket.send_all(&pattern(KIB)), receive);
            pair.pick(receive, || socket.send_all(&pattern(KIB)));
        }
    };
    loop {
        let over_tcp = socket.tcp_bytes_during(round_trips);
        if pair.number_from_a(|| over_tcp) < KIB || !pair.expects_lane {
            return socket;
        }
    }
}

fn spins_and_then_waits_inline(pair: &Pair) {
    let socket = reach_lane_by_spinning(pair);
    wakes_for_each_byte(pair, socket, || read_in_vain(socket, 1000));
}

/// Its last receive before each wait found a byte.
fn empty_reads_between_inline_waits(pair: &Pair) {
    let socket = reach_lane_by_spinning(pair);
    pair.a(|| {
        for _ in 0..20 {
            read_in_vain(socket, 1);
            thread::sleep(Duration::from_millis(1));
        }
    });
    wakes_for_each_byte(pair, socket, || ());
}

fn waits_through_libc_and_then_inline(pair: &Pair) {
    let socket = pair.lane();
    pair.a(|| socket.make_nonblocking());
    wakes_for_each_byte(pair, socket, || ());
    pair.a(|| note!(socket.poll(IN, 1)));
    wakes_for_each_byte(pair, socket, || read_in_vain(socket, 1));
}
