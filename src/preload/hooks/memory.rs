//! Reaches the program's arguments. One that cannot be reached is left for the kernel to refuse.
//!
//! Faults are caught from the program's first socket or epoll set on. Before that, a hook must look
//! at no more than libc's own function would.

use rsrust_os::linux::signals::Admission;
use rsrust_os::{PAGE, Source, Target, can_read, can_write};

/// Whether the value can be read.
#[inline]
pub fn is_plausible<T>(address: *const T) -> bool {
    is_readable(address, 1)
}

#[inline]
pub fn is_readable<T>(first: *const T, count: usize) -> bool {
    every_page(first as usize, count.saturating_mul(size_of::<T>()), can_read)
}

#[inline]
pub fn is_writable<T>(first: *mut T, count: usize) -> bool {
    every_page(first as usize, count.saturating_mul(size_of::<T>()), can_write)
}

#[inline(always)]
fn every_page(first: usize, len: usize, test: impl Fn(usize) -> bool) -> bool {
    if first >= PAGE && (1..=PAGE - first % PAGE).contains(&len) && Admission::holds() {
        return test(first);
    }
    page_by_page(first, len, test)
}

#[inline(never)]
fn page_by_page(first: usize, len: usize, test: impl Fn(usize) -> bool) -> bool {
    // Null and error values point to the first page and to the kernel's half.
    if (first as isize) < PAGE as isize {
        return false;
    }
    let _admission = Admission::begin();
    let mut offset = 0;
    while offset < len && Admission::holds() {
        let at = first.wrapping_add(offset);
        if !test(at) {
            return false;
        }
        offset += PAGE - at % PAGE;
    }
    true
}

/// # Safety
/// Any bytes at `address` must be a valid `T`.
#[inline]
pub unsafe fn read<T>(address: *const T) -> Option<T> {
    // SAFETY: the caller's promise, and it can be read.
    is_plausible(address).then(|| unsafe { address.read_unaligned() })
}

/// Returns false if it could not be written.
///
/// # Safety
/// The program must have given `address` for this.
#[inline]
pub unsafe fn write<T: Copy>(address: *mut T, value: T) -> bool {
    let (_admission, len) = (Admission::begin(), size_of::<T>());
    // SAFETY: the caller's promise, and `value` has that length.
    unsafe { Source::new((&raw const value).cast(), len).copy_to(Target::new(address.cast(), len)) }
}

/// # Safety
/// As [`read`], and the value must last for `'a`.
#[inline]
pub unsafe fn reference<'a, T>(address: *const T) -> Option<&'a T> {
    // SAFETY: the caller's promise.
    is_plausible(address).then(|| unsafe { &*address })
}

/// # Safety
/// As [`read`], for each of `count` values.
pub unsafe fn each<T>(first: *const T, count: usize) -> impl Iterator<Item = T> {
    // SAFETY: the caller's promise.
    (0..count).map_while(move |index| unsafe { read(first.wrapping_add(index)) })
}
