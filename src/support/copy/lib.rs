//! libc's `memcpy`, for payload on its way to or from a ring.
//!
//! On AMD's Zen 3, `rep movsb` is twenty times slower if the target lies just past the source within
//! a page. A 16-byte header, ours or malloc's, puts it exactly there.
#![allow(unsafe_code)]

const PAGE: usize = 4096;
const SLOW_DISTANCES: std::ops::Range<usize> = 1..32;
/// Up to this length, glibc copies with vector instructions.
const SHORT: usize = 2048;

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match is_slow(from.addr(), to.addr(), len) {
            true => copy_in_pieces(from, to, len),
            false => from.copy_to_nonoverlapping(to, len),
        }
    }
}

/// Copies `from` to the front of `to`, which must be long enough.
#[inline(always)]
pub fn copy_slice(from: &[u8], to: &mut [u8]) {
    // SAFETY: both slices have that length, and a unique borrow overlaps no other.
    unsafe { copy(from.as_ptr(), to[..from.len()].as_mut_ptr(), from.len()) }
}

#[inline(always)]
fn is_slow(from: usize, to: usize, len: usize) -> bool {
    len > SHORT && SLOW_DISTANCES.contains(&(to.wrapping_sub(from) % PAGE))
}

#[cold]
#[inline(never)]
unsafe fn copy_in_pieces(from: *const u8, to: *mut u8, len: usize) {
    for done in (0..len).step_by(SHORT) {
        // SAFETY: the piece lies within the `len` bytes that the caller of `copy` vouched for.
        unsafe { from.add(done).copy_to_nonoverlapping(to.add(done), SHORT.min(len - done)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_copy_to_just_past_its_source_is_split() {
        let split = |from, to| is_slow(from, to, 64 << 10);
        assert!(split(0x7000, 0x2010) && split(0x2ff8, 0x7008));
        assert!(!split(0x7000, 0x2000) && !split(0x7010, 0x2000) && !split(0x7000, 0x2020));
        assert!(!is_slow(0x7000, 0x2010, SHORT));
    }

    #[test]
    fn a_copy_is_exact_at_every_distance() {
        let from: Vec<u8> = (0..3 * SHORT + 1).map(|at| (at % 251 + 1) as u8).collect();
        for len in [0, SHORT, SHORT + 1, 3 * SHORT, from.len()] {
            let mut to = vec![0; PAGE + len];
            for start in 0..PAGE {
                copy_slice(&from[..len], &mut to[start..]);
                assert_eq!(to, [&[0; PAGE][..start], &from[..len], &[0; PAGE][start..]].concat());
                to.fill(0);
            }
        }
    }
}
