//! The decision for each socket option: a lane goes on beside it, or it keeps the socket on TCP.

use super::prelude::*;

pub const CASES: &[Case] = cases![
    others_leave_the_lane_alone,
    some_need_tcp_until_undone,
    refused_ones_cost_nothing,
    filter_needs_tcp_until_detached,
    unknown_ones_need_tcp
];

const TCP_TX_DELAY: c_int = 37;
/// Each level, with the last option that has a decision.
const LEVELS: [(c_int, c_int); 4] = [(SOL_SOCKET, 83), (SOL_TCP, 46), (SOL_IP, 52), (SOL_IPV6, 78)];

/// With the value that turns each on, and off.
const NEED_TCP: [(c_int, c_int, c_int, c_int); 6] = [
    (SOL_SOCKET, SO_RCVLOWAT, 2, 1),
    (SOL_SOCKET, SO_PEEK_OFF, 0, -1),
    (SOL_SOCKET, SO_MAX_PACING_RATE, 1 << 30, -1),
    (SOL_SOCKET, SO_TIMESTAMPING, SOF_TIMESTAMPING_SOFTWARE as c_int, 0),
    (SOL_SOCKET, SO_TIMESTAMPING_NEW, SOF_TIMESTAMPING_SOFTWARE as c_int, 0),
    (SOL_TCP, TCP_TX_DELAY, 1, 0),
];

/// A value under which TCP itself still works. `None` for an option that has no such value.
fn harmless_value(level: c_int, name: c_int) -> Option<c_int> {
    match (level, name) {
        _ if NEED_TCP.iter().any(|option| (option.0, option.1) == (level, name)) => None,
        (SOL_TCP, TCP_REPAIR) => None,
        (SOL_SOCKET, SO_SNDBUF | SO_RCVBUF | SO_SNDBUFFORCE | SO_RCVBUFFORCE) => Some(1 << 17),
        (SOL_TCP, TCP_USER_TIMEOUT | TCP_NOTSENT_LOWAT | TCP_WINDOW_CLAMP) => Some(1 << 20),
        (SOL_SOCKET, SO_BINDTOIFINDEX) | (SOL_TCP, TCP_CORK) | (SOL_IPV6, IPV6_ADDRFORM) => Some(0),
        _ => Some(1),
    }
}

/// Trades messages for a while, none of which may go round TCP.
fn prove_tcp(pair: &Pair, socket: Fd) {
    for _ in 0..10 {
        let over_tcp = socket.tcp_bytes_during(|| pair.trade_messages(socket));
        // The first message may have come before the count began.
        assert!(over_tcp >= 14 * KIB, "TCP carried only {over_tcp} bytes");
    }
}

fn lane_for(pair: &Pair, level: c_int) -> Fd {
    let host = if level == SOL_IPV6 { pair.a_ipv6.into() } else { pair.a_ipv4.into() };
    let (socket, address) = pair.listen_at(host);
    let socket = pair.establish(socket, address);
    pair.prove_lane(socket);
    socket
}

/// Each stays set while the later ones are tried.
fn others_leave_the_lane_alone(pair: &Pair) {
    for (level, last) in LEVELS {
        let socket = lane_for(pair, level);
        for name in 1..=last {
            let Some(value) = harmless_value(level, name) else { continue };
            pair.a(|| note!(level, name, socket.set_option(level, name, value)));
        }
        pair.prove_lane(socket);
    }
}

fn some_need_tcp_until_undone(pair: &Pair) {
    let socket = pair.lane();
    for (level, name, on, off) in NEED_TCP {
        // An older kernel lacks some.
        if pair.number_from_a(|| socket.set_option(level, name, on).is_ok().into()) == 1 {
            note!(level, name, socket.option(level, name));
            pair.trade_messages(socket);
            prove_tcp(pair, socket);
            pair.a(|| note!(socket.set_option(level, name, off)));
        }
        pair.prove_lane(socket);
    }
    pair.a(|| note!(socket.fcntl(F_SETFL, O_ASYNC), socket.fcntl(F_SETFL, 0)));
    pair.prove_lane(socket);
}

/// OpenSSL asks for kTLS on every connection, and seldom gives it keys.
fn refused_ones_cost_nothing(pair: &Pair) {
    let try_all = |socket: Fd| {
        let upper_layer = |name| socket.set_option(SOL_TCP, TCP_ULP, c_int::from_ne_bytes(name));
        note!(
            socket.set_option(SOL_TLS, TLS_RX, 1),
            upper_layer(*b"bad\0"),
            upper_layer(*b"tls\0")
        );
        note!(
            socket.set_option(SOL_SOCKET, SO_ATTACH_FILTER, 1),
            socket.set_option(SOL_TCP, 999, 1)
        );
    };
    let socket = pair.connection();
    pair.both(|| try_all(socket));
    pair.prove_lane(socket);

    let socket = pair.lane();
    pair.deliver_to_a(socket, b"unread");
    pair.a(|| {
        try_all(socket);
        note!(socket.read(100));
    });
    pair.prove_lane(socket);
}

fn filter_needs_tcp_until_detached(pair: &Pair) {
    let socket = pair.lane();
    pair.a(|| note!(socket.attach_filter_that_passes_all()));
    pair.trade_messages(socket);
    prove_tcp(pair, socket);
    pair.a(|| note!(socket.set_option(SOL_SOCKET, SO_DETACH_FILTER, 0)));
    pair.prove_lane(socket);
}

/// Only a kernel that is newer than the library has any.
fn unknown_ones_need_tcp(pair: &Pair) {
    let socket = pair.lane();
    let takes_one = |&(level, last): &(c_int, c_int)| {
        (last + 1..last + 12).any(|name| socket.set_option(level, name, 0).is_ok())
    };
    if pair.number_from_a(|| LEVELS.iter().any(takes_one).into()) == 1 {
        pair.trade_messages(socket);
        prove_tcp(pair, socket);
    } else {
        pair.prove_lane(socket);
    }
}
