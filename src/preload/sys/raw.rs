//! The system calls that rustix does not offer in the form we need.

use super::{Errno, Result, arch};

/// # Safety
/// The arguments must be what the kernel expects for `number`.
#[inline]
pub unsafe fn syscall<const N: usize>(number: libc::c_long, args: [usize; N]) -> Result<usize> {
    let args = std::array::from_fn(|index| args.get(index).copied().unwrap_or(0));
    // SAFETY: the caller's promise.
    match unsafe { arch::syscall(number, args) } {
        result @ -4095..0 => Err(Errno::from_raw_os_error(-result as i32)),
        result => Ok(result as usize),
    }
}
