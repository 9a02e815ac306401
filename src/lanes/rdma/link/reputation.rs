//! What a link's handshakes have shown of its peer.

use std::collections::BTreeMap;

/// A stranger could otherwise use up the guesses of every connection from its host.
const MOST_STRIKES: u32 = 8;
/// A process that was merely handed one connection, as by inetd, cannot prove two.
const PROOFS_OF_SERVICE: u8 = 2;
const MOST_PORTS: usize = 64;

#[derive(Default)]
pub struct Reputation {
    /// Failed handshakes, less those that have succeeded since.
    strikes: u32,
    /// How many connections to each port the peer has proved that it serves.
    proofs: BTreeMap<u16, u8>,
}

impl Reputation {
    pub fn note_proof(&mut self, port: Option<u16>) {
        self.strikes = self.strikes.saturating_sub(1);
        if let Some(port) = port {
            if self.proofs.len() == MOST_PORTS && !self.proofs.contains_key(&port) {
                self.proofs.retain(|_, proofs| *proofs >= PROOFS_OF_SERVICE);
            }
            if self.proofs.len() < MOST_PORTS {
                let proofs = self.proofs.entry(port).or_default();
                *proofs = proofs.saturating_add(1);
            }
        }
    }

    pub fn note_guess(&mut self) {
        self.strikes += 1;
    }

    /// If so, the link takes no new lane.
    pub fn is_suspect(&self) -> bool {
        self.strikes >= MOST_STRIKES
    }

    pub fn runs_service(&self, port: u16) -> bool {
        self.proofs.get(&port).is_some_and(|proofs| *proofs >= PROOFS_OF_SERVICE)
    }
}
