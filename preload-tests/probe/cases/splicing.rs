//! splice and sendfile beside other threads and relatives, and the arguments that the kernel refuses.

use std::fs::{File, OpenOptions};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::thread;

use super::prelude::*;
use crate::sleeper::Sleeper;

pub const CASES: &[Case] = cases![
    threads_get_each_byte_once,
    relatives_get_each_byte_once,
    pipe_fills_beside_a_reading_thread,
    pipe_fills_beside_a_reading_relative,
    two_into_one_pipe_keep_the_order,
    two_into_one_named_pipe_keep_the_order,
    two_out_of_one_pipe_keep_the_order,
    blocking_splice_empties_its_pipe,
    out_of_a_pipe_that_is_open_both_ways,
    lane_ends_amid_a_large_splice,
    pipe_comes_before_the_sockets_error,
    sendfile_reads_and_writes_the_position_once,
    refused_counts_and_offsets,
    refused_files_and_flags,
    refused_files_right_after_a_send,
    refused_once_the_number_is_no_such_pipe
];

const LENGTH: usize = 2 * MIB;

/// Small pieces, so that the readers meet often.
fn send_in_pieces(socket: Fd, bytes: &[u8]) {
    bytes.chunks(3000).for_each(|piece| socket.send_all(piece));
}

/// `b` sends while `a` runs `read`. It keeps close to the readers, since a lane that stays full gives
/// way to TCP.
fn stream_to(pair: &Pair, socket: Fd, read: impl FnOnce() + Send) {
    let rounds = || {
        for round in pattern(LENGTH).chunks(64 * KIB) {
            pair.b(|| send_in_pieces(socket, round));
            pair.a(|| wait_until(|| socket.unread() == 0));
        }
        pair.b(|| note!(socket.shutdown(SHUT_WR)));
    };
    let beside_readers = || {
        thread::scope(|scope| {
            scope.spawn(read);
            rounds();
        })
    };
    pair.at_once(|| pair.receive_by_lane(socket, LENGTH, beside_readers), rounds);
}

fn splice_to_end(socket: Fd) -> Vec<u8> {
    let ([reader, writer], mut bytes) = (new_pipe(), Vec::new());
    while let length @ 1.. = writer.splice_from(socket, 1000, 0).unwrap() {
        bytes.extend(reader.recv_exactly(length).0);
    }
    bytes
}

fn sorted(parts: &[Vec<u8>]) -> Data {
    let mut counts = [0; 256];
    parts.iter().flatten().for_each(|byte| counts[usize::from(*byte)] += 1);
    Data((0..=255).zip(counts).flat_map(|(byte, count)| vec![byte; count]).collect())
}

fn threads_get_each_byte_once(pair: &Pair) {
    let socket = pair.lane();
    let read = || {
        let splicers = [move || splice_to_end(socket); 2].map(thread::spawn);
        let received = socket.read_to_end().0.0;
        let [first, second] = splicers.map(|splicer| splicer.join().unwrap());
        note!(sorted(&[received, first, second]));
    };
    stream_to(pair, socket, read);
}

fn relatives_get_each_byte_once(pair: &Pair) {
    let (socket, file) = (pair.lane(), new_file(b""));
    let read = || {
        let child = in_child(|| file.send_all(&splice_to_end(socket)));
        let own = splice_to_end(socket);
        note!(child.wait(), file.seek(0, SEEK_SET), sorted(&[own, file.read_to_end().0.0]));
    };
    pair.at_once(read, || note!(send_in_pieces(socket, &pattern(LENGTH)), socket.close()));
}

/// A splice sleeps on the socket while another writer fills its pipe. Then bytes come, and
/// `read_to_end` tries for them too.
fn pipe_fills(pair: &Pair, socket: Fd, read_to_end: impl FnOnce() -> Vec<u8>) {
    let on_a = || {
        let [reader, writer] = new_pipe();
        let splicer = Sleeper::start(move || writer.splice_from(socket, 100, 0).unwrap());
        let filler = thread::spawn(move || writer.send_all(&[0; 64 * KIB]));
        pause();
        pair.channel.meet();
        socket.await_event(RDHUP);
        pause();
        let received = read_to_end();
        let drain = thread::spawn(move || reader.read_to_end().0.0);
        splicer.finish();
        filler.join().unwrap();
        writer.close().unwrap();
        let spliced = drain.join().unwrap().into_iter().filter(|byte| *byte != 0).collect();
        note!(sorted(&[received, spliced]));
    };
    pair.at_once(on_a, || {
        pair.channel.meet();
        note!(socket.write(b"abcdefgh"), socket.shutdown(SHUT_WR));
    });
}

fn pipe_fills_beside_a_reading_thread(pair: &Pair) {
    let socket = pair.lane();
    pipe_fills(pair, socket, || socket.read_to_end().0.0);
}

