//! aarch64, where the mark is in x20.

use std::arch::{asm, naked_asm};
use std::ffi::c_void;

use libc::ucontext_t;

use crate::MARK;

/// Calls `function`. Returns false if it faulted and was [recovered](recover).
///
/// # Safety
/// The arguments must be fit for `function`, which must leave the stack and saved registers alone.
#[inline(always)]
pub unsafe fn attempt(function: *mut c_void, to: *mut u8, from: *const u8, len: usize) -> bool {
    // SAFETY: a call by the C convention. The shift leaves no mark for a later fault to find.
    unsafe {
        asm!(
            "add x20, sp, x4",
            "blr x3",
            "lsr x20, x20, #63",
            "cbz x20, {failed}",
            failed = label { return false },
            in("x0") to, in("x1") from, in("x2") len, in("x3") function, in("x4") MARK,
            out("x20") _,
            clobber_abi("C"),
        );
    }
    true
}

/// As [`attempt`], for [`load`] or [`rewrite`], around which few registers need be saved.
macro_rules! touch {
    ($function:path, $address:expr) => {{
        let passed: u64;
        // SAFETY: either function changes no memory. A linker's veneer may use x16 and x17.
        unsafe {
            std::arch::asm!(
                "add x20, sp, x1",
                "bl {function}",
                "lsr x20, x20, #63",
                function = sym $function,
                inout("x0") $address => _, inout("x1") MARK => _, out("x20") passed,
                out("x2") _, out("x16") _, out("x17") _, out("x30") _,
            );
        }
        passed != 0
    }};
}

/// Returns whether the fault was an attempt's. If so, that fails once the handler has returned.
///
/// # Safety
/// `context` must be that of a fault.
pub unsafe fn recover(context: *mut ucontext_t) -> bool {
    // SAFETY: the caller's promise.
    let machine = unsafe { &mut (*context).uc_mcontext };
    let is_ours = machine.regs[20] == MARK.wrapping_add(machine.sp);
    if is_ours {
        (machine.regs[20], machine.pc) = (0, machine.regs[30]);
    }
    is_ours
}

#[unsafe(naked)]
pub unsafe extern "C" fn load(address: *const u8) {
    naked_asm!(".cfi_startproc", "ldrb w0, [x0]", "ret", ".cfi_endproc")
}

#[unsafe(naked)]
pub unsafe extern "C" fn rewrite(address: *mut u8) {
    naked_asm!(
        ".cfi_startproc",
        "2: ldxrb w1, [x0]",
        "stxrb w2, w1, [x0]",
        "cbnz w2, 2b",
        "ret",
        ".cfi_endproc",
    )
}
