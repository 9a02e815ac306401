//! The reliable byte stream beneath a link. Positions count its bytes from the start.

pub trait Wire {
    /// The smaller of our send ring and the peer's receive ring.
    fn window(&self) -> usize;
    fn send_room(&self) -> usize;
    /// The free space that begins `skip` past [`Self::sent`]: `len` bytes, or as many as are in one piece.
    fn vacancy(&mut self, skip: usize, len: usize) -> &mut [u8];
    /// Adds this much of the free space to what is sent. It may stay here until [`Self::post`].
    fn commit(&mut self, len: usize);
    fn post(&mut self);
    fn sent(&self) -> u64;
    /// Bytes known to have reached the peer's memory.
    fn confirmed(&self) -> u64;
    /// The bytes from [`Self::confirmed`] to [`Self::sent`].
    fn unconfirmed(&self) -> [&[u8]; 2];

    fn received(&self) -> u64;
    fn consumed(&self) -> u64;
    /// Copies unread bytes, after the first `skip`, and returns how many.
    fn peek(&self, skip: usize, into: &mut [u8]) -> usize;
    fn consume(&mut self, bytes: usize);
}
