//! Two handshakes joined in memory.

use rsrust_lane::greeting::Greeting;
use rsrust_proof::{Handshake, Password, Rejected, Tokens, Transcript};
use rsrust_status::Role::{self, Client, Server};

const NUMBER: Password = Password {
    sequence_number: 0x1234_5678,
    salt: Some(0xfffe),
    servers_sequence_number: Some(77),
};
const REJECTED: [Result<Option<Tokens>, Rejected>; 2] = [Err(Rejected); 2];

struct End {
    handshake: Handshake,
    transcript: Transcript,
    unread: Vec<u8>,
    /// Bytes sent and bytes used.
    counts: [usize; 2],
}

impl End {
    fn without_password(role: Role, seed: u8) -> Self {
        let greeting = |byte| Greeting {
            has_key: false,
            is_quick: false,
            hint: NUMBER.hint(),
            server_port: 443,
            random: [byte; 12],
        };
        let addresses = ["192.0.2.2:40000", "192.0.2.1:443"].map(|text| text.parse().unwrap());
        let transcript = Transcript { addresses, greetings: [1, 2].map(greeting), channel: [7, 8] };
        let handshake = Handshake::new(role, [seed; 32]);
        Self { handshake, transcript, unread: Vec::new(), counts: [0; 2] }
    }

    fn new(role: Role, password: Password, key: Option<&[u8]>) -> Self {
        let mut end = Self::without_password(role, role as u8);
        end.supply(password, key);
        end
    }

    fn supply(&mut self, password: Password, key: Option<&[u8]>) {
        self.handshake.supply(password, &self.transcript.greetings[1], key);
    }

    /// Sends one byte at most, as to a peer that grants no more.
    fn turn(&mut self, peer: &mut Self) -> Result<Option<Tokens>, Rejected> {
        let used = self.handshake.advance(&self.unread, &self.transcript);
        self.counts[1] += self.unread.drain(..used.unwrap_or(0)).len();
        if let Some(byte) = self.handshake.output().first() {
            peer.unread.push(*byte);
            self.handshake.mark_sent(1);
            self.counts[0] += 1;
        }
        assert!(self.handshake.outcome().is_none() || self.counts[0] == self.counts[1]);
        used.map(|_| self.handshake.outcome())
    }
}

fn run(client: &mut End, server: &mut End) -> [Result<Option<Tokens>, Rejected>; 2] {
    (0..200).fold(REJECTED, |_, _| [client.turn(server), server.turn(client)])
}

fn meet(
    client: (Password, Option<&[u8]>),
    server: (Password, Option<&[u8]>),
) -> [Result<Option<Tokens>, Rejected>; 2] {
    run(&mut End::new(Client, client.0, client.1), &mut End::new(Server, server.0, server.1))
}

#[test]
fn the_ends_agree_on_a_token_for_each_direction() {
    for key in [None, Some(&b"key"[..])] {
        let [client, server] = meet((NUMBER, key), (NUMBER, key)).map(|it| it.unwrap().unwrap());
        assert_eq!((client.own, client.peers), (server.peers, server.own));
        assert_ne!(client.own, client.peers);
    }
}

#[test]
fn one_ends_seed_is_enough_to_change_the_tokens() {
    let tokens = [3, 4].map(|seed| {
        let mut client = End::without_password(Client, seed);
        client.supply(NUMBER, None);
        run(&mut client, &mut End::new(Server, NUMBER, None))[0].unwrap().unwrap()
    });
    assert!(tokens[0].own != tokens[1].own && tokens[0].peers != tokens[1].peers);
}

#[test]
fn one_wrong_bit_of_the_sequence_number_is_rejected() {
    for bit in [0, 15, 31] {
        let wrong = Password { sequence_number: NUMBER.sequence_number ^ 1 << bit, ..NUMBER };
        assert_eq!(meet((NUMBER, None), (wrong, None)), REJECTED);
    }
}

#[test]
fn a_clients_salt_must_be_close() {
    for error in -6..=6 {
        let estimate =
            Password { salt: NUMBER.salt.map(|it| it.wrapping_add_signed(error)), ..NUMBER };
        assert_eq!(meet((estimate, None), (NUMBER, None)) != REJECTED, (-4..=3).contains(&error));
    }
}

#[test]
fn with_no_hint_the_servers_sequence_number_must_be_right() {
    for number in [77, 78] {
        let servers = Password { salt: None, servers_sequence_number: Some(number), ..NUMBER };
        let [mut client, mut server] =
            [(Client, NUMBER), (Server, servers)].map(|(role, password)| {
                let mut end = End::without_password(role, role as u8);
                end.transcript.greetings[1].hint = None;
                end.supply(password, None);
                end
            });
        assert_eq!(run(&mut client, &mut server) != REJECTED, number == 77);
    }
}

#[test]
fn a_key_adds_to_the_sequence_number_and_does_not_replace_it() {
    let [one, other] = [&b"one"[..], b"other"].map(Some);
    assert_eq!(meet((NUMBER, one), (Password { sequence_number: 0, ..NUMBER }, one)), REJECTED);
    assert_eq!(meet((NUMBER, one), (NUMBER, other)), REJECTED);
    assert_eq!(meet((NUMBER, one), (NUMBER, None)), REJECTED);
}

#[test]
fn nothing_is_said_until_the_password_is_known() {
    let (mut client, mut server) =
        (End::without_password(Client, 9), End::new(Server, NUMBER, None));
    assert_eq!((run(&mut client, &mut server), client.counts), ([Ok(None); 2], [0; 2]));
    assert!(!server.handshake.has_shown_proof());
    client.supply(NUMBER, None);
    assert!(matches!(run(&mut client, &mut server), [Ok(Some(_)), Ok(Some(_))]));
}

#[test]
fn a_proof_cannot_be_passed_on_to_another_channel() {
    let mut server = End::new(Server, NUMBER, None);
    server.transcript.channel = [9, 8];
    assert_eq!(run(&mut End::new(Client, NUMBER, None), &mut server), REJECTED);
}

fn quick(role: Role, password: Password) -> End {
    let mut end = End::without_password(role, role as u8);
    end.handshake.supply_for_quick_proof(password, &end.transcript.greetings[1], None);
    end
}

#[test]
fn the_quick_proof_gives_tokens_too() {
    let [client, server] =
        run(&mut quick(Client, NUMBER), &mut quick(Server, NUMBER)).map(|it| it.unwrap().unwrap());
    assert_eq!((client.own, client.peers), (server.peers, server.own));
}

#[test]
fn a_wrong_quick_proof_gets_nothing_to_test_guesses_against() {
    let mut moved = quick(Client, NUMBER);
    moved.transcript.channel = [9, 8];
    for mut client in [quick(Client, Password { sequence_number: 0, ..NUMBER }), moved] {
        let mut server = quick(Server, NUMBER);
        assert_eq!(run(&mut client, &mut server), [Ok(None), Err(Rejected)]);
        assert!(server.handshake.has_shown_proof() && server.counts[0] == 0);
    }
}
