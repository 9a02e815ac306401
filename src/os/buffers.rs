//! The program's buffers, and how far a call has got through them.
//!
//! They may be bad. A copy that faults before it gets anywhere leaves them with no room, so the call
//! ends as if they were full. [`Buffers::outcome`] then tells that from a call that had nothing to do.

use std::marker::PhantomData;

use libc::iovec;
use rsrust_copy::{Source, Target};

use crate::{Errno, Result};

/// The kernel moves no more than this in one call.
const MOST: usize = 0x7fff_f000;
/// The kernel copies in steps of about this size, and a fault undoes the whole of its step.
const STEP: usize = 32 << 10;

pub struct Buffers<'a> {
    all: &'a [iovec],
    /// Those that are not done.
    parts: &'a [iovec],
    /// Bytes already done in `parts[0]`.
    offset: usize,
    done: usize,
    left: usize,
    has_faulted: bool,
    borrowed: PhantomData<&'a mut [u8]>,
}

impl<'a> Buffers<'a> {
    #[inline]
    pub fn one(buffer: *const std::ffi::c_void, len: usize) -> [iovec; 1] {
        [iovec { iov_base: buffer.cast_mut(), iov_len: len }]
    }

    /// Fails where the kernel would.
    ///
    /// # Safety
    /// Each part must be the caller's to read, and to write if it is to be filled, for `'a`.
    #[inline]
    pub unsafe fn new(parts: &'a [iovec]) -> Result<Self> {
        let mut left = 0_usize;
        for part in parts {
            left = left
                .checked_add(part.iov_len)
                .filter(|sum| *sum <= isize::MAX as usize)
                .ok_or(Errno::INVAL)?;
        }
        Ok(Self {
            all: parts,
            parts,
            offset: 0,
            done: 0,
            left: left.min(MOST),
            has_faulted: false,
            borrowed: PhantomData,
        })
    }

    /// A length with no memory behind it, for bytes that are only counted.
    pub fn counting(len: usize) -> Self {
        Self {
            all: &[],
            parts: &[],
            offset: 0,
            done: 0,
            left: len.min(MOST),
            has_faulted: false,
            borrowed: PhantomData,
        }
    }

    /// Runs `work` on a buffer of our own.
    pub fn over<T>(bytes: &mut [u8], work: impl FnOnce(&mut Buffers<'_>) -> T) -> T {
        let parts = [iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() }];
        work(&mut Buffers {
            all: &parts,
            parts: &parts,
            offset: 0,
            done: 0,
            left: bytes.len(),
            has_faulted: false,
            borrowed: PhantomData,
        })
    }

    pub fn done(&self) -> usize {
        self.done
    }

    pub fn left(&self) -> usize {
        self.left
    }

    pub fn has_memory(&self) -> bool {
        !self.parts.is_empty()
    }

    #[inline]
    pub fn has_faulted(&self) -> bool {
        self.has_faulted
    }

    /// The next bytes cannot be reached.
    #[inline]
    pub fn note_fault(&mut self) {
        (self.left, self.has_faulted) = (0, true);
    }

    /// What the program is told of a call that ended with this count.
    #[inline]
    pub fn outcome(&self, count: usize) -> Result<usize> {
        if count == 0 && self.has_faulted { Err(Errno::FAULT) } else { Ok(count) }
    }

    #[inline]
    pub fn advance(&mut self, bytes: usize) {
        (self.done, self.left) = (self.done + bytes, self.left - bytes);
        self.offset += bytes;
        while let [first, rest @ ..] = self.parts
            && !rest.is_empty()
            && self.offset >= first.iov_len
        {
            (self.parts, self.offset) = (rest, self.offset - first.iov_len);
        }
    }

    /// Takes back the last `bytes` of progress.
    #[cold]
    pub fn rewind(&mut self, bytes: usize) {
        let done = self.done - bytes;
        (self.parts, self.offset, self.left, self.done) = (self.all, 0, self.left + self.done, 0);
        self.advance(done);
    }

