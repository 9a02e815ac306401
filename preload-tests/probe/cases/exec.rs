//! Handing a socket, with bytes still unread, to another program.

use std::ffi::CString;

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
    system_child_writes_in_order,
    parent_reads_what_a_spawned_child_leaves,
    close_on_exec_delivers_the_last_bytes,
    failure_leaves_the_socket_working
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
    pair.a(|| note!(exec_missing_program(), socket.recv_exactly(4)));
    pair.trade_messages(socket);
}
