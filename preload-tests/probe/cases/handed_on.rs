//! A socket that reaches a preloaded program by exec or in a message gets a lane there.

use std::thread;

use super::prelude::*;

pub const CASES: &[Case] = cases![
    passed_when_new,
    passed_by_the_dozen,
    passed_with_unread_bytes,
    passed_in_the_midst_of_a_stream,
    passed_while_the_sender_keeps_a_copy,
    passed_again_and_still_on_its_way,
    read_by_a_command_that_does_not_name_it,
    taken_back_in_the_midst_of_a_call,
    inherited_as_the_standard_streams,
    inherited_with_unread_bytes,
    standard_error_keeps_its_place,
    harmless_seccomp_filter
];

/// The sender's copy stays open.
fn pass(socket: Fd) -> Fd {
    let [ours, theirs] = new_unix_pair();
    ours.send_descriptor(socket).unwrap();
    theirs.recvmsg(&[1], 0).unwrap().descriptor.unwrap()
}

fn pass_and_close(socket: Fd) -> Fd {
    let copy = pass(socket);
    socket.close().unwrap();
    copy
}

fn passed_when_new(pair: &Pair) {
    pair.prove_lane(pass_and_close(pair.connection()));
}

fn passed_by_the_dozen(pair: &Pair) {
    for socket in [(); 12].map(|()| pass_and_close(pair.connection())) {
        pair.prove_lane(socket);
        note!(socket.close());
    }
}

fn passed_with_unread_bytes(pair: &Pair) {
    let socket = pair.lane();
    let addresses = || (socket.local_address(), socket.peer_address());
    let before = addresses();
    pair.deliver_to_a(socket, b"unread");
    let copy = pair.pick(|| pass_and_close(socket), || socket);
    pair.a(|| note!(copy.recv_exactly(6)));
    pair.prove_lane(copy);
    note!((copy.local_address(), copy.peer_address()) == before);
}

/// The relay is recalled with its buffers full, and the edge for those bytes must not be lost.
fn passed_in_the_midst_of_a_stream(pair: &Pair) {
    const LENGTH: usize = 24 * MIB;
    let mut socket = pair.lane();
    let sender = socket;
    let receive = || {
        let mut received = socket.recv_exactly(MIB).0;
        socket.await_event(IN);
        socket = pass_and_close(socket);
        let set = Epoll::watching(socket, IN | EPOLLET);
        while received.len() < LENGTH {
            match socket.recv(16 * KIB, MSG_DONTWAIT) {
                Ok(more) => received.extend(more.0),
                Err(_) => assert_eq!(set.wait(LONG).unwrap().len(), 1),
            }
        }
        note!(Data(received).is_pattern());
    };
    pair.at_once(receive, || sender.send_all(&pattern(LENGTH)));
    pair.prove_lane(socket);
}

fn passed_while_the_sender_keeps_a_copy(pair: &Pair) {
    let socket = pair.lane();
    let copy = pair.pick(|| pass(socket), || socket);
    for _ in 0..10 {
        (0..4).for_each(|_| pair.trade_messages(copy));
        pair.trade_messages(socket);
        pause();
    }
    pair.a(|| note!(socket.close()));
    pair.prove_lane(copy);
}

fn passed_again_and_still_on_its_way(pair: &Pair) {
    let (socket, [ours, theirs]) = (pair.connection(), new_unix_pair());
    let pass_twice = || {
        ours.send_descriptor(socket).unwrap();
        pass_and_close(socket)
    };
    let first = pair.pick(pass_twice, || socket);
    for _ in 0..10 {
        note!(pair.trade_messages(first), pause());
    }
    let second = pair.pick(|| theirs.recvmsg(&[1], 0).unwrap().descriptor.unwrap(), || socket);
    pair.trade_messages(second);
}

fn read_by_a_command_that_does_not_name_it(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, b"child parent");
    pair.a(|| {
        std::fs::write("script", format!("head -c 6 <&{0} >&{0}", socket.0)).unwrap();
        note!(run_system(c"bash script"), socket.recv_exactly(6));
    });
    pair.b(|| note!(socket.recv_exactly(6)));
    pair.prove_lane(socket);
}

/// A change of user ends the loan, while what the command read cannot be counted.
fn taken_back_in_the_midst_of_a_call(pair: &Pair) {
    let socket = pair.connection();
    pair.deliver_to_a(socket, b"child ");
    let lend_and_read = || {
        std::fs::write("script", format!("head -c 6 <&{} >/dev/null", socket.0)).unwrap();
        note!(run_system(c"bash script"));
        Some(thread::spawn(move || socket.recv_exactly(4)))
    };
    let reader = pair.pick(lend_and_read, || None);
    pause();
    pair.a(|| note!(change_effective_user_and_back()));
    pair.b(|| socket.send_all(b"wake"));
    pair.both(|| note!(reader.map(|reader| reader.join().unwrap())));
    pair.prove_lane(socket);
}

/// `a` becomes `cat`, and `b` waits for its echo to leave TCP.
fn echoed_by_cat(pair: &Pair, socket: Fd, unread: &[u8]) {
    let cat = || {
        [0, 1, 2].into_iter().for_each(|number| _ = socket.dup2(Fd(number)).unwrap());
        socket.close().unwrap();
        exec_shell(Exec::Execv, c"exec cat");
    };
    pair.at_once(cat, || {
        note!(socket.recv_exactly(unread.len()));
        let round_trip = || {
            socket.send_all(&pattern(4 * KIB));
            assert!(socket.recv_exactly(4 * KIB).is_pattern());
        };
        wait_until(|| socket.tcp_bytes_during(round_trip) < KIB || !pair.expects_lane);
        note!(socket.shutdown(SHUT_WR), socket.read_to_end());
    });
}

fn inherited_as_the_standard_streams(pair: &Pair) {
    echoed_by_cat(pair, pair.connection(), b"");
}

fn inherited_with_unread_bytes(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, b"unread");
    echoed_by_cat(pair, socket, b"unread");
}

fn standard_error_keeps_its_place(pair: &Pair) {
    for complain in STANDARD_ERROR_WRITERS {
        let socket = pair.lane();
        let write = || {
            let saved = Fd(2).dup().unwrap();
            socket.dup2(Fd(2)).unwrap();
            socket.send_all(b"before ");
            complain();
            socket.send_all(b"after");
            note!(saved.dup2(Fd(2)), saved.close(), socket.close());
        };
        pair.at_once(write, || note!(socket.read_to_end(), socket.close()));
    }
}

fn harmless_seccomp_filter(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, b"sent before");
    note!(forbid_system_calls(&[SYS_mount, SYS_ptrace, SYS_reboot]));
    pair.a(|| note!(socket.recv_exactly(11)));
    pair.prove_lane(socket);
    pair.prove_lane(pair.connection());
}
