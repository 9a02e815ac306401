//! The bytes that each end sends on a new lane before any payload. docs/protocol.md has the layout.

use rsrust_status::Role;
use spake2::{Ed25519Group, Identity, Password, Spake2};

use crate::opening::{Extent, Opening};
use crate::seed::Seeded;
use crate::transcript::{self, Transcript};

const EXTENT_SIZE: usize = 4;
const SHARE_SIZE: usize = 33;

/// The peer did not prove itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rejected;

/// Both ends send equally many bytes. After each [`advance`](Self::advance), send what
/// [`output`](Self::output) holds.
pub struct Handshake {
    transcript: Transcript,
    role: Role,
    stage: Stage,
    opening: Opening,
    seed: [u8; 32],
    output: Vec<u8>,
}

enum Stage {
    /// Too little of the stream has gone by.
    Early,
    AwaitingDemand(Extent),
    /// The peer has seen more than we have.
    Behind(Extent),
    AwaitingShare(Box<Spake2<Ed25519Group>>),
    /// With the key.
    AwaitingProof(Vec<u8>),
    Proved,
    Failed,
}

impl Handshake {
    /// The stream's opening is the password of SPAKE2, so a stranger gets one guess and nothing to
    /// test others against. `seed` must be random and secret.
    pub fn by_opening(transcript: Transcript, role: Role, seed: [u8; 32]) -> Self {
        let (opening, output) = Default::default();
        Self { transcript, role, stage: Stage::Early, opening, seed, output }
    }

    pub fn by_key(transcript: Transcript, role: Role, key: &[u8]) -> Self {
        let mut handshake = Self::by_opening(transcript, role, [0; 32]);
        handshake.stage = handshake.prove(key.to_vec());
        handshake
    }

    /// Whether it waits for a [`supply`](Self::supply) with more in it.
    pub fn needs_opening(&self) -> bool {
        matches!(self.stage, Stage::Early | Stage::Behind(_))
    }

    /// `opening` comes from [`Opening::for_handshake`].
    pub fn supply(&mut self, opening: Opening) {
        self.opening = opening;
    }

    /// Whether the peer can have used up a guess.
    pub fn has_shown_proof(&self) -> bool {
        matches!(self.stage, Stage::AwaitingProof(_) | Stage::Proved | Stage::Failed)
    }

    /// Only once all our own bytes have been taken too, however little room the peer granted.
    pub fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Proved) && self.output.is_empty()
    }

    pub fn output(&self) -> &[u8] {
        &self.output
    }

    pub fn mark_sent(&mut self, bytes: usize) {
        self.output.drain(..bytes.min(self.output.len()));
    }

    /// Goes as far as the peer's unread bytes allow, and returns how many it used.
    pub fn advance(&mut self, input: &[u8]) -> Result<usize, Rejected> {
        let mut rest = input;
        loop {
            let stage = std::mem::replace(&mut self.stage, Stage::Failed);
            let before = std::mem::discriminant(&stage);
            self.stage = self.next(stage, &mut rest)?;
            if std::mem::discriminant(&self.stage) == before {
                return Ok(input.len() - rest.len());
            }
        }
    }

    fn next(&mut self, stage: Stage, input: &mut &[u8]) -> Result<Stage, Rejected> {
        Ok(match stage {
            Stage::Early => self.opening.demand().map_or(Stage::Early, |demand| {
                self.output.extend(demand.iter().flat_map(|length| (*length as u16).to_be_bytes()));
                Stage::AwaitingDemand(demand)
            }),
            Stage::AwaitingDemand(own) => match input.split_off(..EXTENT_SIZE) {
                Some(peer) => Stage::Behind(greater(own, peer)?),
                None => stage,
            },
            Stage::Behind(extent) => self.share(extent).unwrap_or(stage),
            Stage::AwaitingShare(exchange) => match input.split_off(..SHARE_SIZE) {
                Some(share) => self.prove(exchange.finish(share).or(Err(Rejected))?),
                None => Stage::AwaitingShare(exchange),
            },
            Stage::AwaitingProof(ref key) => match input.split_off(..transcript::SIZE) {
                Some(proof) if self.transcript.verify(key, self.peer(), proof) => Stage::Proved,
                Some(_) => return Err(Rejected),
                None => stage,
            },
            Stage::Proved => stage,
            Stage::Failed => return Err(Rejected),
        })
    }

    fn share(&mut self, extent: Extent) -> Option<Stage> {
        let mut directions = self.opening.prefixes(extent)?;
        let start = match self.role {
            Role::Client => Spake2::start_a_with_rng,
            Role::Server => {
                directions.reverse();
                Spake2::start_b_with_rng
            }
        };
        let [from_client, from_server] = directions;
        let length = (from_client.len() as u16).to_be_bytes();
        let password = Password::new([&length, from_client, from_server].concat());
        let [client, server] =
            [Role::Client, Role::Server].map(|role| Identity::new(transcript::label(role)));
        let (exchange, share) = start(&password, &client, &server, Seeded::new(self.seed));
        self.output.extend(share);
        Some(Stage::AwaitingShare(Box::new(exchange)))
    }

    fn prove(&mut self, key: Vec<u8>) -> Stage {
        self.output.extend(self.transcript.prove(&key, self.role).into_iter().flatten());
        Stage::AwaitingProof(key)
    }

    fn peer(&self) -> Role {
        if self.role == Role::Client { Role::Server } else { Role::Client }
    }
}

/// The peer can raise our demand, but never lower it.
fn greater([sent, received]: Extent, peer: &[u8]) -> Result<Extent, Rejected> {
    let length = |at: usize| usize::from(u16::from_be_bytes([peer[at], peer[at + 1]]));
    let extent = [sent.max(length(2)), received.max(length(0))];
    if extent.iter().all(|length| *length <= Opening::LIMIT) { Ok(extent) } else { Err(Rejected) }
}
