//! The bytes that each end sends on a new lane before any payload. docs/protocol.md has the layout.

use rsrust_lane::greeting::Greeting;
use rsrust_status::Role;
use spake2::{Ed25519Group, Identity, Spake2};

use crate::password::Password;
use crate::seed::Seeded;
use crate::transcript::{self, Tokens, Transcript};

const SHARE_SIZE: usize = 33;

/// The peer did not prove itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rejected;

/// SPAKE2, so that a stranger gets one guess at the password and nothing to test others against.
///
/// After each step, send what [`output`](Self::output) holds.
pub struct Handshake {
    role: Role,
    stage: Stage,
    output: Vec<u8>,
}

enum Stage {
    /// With the seed.
    AwaitingPassword([u8; 32]),
    AwaitingShare(Box<Spake2<Ed25519Group>>),
    /// For the quick proof, with the password as the key.
    Quick(Vec<u8>),
    /// With the session's key.
    AwaitingProof(Vec<u8>),
    Proved(Tokens),
    Failed,
}

impl Handshake {
    /// `seed` must be random and secret.
    pub fn new(role: Role, seed: [u8; 32]) -> Self {
        Self { role, stage: Stage::AwaitingPassword(seed), output: Vec::new() }
    }

    pub fn needs_password(&self) -> bool {
        matches!(self.stage, Stage::AwaitingPassword(_))
    }

    pub fn supply(&mut self, password: Password, servers: &Greeting, key: Option<&[u8]>) {
        let Stage::AwaitingPassword(seed) = self.stage else { return };
        let password = spake2::Password::new(password.encode(servers, key));
        let [client, server] =
            [Role::Client, Role::Server].map(|role| Identity::new(transcript::label(role)));
        let start = match self.role {
            Role::Client => Spake2::start_a_with_rng,
            Role::Server => Spake2::start_b_with_rng,
        };
        let (exchange, share) = start(&password, &client, &server, Seeded::new(seed));
        self.output.extend(share);
        self.stage = Stage::AwaitingShare(Box::new(exchange));
    }

    /// In place of [`Self::supply`]. It costs a few hashes, and a client still gets only one guess. But
    /// a server can test guesses against the client's proof, so it must be known to run the service.
    pub fn supply_for_quick_proof(
        &mut self,
        password: Password,
        servers: &Greeting,
        key: Option<&[u8]>,
    ) {
        if self.needs_password() {
            self.stage = Stage::Quick(password.encode(servers, key));
        }
    }

    /// Whether the peer can have used up a guess.
    pub fn has_shown_proof(&self) -> bool {
        matches!(self.stage, Stage::AwaitingProof(_) | Stage::Proved(_) | Stage::Failed)
    }

    /// Only once all our own bytes have been taken too, however little room the peer granted.
    pub fn outcome(&self) -> Option<Tokens> {
        match self.stage {
            Stage::Proved(tokens) if self.output.is_empty() => Some(tokens),
            _ => None,
        }
    }

    pub fn output(&self) -> &[u8] {
        &self.output
    }

    pub fn mark_sent(&mut self, bytes: usize) {
        self.output.drain(..bytes.min(self.output.len()));
    }

    /// Goes as far as the peer's unread bytes allow, and returns how many it used.
    pub fn advance(&mut self, input: &[u8], transcript: &Transcript) -> Result<usize, Rejected> {
        let mut rest = input;
        loop {
            let (stage, before) = (std::mem::replace(&mut self.stage, Stage::Failed), rest.len());
            self.stage = self.next(stage, &mut rest, transcript)?;
            if rest.len() == before {
                return Ok(input.len() - rest.len());
            }
        }
    }

    fn next(
        &mut self,
        stage: Stage,
        input: &mut &[u8],
        transcript: &Transcript,
    ) -> Result<Stage, Rejected> {
        match stage {
            Stage::AwaitingShare(exchange) => {
                let Some(share) = input.split_off(..SHARE_SIZE) else {
                    return Ok(Stage::AwaitingShare(exchange));
                };
                let key = exchange.finish(share).or(Err(Rejected))?;
                self.output.extend(transcript.prove(&key, self.role));
                Ok(Stage::AwaitingProof(key))
            }
            Stage::Quick(key) if self.role == Role::Client => {
                self.output.extend(transcript.prove(&key, self.role));
                Ok(Stage::AwaitingProof(key))
            }
            Stage::Quick(ref key) => match input.split_off(..transcript::SIZE) {
                Some(proof) => {
                    let tokens = transcript.verify(key, self.role, proof).ok_or(Rejected)?;
                    self.output.extend(transcript.prove(key, self.role));
                    Ok(Stage::Proved(tokens))
                }
                None => Ok(stage),
            },
            Stage::AwaitingProof(ref key) => match input.split_off(..transcript::SIZE) {
                Some(proof) => {
                    transcript.verify(key, self.role, proof).map(Stage::Proved).ok_or(Rejected)
                }
                None => Ok(stage),
            },
            Stage::AwaitingPassword(_) | Stage::Proved(_) => Ok(stage),
            Stage::Failed => Err(Rejected),
        }
    }
}
