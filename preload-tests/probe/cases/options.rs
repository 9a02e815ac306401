//! Socket options, queue lengths and time-outs.

use std::time::Instant;

use super::prelude::*;

pub const CASES: &[Case] = cases![
    same_in_every_state,
    absurd_buffer_sizes,
    queue_lengths,
    nonblocking_mode_follows_fcntl_and_ioctl,
    receive_timeout,
    send_timeout,
    receive_low_water_mark,
    cork_header_sendfile_uncork,
    asynchronous_notice
];

/// Buffer sizes and segment sizes are left out: the kernel tunes them to the traffic.
fn settings(socket: Fd) -> Vec<Result<c_int>> {
    let general = [
        SO_TYPE,
        SO_DOMAIN,
        SO_PROTOCOL,
        SO_ACCEPTCONN,
        SO_ERROR,
        SO_KEEPALIVE,
        SO_REUSEADDR,
        SO_OOBINLINE,
        SO_RCVLOWAT,
        SO_SNDLOWAT,
        SO_LINGER,
    ];
    let tcp = [TCP_NODELAY, TCP_CORK, TCP_KEEPIDLE, TCP_USER_TIMEOUT, TCP_NOTSENT_LOWAT, 9999];
    let general = general.map(|name| socket.option(SOL_SOCKET, name));
    general.into_iter().chain(tcp.map(|name| socket.option(SOL_TCP, name))).collect()
}

fn same_in_every_state(pair: &Pair) {
    let (fresh, address) = pair.listen();
    note!(settings(fresh));
    let socket = pair.establish(fresh, address);
    note!(settings(socket));
    pair.prove_lane(socket);
    note!(settings(socket), socket.fcntl(F_GETFL, 0), socket.fcntl(F_GETFD, 0), socket.is_socket());
    note!(
        socket.set_option(SOL_SOCKET, SO_KEEPALIVE, 1),
        socket.set_option(SOL_TCP, TCP_NODELAY, 1)
    );
    note!(socket.set_option(SOL_TCP, TCP_KEEPIDLE, -1), settings(socket));
    pair.prove_lane(socket);
    pair.at_once(|| note!(socket.read_to_end(), settings(socket)), || note!(socket.close()));
}

fn absurd_buffer_sizes(pair: &Pair) {
    for size in [c_int::MAX, 0] {
        let socket = pair.connection();
        for name in [SO_SNDBUF, SO_RCVBUF] {
            note!(socket.set_option(SOL_SOCKET, name, size), socket.option(SOL_SOCKET, name));
        }
        pair.prove_lane(socket);
    }
}

fn queue_lengths(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, &pattern(5000));
    // Bytes that have reached the peer are no longer queued, read or not.
    pair.b(|| wait_until(|| socket.ioctl(TIOCOUTQ, 0) == Ok(0)));
    pair.a(|| {
        note!(
            socket.unread(),
            socket.read(1234),
            socket.unread(),
            socket.read(9999),
            socket.unread()
        )
    });
}

fn nonblocking_mode_follows_fcntl_and_ioctl(pair: &Pair) {
    let socket = pair.lane();
    let copy = socket.dup().unwrap();
    pair.a(|| note!(copy.fcntl(F_SETFL, O_NONBLOCK), socket.read(10), socket.ioctl(FIONBIO, 0)));
    pair.a_woken_by_b(|| note!(copy.read(10)), || socket.send_all(b"blocked"));
    pair.prove_lane(socket);
    pair.a(|| note!(socket.ioctl(FIONBIO, 1), copy.read(10), copy.fcntl(F_GETFL, 0)));
}

fn receive_timeout(pair: &Pair) {
    let socket = pair.lane();
    pair.a(|| {
        let start = Instant::now();
        note!(socket.set_option(SOL_SOCKET, SO_RCVTIMEO, timeval_of(100)), socket.read(10));
        note!(start.elapsed().as_millis() >= 80);
    });
    pair.deliver_to_a(socket, b"part");
    pair.a(|| {
        note!(
            socket.recv(100, MSG_WAITALL),
            socket.set_option(SOL_SOCKET, SO_RCVTIMEO, timeval_of(0))
        )
    });
    pair.prove_lane(socket);
}

fn send_timeout(pair: &Pair) {
    let socket = pair.lane();
    let sent = pair.number_from_a(|| {
        socket.set_option(SOL_SOCKET, SO_SNDTIMEO, timeval_of(100)).unwrap();
        let (sent, errno) = socket.send_until_error(0);
        note!(errno);
        sent
    });
    pair.b(|| note!(socket.recv_exactly(sent).is_pattern(), socket.recv(1, MSG_DONTWAIT)));
}

fn receive_low_water_mark(pair: &Pair) {
    let socket = pair.lane();
    pair.deliver_to_a(socket, b"1234");
    pair.a(|| note!(socket.set_option(SOL_SOCKET, SO_RCVLOWAT, 8), socket.poll(IN, 0)));
    pair.a_woken_by_b(
        || note!(socket.poll(IN, LONG), socket.read(100)),
        || socket.send_all(b"5678"),
    );
    pair.deliver_to_a(socket, b"few");
    pair.a_woken_by_b(|| note!(socket.read(100)), || socket.send_all(b" and enough"));
}

fn cork_header_sendfile_uncork(pair: &Pair) {
    let socket = pair.lane();
    pair.b(|| {
        note!(socket.set_option(SOL_TCP, TCP_CORK, 1), socket.write(b"header"));
        note!(socket.sendfile_from(new_file(&pattern(8 * KIB)), None, MIB));
        note!(socket.option(SOL_TCP, TCP_CORK), socket.set_option(SOL_TCP, TCP_CORK, 0));
    });
    pair.a(|| note!(socket.recv_exactly(6 + 8 * KIB)));
    pair.prove_lane(socket);
}

fn asynchronous_notice(pair: &Pair) {
    let socket = pair.lane();
    count_signal(SIGIO, SA_RESTART);
    pair.a(|| {
        note!(socket.fcntl(F_SETOWN, std::process::id() as c_int), socket.fcntl(F_SETFL, O_ASYNC))
    });
    pair.b(|| socket.send_all(b"signalled"));
    pair.a(|| {
        wait_until(|| signals_caught() > 0);
        note!(socket.recv_exactly(9));
    });
}
