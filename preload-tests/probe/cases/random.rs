//! Seeded sequences of calls. Both ends draw the same sequence, and each plays its part.

use std::ops::Range;

use fastrand::Rng;

use super::prelude::*;

pub const CASES: &[Case] = cases![seeds_0_to_1, seeds_2_to_3, soak];

const STEPS: usize = 150;

/// Little enough to reach the reader's socket whatever the buffer sizes.
const MOST_UNREAD: usize = 24 * KIB;

struct Sequence<'pair> {
    pair: &'pair Pair,
    random: Rng,
    socket: Fd,
    /// A level-triggered set and an edge-triggered one.
    sets: [Epoll; 2],
    /// The bytes sent to each side and not yet read.
    unread: [usize; 2],
}

impl Sequence<'_> {
    fn step(&mut self) {
        let actor = if self.random.bool() { Side::A } else { Side::B };
        match self.random.u32(0..100) {
            0..35 => self.send(actor),
            35..65 => self.receive(actor),
            65..70 => {
                self.look(actor, |socket| note!(socket.recv(MOST_UNREAD, MSG_PEEK | MSG_DONTWAIT)))
            }
            70..78 => {
                let waiter = self.random.choice(Waiter::ALL).unwrap();
                self.look(actor, |socket| note!((waiter, waiter.wait(&[(socket, IN | RDHUP)], 1))));
            }
            78..88 => self.look(actor, |_| note!(self.sets.map(|set| set.wait(0)))),
            88..92 => self.move_to_a_copy(),
            92..95 => self.look(actor, |socket| note!(in_child(|| note!(socket.unread())).wait())),
            _ => self.drain_and_prove_lane(),
        }
    }

    /// Runs a step on one side, once all that was sent to it has arrived.
    fn look(&self, actor: Side, step: impl FnOnce(Fd)) {
        self.pair.both(|| {
            if self.pair.side == actor {
                self.socket.await_unread(self.unread[actor as usize]);
                step(self.socket);
            }
        });
    }

    fn length_up_to(&mut self, most: usize) -> usize {
        let scale = self.random.choice([8, KIB, MOST_UNREAD]).unwrap();
        self.random.usize(1..=scale).min(most)
    }

    fn send(&mut self, actor: Side) {
        let reader = 1 - actor as usize;
        let length = self.length_up_to(MOST_UNREAD - self.unread[reader]);
        let bytes = pattern_at(self.random.usize(..MIB), length);
        let (name, send) = self.random.choice(SENDERS).unwrap();
        if length > 0 {
            self.look(actor, |socket| note!((name, send(socket, &bytes))));
            self.unread[reader] += length;
        }
    }

    fn receive(&mut self, actor: Side) {
        let (length, waiting) = (self.length_up_to(MOST_UNREAD), self.unread[actor as usize]);
        let (name, receive) = self.random.choice(RECEIVERS).unwrap();
        // splice stops early when the pipe runs out of slots, which depends on how the bytes came.
        let receive_all = |socket| {
            let mut bytes = Vec::new();
            while bytes.len() < length.min(waiting) && (bytes.is_empty() || name == "splice") {
                bytes.extend(receive(socket, length - bytes.len()).unwrap().0);
            }
            Data(bytes)
        };
        self.look(actor, |socket| match waiting {
            0 => note!(socket.recv(length, MSG_DONTWAIT)),
            _ => note!((name, receive_all(socket), socket.unread())),
        });
        self.unread[actor as usize] -= length.min(waiting);
    }

    /// The epoll registrations outlive the number that they were made with.
    fn move_to_a_copy(&mut self) {
        let copy = self.socket.dup().unwrap();
        std::mem::replace(&mut self.socket, copy).close().unwrap();
    }

    fn drain_and_prove_lane(&mut self) {
        let waiting = std::mem::take(&mut self.unread)[self.pair.side as usize];
        self.pair.both(|| note!(self.socket.recv_exactly(waiting)));
        self.pair.prove_lane(self.socket);
    }
}

fn play(pair: &Pair, seeds: Range<u64>) {
    for seed in seeds {
        note!(seed);
        let socket = pair.lane();
        socket.set_option(SOL_TCP, TCP_NODELAY, 1).unwrap();
        let sets = [IN, IN | EPOLLET].map(|events| Epoll::watching(socket, events));
        let mut sequence =
            Sequence { pair, random: Rng::with_seed(seed), socket, sets, unread: [0; 2] };
        (0..STEPS).for_each(|_| sequence.step());
        let socket = sequence.socket;
        pair.both(|| note!(socket.shutdown(SHUT_WR), socket.read_to_end(), socket.close()));
        sets.into_iter().for_each(|set| note!(set.0.close()));
    }
}

fn seeds_0_to_1(pair: &Pair) {
    play(pair, 0..2);
}

fn seeds_2_to_3(pair: &Pair) {
    play(pair, 2..4);
}

fn soak(pair: &Pair) {
    play(pair, 4..200);
}
