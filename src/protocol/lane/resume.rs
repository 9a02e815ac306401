//! The record that carries a stream on over TCP after its link broke.
//!
//! `token (16) | position (8) | length (4)`, big-endian, then `length` bytes that the sender could
//! not confirm. The receiver drops the header and whatever it already has; the rest is plain TCP.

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// The program's own bytes.
    Plain,
    /// The start of a header, or by rare chance a short plain message.
    Partial,
    /// A record. This many TCP bytes are not part of the stream.
    Record { discard: u64 },
}

/// Examines the first TCP bytes after a broken segment of which `received` bytes arrived.
pub fn examine(bytes: &[u8], token: &Token, received: u64) -> Result<Found, Corrupt> {
    if !bytes.iter().zip(token).all(|(byte, expected)| byte == expected) {
        return Ok(Found::Plain);
    }
    let fields = bytes.get(token.len()..).and_then(|rest| {
        let (position, rest) = rest.split_first_chunk()?;
        Some((u64::from_be_bytes(*position), u32::from_be_bytes(*rest.first_chunk()?)))
    });
    let Some((position, length)) = fields else { return Ok(Found::Partial) };
    match received.checked_sub(position) {
        Some(repeated) if repeated <= u64::from(length) => {
            Ok(Found::Record { discard: HEADER as u64 + repeated })
        }
        _ => Err(Corrupt),
    }
}
