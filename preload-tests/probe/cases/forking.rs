//! Connections that outlive a fork, or a change of the process around them.

use super::prelude::*;

pub const CASES: &[Case] = cases![
    child_counts_the_bytes_behind_a_nonce,
    child_carries_on_before_promotion,
    child_carries_on,
    child_carries_on_when_the_parent_exits,
    child_carries_on_while_the_parent_holds_the_socket,
    parent_carries_on_before_promotion,
    parent_carries_on,
    parent_carries_on_beside_an_idle_child,
    parent_and_child_take_turns,
    end_of_file_waits_for_the_last_holder,
    accept_fork_and_close_at_once,
    preforked_workers_accept_from_epoll,
    daemon,
    system,
    popen,
    vfork_child_closes_its_copy,
    setuid,
    seteuid_and_back,
    chroot,
    seccomp
];

/// The parent of `a` ends here, and its child goes on with the case.
fn continue_in_child(pair: &Pair, parent: impl FnOnce()) {
    if pair.side == Side::A && fork_process().is_some() {
        parent();
        std::process::exit(0);
    }
}

fn carries_on(pair: &Pair, socket: Fd, upheaval: impl FnOnce()) {
    pair.deliver_to_a(socket, b"sent before");
    pair.both(upheaval);
    pair.a(|| note!(socket.recv_exactly(11)));
    pair.prove_lane(socket);
}

fn child_carries_on_before_promotion(pair: &Pair) {
    let socket = pair.connection();
    carries_on(pair, socket, || continue_in_child(pair, || assert!(socket.close().is_ok())));
}

fn child_carries_on(pair: &Pair) {
    let socket = pair.lane();
    carries_on(pair, socket, || continue_in_child(pair, || assert!(socket.close().is_ok())));
}

fn child_carries_on_when_the_parent_exits(pair: &Pair) {
    carries_on(pair, pair.lane(), || continue_in_child(pair, || exit_without_handlers()));
}

fn child_carries_on_while_the_parent_holds_the_socket(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, b"sent before");
    let child = || {
        note!(socket.recv_exactly(11));
        pair.prove_lane(socket);
    };
    pair.at_once(|| note!(in_child(child).wait()), || pair.prove_lane(socket));
    pair.at_once(
        || note!(socket.write(b"from the parent"), socket.close()),
        || note!(socket.read_to_end()),
    );
}

fn parent_carries_on_before_promotion(pair: &Pair) {
    let socket = pair.connection();
    carries_on(pair, socket, || note!(in_child(|| note!(socket.close())).wait()));
}

fn parent_carries_on(pair: &Pair) {
    let socket = pair.lane();
    carries_on(pair, socket, || {
        note!(in_child(|| note!(socket.close())).wait(), in_child(|| ()).wait())
    });
}

fn parent_carries_on_beside_an_idle_child(pair: &Pair) {
    let [reader, writer] = new_pipe();
    let mut child = None;
    carries_on(pair, pair.lane(), || child = Some(in_child(|| note!(reader.read(1)))));
    writer.send_all(b"x");
    note!(child.map(Child::wait));
}

fn parent_and_child_take_turns(pair: &Pair) {
    const TURNS: usize = 10;
    let socket = pair.lane();
    let alternate = || {
        let [parents_baton, childs_baton] = new_unix_pair();
        let take_turns = |baton: Fd| {
            for _ in 0..TURNS {
                baton.recv_exactly(1);
                socket.send_all(&socket.recv_exactly(KIB).0);
                baton.send_all(b"x");
            }
        };
        childs_baton.send_all(b"x");
        let child = in_child(|| take_turns(childs_baton));
        take_turns(parents_baton);
        note!(child.wait());
    };
    // Each message is answered half by the parent and half by the child.
    let ask = || {
        for turn in 0..TURNS {
            socket.send_all(&pattern_at(turn, 2 * KIB));
            note!(socket.recv_exactly(2 * KIB));
        }
    };
    pair.at_once(alternate, ask);
}

