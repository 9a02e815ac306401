//! The dup and close families, descriptor numbers, and passing a socket on.

use std::thread;

use super::prelude::*;

pub const CASES: &[Case] = cases![
    every_copy_shares_the_lane,
    failed_copies_change_nothing,
    close,
    close_by_syscall,
    close_range,
    closefrom,
    close_everything_in_a_loop,
    dup2_over_the_socket,
    closing_all_others_spares_the_lane,
    numbers_are_the_lowest_free,
    dup2_under_a_reading_thread,
    passed_to_another_process,
    passed_to_itself,
    stdio_reads_and_writes,
    dprintf_keeps_its_place
];

fn every_copy_shares_the_lane(pair: &Pair) {
    let copiers: [fn(Fd) -> Result<Fd>; 5] = [
        Fd::dup,
        |socket| socket.dup2(Fd(200)),
        |socket| socket.dup3(Fd(300), O_CLOEXEC),
        |socket| socket.fcntl(F_DUPFD, 400).map(|number| Fd(number as c_int)),
        |socket| socket.fcntl(F_DUPFD_CLOEXEC, 5000).map(|number| Fd(number as c_int)),
    ];
    allow_many_descriptors();
    let mut socket = pair.lane();
    for copier in copiers {
        pair.deliver_to_a(socket, b"one two");
        let copy = copier(socket).unwrap();
        pair.a(|| note!(socket.read(4)));
        note!(copy.fcntl(F_GETFD, 0), socket.close(), socket.read(1));
        pair.a(|| note!(copy.read(100)));
        pair.prove_lane(copy);
        socket = copy;
    }
}

fn failed_copies_change_nothing(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, b"kept");
    note!(socket.dup2(socket), socket.dup3(socket, 0), Fd(999).dup2(socket), socket.dup2(Fd(-1)));
    note!(socket.close_range(socket.0 as c_uint, CLOSE_RANGE_CLOEXEC), socket.fcntl(F_GETFD, 0));
    pair.a(|| note!(socket.read(100)));
    pair.prove_lane(socket);
}

/// `a` writes, then closes in the given way. A pipe that takes the number must behave as a pipe.
fn closes(pair: &Pair, close: fn(Fd)) {
    let socket = pair.lane();
    pair.a(|| {
        socket.send_all(&pattern(16 * KIB));
        close(socket);
        let [reader, writer] = new_pipe();
        // F_DUPFD, unlike dup2, does not close its target again.
        let reused = if reader == socket {
            reader
        } else {
            Fd(reader.fcntl(F_DUPFD, socket.0).unwrap() as c_int)
        };
        note!(reused == socket, writer.write(b"a pipe now"), reused.read(100));
    });
    pair.b(|| note!(socket.read_to_end()));
    pair.lane();
}

fn close(pair: &Pair) {
    closes(pair, |socket| note!(socket.close(), socket.close()));
}

fn close_by_syscall(pair: &Pair) {
    closes(pair, |socket| note!(socket.close_by_syscall()));
}

fn close_range(pair: &Pair) {
    closes(pair, |socket| note!(socket.close_range(c_uint::MAX, 0)));
}

fn closefrom(pair: &Pair) {
    closes(pair, Fd::closefrom);
}

fn close_everything_in_a_loop(pair: &Pair) {
    closes(pair, |socket| {
        note!((socket.0..4096).filter(|&number| Fd(number).close().is_ok()).count())
    });
}

fn dup2_over_the_socket(pair: &Pair) {
    let socket = pair.lane();
    let file = new_file(b"a file now");
    pair.a(|| note!(socket.write(&pattern(16 * KIB)), file.dup2(socket), socket.read(100)));
    pair.b(|| note!(socket.read_to_end()));
}

fn closing_all_others_spares_the_lane(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, b"kept");
    Fd(socket.0 + 1).closefrom();
    pair.a(|| note!(socket.read(100)));
    pair.prove_lane(socket);
}

fn numbers_are_the_lowest_free(pair: &Pair) {
    let sockets = [pair.lane(), pair.lane()];
    let set = Epoll::watching(sockets[0], IN);
    pair.both(|| note!(set.wait(10)));
    note!(sockets.map(|socket| socket.0), set.0.0, new_pipe().map(|end| end.0));
    note!(sockets[0].close(), new_pipe().map(|end| end.0));
}

fn dup2_under_a_reading_thread(pair: &Pair) {
    let socket = pair.lane();
    let (_kept_open, file) = (socket.dup().unwrap(), new_file(b"replaced"));
    let reader = pair.pick(|| Some(thread::spawn(move || socket.read(100))), || None);
    pause();
    pair.a(|| note!(file.dup2(socket)));
    pair.b(|| socket.send_all(b"original"));
    // Which one it reads depends on whether the thread had begun its call.
    let is_whole = |Data(bytes)| bytes == b"original" || bytes == b"replaced";
    note!(reader.map(|thread| thread.join().unwrap().map(is_whole)));
}

/// `b` sends a little, `a` hands the socket to `echo`, and `b` must get back all it has sent.
pub fn hand_over(pair: &Pair, socket: Fd, echo: impl FnOnce()) {
    pair.deliver_to_a(socket, b"unread at the hand-over;");
    pair.at_once(echo, || {
        note!(socket.recv_exactly(24));
        for turn in 0..20 {
            socket.send_all(&pattern_at(turn, 4 * KIB));
            assert!(socket.recv_exactly(4 * KIB).0 == pattern_at(turn, 4 * KIB));
        }
        note!(socket.shutdown(SHUT_WR), socket.read_to_end());
    });
}

fn passed_to_another_process(pair: &Pair) {
    let [ours, theirs] = new_unix_pair();
    let receive_and_echo = || theirs.recvmsg(&[1], 0).unwrap().descriptor.unwrap().echo_to_end();
    let worker = pair.pick(|| Some(in_child(receive_and_echo)), || None);
    let socket = pair.lane();
    hand_over(pair, socket, || {
        note!(ours.send_descriptor(socket), socket.close(), worker.unwrap().wait())
    });
}

fn passed_to_itself(pair: &Pair) {
    let socket = pair.lane();
    let [ours, theirs] = new_unix_pair();
    pair.deliver_to_a(socket, b"one two");
    ours.send_descriptor(socket).unwrap();
    let copy = theirs.recvmsg(&[1], 0).unwrap().descriptor.unwrap();
    pair.a(|| note!(socket.recv_exactly(4), copy.recv_exactly(3)));
    pair.trade_messages(copy);
    pair.trade_messages(socket);
}

fn stdio_reads_and_writes(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, b"sent before fdopen\n");
    let converse = || {
        let (input, output) =
            (Stream::fdopen(socket, c"r"), Stream::fdopen(socket.dup().unwrap(), c"w"));
        note!(input.read_line(), output.put(c"flushed;"), output.flush(), socket.write(b"direct;"));
        note!(input.read_line(), output.put(c"closed"), output.fclose(), input.fclose());
    };
    pair.at_once(converse, || {
        note!(socket.recv_exactly(15), socket.write(b"sent after\n"), socket.read_to_end())
    });
}

fn dprintf_keeps_its_place(pair: &Pair) {
    let socket = pair.lane();
    pair.b(|| {
        note!(socket.write(b"before;"), socket.dprintf(c"plain", 1), socket.write(b"between;"));
        note!(socket.dprintf_chk(c"fortified", 2), socket.write(b"after"), socket.close());
    });
    pair.a(|| note!(socket.read_to_end()));
}
