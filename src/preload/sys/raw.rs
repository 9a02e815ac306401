//! The system calls that rustix does not offer in the form we need.

use std::arch::asm;

use super::{Errno, Result};

/// # Safety
/// The arguments must be what the kernel expects for `number`.
#[inline]
pub unsafe fn syscall<const N: usize>(number: libc::c_long, args: [usize; N]) -> Result<usize> {
    let arg = |index: usize| args.get(index).copied().unwrap_or(0);
    let result: isize;
    // SAFETY: the x86-64 system call convention; the caller vouches for the arguments.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") arg(0), in("rsi") arg(1), in("rdx") arg(2),
            in("r10") arg(3), in("r8") arg(4), in("r9") arg(5),
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    match result {
        -4095..0 => Err(Errno::from_raw_os_error(-result as i32)),
        _ => Ok(result as usize),
    }
}