fn pipe_fills_beside_a_reading_relative(pair: &Pair) {
    let (socket, [ours, theirs]) = (pair.lane(), new_unix_pair());
    let serve = || {
        theirs.recv_exactly(1);
        theirs.send_all(&socket.read_to_end().0.0);
        theirs.shutdown(SHUT_WR).unwrap();
    };
    let child = pair.pick(|| Some(in_child(serve)), || None);
    pipe_fills(pair, socket, || {
        ours.send_all(b"!");
        ours.read_to_end().0.0
    });
    note!(child.map(Child::wait));
}

fn two_into(pair: &Pair, ends: impl FnOnce() -> [Fd; 2] + Send) {
    let socket = pair.lane();
    let read = || {
        let [reader, writer] = ends();
        // One page, so that it is often full.
        writer.fcntl(F_SETPIPE_SZ, 1).unwrap();
        let splice = move || while writer.splice_from(socket, 500, 0).unwrap() > 0 {};
        let splicers = [splice; 2].map(thread::spawn);
        let drain = thread::spawn(move || reader.read_to_end());
        splicers.into_iter().for_each(|splicer| splicer.join().unwrap());
        note!(writer.close(), drain.join().unwrap());
    };
    stream_to(pair, socket, read);
}

fn two_into_one_pipe_keep_the_order(pair: &Pair) {
    two_into(pair, new_pipe);
}

/// Such a pipe has no write that is certain not to wait.
fn two_into_one_named_pipe_keep_the_order(pair: &Pair) {
    two_into(pair, || {
        let ends = new_pipe();
        let open = |end: Fd, writes: bool| {
            let path = format!("/proc/self/fd/{}", end.0);
            Fd(OpenOptions::new().read(!writes).write(writes).open(path).unwrap().into_raw_fd())
        };
        let named = [open(ends[0], false), open(ends[1], true)];
        ends.into_iter().for_each(|end| _ = end.close());
        named
    });
}

fn two_out_of_one_pipe_keep_the_order(pair: &Pair) {
    let socket = pair.lane();
    let send = || {
        let [reader, writer] = new_pipe();
        let splice = move || while socket.splice_from(reader, 5000, 0).unwrap() > 0 {};
        let splicers = [splice; 2].map(thread::spawn);
        writer.send_all(&pattern(LENGTH));
        writer.close().unwrap();
        splicers.into_iter().for_each(|splicer| splicer.join().unwrap());
        socket.close().unwrap();
    };
    pair.at_once(|| pair.receive_by_lane(socket, LENGTH, || note!(socket.read_to_end())), send);
}

fn blocking_splice_empties_its_pipe(pair: &Pair) {
    for socket in [pair.connection(), pair.lane()] {
        let send = || {
            let [reader, writer] = new_pipe();
            writer.fcntl(F_SETPIPE_SZ, MIB as c_int).unwrap();
            writer.send_all(&pattern(MIB));
            note!(socket.splice_from(reader, 2 * MIB, 0), reader.unread(), socket.close());
        };
        pair.at_once(send, || note!(socket.read_to_end()));
    }
}

fn out_of_a_pipe_that_is_open_both_ways(pair: &Pair) {
    let (socket, [reader, writer]) = (pair.lane(), new_pipe());
    let path = format!("/proc/self/fd/{}", reader.0);
    let pipe = Fd(OpenOptions::new().read(true).write(true).open(path).unwrap().into_raw_fd());
    for length in [100, 30_000] {
        let send = || {
            writer.send_all(&pattern(length));
            note!(socket.splice_from(pipe, length, 0), pipe.unread());
        };
        pair.at_once(send, || note!(socket.recv_exactly(length)));
    }
    pair.prove_lane(socket);
}

/// The bytes that have just left the pipe for the lane must take TCP instead.
fn lane_ends_amid_a_large_splice(pair: &Pair) {
    for _ in 0..8 {
        let socket = pair.lane();
        let send = || {
            let [reader, writer] = new_pipe();
            writer.fcntl(F_SETPIPE_SZ, MIB as c_int).unwrap();
            writer.send_all(&pattern(MIB));
            note!(socket.splice_from(reader, MIB, 0), reader.unread(), socket.close());
        };
        pair.at_once(send, || {
            note!(socket.read(1));
            // No lane can honour this.
            socket.set_option(SOL_SOCKET, libc::SO_MAX_PACING_RATE, 1 << 30).unwrap();
            note!(socket.read_to_end());
        });
    }
}

fn pipe_comes_before_the_sockets_error(pair: &Pair) {
    let (socket, [reader, writer]) = (pair.lane(), new_pipe());
    pair.b(|| socket.abort());
    pair.a(|| {
        socket.await_event(HUP);
        note!(socket.unread(), socket.splice_from(reader, 10, SPLICE_F_NONBLOCK));
        note!(writer.close(), socket.splice_from(reader, 10, 0));
        note!(socket.sendfile_from(new_file(b"x"), Some(&mut 1), 10), socket.read(1));
    });
}

