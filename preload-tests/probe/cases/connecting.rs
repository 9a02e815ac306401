//! Listening, connecting and accepting.

use std::net::{IpAddr, Ipv6Addr};
use std::thread;
use std::time::Instant;

use super::prelude::*;

pub const CASES: &[Case] = cases![
    ipv4,
    ipv6,
    ipv4_mapped,
    ipv4_client_of_a_dual_stack_server,
    refusal_is_reported_once,
    in_epoll_before_a_nonblocking_connect,
    accepted_socket_inherits_no_flags,
    listener_shut_down_under_accept,
    aborted_before_accept,
    one_thread_plays_both_ends,
    to_the_hosts_own_address,
    server_rebinds_after_the_client_closes_first,
    socket_is_reused_after_a_disconnect,
    many_short_connections,
    exit_with_connects_pending
];

fn addresses_are_tcps(pair: &Pair, host: IpAddr) {
    let (fresh, address) = pair.listen_at(host);
    let socket = pair.establish(fresh, address);
    let before = (socket.local_address().unwrap(), socket.peer_address().unwrap());
    pair.prove_lane(socket);
    note!(
        before.0.ip(),
        before.1.ip(),
        socket.local_address() == Ok(before.0),
        socket.peer_address() == Ok(before.1)
    );
    note!(socket.connect(address), socket.listen(), socket.accept());
}

fn ipv4(pair: &Pair) {
    addresses_are_tcps(pair, pair.a_ipv4.into());
}

fn ipv6(pair: &Pair) {
    addresses_are_tcps(pair, pair.a_ipv6.into());
}

fn ipv4_mapped(pair: &Pair) {
    addresses_are_tcps(pair, pair.a_ipv4.to_ipv6_mapped().into());
}

fn ipv4_client_of_a_dual_stack_server(pair: &Pair) {
    let (listener, any) = pair.listen_at(Ipv6Addr::UNSPECIFIED.into());
    let socket = pair
        .pick(|| listener.accept().unwrap(), || Fd::connected_to((pair.a_ipv4, any.port()).into()));
    pair.prove_lane(socket);
    note!(socket.peer_address().unwrap().ip());
}

fn refusal_is_reported_once(pair: &Pair) {
    let (socket, address) = pair.listen();
    pair.a(|| note!(socket.close()));
    pair.b(|| {
        note!(socket.connect(address), socket.send(b"x", MSG_NOSIGNAL));
        let socket = Fd::tcp_socket(address, SOCK_NONBLOCK);
        note!(socket.read(1), socket.connect(address), socket.poll(IN | OUT, LONG));
        note!(socket.option(SOL_SOCKET, SO_ERROR), socket.option(SOL_SOCKET, SO_ERROR));
    });
}

fn in_epoll_before_a_nonblocking_connect(pair: &Pair) {
    let (fresh, address) = pair.listen();
    let set = Epoll::watching(fresh, IN | OUT);
    let connect = || {
        fresh.make_nonblocking();
        note!(
            set.wait(0),
            fresh.connect(address),
            set.wait(LONG),
            fresh.option(SOL_SOCKET, SO_ERROR)
        );
        note!(fresh.fcntl(F_SETFL, 0), set.modify(fresh, IN, 2));
        fresh
    };
    let socket = pair.pick(|| set.wait(LONG).and_then(|_| fresh.accept()).unwrap(), connect);
    pair.prove_lane(socket);
    pair.a(|| socket.send_all(b"ready"));
    pair.b(|| note!(set.wait(LONG), socket.recv_exactly(5), set.wait(0)));
}

fn accepted_socket_inherits_no_flags(pair: &Pair) {
    let (listener, address) = pair.listen();
    pair.a(|| note!(listener.fcntl(F_SETFL, O_NONBLOCK), listener.accept()));
    for flags in [0, SOCK_NONBLOCK | SOCK_CLOEXEC] {
        let accept = || listener.poll(IN, LONG).and_then(|_| listener.accept4(flags)).unwrap();
        let socket = pair.pick(accept, || Fd::connected_to(address));
        pair.both(|| note!(socket.fcntl(F_GETFL, 0), socket.fcntl(F_GETFD, 0)));
        socket.fcntl(F_SETFL, 0).unwrap();
        pair.prove_lane(socket);
    }
}

