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
        ring.write_from_file(span, self.fd, self.at)
    }

    fn advance(&mut self, bytes: usize) {
        self.at += bytes as u64;
    }
}