    /// The same memory, with progress of its own.
    pub fn duplicate(&mut self) -> Buffers<'_> {
        Buffers { borrowed: PhantomData, ..*self }
    }

    /// Passes the next `len` bytes to `copy`, with their offsets from here. Returns how many of them
    /// count, which is fewer if a copy faults.
    #[inline(always)]
    pub fn visit(&mut self, len: usize, mut copy: impl FnMut(usize, Source<'_>) -> bool) -> usize {
        self.each(
            len,
            #[inline(always)]
            move |offset, at, len| {
                // SAFETY: the piece lies within a part, which `new` was promised is ours to read.
                copy(offset, unsafe { Source::new(at, len) })
            },
        )
    }

    /// As [`Self::visit`], for writing, and advances.
    #[inline(always)]
    pub fn fill(&mut self, len: usize, mut copy: impl FnMut(usize, Target<'_>) -> bool) -> usize {
        let filled = self.each(
            len,
            #[inline(always)]
            move |offset, at, len| {
                // SAFETY: the piece lies within a part, which `new` was promised is ours to write.
                copy(offset, unsafe { Target::new(at, len) })
            },
        );
        self.advance(filled);
        filled
    }

    /// Copies the next bytes to `room`, and advances. Returns how many.
    #[inline(always)]
    pub fn take(&mut self, room: &mut [u8]) -> usize {
        let len = room.len().min(self.left);
        let taken = self.visit(len, |offset, piece| piece.copy_to(&mut room[offset..]));
        self.advance(taken);
        taken
    }

    /// A copy of the next `limit` bytes, or of as many as can be read.
    pub fn to_vec(&self, limit: usize) -> Vec<u8> {
        let mut bytes = vec![0; limit.min(self.left)];
        let len = Buffers { borrowed: PhantomData, ..*self }.take(&mut bytes);
        bytes.truncate(len);
        bytes
    }

    #[inline(always)]
    fn each(&mut self, len: usize, mut copy: impl FnMut(usize, *mut u8, usize) -> bool) -> usize {
        match self.parts.first() {
            Some(part) if (1..=STEP).contains(&len) && len <= part.iov_len - self.offset => {
                if copy(0, part.iov_base.wrapping_byte_add(self.offset).cast(), len) {
                    return len;
                }
                self.note_fault();
                0
            }
            _ => self.each_of_many(len, copy),
        }
    }

    #[inline(always)]
    fn each_of_many(
        &mut self,
        len: usize,
        mut copy: impl FnMut(usize, *mut u8, usize) -> bool,
    ) -> usize {
        let mut offset = 0;
        for part in self.ahead(len) {
            let (mut at, end) = (part.iov_base.cast::<u8>(), offset + part.iov_len);
            while offset < end {
                let piece = STEP.min(end - offset);
                if !copy(offset, at, piece) {
                    if offset < STEP {
                        self.note_fault();
                    }
                    return offset - offset % STEP;
                }
                (at, offset) = (at.wrapping_add(piece), offset + piece);
            }
        }
        len
    }

    /// Gives a system call a message of up to `limit` of the next bytes, and its length. The
    /// message borrows the program's own array, so that it costs little stack.
    pub(crate) fn with_message<T>(
        &self,
        limit: usize,
        call: impl FnOnce(&mut libc::msghdr, usize) -> T,
    ) -> T {
        const FEW: usize = 4;
        let limit = limit.min(self.left);
        let (mut count, mut len) = (0, 0);
        for part in self.parts.iter().take_while(|_| self.offset == 0) {
            if len + part.iov_len > limit {
                break;
            }
            (count, len) = (count + 1, len + part.iov_len);
        }
        // Parts that must be cut go together, as a fault in one undoes those before it.
        let mut cut = [iovec { iov_base: std::ptr::null_mut(), iov_len: limit }; FEW];
        let parts = if count < FEW && len < limit || len == 0 {
            let pieces = cut.iter_mut().zip(self.ahead(limit)).map(|(slot, piece)| *slot = piece);
            count = pieces.count().max(1);
            len = cut[..count].iter().map(|piece| piece.iov_len).sum();
            &cut[..count]
        } else {
            &self.parts[..count]
        };
        // SAFETY: all zeroes is a valid, empty message.
        let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
        (message.msg_iov, message.msg_iovlen) = (parts.as_ptr().cast_mut(), parts.len());
        call(&mut message, len)
    }

    #[inline]
    fn ahead(&self, limit: usize) -> impl Iterator<Item = iovec> + use<'a> {
        let (mut skip, mut wanted) = (self.offset, limit.min(self.left));
        let cut = move |part: &iovec| {
            let piece = iovec {
                iov_base: part.iov_base.wrapping_byte_add(skip),
                iov_len: (part.iov_len - skip).min(wanted),
            };
            let more = wanted > 0;
            (skip, wanted) = (0, wanted - piece.iov_len);
            more.then_some(piece)
        };
        self.parts.iter().map_while(cut).filter(|piece| piece.iov_len > 0)
    }
}
