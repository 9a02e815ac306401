//! The last step of a handshake: a proof of the session's key, which is good for this lane alone.

use std::net::SocketAddr;

use hmac::{Hmac, Mac};
use rsrust_lane::greeting::Greeting;
use rsrust_lane::resume::Token;
use rsrust_status::Role;
use sha2::Sha256;

pub(crate) const SIZE: usize = 32;

pub(crate) fn label(speaker: Role) -> &'static [u8] {
    if speaker == Role::Client { b"rsrust client" } else { b"rsrust server" }
}

/// What each end's nonce record begins with. They differ, so that a record which a plain peer echoes
/// proves nothing, and neither end can choose them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tokens {
    pub own: Token,
    pub peers: Token,
}

/// What both ends must agree on. Each pair is the TCP client's, then the server's.
pub struct Transcript {
    pub addresses: [SocketAddr; 2],
    pub greetings: [Greeting; 2],
    /// Numbers that the kernel gives to this very channel, so that nobody can stand in the middle.
    pub channel: [u32; 2],
}

impl Transcript {
    pub(crate) fn prove(&self, key: &[u8], speaker: Role) -> [u8; SIZE] {
        self.mac(key, speaker).finalize().into_bytes().into()
    }

    /// Checks the proof of `own`'s peer.
    pub(crate) fn verify(&self, key: &[u8], own: Role, proof: &[u8]) -> Option<Tokens> {
        let peer = if own == Role::Client { Role::Server } else { Role::Client };
        self.mac(key, peer).verify_slice(proof).ok()?;
        Some(Tokens { own: self.token(key, own), peers: self.token(key, peer) })
    }

    fn token(&self, key: &[u8], speaker: Role) -> Token {
        let digest = self.mac(key, speaker).chain_update(b"token").finalize().into_bytes();
        std::array::from_fn(|index| digest[index])
    }

    fn mac(&self, key: &[u8], speaker: Role) -> Hmac<Sha256> {
        let mut mac = Hmac::new_from_slice(key).expect("HMAC takes a key of any length");
        Mac::update(&mut mac, label(speaker));
        for side in 0..2 {
            let address = self.addresses[side];
            let ip = match address {
                SocketAddr::V4(address) => address.ip().to_ipv6_mapped(),
                SocketAddr::V6(address) => *address.ip(),
            };
            mac.update(&ip.octets());
            mac.update(&address.port().to_be_bytes());
            mac.update(&self.greetings[side].encode());
            mac.update(&self.channel[side].to_be_bytes());
        }
        mac
    }
}