fn listener_shut_down_under_accept(pair: &Pair) {
    let (listener, _) = pair.listen();
    pair.a(|| {
        let accepting = thread::spawn(move || listener.accept());
        pause();
        let shut_down = listener.shutdown(SHUT_RDWR);
        note!(shut_down, accepting.join().unwrap());
    });
}

fn aborted_before_accept(pair: &Pair) {
    let (listener, address) = pair.listen();
    pair.b(|| (0..5).for_each(|_| Fd::connected_to(address).abort()));
    pair.a(|| {
        for _ in 0..5 {
            let socket = listener.accept().unwrap();
            note!(socket.read(1), socket.close());
        }
        note!(listener.poll(IN, 0));
    });
}

fn one_thread_plays_both_ends(pair: &Pair) {
    pair.a(|| {
        let any_port = (pair.a_ipv4, 0).into();
        let listener = Fd::tcp_socket(any_port, 0);
        let client = Fd::connected_to(listener.listen_at(any_port));
        client.send_all(b"before accept");
        let server = listener.accept().unwrap();
        note!(server.recv_exactly(13));
        for turn in 0..200 {
            let (from, to) = if turn % 2 == 0 { (client, server) } else { (server, client) };
            from.send_all(&pattern(4 * KIB));
            assert!(to.recv_exactly(4 * KIB).is_pattern());
        }
    });
}

fn to_the_hosts_own_address(pair: &Pair) {
    pair.a(|| {
        let any_port = (pair.a_ipv4, 0).into();
        let listener = Fd::tcp_socket(any_port, 0);
        let address = listener.listen_at(any_port);
        let server = in_child(|| listener.accept().unwrap().echo_to_end());
        pair.keep_busy(address, 1);
        note!(server.wait());
    });
}

fn server_rebinds_after_the_client_closes_first(pair: &Pair) {
    let (fresh, address) = pair.listen();
    let socket = pair.establish(fresh, address);
    pair.prove_lane(socket);
    pair.at_once(|| note!(socket.read_to_end(), socket.close()), || note!(socket.close()));
    // The port is free once the last FIN is acknowledged, long before a TIME_WAIT would end.
    pair.a(|| {
        let (again, start) = (Fd::tcp_socket(address, 0), Instant::now());
        wait_until(|| again.bind(address).is_ok());
        note!(start.elapsed().as_secs() < 50);
    });
}

fn socket_is_reused_after_a_disconnect(pair: &Pair) {
    let first = pair.lane();
    pair.at_once(|| note!(first.read(1)), || note!(first.disconnect()));
    let (listener, address) = pair.listen();
    let second = pair.establish(pair.pick(|| listener, || first), address);
    pair.both(|| note!(second.recv(1, MSG_DONTWAIT)));
    pair.trade_messages(second);
}

fn many_short_connections(pair: &Pair) {
    let (listener, address) = pair.listen();
    for number in 0..300 {
        let message = pattern_at(number, 2 * KIB);
        let serve = || {
            let socket = listener.accept().unwrap();
            socket.echo_to_end();
            socket
        };
        let ask = || {
            let socket = Fd::connected_to(address);
            socket.send_all(&message);
            assert!(socket.recv_exactly(message.len()).0 == message);
            socket
        };
        pair.pick(serve, ask).close().unwrap();
    }
}

fn exit_with_connects_pending(pair: &Pair) {
    let (_, address) = pair.listen();
    pair.b(|| {
        allow_many_descriptors();
        let pending = |_: &usize| {
            Fd::tcp_socket(address, SOCK_NONBLOCK).connect(address) == Err(Errno(EINPROGRESS))
        };
        note!((0..1500).filter(pending).count());
    });
}
