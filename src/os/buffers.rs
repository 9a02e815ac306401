//! The program's buffers, and how far a call has got through them.

use std::marker::PhantomData;
use std::slice;

use libc::iovec;

use crate::{Errno, Result};

/// The kernel moves no more than this in one call.
const MOST: usize = 0x7fff_f000;

pub struct Buffers<'a> {
    all: &'a [iovec],
    /// Those that are not done.
    parts: &'a [iovec],
    /// Bytes already done in `parts[0]`.
    offset: usize,
    done: usize,
    left: usize,
    borrowed: PhantomData<&'a mut [u8]>,
}

impl<'a> Buffers<'a> {
    #[inline]
    pub fn one(buffer: *const std::ffi::c_void, len: usize) -> [iovec; 1] {
        [iovec { iov_base: buffer.cast_mut(), iov_len: len }]
    }

    /// `None` if there are no parts, or the kernel would refuse them.
    ///
    /// # Safety
    /// `parts` must be null or point to `count` entries that last for `'a`.
    #[inline]
    pub unsafe fn vector(parts: *const iovec, count: usize) -> Option<&'a [iovec]> {
        let valid = !parts.is_null() && (1..=libc::UIO_MAXIOV as usize).contains(&count);
        // SAFETY: the caller's promise.
        valid.then(|| unsafe { slice::from_raw_parts(parts, count) })
    }

    /// Fails where the kernel would.
    ///
    /// # Safety
    /// Each part must be readable, and writable if it is to be filled, for `'a`.
    #[inline]
    pub unsafe fn new(parts: &'a [iovec]) -> Result<Self> {
        let mut left = 0_usize;
        for part in parts {
            if part.iov_base.is_null() && part.iov_len > 0 {
                return Err(Errno::FAULT);
            }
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

    /// The next `limit` bytes, in pieces.
    #[inline]
    pub fn pieces(&self, limit: usize) -> impl Iterator<Item = &[u8]> {
        // SAFETY: each piece lies within a part, which `new` was promised is readable.
        self.ahead(limit)
            .map(|part| unsafe { slice::from_raw_parts(part.iov_base.cast(), part.iov_len) })
    }

    /// Passes the next `len` bytes to `visit`, with their offsets from here.
    #[inline(always)]
    pub fn visit(&self, len: usize, mut visit: impl FnMut(usize, &[u8])) {
        // SAFETY: the piece lies within a part, which `new` was promised is readable.
        self.each(len, |offset, at, len| visit(offset, unsafe { slice::from_raw_parts(at, len) }));
    }

    /// As [`Self::visit`], for writing, and advances.
    #[inline(always)]
    pub fn fill(&mut self, len: usize, mut fill: impl FnMut(usize, &mut [u8])) {
        self.each(len, |offset, at, len| {
            // SAFETY: the piece lies within a part, which `new` was promised is writable.
            fill(offset, unsafe { slice::from_raw_parts_mut(at, len) })
        });
        self.advance(len);
    }

    #[inline(always)]
    fn each(&self, len: usize, mut visit: impl FnMut(usize, *mut u8, usize)) {
        match self.parts.first() {
            Some(part) if len > 0 && len <= part.iov_len - self.offset => {
                visit(0, part.iov_base.wrapping_byte_add(self.offset).cast(), len);
            }
            _ => self.each_of_many(len, visit),
        }
    }

    #[inline(always)]
    fn each_of_many(&self, len: usize, mut visit: impl FnMut(usize, *mut u8, usize)) {
        let mut offset = 0;
        for part in self.ahead(len) {
            visit(offset, part.iov_base.cast(), part.iov_len);
            offset += part.iov_len;
        }
    }

    /// Gives a system call a message of up to `limit` of the next bytes, and its length. The
    /// message borrows the program's own array, so that it costs no stack.
    pub(crate) fn with_message<T>(
        &self,
        limit: usize,
        call: impl FnOnce(&mut libc::msghdr, usize) -> T,
    ) -> T {
        let limit = limit.min(self.left);
        let (mut count, mut len) = (0, 0);
        for part in self.parts.iter().take_while(|_| self.offset == 0) {
            if len + part.iov_len > limit {
                break;
            }
            (count, len) = (count + 1, len + part.iov_len);
        }
        let nowhere = iovec { iov_base: std::ptr::null_mut(), iov_len: limit };
        let piece = [self.ahead(limit).next().unwrap_or(nowhere)];
        let (parts, len) =
            if len > 0 { (&self.parts[..count], len) } else { (&piece[..], piece[0].iov_len) };
        // SAFETY: all zeroes is a valid, empty message.
        let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
        (message.msg_iov, message.msg_iovlen) = (parts.as_ptr().cast_mut(), parts.len());
        call(&mut message, len)
    }

    #[inline]
    fn ahead(&self, limit: usize) -> impl Iterator<Item = iovec> {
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
