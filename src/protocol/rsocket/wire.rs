//! What travels between the peers. docs/rsocket.md has the layouts.

use std::fmt;

pub const VERSION: u8 = 1;
/// Entries in our target list. Stock rsocket has two, and honours any length that we announce.
pub const TARGET_SLOTS: usize = 8;
/// The largest value that an immediate message can carry.
pub const MAX_VALUE: u32 = (1 << OPCODE_SHIFT) - 1;

const OPCODE_SHIFT: u32 = 29;
const FLAG_BIG_ENDIAN: u8 = 0x01;
const FLAG_MTU: u8 = 0x80;

/// A rule of the protocol that the peer broke.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    Version(u8),
    Hello,
    Opcode,
    /// The message announces one length, and the write had another.
    Length,
    /// More bytes than were granted.
    RingOverrun,
    /// More messages than were credited.
    CreditOverrun,
    /// A credit limit that moves backwards or exceeds the peer's own queue.
    Credits,
    /// An empty or wrapping target, or more targets than our list holds.
    Target,
    AfterShutdown,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Version(version) => return write!(f, "unknown rsocket version {version}"),
            Self::Hello => "malformed connection data",
            Self::Opcode => "unknown message",
            Self::Length => "message and write differ in length",
            Self::RingOverrun => "data beyond the granted space",
            Self::CreditOverrun => "message without a credit",
            Self::Credits => "impossible credit limit",
            Self::Target => "bad target list entry",
            Self::AfterShutdown => "data after shutdown",
        })
    }
}

impl std::error::Error for Violation {}

/// Registered memory that the other side may write to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub address: u64,
    pub key: u32,
    pub length: u32,
}

impl Target {
    pub const SIZE: usize = 16;

    pub fn encode(self, big_endian: bool) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        bytes[..8].copy_from_slice(&self.address.to_be_bytes());
        bytes[8..12].copy_from_slice(&self.key.to_be_bytes());
        bytes[12..].copy_from_slice(&self.length.to_be_bytes());
        if big_endian { bytes } else { swap_fields(bytes) }
    }

    pub fn decode(bytes: [u8; Self::SIZE], big_endian: bool) -> Self {
        let all = u128::from_be_bytes(if big_endian { bytes } else { swap_fields(bytes) });
        Self { address: (all >> 64) as u64, key: (all >> 32) as u32, length: all as u32 }
    }

    /// Whether it holds at least one item of `item_size` bytes and ends within the address space.
    pub(crate) fn is_sound(self, item_size: usize) -> bool {
        let bytes = u64::from(self.length) * item_size as u64;
        bytes > 0 && self.address.checked_add(bytes).is_some()
    }
}

fn swap_fields(mut bytes: [u8; Target::SIZE]) -> [u8; Target::SIZE] {
    for field in [0..8, 8..12, 12..16] {
        bytes[field].reverse();
    }
    bytes
}

/// The private data of a connection request, and of its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    /// The byte order in which the sender wants entries written to its target list.
    pub big_endian: bool,
    pub credits: u16,
    /// The largest packet that the sender's path takes, as verbs numbers them; 0 if it does not say.
    pub mtu: u8,
    /// Its length counts entries, not bytes.
    pub target_list: Target,
    pub first_target: Target,
}

impl Hello {
    pub const SIZE: usize = 40;

    pub fn encode(&self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        bytes[0] = VERSION;
        bytes[1] = u8::from(self.big_endian) * FLAG_BIG_ENDIAN + FLAG_MTU;
        bytes[2..4].copy_from_slice(&self.credits.to_be_bytes());
        bytes[4] = self.mtu;
        bytes[8..24].copy_from_slice(&self.target_list.encode(true));
        bytes[24..].copy_from_slice(&self.first_target.encode(true));
        bytes
    }

    /// Reads the first [`Self::SIZE`] bytes; the connection manager pads what it carries.
    pub fn decode(bytes: &[u8]) -> Result<Self, Violation> {
        let bytes: &[u8; Self::SIZE] = bytes.first_chunk().ok_or(Violation::Hello)?;
        if bytes[0] != VERSION {
            return Err(Violation::Version(bytes[0]));
        }
        let target_at = |at: usize| Target::decode(std::array::from_fn(|i| bytes[at + i]), true);
        let hello = Self {
            big_endian: bytes[1] & FLAG_BIG_ENDIAN != 0,
            // To stock rsocket this byte is reserved.
            mtu: if bytes[1] & FLAG_MTU != 0 { bytes[4] } else { 0 },
            credits: u16::from_be_bytes([bytes[2], bytes[3]]),
            target_list: target_at(8),
            first_target: target_at(24),
        };
        let sound = hello.target_list.is_sound(Target::SIZE) && hello.first_target.is_sound(1);
        if sound && hello.credits > 0 { Ok(hello) } else { Err(Violation::Hello) }
    }
}

/// The immediate data of an RDMA write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    /// This many bytes were written to the ring.
    Data(u32),
    /// The sequence number at which to stop sending. The write may carry a target list entry.
    Credits(u16),
    /// Concerns `riowrite`, which we do not offer.
    IoMap,
    Disconnect,
    Keepalive,
    Shutdown,
}

impl Message {
    pub fn encode(self) -> u32 {
        let (opcode, value) = match self {
            Self::Data(length) => (0, length),
            Self::Credits(limit) => (4, limit.into()),
            Self::IoMap => (6, 0),
            Self::Disconnect => (7, 0),
            Self::Keepalive => (7, 1),
            Self::Shutdown => (7, 2),
        };
        (opcode << OPCODE_SHIFT) | (value & MAX_VALUE)
    }

    pub fn decode(immediate: u32) -> Result<Self, Violation> {
        Ok(match (immediate >> OPCODE_SHIFT, immediate & MAX_VALUE) {
            (0, length) => Self::Data(length),
            // Stock rsocket lets the sum carry into bit 16.
            (4, limit) => Self::Credits(limit as u16),
            (6, _) => Self::IoMap,
            (7, 0) => Self::Disconnect,
            (7, 1) => Self::Keepalive,
            (7, 2) => Self::Shutdown,
            _ => return Err(Violation::Opcode),
        })
    }
}
