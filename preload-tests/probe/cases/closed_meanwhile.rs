//! A call holds its files, so another thread may close or replace their numbers while it is under way.

use std::thread;
use std::time::Duration;

use super::prelude::*;
use crate::sleeper::Sleeper;

pub const CASES: &[Case] = cases![
    large_write,
    large_writev_with_a_time_out,
    large_sendfile,
    batch_of_sends,
    receive_that_waits_for_all,
    batch_of_receives,
    receive_with_a_time_out_sees_the_end,
    splice_into_a_pipe,
    splice_out_of_a_pipe,
    poll_and_select,
    busy_sender_and_receiver
];

/// More than a lane and TCP's buffers hold together.
const LARGE: usize = 10 * MIB;

/// Puts an empty file under each number, which no call may then touch.
fn replace<const N: usize>(numbers: [Fd; N]) -> Fd {
    let file = new_file(b"");
    numbers.into_iter().for_each(|number| _ = file.dup2(number).unwrap());
    file
}

/// A connection whose reader has not started, and so has no lane, and then one that has.
fn both_kinds(pair: &Pair, case: impl Fn(Fd)) {
    case(pair.connection());
    case(pair.lane());
}

/// `a` starts `send`, and `meanwhile` runs before `b` reads.
fn under_a_send(
    pair: &Pair,
    socket: Fd,
    send: impl FnOnce() -> Result + Send + 'static,
    meanwhile: impl FnOnce() -> Fd,
) {
    let on_a = || {
        let sender = Sleeper::start(send);
        let file = meanwhile();
        pair.channel.meet();
        note!(sender.finish(), file.seek(0, SEEK_END));
    };
    pair.at_once(on_a, || {
        pair.channel.meet();
        note!(socket.read_to_end());
    });
}

fn large_write(pair: &Pair) {
    both_kinds(pair, |socket| {
        let (bytes, other) = (pattern(LARGE), new_file(b""));
        under_a_send(pair, socket, move || socket.write(&bytes), || (socket.close(), other).1);
    });
}

fn large_writev_with_a_time_out(pair: &Pair) {
    both_kinds(pair, |socket| {
        let bytes = pattern(LARGE);
        socket.set_option(SOL_SOCKET, SO_SNDTIMEO, timeval_of(LONG)).unwrap();
        let send = move || socket.writev(&[&bytes[..100], &bytes[100..]]);
        under_a_send(pair, socket, send, || replace([socket]));
    });
}

fn large_sendfile(pair: &Pair) {
    both_kinds(pair, |socket| {
        let file = new_file(&pattern(LARGE));
        let send = move || socket.sendfile_from(file, None, LARGE);
        under_a_send(pair, socket, send, || replace([socket, file]));
    });
}

fn batch_of_sends(pair: &Pair) {
    both_kinds(pair, |socket| {
        let bytes = pattern(LARGE);
        let send = move || {
            let lengths = socket.sendmmsg(&[&bytes, b"second", b"third"])?;
            Ok(lengths.into_iter().sum::<c_uint>() as usize)
        };
        under_a_send(pair, socket, send, || replace([socket]));
    });
}

/// `a` starts `receive` and replaces the socket's number. Then `b` sends `length` bytes.
fn under_a_receive<T: std::fmt::Debug + Send + 'static>(
    pair: &Pair,
    socket: Fd,
    length: usize,
    receive: impl FnOnce() -> T + Send + 'static,
) {
    let on_a = || {
        let receiver = Sleeper::start(receive);
        replace([socket]);
        pair.channel.meet();
        note!(receiver.finish());
    };
    pair.at_once(on_a, || {
        pair.channel.meet();
        socket.send_all(&pattern(length));
        note!(socket.shutdown(SHUT_WR), socket.read_to_end());
    });
}

fn receive_that_waits_for_all(pair: &Pair) {
    both_kinds(pair, |socket| {
        under_a_receive(pair, socket, MIB, move || socket.recv(MIB, MSG_WAITALL));
    });
}

