//! What a link carries: `kind (1) | length (3) | lane (4) | body`, big-endian.

use crate::Corrupt;
use crate::switch::Mark;

pub const HEADER: usize = 8;
/// Of any body but a payload.
pub const LONGEST_BODY: usize = 128;

/// The client numbers the lanes, and never uses a number again.
pub type LaneId = u32;

/// The client's TCP port and the server's. With the link's addresses they say which connection is meant.
pub type Ports = [u16; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: u8,
    pub len: usize,
    pub lane: LaneId,
}

impl Header {
    pub const PAYLOAD: u8 = 0;

    #[inline]
    pub fn encode(self) -> [u8; HEADER] {
        (u64::from(self.kind) << 56 | (self.len as u64) << 32 | u64::from(self.lane)).to_be_bytes()
    }

    #[inline]
    pub fn decode(bytes: [u8; HEADER]) -> Self {
        let word = u64::from_be_bytes(bytes);
        let len = (word >> 32) as usize & 0xff_ffff;
        Self { kind: bytes[0], len, lane: word as LaneId }
    }
}

/// Any frame but a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control<'a> {
    Mark(Mark),
    /// The reader has taken this much payload. It is also sent to show that the reader is moving.
    Credit(u64),
    /// The lane's last frame. It is answered in kind.
    Close,
    /// The client has such a connection, and wants a lane for it.
    Offer(Ports),
    Handshake(&'a [u8]),
    /// The client has offered all the connections that were waiting for this link.
    Listed,
}

impl<'a> Control<'a> {
    /// With its header.
    pub fn encode(self, lane: LaneId) -> Vec<u8> {
        let frame =
            |kind, body: &[u8]| [&Header { kind, len: body.len(), lane }.encode(), body].concat();
        match self {
            Self::Mark(mark) => frame(1, &mark.encode()),
            Self::Credit(consumed) => frame(2, &consumed.to_be_bytes()),
            Self::Close => frame(3, &[]),
            Self::Offer(ports) => frame(4, ports.map(u16::to_be_bytes).as_flattened()),
            Self::Handshake(bytes) => frame(5, bytes),
            Self::Listed => frame(6, &[]),
        }
    }

    pub fn decode(kind: u8, body: &'a [u8]) -> Result<Self, Corrupt> {
        Ok(match (kind, body) {
            (1, _) => Self::Mark(Mark::decode(body.try_into().or(Err(Corrupt))?)?),
            (2, _) => Self::Credit(u64::from_be_bytes(body.try_into().or(Err(Corrupt))?)),
            (3, []) => Self::Close,
            (4, &[a, b, c, d]) => Self::Offer([[a, b], [c, d]].map(u16::from_be_bytes)),
            (5, _) => Self::Handshake(body),
            (6, []) => Self::Listed,
            _ => return Err(Corrupt),
        })
    }
}
