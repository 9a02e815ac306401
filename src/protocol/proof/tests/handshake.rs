//! Two handshakes joined in memory.

use rsrust_lane::greeting::{Greeting, Proof};
use rsrust_proof::Direction::{Received, Sent};
use rsrust_proof::{Handshake, Opening, Rejected, Transcript};
use rsrust_status::Role::{self, Client, Server};

const BOTH_DONE: [Result<bool, Rejected>; 2] = [Ok(true); 2];

fn transcript(queue_pairs: [u32; 2]) -> Transcript {
    let greeting = |byte| Greeting { proof: Proof::Opening, server_port: 443, nonce: [byte; 12] };
    let addresses = ["192.0.2.2:40000", "192.0.2.1:443"].map(|text| text.parse().unwrap());
    Transcript { addresses, greetings: [greeting(1), greeting(2)], queue_pairs }
}

fn stream_from(role: Role) -> Vec<u8> {
    (0..2000_u32).map(|index| (index * (role as u32 * 2 + 5) % 251) as u8).collect()
}

fn opening(role: Role, sent: usize, received: usize) -> Opening {
    let mut opening = Opening::default();
    grow(&mut opening, role, sent, received);
    opening
}

fn grow(opening: &mut Opening, role: Role, sent: usize, received: usize) {
    opening.record(Sent, 0, &stream_from(role)[..sent]);
    opening.record(
        Received,
        0,
        &stream_from(if role == Client { Server } else { Client })[..received],
    );
}

struct End {
    handshake: Handshake,
    unread: Vec<u8>,
    /// Bytes sent and bytes used.
    counts: [usize; 2],
}

impl End {
    fn new(role: Role, opening: &mut Opening) -> Self {
        let mut handshake = Handshake::by_opening(transcript([7, 8]), role, [role as u8; 32]);
        handshake.supply(opening.for_handshake());
        Self::with(handshake)
    }

    fn with(handshake: Handshake) -> Self {
        Self { handshake, unread: Vec::new(), counts: [0; 2] }
    }

    /// Sends one byte at most, as to a peer that grants no more.
    fn turn(&mut self, peer: &mut Self) -> Result<bool, Rejected> {
        let used = self.handshake.advance(&self.unread);
        self.counts[1] += self.unread.drain(..used.unwrap_or(0)).len();
        if let Some(byte) = self.handshake.output().first() {
            peer.unread.push(*byte);
            self.handshake.mark_sent(1);
            self.counts[0] += 1;
        }
        assert!(!self.handshake.is_done() || self.counts[0] == self.counts[1]);
        used.map(|_| self.handshake.is_done())
    }
}

fn run(client: &mut End, server: &mut End) -> [Result<bool, Rejected>; 2] {
    (0..200).fold(BOTH_DONE, |_, _| [client.turn(server), server.turn(client)])
}

fn meet(client: &mut Opening, server: &mut Opening) -> [Result<bool, Rejected>; 2] {
    run(&mut End::new(Client, client), &mut End::new(Server, server))
}

#[test]
fn two_way_one_way_and_lopsided_streams_are_proved() {
    for (up, down) in [(256, 256), (2000, 0), (0, 1024), (3, 1500)] {
        let outcome = meet(&mut opening(Client, up, down), &mut opening(Server, down, up));
        assert_eq!(outcome, BOTH_DONE, "{up} up, {down} down");
    }
}

#[test]
fn nothing_is_said_until_enough_has_gone_by() {
    for (sent, received) in [(0, 0), (1023, 255), (255, 1023)] {
        let mut client = End::new(Client, &mut opening(Client, sent, received));
        let outcome = run(&mut client, &mut End::new(Server, &mut opening(Server, 1024, 1024)));
        assert_eq!((outcome, client.counts), ([Ok(false); 2], [0; 2]));
    }
}

#[test]
fn an_end_that_has_seen_less_catches_up() {
    let mut behind = opening(Server, 400, 300);
    let mut client = End::new(Client, &mut opening(Client, 700, 400));
    let mut server = End::new(Server, &mut behind);
    assert_eq!(run(&mut client, &mut server), [Ok(false); 2]);
    assert!(server.handshake.needs_opening() && !client.handshake.has_shown_proof());
    behind.record(Received, 290, &stream_from(Client)[290..750]);
    server.handshake.supply(behind.for_handshake());
    assert_eq!(run(&mut client, &mut server), BOTH_DONE);
}

#[test]
fn a_later_lane_needs_no_byte_that_one_end_missed() {
    let (mut client, mut server) = (opening(Client, 300, 300), opening(Server, 300, 300));
    assert_eq!(meet(&mut client, &mut server), BOTH_DONE);
    grow(&mut client, Client, 900, 300);
    assert_eq!(meet(&mut client, &mut server), BOTH_DONE);
}

#[test]
fn bytes_after_a_gap_do_not_count() {
    let mut opening = opening(Client, 10, 0);
    opening.record(Sent, 11, &[0; 2000]);
    assert!(!opening.is_sufficient());
}

#[test]
fn one_wrong_byte_is_rejected_in_either_direction_and_role() {
    for (direction, stranger) in
        [(Sent, Client), (Received, Client), (Sent, Server), (Received, Server)]
    {
        let mut ends = [Client, Server].map(|role| {
            let mut seen = opening(role, 299, 299);
            if role == stranger {
                seen.record(direction, 299, &[255]);
            }
            grow(&mut seen, role, 300, 300);
            seen
        });
        let [client, server] = &mut ends;
        assert_eq!(meet(client, server), [Err(Rejected); 2]);
    }
}

#[test]
fn the_peer_cannot_lower_the_demand() {
    let mut owner = End::new(Client, &mut opening(Client, 400, 400));
    let mut stranger = End::new(Server, &mut opening(Server, 256, 256));
    // It is told what it wants to hear: that the owner has seen no more than it has.
    owner.handshake.advance(&[]).unwrap();
    owner.handshake.mark_sent(4);
    stranger.unread = vec![1, 0, 1, 0];
    assert_eq!(run(&mut owner, &mut stranger), [Err(Rejected); 2]);
}

#[test]
fn an_absurd_demand_is_rejected() {
    let mut end = End::new(Client, &mut opening(Client, 400, 400));
    assert_eq!(end.handshake.advance(&[0, 0, 4, 1]), Err(Rejected));
}

#[test]
fn a_proof_cannot_be_passed_on_to_another_queue_pair() {
    let mut server = End::with(Handshake::by_opening(transcript([9, 8]), Server, [3; 32]));
    server.handshake.supply(opening(Server, 300, 300).for_handshake());
    let mut client = End::new(Client, &mut opening(Client, 300, 300));
    assert_eq!(run(&mut client, &mut server), [Err(Rejected); 2]);
}

#[test]
fn a_key_needs_no_opening_and_must_match() {
    let end = |role, key: &[u8]| End::with(Handshake::by_key(transcript([7, 8]), role, key));
    assert_eq!(run(&mut end(Client, b"one"), &mut end(Server, b"one")), BOTH_DONE);
    assert_eq!(run(&mut end(Client, b"one"), &mut end(Server, b"two")), [Err(Rejected); 2]);
}

#[test]
fn an_end_that_cannot_send_its_own_proof_is_not_done() {
    let [mut client, server] =
        [Client, Server].map(|role| Handshake::by_key(transcript([7, 8]), role, b"key"));
    client.mark_sent(1);
    assert_eq!(client.advance(server.output()), Ok(32));
    assert!(!client.is_done());
}
