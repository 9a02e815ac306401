//! System calls and registers, for code that may have no thread-local storage and so no errno.

use std::arch::asm;
use std::ffi::{CStr, c_char, c_long};

pub const PAGE: usize = 4096;
/// The size of the kernel's signal set.
pub const SET_SIZE: usize = 8;

/// A list of C strings that ends in a null pointer.
pub type Strings = *const *const c_char;

/// Returns what the kernel does: a negative errno on failure.
///
/// # Safety
/// The arguments must be what the kernel expects for `number`.
pub unsafe fn syscall<const N: usize>(number: c_long, arguments: [usize; N]) -> isize {
    let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result;
    // SAFETY: the x86-64 system call convention; the caller vouches for the arguments.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") at(0), in("rsi") at(1), in("rdx") at(2),
            in("r10") at(3), in("r8") at(4), in("r9") at(5),
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Returns the old mask.
pub fn set_signal_mask(mask: u64) -> u64 {
    let mut old = 0;
    let (new_at, old_at) = (&raw const mask as usize, &raw mut old as usize);
    // SAFETY: both sets have the kernel's size.
    unsafe {
        syscall(libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as usize, new_at, old_at, SET_SIZE])
    };
    old
}

/// Returns 0 if the vector has no such entry.
pub fn auxiliary(key: u64) -> usize {
    // SAFETY: getauxval only reads the process's auxiliary vector.
    unsafe { libc::getauxval(key) as usize }
}

pub fn has_fs_instructions() -> bool {
    const HWCAP2_FSGSBASE: usize = 2;
    auxiliary(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0
}

/// The thread pointer. Without [`has_fs_instructions`] this raises SIGILL.
pub fn fs() -> usize {
    let base;
    // SAFETY: it only reads a register.
    unsafe { asm!("rdfsbase {}", out(reg) base, options(nostack, preserves_flags)) };
    base
}

/// Runs `work` under another thread pointer.
///
/// # Safety
/// `base` must suit `work` and any signal handler, and no other thread may be using it.
#[inline]
pub unsafe fn with_fs<T>(base: usize, work: impl FnOnce() -> T) -> T {
    /// The compiler takes a thread-local's address to be constant within a function.
    #[inline(never)]
    fn apart<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    // SAFETY: the caller's promise.
    let set = |base: usize| unsafe { asm!("wrfsbase {}", in(reg) base, options(nostack)) };
    let old = fs();
    set(base);
    let value = apart(work);
    set(old);
    value
}

/// # Safety
/// `list` must be null or a valid list, and outlast the iterator's items.
pub unsafe fn strings<'a>(list: Strings) -> impl Iterator<Item = &'a CStr> {
    (0..)
        .map_while(move |index| {
            // SAFETY: the caller's promise; the walk stops at the null pointer.
            unsafe {
                let string = if list.is_null() { std::ptr::null() } else { *list.add(index) };
                (!string.is_null()).then(|| CStr::from_ptr(string))
            }
        })
        .fuse()
}
