//! Interrupted calls, and calls from handlers.

use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::Relaxed};

use super::prelude::*;

pub const CASES: &[Case] = cases![
    every_receiver_is_interrupted,
    receive_restarts,
    receive_with_a_time_out_never_restarts,
    interrupted_waitall_returns_its_part,
    interrupted_send_counts_what_it_sent,
    waits_never_restart,
    masked_waits_deliver_a_pending_signal,
    handler_uses_the_socket_it_interrupts,
    handler_starts_no_thread,
    jump_out_of_a_blocked_call,
    interrupted_after_a_slow_chat
];

fn interrupted<T>(flags: c_int, call: impl FnOnce() -> T) -> T {
    count_signal(SIGALRM, flags);
    under_alarms(10, call)
}

fn every_receiver_is_interrupted(pair: &Pair) {
    let socket = pair.lane();
    for (name, receive) in RECEIVERS {
        pair.prove_lane(socket);
        pair.a(|| note!(name, interrupted(0, || receive(socket, 100))));
    }
}

fn receive_restarts(pair: &Pair) {
    let socket = pair.lane();
    pair.a_woken_by_b(
        || note!(interrupted(SA_RESTART, || socket.read(100))),
        || socket.send_all(b"restarted"),
    );
}

fn receive_with_a_time_out_never_restarts(pair: &Pair) {
    let socket = pair.lane();
    socket.set_option(SOL_SOCKET, SO_RCVTIMEO, timeval_of(LONG)).unwrap();
    pair.a(|| note!(interrupted(SA_RESTART, || socket.read(100))));
}

fn interrupted_waitall_returns_its_part(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, b"part");
    pair.a(|| note!(interrupted(SA_RESTART, || socket.recv(100, MSG_WAITALL))));
}

fn interrupted_send_counts_what_it_sent(pair: &Pair) {
    let socket = pair.lane();
    let sent = pair.number_from_a(|| {
        let (sent, errno) = interrupted(0, || socket.send_until_error(0));
        note!(errno);
        sent
    });
    pair.at_once(
        || note!(socket.close()),
        || note!(socket.recv_exactly(sent).is_pattern(), socket.read(1)),
    );
}

fn waits_never_restart(pair: &Pair) {
    let socket = pair.lane();
    for waiter in Waiter::ALL {
        pair.prove_lane(socket);
        pair.a(|| note!((waiter, interrupted(SA_RESTART, || waiter.wait(&[(socket, IN)], LONG)))));
    }
}

fn masked_waits_deliver_a_pending_signal(pair: &Pair) {
    let socket = pair.lane();
    count_signal(SIGUSR1, 0);
    block_signal(SIGUSR1);
    for waiter in Waiter::WITH_MASK {
        pair.prove_lane(socket);
        pair.a(|| {
            // A thread of the library's that did not block the signal would take it here.
            signal_self(SIGUSR1);
            note!(signals_caught(), (waiter, waiter.wait(&[(socket, IN)], LONG)), signals_caught());
        });
    }
}

static HANDLERS_SOCKET: AtomicI32 = AtomicI32::new(-1);
static SENT_BY_HANDLER: AtomicUsize = AtomicUsize::new(0);

extern "C" fn send_from_handler(_: c_int) {
    let errno = replace_errno(0);
    let socket = Fd(HANDLERS_SOCKET.load(Relaxed));
    SENT_BY_HANDLER.fetch_add(socket.send(b"!", MSG_DONTWAIT).unwrap_or(0), Relaxed);
    let _ = socket.recv_into(&mut [0], MSG_DONTWAIT | MSG_PEEK);
    replace_errno(errno);
}

fn handler_uses_the_socket_it_interrupts(pair: &Pair) {
    let socket = pair.lane();
    HANDLERS_SOCKET.store(socket.0, Relaxed);
    handle_signal(SIGALRM, SA_RESTART, send_from_handler);
    let mut dots = 0;
    let send = || {
        under_alarms(2, || {
            while SENT_BY_HANDLER.load(Relaxed) < 50 {
                socket.send_all(&[b'.'; 256]);
                dots += 256;
            }
        });
        socket.shutdown(SHUT_WR).unwrap();
    };
    let mut received = Vec::new();
    pair.at_once(send, || received = socket.read_to_end().0.0);
    for (byte, sent) in [(b'.', dots), (b'!', SENT_BY_HANDLER.load(Relaxed))] {
        let sent = pair.number_from_a(|| sent);
        pair.b(|| assert_eq!(received.iter().filter(|&&found| found == byte).count(), sent));
    }
}

/// pthread_create calls malloc, whose lock the interrupted code may hold.
fn handler_starts_no_thread(pair: &Pair) {
    extern "C" fn make_busy(_: c_int) {
        let (socket, message) = (Fd(HANDLERS_SOCKET.load(Relaxed)), pattern(4 * KIB));
        for _ in 0..100 {
            socket.send_all(&message);
            assert!(socket.recv_exactly(message.len()).0 == message);
        }
        note!(std::fs::read_dir("/proc/self/task").unwrap().count());
    }
    let socket = pair.connection();
    HANDLERS_SOCKET.store(socket.0, Relaxed);
    handle_signal(SIGUSR1, 0, make_busy);
    pair.both(|| signal_self(SIGUSR1));
    pair.prove_lane(socket);
}

fn interrupted_after_a_slow_chat(pair: &Pair) {
    let socket = pair.lane();
    pair.both(|| pair.chat_slowly(socket));
    pair.a(|| {
        note!(interrupted(0, || socket.read(100)), jump_out_of(BlockingCall::Recv, socket.0));
        note!(cancel_thread_in(BlockingCall::Read, socket.0));
    });
    pair.prove_lane(socket);
}

fn jump_out_of_a_blocked_call(pair: &Pair) {
    let socket = pair.lane();
    for call in BlockingCall::READERS {
        pair.a(|| note!((call, jump_out_of(call, socket.0))));
        pair.prove_lane(socket);
    }
}
