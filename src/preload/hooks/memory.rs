//! Reads the program's arguments. An address that no mapping can have is left for the kernel to
//! refuse; any other must be what the call's contract says.

/// False for the first page and the kernel's half, where null and error values point.
#[inline]
pub fn is_plausible<T>(address: *const T) -> bool {
    address as isize >= 4096
}

/// # Safety
/// A plausible `address` must be readable.
#[inline]
pub unsafe fn read<T>(address: *const T) -> Option<T> {
    // SAFETY: the caller's promise.
    is_plausible(address).then(|| unsafe { address.read_unaligned() })
}

/// # Safety
/// A plausible `address` must be valid for `'a`.
#[inline]
pub unsafe fn reference<'a, T>(address: *const T) -> Option<&'a T> {
    // SAFETY: the caller's promise.
    is_plausible(address).then(|| unsafe { &*address })
}

/// # Safety
/// A plausible `first` must begin an array of `count` values.
pub unsafe fn each<T>(first: *const T, count: usize) -> impl Iterator<Item = T> {
    // SAFETY: the caller's promise.
    (0..count).map_while(move |index| unsafe { read(first.wrapping_add(index)) })
}
