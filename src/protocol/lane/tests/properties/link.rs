//! Lanes between two honest tables, on the in-memory wire.

use fastrand::Rng;
use rsrust_lane::link::{LaneId, Piece, Table, Windows, Wire};

use crate::wire::Double;

const RING: usize = 4096;
const WINDOW: usize = 20_000;
const LANES: LaneId = 4;

struct End {
    table: Table<()>,
    wire: Double,
    /// What the pool may hold.
    pool: usize,
}

fn byte_at(lane: LaneId, position: u64) -> u8 {
    (position % 251) as u8 ^ lane as u8
}

impl End {
    fn send(&mut self, lane: LaneId, len: usize) -> usize {
        let len = len.min(self.table.room(&self.wire, lane, true));
        let mut position = self.table.progress(lane).sent;
        self.table.send(&mut self.wire, (lane, len), |vacancy| {
            vacancy.fill_with(|| (byte_at(lane, position), position += 1).0);
            vacancy.len()
        })
    }

    fn read(&mut self, lane: LaneId, most: usize) -> usize {
        let (progress, mut bytes) = (self.table.progress(lane), Vec::<u8>::new());
        let len = most.min((progress.received - progress.consumed) as usize);
        for part in [(0, len / 3), (len / 3, len - len / 3)] {
            self.table.read(&self.wire, lane, part, |piece| {
                bytes.extend(match piece {
                    Piece::Aside(aside) => aside,
                    Piece::InRing { skip, len } => {
                        &self.wire.incoming[self.wire.consumed as usize + skip..][..len]
                    }
                });
                true
            });
        }
        assert!(bytes.into_iter().eq((progress.consumed..).map(|at| byte_at(lane, at)).take(len)));
        self.table.consume(&mut self.wire, lane, len);
        len
    }

    /// Delivers up to `most` bytes, of which the last `lag` stay unconfirmed.
    fn deliver_to(&mut self, peer: &mut Self, most: usize, lag: u64) {
        self.table.transmit(&mut self.wire);
        let rest = &self.wire.outgoing[peer.wire.incoming.len()..self.wire.sent as usize];
        peer.wire.incoming.extend(&rest[..most.min(rest.len())]);
        peer.table.receive(&mut peer.wire).expect("an honest peer");
        peer.table.make_room(&mut peer.wire, None, peer.pool);
        self.wire.confirmed = self.wire.confirmed.max(peer.wire.received().saturating_sub(lag));
        self.wire.released = peer.wire.consumed;
        self.table.confirm(&self.wire);
    }
}

fn settle(client: &mut End, server: &mut End) {
    for _ in 0..100 {
        client.deliver_to(server, usize::MAX, 0);
        server.deliver_to(client, usize::MAX, 0);
    }
}

fn pair() -> [End; 2] {
    let [mut client, mut server] = [false, true].map(|is_server| End {
        table: Table::new(is_server, RING),
        wire: Double::new(RING),
        pool: usize::MAX,
    });
    for lane in 1..=LANES {
        let ports = [lane as u16, 80];
        assert_eq!(client.table.offer(ports, ()), Some(lane));
        settle(&mut client, &mut server);
        assert_eq!(server.table.accept(ports, ()), Some(lane));
        for end in [&mut client, &mut server] {
            end.table.open(lane, Windows { outgoing: WINDOW, incoming: WINDOW });
        }
    }
    [client, server]
}

fn run_at_random(seed: u64) -> [End; 2] {
    let (mut rng, mut ends) = (Rng::with_seed(seed), pair());
    for _ in 0..rng.usize(..600) {
        let [end, peer] = ends.get_disjoint_mut(if rng.bool() { [0, 1] } else { [1, 0] }).unwrap();
        let (lane, scale) = (rng.u32(1..=LANES), rng.u32(..14));
        let size = rng.usize(1..=1 << scale);
        match rng.u8(..3) {
            0 => _ = end.send(lane, size),
            1 => _ = end.read(lane, size),
            _ => end.deliver_to(peer, size, rng.u64(..200)),
        }
    }
    ends
}

#[test]
fn every_lane_gets_its_own_bytes_and_gives_the_pool_back() {
    for seed in 0..200 {
        let [mut client, mut server] = run_at_random(seed);
        settle(&mut client, &mut server);
        for lane in 1..=LANES {
            client.read(lane, usize::MAX);
            server.read(lane, usize::MAX);
            assert_eq!(server.table.progress(lane).consumed, client.table.progress(lane).sent);
            assert_eq!(client.table.progress(lane).consumed, server.table.progress(lane).sent);
        }
        settle(&mut client, &mut server);
        assert_eq!([client.table.pooled(), server.table.pooled()], [0; 2], "seed {seed}");
    }
}

#[test]
fn after_a_break_the_sender_has_all_that_the_receiver_lacks() {
    for seed in 0..400 {
        let [mut client, mut server] = run_at_random(seed);
        server.table.receive_last(&mut server.wire).expect("an honest peer");
        for lane in 1..=LANES {
            let (position, bytes) = client.table.unconfirmed(&client.wire, lane).unwrap();
            let positions = position..client.table.progress(lane).sent;
            assert!(position <= server.table.progress(lane).received, "seed {seed}");
            assert!(bytes.into_iter().eq(positions.map(|at| byte_at(lane, at))), "seed {seed}");
            server.read(lane, usize::MAX);
        }
    }
}

#[test]
fn a_lane_that_is_not_read_takes_its_window_and_holds_up_no_other() {
    let [mut client, mut server] = pair();
    assert_eq!(client.send(1, usize::MAX), WINDOW);
    for _ in 0..10 {
        assert_eq!(client.send(2, WINDOW / 2), WINDOW / 2);
        settle(&mut client, &mut server);
        assert_eq!(server.read(2, usize::MAX), WINDOW / 2);
        settle(&mut client, &mut server);
    }
    assert_eq!(client.send(1, 1), 0);
    assert_eq!(server.read(1, usize::MAX), WINDOW);
}

#[test]
fn an_empty_pool_closes_only_the_lane_that_needs_it() {
    let [mut client, mut server] = pair();
    server.pool = WINDOW / 4;
    assert_eq!(client.send(1, usize::MAX), WINDOW);
    settle(&mut client, &mut server);
    assert!(server.table.progress(1).is_evicted && client.table.progress(1).has_ended);
    assert_eq!(server.read(1, usize::MAX), WINDOW);
    assert_eq!(client.send(2, 100), 100);
    settle(&mut client, &mut server);
    assert_eq!(server.read(2, usize::MAX), 100);
}
