//! Where a record's bytes come from.

use std::os::fd::RawFd;

use rsrust_lane::ring::Span;
use rsrust_os::{Buffers, Os};

use super::segment::Ring;

pub trait Payload {
    /// The most for one record, unless it needs a wake byte.
    const PIECE: usize;

    /// Returns how much of the span it has filled.
    fn write<O: Os>(&mut self, ring: Ring<'_, O>, span: Span) -> usize;
    /// So many bytes have been sent.
    fn advance(&mut self, bytes: usize);
    /// These bytes have been written, but will not be sent.
    #[inline(always)]
    fn take_back<O: Os>(&mut self, _ring: Ring<'_, O>, _span: Span) {}
}

impl Payload for Buffers<'_> {
    /// So that the sender's copy and the reader's overlap.
    const PIECE: usize = 64 << 10;

    #[inline(always)]
    fn write<O: Os>(&mut self, ring: Ring<'_, O>, span: Span) -> usize {
        self.visit(
            span.len,
            #[inline(always)]
            move |at, bytes| ring.write(span.position + at as u64, bytes),
        )
    }

    #[inline(always)]
    fn advance(&mut self, bytes: usize) {
        Buffers::advance(self, bytes);
    }
}

/// What the page cache holds of a file, which the kernel copies straight into the ring.
pub struct CachedFile {
    pub fd: RawFd,
    pub at: u64,
}

impl Payload for CachedFile {
    /// The kernel's copy is slower than the reader's, which would spin between small records.
    const PIECE: usize = 1 << 20;

    fn write<O: Os>(&mut self, ring: Ring<'_, O>, span: Span) -> usize {
        ring.write_from_file(span, self.fd, Some(self.at))
    }

    fn advance(&mut self, bytes: usize) {
        self.at += bytes as u64;
    }
}

/// A pipe's next bytes, which the kernel copies straight into the ring.
pub struct Piped<'a> {
    pub fd: RawFd,
    /// Gets those that have left the pipe and must go another way. It must have room for them all.
    pub unsent: &'a mut Vec<u8>,
}

impl Payload for Piped<'_> {
    const PIECE: usize = 256 << 10;

    fn write<O: Os>(&mut self, ring: Ring<'_, O>, span: Span) -> usize {
        ring.write_from_file(span, self.fd, None)
    }

    fn advance(&mut self, _bytes: usize) {}

    fn take_back<O: Os>(&mut self, ring: Ring<'_, O>, span: Span) {
        self.unsent.resize(span.len, 0);
        ring.read(span.position, self.unsent.as_mut_slice().into());
    }
}
