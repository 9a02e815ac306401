//! A new lane carries nothing until its peer is shown to hold the other end of the TCP connection.
//!
//! A sender puts a *nonce record* on TCP, in front of some of the program's bytes. Its token lets the
//! receiver take the lane's bytes, and the receiver's echo of the nonce lets the sender put them there.
//! A token alone never lets an end send, as a program can be led to repeat a stranger's bytes.

use std::net::SocketAddr;

use rsrust_lane::resume::{self, HEADER, NONCE_BITS, Token};
use rsrust_os::Os;
use rsrust_proof::Tokens;

#[derive(Clone, Copy)]
pub struct Challenge {
    /// What the peer's record begins with.
    pub expected: Token,
    pub grounds: Grounds,
    /// By an echo, the kernel's evidence or a trusted peer's word.
    pub is_sure: bool,
    /// Our nonce. A lane has only one.
    pub sent: Option<u64>,
    pub is_echoed: bool,
    /// The peer's.
    pub heard: Option<u64>,
    /// The lane may carry our bytes.
    pub may_send: bool,
}

/// Why the lane's peer is worth a record. One that nobody expects would spoil the stream.
#[derive(Clone, Copy)]
pub enum Grounds {
    /// It knows the client's initial sequence number. Our record begins with this token.
    Handshake(Token),
    /// The kernel says that it owns the socket which our packets reach, if they leave so addressed.
    Owner {
        addresses: [SocketAddr; 2],
        /// Its user is ours or root, so its word is enough.
        is_trusted: bool,
        evidence: Evidence,
    },
}

/// What shows how our packets are addressed once they have passed NAT.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    None,
    /// The timestamp that the peer says it saw in our SYN.
    Hearsay,
    /// A probe, or the absence of connection tracking.
    Own,
}

impl Challenge {
    pub fn new(expected: Token, grounds: Grounds) -> Self {
        let is_sure = matches!(
            grounds,
            Grounds::Owner { evidence: Evidence::Own, .. }
                | Grounds::Owner { evidence: Evidence::Hearsay, is_trusted: true, .. }
        );
        Self {
            expected,
            grounds,
            is_sure,
            sent: None,
            is_echoed: false,
            heard: None,
            may_send: false,
        }
    }

    pub fn after_handshake(Tokens { own, peers }: Tokens) -> Self {
        Self::new(peers, Grounds::Handshake(own))
    }

    /// Nothing will be sent by such a lane, but the peer's record may still be on its way.
    pub fn of_closed_lane(expected: Token, is_proven: bool) -> Self {
        Self { is_sure: is_proven, ..Self::new(expected, Grounds::Handshake(Token::default())) }
    }

    /// Whether the lane may bring us bytes.
    #[inline]
    pub fn may_receive(&self) -> bool {
        self.is_sure || self.heard.is_some()
    }

    pub fn awaits_echo(&self) -> bool {
        self.sent.is_some() && !self.is_echoed
    }

    /// A new nonce, and its record.
    pub fn draw<O: Os>(token: &Token) -> Option<(u64, [u8; HEADER])> {
        let mut random = [0; 8];
        O::random(&mut random).ok()?;
        let nonce = u64::from_ne_bytes(random) >> (u64::BITS - NONCE_BITS);
        Some((nonce, resume::nonce_record(token, nonce)))
    }

    /// Returns false if it is wrong. The peer must then get no second guess.
    #[must_use]
    pub fn check_echo(&mut self, nonce: u64) -> bool {
        let is_right = self.sent == Some(nonce);
        self.is_echoed |= is_right;
        self.is_sure |= is_right;
        is_right
    }
}
