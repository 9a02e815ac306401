//! The last step of every handshake: a proof of the key, which is good for this lane alone.

use std::net::SocketAddr;

use hmac::{Hmac, Mac};
use rsrust_lane::greeting::Greeting;
use rsrust_status::Role;
use sha2::Sha256;

pub(crate) const SIZE: usize = 32;

pub(crate) fn label(speaker: Role) -> &'static [u8] {
    if speaker == Role::Client { b"rsrust client" } else { b"rsrust server" }
}

/// What both ends must agree on. Each pair is the TCP client's, then the server's.
pub struct Transcript {
    pub addresses: [SocketAddr; 2],
    pub greetings: [Greeting; 2],
    /// These tie the proof to this very connection, so that nobody can pass it on to another.
    pub queue_pairs: [u32; 2],
}

impl Transcript {
    pub(crate) fn prove(&self, key: &[u8], speaker: Role) -> Option<[u8; SIZE]> {
        Some(self.mac(key, speaker)?.finalize().into_bytes().into())
    }

    pub(crate) fn verify(&self, key: &[u8], speaker: Role, proof: &[u8]) -> bool {
        self.mac(key, speaker).is_some_and(|mac| mac.verify_slice(proof).is_ok())
    }

    fn mac(&self, key: &[u8], speaker: Role) -> Option<Hmac<Sha256>> {
        let mut mac = Hmac::new_from_slice(key).ok()?;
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
            mac.update(&self.queue_pairs[side].to_be_bytes());
        }
        Some(mac)
    }
}
