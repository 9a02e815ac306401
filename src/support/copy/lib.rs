//! Copies payload between a ring and the program's memory, which may turn out not to be there.
//!
//! Each access runs in a function that leaves the stack alone, while a register holds a mark made
//! from the stack pointer. A handler of SIGSEGV and SIGBUS that calls [`recover`] finds the mark, and
//! makes the access fail. It needs no memory to tell, so it is safe on any thread.
#![allow(unsafe_code)]

#[macro_use]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
mod pieces;

use std::ffi::c_void;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

pub use arch::recover;
pub use pieces::{Source, Target};

/// Added to the stack pointer. The sum has its top bit set, and is no address or likely number.
const MARK: u64 = 0xc6a4_a793_5bd1_e995;
/// No system has smaller pages.
pub const PAGE: usize = 4096;
/// On AMD's Zen 3, `rep movsb` is twenty times slower if the target lies just past the source within
/// a page. A 16-byte header, ours or malloc's, puts it exactly there.
const SLOW_DISTANCES: std::ops::Range<usize> = 1..32;
/// Up to this length, glibc copies with vector instructions.
const SHORT: usize = 2048;

static MEMMOVE: AtomicPtr<c_void> = AtomicPtr::new(libc::memmove as _);

/// A sanitizer or the program may replace `memmove` with a function that uses the stack.
///
/// # Safety
/// `function` must be glibc's own.
pub unsafe fn use_memmove(function: *mut c_void) {
    MEMMOVE.store(function, Relaxed);
}

/// Returns false after a fault, when any part of the bytes may have been copied.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`], but the memory may be such that using it faults.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        match is_slow(from.addr(), to.addr(), len) {
            true => copy_in_pieces(from, to, len),
            false => arch::attempt(MEMMOVE.load(Relaxed), to, from, len),
        }
    }
}

#[inline(always)]
fn is_slow(from: usize, to: usize, len: usize) -> bool {
    len > SHORT && SLOW_DISTANCES.contains(&(to.wrapping_sub(from) % PAGE))
}

#[cold]
#[inline(never)]
unsafe fn copy_in_pieces(from: *const u8, to: *mut u8, len: usize) -> bool {
    (0..len).step_by(SHORT).all(|done| {
        let (from, to) = (from.wrapping_add(done), to.wrapping_add(done));
        // SAFETY: the piece lies within the `len` bytes that the caller of `copy` vouched for.
        unsafe { arch::attempt(MEMMOVE.load(Relaxed), to, from, SHORT.min(len - done)) }
    })
}

/// Whether the byte at `address` can be read.
#[inline(always)]
pub fn can_read(address: usize) -> bool {
    touch!(arch::load, address)
}

/// Whether it can be written. Its value stays as it is, even if another thread is changing it.
#[inline(always)]
pub fn can_write(address: usize) -> bool {
    touch!(arch::rewrite, address)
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
                assert!(Source::from(&from[..len]).copy_to(&mut to[start..]));
                assert_eq!(to, [&[0; PAGE][..start], &from[..len], &[0; PAGE][start..]].concat());
                to.fill(0);
            }
        }
    }
}
