//! Asks for a cache line that is about to be used. Any address will do.

use std::arch::asm;

#[inline(always)]
pub fn for_writing(address: *const u8) {
    // SAFETY: a hint, which reads nothing and cannot fault.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

#[inline(always)]
pub fn for_reading(address: *const u8) {
    // SAFETY: a hint, which reads nothing and cannot fault.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}
