//! An in-memory double of a link's wire, whose bytes arrive and are confirmed when a test says so.

use rsrust_lane::link::Wire;

#[derive(Default)]
pub struct Double {
    pub ring: usize,
    /// All that was ever written, and behind it the vacancy.
    pub outgoing: Vec<u8>,
    pub sent: u64,
    pub confirmed: u64,
    /// What the peer is known to have consumed.
    pub released: u64,
    pub incoming: Vec<u8>,
    pub consumed: u64,
}

impl Double {
    pub fn new(ring: usize) -> Self {
        Self { ring, ..Self::default() }
    }
}

impl Wire for Double {
    fn window(&self) -> usize {
        self.ring
    }

    fn send_room(&self) -> usize {
        self.ring - (self.sent - self.confirmed.min(self.released)) as usize
    }

    fn vacancy(&mut self, skip: usize, len: usize) -> &mut [u8] {
        assert!(skip + len <= self.send_room(), "a frame overruns the ring");
        let start = self.sent as usize + skip;
        let end = (start + len).min((start + 1).next_multiple_of(self.ring));
        self.outgoing.resize(self.outgoing.len().max(end), 0);
        &mut self.outgoing[start..end]
    }

    fn commit(&mut self, len: usize) {
        self.sent += len as u64;
    }

    fn post(&mut self) {}

    fn sent(&self) -> u64 {
        self.sent
    }

    fn confirmed(&self) -> u64 {
        self.confirmed
    }

    fn unconfirmed(&self) -> [&[u8]; 2] {
        let (start, end) = (self.confirmed as usize, self.sent as usize);
        let wrap = end.min(start.next_multiple_of(self.ring));
        [&self.outgoing[start..wrap], &self.outgoing[wrap..end]]
    }

    fn received(&self) -> u64 {
        self.incoming.len() as u64
    }

    fn consumed(&self) -> u64 {
        self.consumed
    }

    fn peek(&self, skip: usize, into: &mut [u8]) -> usize {
        into.copy_from_slice(&self.incoming[self.consumed as usize + skip..][..into.len()]);
        into.len()
    }

    fn consume(&mut self, bytes: usize) {
        self.consumed += bytes as u64;
        assert!(self.consumed <= self.received(), "more is consumed than has come");
    }
}
