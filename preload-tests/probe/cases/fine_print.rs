//! Odd and wrong arguments get the kernel's answer, and disturb neither the stream nor the lane.

use super::prelude::*;

pub const CASES: &[Case] = cases![no_room, wrong_arguments, unknown_flags, refused_on_a_socket];

fn attempt(pair: &Pair, socket: Fd, attempts: &[Attempt]) {
    pair.deliver_to_a(socket, b"waiting");
    pair.a(|| {
        attempts.iter().for_each(|(name, call)| note!(name, call(socket)));
        note!(socket.read(100), socket.write(b"first"));
    });
    pair.b(|| note!(socket.recv_exactly(5)));
}

fn no_room(pair: &Pair) {
    let socket = pair.lane();
    pair.a(|| WITH_NO_ROOM.iter().for_each(|(name, call)| note!(name, call(socket))));
    attempt(pair, socket, &WITH_NO_ROOM);
    pair.prove_lane(socket);
}

fn wrong_arguments(pair: &Pair) {
    let socket = pair.lane();
    attempt(pair, socket, &WRONG);
    pair.prove_lane(socket);
}

fn unknown_flags(pair: &Pair) {
    attempt(pair, pair.lane(), &UNKNOWN_FLAGS);
}

fn refused_on_a_socket(pair: &Pair) {
    let socket = pair.lane();
    attempt(pair, socket, &REFUSED);
    pair.prove_lane(socket);
}
