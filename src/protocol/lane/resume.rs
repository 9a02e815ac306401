//! The only bytes on TCP that are not the program's: `token (16) | value (8) | length (4)`, big-endian.
//!
//! A *resume record* carries a stream on after its link broke. Its value is a lane position, and
//! `length` bytes follow that the sender could not confirm. The receiver drops the header and
//! whatever it already has. In a *nonce record* the value is the nonce, and the length is 0.

use crate::Corrupt;

pub const HEADER: usize = 28;

/// A secret agreed on the lane, which a program's own bytes will not match.
pub type Token = [u8; 16];

/// The header for `length` bytes that begin at lane position `position`.
pub fn header(token: &Token, position: u64, length: u32) -> [u8; HEADER] {
    let mut bytes = [0; HEADER];
    bytes[..16].copy_from_slice(token);
    bytes[16..24].copy_from_slice(&position.to_be_bytes());
    bytes[24..].copy_from_slice(&length.to_be_bytes());
    bytes
}

pub const NONCE_BITS: u32 = 52;

pub fn nonce_record(token: &Token, nonce: u64) -> [u8; HEADER] {
    header(token, nonce, 0)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expected {
    /// After a broken segment, when this much of the lane's payload had arrived.
    Resume {
        received: u64,
    },
    Nonce,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// The program's own bytes.
    Plain,
    /// The start of a header, or by rare chance a short plain message.
    Partial,
    /// A resume record. This many TCP bytes are not part of the stream.
    Record {
        discard: u64,
    },
    Nonce(u64),
}

/// Examines the TCP bytes at the one offset where a record can begin.
pub fn examine(bytes: &[u8], token: &Token, expected: Expected) -> Result<Found, Corrupt> {
    if !bytes.iter().zip(token).all(|(byte, expected)| byte == expected) {
        return Ok(Found::Plain);
    }
    let fields = bytes.get(token.len()..).and_then(|rest| {
        let (position, rest) = rest.split_first_chunk()?;
        Some((u64::from_be_bytes(*position), u32::from_be_bytes(*rest.first_chunk()?)))
    });
    let Some((position, length)) = fields else { return Ok(Found::Partial) };
    let Expected::Resume { received } = expected else { return Ok(Found::Nonce(position)) };
    match received.checked_sub(position) {
        Some(repeated) if repeated <= u64::from(length) => {
            Ok(Found::Record { discard: HEADER as u64 + repeated })
        }
        _ => Err(Corrupt),
    }
}
