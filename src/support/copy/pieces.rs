//! Like slices, but the memory may be missing or protected. Each copy returns whether it was whole.

use std::marker::PhantomData;

use crate::copy;

#[derive(Clone, Copy)]
pub struct Source<'a> {
    at: *const u8,
    len: usize,
    borrowed: PhantomData<&'a [u8]>,
}

pub struct Target<'a> {
    at: *mut u8,
    len: usize,
    borrowed: PhantomData<&'a mut [u8]>,
}

#[allow(clippy::len_without_is_empty)]
impl Source<'_> {
    /// # Safety
    /// Whatever of the memory can be read must be the caller's to read, while this value lasts.
    #[inline(always)]
    pub unsafe fn new(at: *const u8, len: usize) -> Self {
        Self { at, len, borrowed: PhantomData }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Up to `len` bytes, after the first `skip`.
    #[inline(always)]
    pub fn part(self, skip: usize, len: usize) -> Self {
        let len = len.min(self.len.saturating_sub(skip));
        Self { at: self.at.wrapping_add(skip), len, borrowed: PhantomData }
    }

    /// Copies to the front of `target`, as much as fits.
    #[inline(always)]
    pub fn copy_to<'a>(self, target: impl Into<Target<'a>>) -> bool {
        let target = target.into();
        // SAFETY: the length is within both, and a target is unique, so it overlaps no source.
        unsafe { copy(self.at, target.at, self.len.min(target.len)) }
    }
}

#[allow(clippy::len_without_is_empty)]
impl Target<'_> {
    /// # Safety
    /// Whatever of the memory can be written must be the caller's alone, while this value lasts.
    #[inline(always)]
    pub unsafe fn new(at: *mut u8, len: usize) -> Self {
        Self { at, len, borrowed: PhantomData }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Up to `len` bytes, after the first `skip`.
    #[inline(always)]
    pub fn part(&mut self, skip: usize, len: usize) -> Target<'_> {
        let len = len.min(self.len.saturating_sub(skip));
        Target { at: self.at.wrapping_add(skip), len, borrowed: PhantomData }
    }
}

impl<'a> From<&'a [u8]> for Source<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8]) -> Self {
        Self { at: bytes.as_ptr(), len: bytes.len(), borrowed: PhantomData }
    }
}

impl<'a> From<&'a mut [u8]> for Target<'a> {
    #[inline(always)]
    fn from(bytes: &'a mut [u8]) -> Self {
        Self { at: bytes.as_mut_ptr(), len: bytes.len(), borrowed: PhantomData }
    }
}
