//! What only the two holders of a TCP connection know.

use rsrust_lane::greeting::{Greeting, HINT};

/// The most by which a client's salt may be too high. It may be too low by one more.
const SLACK: u16 = HINT as u16 / 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Password {
    /// The client's initial one. It comes from a clock, so twins can share it.
    pub sequence_number: u32,
    /// A random field of the SYN's IP header. A client can only estimate it, and a server may lack it.
    pub salt: Option<u16>,
    /// Stands in for the salt. Only a probe shows it.
    pub servers_sequence_number: Option<u32>,
}

impl Password {
    /// For a server's greeting.
    pub fn hint(&self) -> Option<u8> {
        self.salt.map(|salt| salt as u8 & HINT)
    }

    pub(crate) fn encode(&self, servers: &Greeting, key: Option<&[u8]>) -> Vec<u8> {
        let salt = self.salt.zip(servers.hint).map(|(estimate, hint)| {
            let lowest = estimate.wrapping_sub(SLACK);
            lowest.wrapping_add((hint.wrapping_sub(lowest as u8) & HINT).into())
        });
        let salt = salt.map(u32::from).or(self.servers_sequence_number).unwrap_or(0);
        [&self.sequence_number.to_be_bytes()[..], &salt.to_be_bytes(), key.unwrap_or_default()]
            .concat()
    }
}