fn end_of_file_waits_for_the_last_holder(pair: &Pair) {
    let socket = pair.lane();
    let write_from_both = || {
        let [reader, writer] = new_pipe();
        let child = in_child(|| note!(reader.read(1), socket.write(b"child")));
        note!(socket.write(b"parent, "), socket.close());
        writer.send_all(b"x");
        note!(child.wait());
    };
    pair.at_once(write_from_both, || note!(socket.read_to_end()));
}

fn accept_fork_and_close_at_once(pair: &Pair) {
    let (listener, address) = pair.listen();
    let serve_one = |()| {
        let socket = listener.accept().unwrap();
        let child = in_child(|| socket.echo_to_end());
        socket.close().unwrap();
        child
    };
    pair.at_once(|| note!([(); 2].map(serve_one).map(Child::wait)), || pair.keep_busy(address, 2));
}

fn preforked_workers_accept_from_epoll(pair: &Pair) {
    let (listener, address) = pair.listen();
    let work = || {
        listener.make_nonblocking();
        let set = Epoll::watching(listener, IN);
        let accept = || set.wait(LONG).and_then(|_| listener.accept()).ok();
        std::iter::repeat_with(accept).flatten().next().unwrap().echo_to_end();
    };
    pair.at_once(|| note!([work; 4].map(in_child).map(Child::wait)), || pair.keep_busy(address, 4));
}

fn daemon(pair: &Pair) {
    carries_on(pair, pair.lane(), || note!(become_daemon()));
}

fn system(pair: &Pair) {
    carries_on(pair, pair.lane(), || note!(run_system(c"exit 3")));
}

fn popen(pair: &Pair) {
    carries_on(pair, pair.lane(), || {
        let output = Stream::popen(c"echo from popen");
        note!(output.read_line(), output.pclose());
    });
}

fn vfork_child_closes_its_copy(pair: &Pair) {
    let socket = pair.lane();
    carries_on(pair, socket, || note!(vfork_closing(c"exit 3", socket).wait()));
}

fn setuid(pair: &Pair) {
    carries_on(pair, pair.lane(), || pair.pick(|| note!(change_user()), || ()));
}

fn seteuid_and_back(pair: &Pair) {
    carries_on(pair, pair.lane(), || note!(change_effective_user_and_back()));
}

fn confined(pair: &Pair, confine: fn() -> Result) {
    let (socket, unused) = (pair.lane(), pair.connection());
    pair.deliver_to_a(socket, b"sent before");
    pair.a(|| note!(confine(), socket.recv_exactly(11)));
    for _ in 0..10 {
        pair.trade_messages(socket);
        pair.trade_messages(unused);
    }
    pair.at_once(|| note!(socket.write(b"last"), socket.close()), || note!(socket.read_to_end()));
}

fn chroot(pair: &Pair) {
    confined(pair, change_root_to_working_folder);
}

fn seccomp(pair: &Pair) {
    confined(pair, || {
        forbid_system_calls(&[
            SYS_socket,
            SYS_connect,
            SYS_bind,
            SYS_memfd_create,
            SYS_clone,
            SYS_clone3,
            SYS_ioctl,
            SYS_sendmsg,
            SYS_recvmsg,
        ])
    });
}

/// The lane comes back while `a` reads nothing, so its nonce lies amid the unread bytes.
fn child_counts_the_bytes_behind_a_nonce(pair: &Pair) {
    let socket = pair.lane();
    socket.set_option(SOL_TCP, TCP_NODELAY, 1).unwrap();
    let look = || note!(socket.unread(), socket.recv(64 * KIB, MSG_PEEK | MSG_DONTWAIT));
    pair.a(|| note!(in_child(look).wait()));
    for turn in 0..40 {
        pair.at_once(|| socket.send_all(b"?"), || note!(socket.read(1), pause()));
        pair.deliver_to_a(socket, &pattern_at(turn, 100));
    }
    pair.a(|| note!(in_child(look).wait(), socket.recv_exactly(4000)));
    pair.prove_lane(socket);
}
