//! Ways to fork that run no fork handler.

use super::prelude::*;

pub const CASES: &[Case] =
    cases![underscore_fork, clone, clone_sharing_descriptors, clone_by_syscall, clone3_by_syscall];

fn run_child(how: BareFork, work: &dyn Fn()) {
    match in_bare_child(how, work) {
        // Some sandboxes hide clone3, and programs then fall back.
        Err(Errno(ENOSYS)) => note!(in_child(work).wait()),
        child => note!(child.unwrap().wait()),
    }
}

fn parent_and_child_share_the_stream(pair: &Pair, how: BareFork) {
    for socket in [pair.lane(), pair.connection()] {
        let echo_word = || socket.send_all(&socket.recv_exactly(4).0);
        pair.deliver_to_a(socket, b"one two six ");
        pair.a(|| note!(echo_word(), run_child(how, &echo_word), echo_word()));
        pair.b(|| note!(socket.recv_exactly(12)));
        pair.trade_messages(socket);
    }
}

fn child_outlives_the_parents_copy(pair: &Pair, how: BareFork) {
    let (socket, [reader, writer]) = (pair.lane(), new_pipe());
    let echo = || {
        reader.recv_exactly(1);
        socket.echo_to_end();
    };
    super::descriptors::hand_over(pair, socket, || {
        let child = in_bare_child(how, &echo).unwrap_or_else(|_| in_child(echo));
        note!(socket.close(), writer.write(b"x"), child.wait());
    });
}

fn is_seen(pair: &Pair, how: BareFork) {
    parent_and_child_share_the_stream(pair, how);
    child_outlives_the_parents_copy(pair, how);

    let socket = pair.lane();
    pair.deliver_to_a(socket, b"kept");
    pair.a(|| note!(run_child(how, &|| note!(socket.close())), socket.recv_exactly(4)));
    pair.trade_messages(socket);
}

fn underscore_fork(pair: &Pair) {
    is_seen(pair, BareFork::UnderscoreFork);
}

fn clone(pair: &Pair) {
    is_seen(pair, BareFork::Clone(0));
}

fn clone_sharing_descriptors(pair: &Pair) {
    parent_and_child_share_the_stream(pair, BareFork::Clone(CLONE_FILES));
}

fn clone_by_syscall(pair: &Pair) {
    is_seen(pair, BareFork::CloneBySyscall);
}

fn clone3_by_syscall(pair: &Pair) {
    is_seen(pair, BareFork::Clone3BySyscall);
}
