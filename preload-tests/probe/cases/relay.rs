//! The process that carries unread lane bytes to a holder without the library. Plain TCP has none,
//! so these cases note only what must hold either way.

use std::hint::black_box;
use std::sync::atomic::Ordering::SeqCst;

use super::prelude::*;

pub const CASES: &[Case] = cases![
    killed_after_its_program_has_left,
    killed_under_its_program,
    is_small_beside_a_large_program,
    holds_nothing_else_of_the_program
];

/// As a container's runtime or a batch system ends whatever a job leaves behind.
fn kill_strays(known: &[&Child]) {
    children_other_than(known).into_iter().for_each(|stray| drop(stray.kill_and_wait()));
}

fn killed_after_its_program_has_left(pair: &Pair) {
    let (socket, sent) = (pair.lane(), shared_counter());
    let job = || {
        note!(receive_with(PINNING_READERS[0].1, socket, 7));
        // Every buffer on the way fills up.
        for _ in 0..5 {
            while let Ok(more) = socket.send(&pattern_at(sent.load(SeqCst), MIB), MSG_DONTWAIT) {
                sent.fetch_add(more, SeqCst);
            }
            pause();
        }
    };
    pair.deliver_to_a(socket, b"unread\n");
    let sent = pair.number_from_a(|| {
        adopt_orphans();
        let job = in_child(job);
        socket.close().unwrap();
        note!(job.wait(), kill_strays(&[]));
        sent.load(SeqCst)
    });
    pair.b(|| {
        let (data, end) = socket.read_to_end();
        let is_whole = data.0.len() == sent && end.is_ok();
        note!(data.is_pattern(), is_whole || end == Err(Errno(ECONNRESET)));
    });
}

/// `a` gets `cat`, which has echoed the bytes that were unread and now has the only copy.
fn hand_to_cat(pair: &Pair, socket: Fd, script: &std::ffi::CStr) -> Option<Child> {
    let mut cat = None;
    socket.fcntl(F_SETFD, FD_CLOEXEC).unwrap();
    pair.deliver_to_a(socket, b"unread");
    let start = || {
        cat = Some(spawn_shell(script, socket));
        note!(socket.close());
    };
    pair.at_once(start, || note!(socket.recv_exactly(6)));
    cat
}

/// Both ends go on, or both fail. Neither may take it for the end of the stream.
fn killed_under_its_program(pair: &Pair) {
    let socket = pair.lane();
    adopt_orphans();
    let cat = hand_to_cat(pair, socket, c"exec cat 2>/dev/null");
    pair.a(|| kill_strays(&[cat.as_ref().unwrap()]));
    let mut is_broken = false;
    pair.b(|| {
        let sent = socket.send(b"more", MSG_NOSIGNAL).and_then(|_| socket.shutdown(SHUT_WR));
        let (echo, end) = socket.read_to_end();
        is_broken = sent.is_err() || end.is_err();
        note!(is_broken || echo.0 == b"more");
    });
    let has_failed = pair.number_from_a(|| usize::from(cat.unwrap().wait() != "exit status: 0"));
    pair.b(|| note!(is_broken == (has_failed == 1)));
}

fn is_small_beside_a_large_program(pair: &Pair) {
    const LARGEST_KIB: usize = 16 * KIB;
    let (socket, ballast) = (pair.lane(), black_box(vec![1_u8; 64 * MIB]));
    adopt_orphans();
    let cat = hand_to_cat(pair, socket, c"exec cat");
    pair.a(|| {
        let sizes = children_other_than(&[]).into_iter().map(|child| child.resident_kib());
        note!(sizes.filter(|kib| *kib > LARGEST_KIB).collect::<Vec<_>>());
    });
    pair.b(|| note!(socket.shutdown(SHUT_WR), socket.read_to_end()));
    note!(cat.map(Child::wait), ballast.len());
}

/// Not a pipe, not another connection, and not a place among the program's children.
fn holds_nothing_else_of_the_program(pair: &Pair) {
    let (socket, other, [reader, writer]) = (pair.lane(), pair.lane(), new_pipe());
    note!([other, writer].map(|fd| fd.fcntl(F_SETFD, FD_CLOEXEC)));
    let cat = hand_to_cat(pair, socket, c"exec cat");
    pair.at_once(
        || note!(writer.close(), reader.read(1), other.close()),
        || note!(other.read_to_end(), socket.shutdown(SHUT_WR), socket.read_to_end()),
    );
    note!(cat.map(Child::wait), look_for_any_child());
}
