//! Handing a socket, with bytes still unread, to another program.

use std::ffi::CString;
use std::thread;

use super::descriptors::hand_over;
use super::prelude::*;

pub const CASES: &[Case] = cases![
    on_stdio_with_the_library,
    on_stdio_without_the_library,
    execvp,
    execl,
    execve_without_the_library,
    fexecve_without_the_library,
    in_a_forked_child,
    posix_spawn,
    vfork,
    slow_vfork_beside_a_busy_thread,
    system_child_writes_in_order,
    parent_reads_what_a_spawned_child_leaves,
    close_on_exec_delivers_the_last_bytes,
    failure_leaves_the_socket_working,
    failure_leaves_the_process_among_the_holders,
    lists_arrive_whole
];

fn exec_cat_on_stdio(pair: &Pair, how: Exec) {
    let socket = pair.lane();
    hand_over(pair, socket, || {
        note!(socket.dup2(Fd(0)), socket.dup2(Fd(1)), socket.close(), Fd(0).is_socket());
        exec_shell(how, c"exec cat");
    });
}

/// As a server that re-executes itself passes its sockets: by number.
fn exec_cat_on_the_same_number(pair: &Pair, how: Exec) {
    let socket = pair.lane();
    hand_over(pair, socket, || exec_shell(how, &on_number("exec cat <&N >&N", socket)));
}

fn on_number(script: &str, socket: Fd) -> CString {
    CString::new(script.replace('N', &socket.0.to_string())).unwrap()
}

fn on_stdio_with_the_library(pair: &Pair) {
    exec_cat_on_stdio(pair, Exec::Execv);
}

fn on_stdio_without_the_library(pair: &Pair) {
    exec_cat_on_stdio(pair, Exec::Execve);
}

fn execvp(pair: &Pair) {
    exec_cat_on_the_same_number(pair, Exec::Execvp);
}

fn execl(pair: &Pair) {
    exec_cat_on_the_same_number(pair, Exec::Execl);
}

fn execve_without_the_library(pair: &Pair) {
    exec_cat_on_the_same_number(pair, Exec::Execve);
}

fn fexecve_without_the_library(pair: &Pair) {
    exec_cat_on_the_same_number(pair, Exec::Fexecve);
}

fn in_a_forked_child(pair: &Pair) {
    let socket = pair.lane();
    hand_over(pair, socket, || {
        let child = in_child(|| exec_shell(Exec::Execve, &on_number("exec cat <&N >&N", socket)));
        note!(socket.close(), child.wait());
    });
}

fn posix_spawn(pair: &Pair) {
    let socket = pair.lane();
    socket.fcntl(F_SETFD, FD_CLOEXEC).unwrap();
    hand_over(pair, socket, || note!(spawn_shell(c"exec cat", socket).wait(), socket.close()));
}

fn vfork(pair: &Pair) {
    let socket = pair.lane();
    hand_over(pair, socket, || note!(vfork_passing(c"exec cat", socket).wait(), socket.close()));
}

/// A lane that came between the vfork and the exec could not be handed over.
fn slow_vfork_beside_a_busy_thread(pair: &Pair) {
    let ([ready, announcer], [gate, opener]) = (new_pipe(), new_pipe());
    let socket = pair.connection();
    thread::scope(|scope| {
        let start = || {
            let parent = scope.spawn(|| vfork_slowly(announcer, gate).wait());
            ready.read(1).map(|_| parent).ok()
        };
        let parent = pair.pick(start, || None);
        pair.both(|| ());
        (0..4).for_each(|_| pair.trade_messages(socket));
        pair.deliver_to_a(socket, b"kept");
        pair.a(|| note!(opener.write(b"!"), parent.unwrap().join().unwrap()));
    });
    pair.a(|| note!(socket.recv_exactly(4)));
    pair.trade_messages(socket);
}

fn system_child_writes_in_order(pair: &Pair) {
    let socket = pair.lane();
    let script = on_number("printf child, >&N", socket);
    pair.a(|| {
        note!(socket.write(b"before,"), run_system(&script), socket.write(b"after"), socket.close())
    });
    pair.b(|| note!(socket.read_to_end()));
}

fn parent_reads_what_a_spawned_child_leaves(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, b"child parent");
    pair.a(|| note!(spawn_shell(c"head -c 6", socket).wait(), socket.recv_exactly(6)));
    pair.b(|| note!(socket.recv_exactly(6)));
    pair.trade_messages(socket);
}

fn close_on_exec_delivers_the_last_bytes(pair: &Pair) {
    let socket = pair.lane();
    let write_and_exec = || {
        note!(socket.fcntl(F_SETFD, FD_CLOEXEC), socket.write(&pattern(MIB)));
        exec_shell(Exec::Execve, c"true");
    };
    pair.at_once(write_and_exec, || note!(socket.read_to_end()));
}

fn failure_leaves_the_socket_working(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, b"kept");
    pair.a(|| note!(exec_missing_program(Exec::Execv), socket.recv_exactly(4)));
    pair.trade_messages(socket);
}

/// A child that took itself for the last holder would take its lane with it, and the unread bytes.
fn failure_leaves_the_process_among_the_holders(pair: &Pair) {
    for how in [Exec::Execv, Exec::Execl, Exec::Execlp, Exec::Execle] {
        let socket = pair.connection();
        let talk = || {
            pair.prove_lane(socket);
            pair.deliver_to_a(socket, b"kept");
        };
        let on_a = || {
            let [gate, opener] = new_pipe();
            socket.fcntl(F_SETFD, FD_CLOEXEC).unwrap();
            let child = in_child(|| _ = (gate.read(1), talk(), socket.close()));
            note!(exec_missing_program(how), opener.write(b"!"), child.wait());
            note!(socket.recv_exactly(4), socket.close());
        };
        pair.at_once(on_a, talk);
        pair.b(|| note!(socket.read_to_end(), socket.close()));
    }
}

fn lists_arrive_whole(pair: &Pair) {
    for how in [Exec::Execl, Exec::Execlp, Exec::Execle] {
        let socket = pair.lane();
        let script = on_number(r#"test "$PATH" = /usr/bin:/bin; echo $? "$0" "$@" >&N"#, socket);
        pair.a(|| note!(in_child(|| exec_shell(how, &script)).wait(), socket.close()));
        pair.b(|| note!(socket.read_to_end(), socket.close()));
    }
}