/// So a second sender of the same open file sends all of it too.
fn sendfile_reads_and_writes_the_position_once(pair: &Pair) {
    const LARGE: usize = 10 * MIB;
    for socket in [pair.connection(), pair.lane()] {
        let send = || {
            let file = new_file(&pattern(LARGE));
            let sender = Sleeper::start(move || socket.sendfile_from(file, None, LARGE));
            pair.channel.meet();
            pair.channel.meet();
            note!(file.seek(0, SEEK_CUR), file.seek(12345, SEEK_SET));
            pair.channel.meet();
            note!(sender.finish(), file.seek(0, SEEK_CUR), socket.close());
        };
        let receive = || {
            pair.channel.meet();
            socket.await_unread(1);
            pair.channel.meet();
            pair.channel.meet();
            note!(socket.read_to_end());
        };
        pair.at_once(send, receive);
    }
}

fn refused_counts_and_offsets(pair: &Pair) {
    let (socket, file, [reader, writer]) = (pair.lane(), new_file(b"file"), new_pipe());
    pair.a(|| writer.send_all(b"pipe"));
    for count in [usize::MAX, isize::MAX as usize + 1] {
        // Some kernels splice them to the pipe even so.
        pair.deliver_to_a(socket, b"socket");
        pair.a(|| {
            note!(
                socket.sendfile_from(file, None, count),
                writer.sendfile_from(socket, None, count)
            );
            note!(socket.splice_from(reader, count, 0), writer.splice_from(socket, count, 0));
            note!(socket.recv(100, MSG_DONTWAIT));
        });
    }
    pair.deliver_to_a(socket, b"socket");
    pair.a(|| {
        for (mut offset, count) in [(-1, 1), (-1, 0), (1, isize::MAX as usize), (off_t::MAX, 1)] {
            note!(socket.sendfile_from(file, Some(&mut offset), count), offset);
        }
        note!(writer.sendfile_from(socket, Some(&mut 0), 1), writer.sendfile_from(socket, None, 0));
        note!(socket.sendfile_from(file, None, isize::MAX as usize), reader.read(100));
        note!(socket.read(100), socket.shutdown(SHUT_WR));
    });
    pair.b(|| note!(socket.read_to_end()));
}

fn refused_files_and_flags(pair: &Pair) {
    let (socket, file, [reader, writer]) = (pair.lane(), new_file(b"file"), new_pipe());
    let open = |path: &str| Fd(File::open(path).unwrap().into_raw_fd());
    let reopen = |fd: Fd, options: &mut OpenOptions| {
        Fd(options.open(format!("/proc/self/fd/{}", fd.0)).unwrap().into_raw_fd())
    };
    pair.a(|| {
        writer.send_all(b"pipe");
        socket.fcntl(F_SETFL, O_APPEND).unwrap();
        note!(socket.sendfile_from(file, None, 4), socket.splice_from(reader, 4, 0));
        socket.fcntl(F_SETFL, 0).unwrap();
        let only_a_path = reopen(reader, OpenOptions::new().read(true).custom_flags(O_PATH));
        note!(socket.splice_from(only_a_path, 4, 0));
        let write_only = reopen(file, OpenOptions::new().write(true));
        note!(socket.sendfile_from(write_only, None, 0), socket.sendfile_from(write_only, None, 4));
        for source in [open("/"), open("/dev/null"), open("/proc/self/maps"), reader, socket] {
            note!(
                socket.sendfile_from(source, None, 4),
                socket.sendfile_from(source, Some(&mut 0), 4)
            );
        }
        // Linux 6.1 refuses this one too.
        if socket.sendfile_from(open("/dev/zero"), None, 4).inspect(|sent| note!(sent)).is_err() {
            socket.send_all(b"none");
        }
        note!(reader.read(100));
    });
    pair.b(|| note!(socket.recv_exactly(4)));
    pair.prove_lane(socket);
}

/// These files can be read, but the kernel does not send them. The lane still has bytes under way.
fn refused_files_right_after_a_send(pair: &Pair) {
    let socket = pair.lane();
    for path in ["/dev/null", "/proc/self/maps"] {
        for flags in [0, O_NONBLOCK] {
            pair.a(|| {
                let file = Fd(File::open(path).unwrap().into_raw_fd());
                socket.fcntl(F_SETFL, flags).unwrap();
                socket.send_all(&pattern(8 * KIB));
                note!(socket.sendfile_from(file, None, 4));
                socket.fcntl(F_SETFL, 0).unwrap();
                socket.send_all(b"last");
            });
            pair.b(|| note!(socket.recv_exactly(8 * KIB + 4)));
            pair.prove_lane(socket);
        }
    }
}

fn refused_once_the_number_is_no_such_pipe(pair: &Pair) {
    let (socket, file, [reader, writer]) = (pair.lane(), new_file(b"file"), new_pipe());
    pair.deliver_to_a(socket, b"abcdef");
    pair.a(|| {
        let [source, target] = [reader, writer].map(|end| end.dup().unwrap());
        let echo = || note!(target.splice_from(socket, 2, 0), socket.splice_from(source, 2, 0));
        echo();
        for others in [[file, file], [writer, reader], [reader, writer]] {
            others[0].dup2(source).unwrap();
            others[1].dup2(target).unwrap();
            echo();
        }
        note!(socket.read(100));
    });
    pair.b(|| note!(socket.recv_exactly(4)));
    pair.prove_lane(socket);
}
