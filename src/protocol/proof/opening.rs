//! The first bytes of a TCP connection, which only its two holders have seen.

/// With this much in both directions, any nonce or secret of a handshake has gone by.
const EACH_WAY: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Sent,
    Received,
}

/// Bytes sent, then bytes received.
pub(crate) type Extent = [usize; 2];

#[derive(Clone, Default)]
pub struct Opening {
    bytes: [Vec<u8>; 2],
    demand: Option<Extent>,
}

impl Opening {
    /// The most that is kept of each direction. So much of one is enough by itself.
    pub const LIMIT: usize = 1024;

    /// How many bytes are of use, from this TCP offset on. None are, after a gap.
    #[inline]
    pub fn wanted(&self, direction: Direction, offset: u64) -> usize {
        let known = self.bytes[direction as usize].len();
        if known < Self::LIMIT && offset <= known as u64 {
            Self::LIMIT - offset as usize
        } else {
            0
        }
    }

    /// Notes bytes at a TCP offset. They may overlap earlier ones, as after a peek.
    pub fn record(&mut self, direction: Direction, offset: u64, bytes: &[u8]) {
        let wanted = bytes.len().min(self.wanted(direction, offset));
        let known = &mut self.bytes[direction as usize];
        let overlap = known.len().saturating_sub(offset as usize);
        known.extend_from_slice(bytes.get(overlap..wanted).unwrap_or_default());
    }

    /// Whether some of the first bytes went by unrecorded, given how many were sent and received.
    pub fn has_gap(&self, offsets: [u64; 2]) -> bool {
        let mut directions = self.bytes.iter().zip(offsets);
        directions.any(|(known, offset)| (known.len() as u64) < offset.min(Self::LIMIT as u64))
    }

    /// Whether a peer that knows this much may be given the stream.
    pub fn is_sufficient(&self) -> bool {
        let lengths = self.bytes.each_ref().map(Vec::len);
        lengths.contains(&Self::LIMIT) || lengths.iter().all(|length| *length >= EACH_WAY)
    }

    /// A copy for a handshake. The first sufficient one fixes what we demand of every later lane,
    /// since bytes that follow may go round TCP, unrecorded.
    pub fn for_handshake(&mut self) -> Self {
        if self.is_sufficient() {
            self.demand.get_or_insert(self.bytes.each_ref().map(Vec::len));
        }
        self.clone()
    }

    pub(crate) fn demand(&self) -> Option<Extent> {
        self.demand
    }

    /// `None` until we have seen that much.
    pub(crate) fn prefixes(&self, [sent, received]: Extent) -> Option<[&[u8]; 2]> {
        Some([self.bytes[0].get(..sent)?, self.bytes[1].get(..received)?])
    }
}