fn batch_of_receives(pair: &Pair) {
    both_kinds(pair, |socket| {
        under_a_receive(pair, socket, 60, move || socket.recvmmsg(&[10, 20, 30], MSG_WAITALL));
    });
}

fn receive_with_a_time_out_sees_the_end(pair: &Pair) {
    both_kinds(pair, |socket| {
        socket.set_option(SOL_SOCKET, SO_RCVTIMEO, timeval_of(LONG)).unwrap();
        pair.deliver_to_a(socket, b"first");
        // An empty pipe is never ready.
        let on_a = || {
            let receiver = Sleeper::start(move || socket.recv(100, MSG_WAITALL));
            new_pipe()[0].dup2(socket).unwrap();
            pair.channel.meet();
            note!(receiver.finish());
        };
        pair.at_once(on_a, || {
            pair.channel.meet();
            note!(socket.shutdown(SHUT_WR), socket.read_to_end());
        });
    });
}

fn splice_into_a_pipe(pair: &Pair) {
    both_kinds(pair, |socket| {
        let on_a = || {
            let [reader, writer] = new_pipe();
            let splicer = Sleeper::start(move || writer.splice_from(socket, 1, 0));
            let file = replace([socket, writer]);
            pair.channel.meet();
            note!(splicer.finish(), reader.read_to_end(), file.seek(0, SEEK_END));
        };
        pair.at_once(on_a, || {
            pair.channel.meet();
            note!(socket.write(b"x"), socket.read_to_end());
        });
    });
}

fn splice_out_of_a_pipe(pair: &Pair) {
    both_kinds(pair, |socket| {
        let [reader, writer] = new_pipe();
        under_a_send(
            pair,
            socket,
            move || socket.splice_from(reader, 100, 0),
            || {
                let file = replace([socket, reader]);
                writer.send_all(b"through the old pipe");
                file
            },
        );
    });
}

/// They hold nothing, and look each number up again when they wake.
fn poll_and_select(pair: &Pair) {
    let socket = pair.lane();
    for waiter in [Waiter::Poll, Waiter::Select] {
        let on_a = || {
            let number = Fd(socket.fcntl(F_DUPFD, 200).unwrap() as c_int);
            let sleeper = Sleeper::start(move || waiter.wait(&[(number, IN)], LONG));
            number.close().unwrap();
            pair.channel.meet();
            note!(sleeper.finish(), socket.recv_exactly(5));
        };
        pair.at_once(on_a, || {
            pair.channel.meet();
            socket.send_all(b"wakes");
        });
    }
    pair.prove_lane(socket);
}

/// A call that begins during the close either comes before it, or finds no socket.
fn busy_sender_and_receiver(pair: &Pair) {
    const LENGTH: usize = 256 * KIB;
    let socket = pair.lane();
    for _ in 0..20 {
        let number = Fd(socket.fcntl(F_DUPFD, 200).unwrap() as c_int);
        let step = |fd: Fd, done: usize| {
            let expected = pattern_at(done, 16.min(LENGTH - done));
            let receive = || {
                let Data(bytes) = fd.recv(expected.len(), 0)?;
                assert!(!bytes.is_empty() && expected.starts_with(&bytes), "wrong bytes at {done}");
                Ok(bytes.len())
            };
            pair.pick(receive, || fd.send(&expected, 0))
        };
        let closer = thread::spawn(move || {
            thread::sleep(Duration::from_micros(300));
            number.close().unwrap();
        });
        let mut done = 0;
        while done < LENGTH {
            match step(number, done) {
                Err(Errno(EBADF)) => break,
                moved => done += moved.unwrap(),
            }
        }
        closer.join().unwrap();
        let rest = pattern_at(done, LENGTH - done);
        pair.at_once(
            || assert!(socket.recv_exactly(rest.len()).0 == rest),
            || socket.send_all(&rest),
        );
    }
    pair.prove_lane(socket);
    pair.at_once(|| note!(socket.read_to_end()), || note!(socket.close()));
}
