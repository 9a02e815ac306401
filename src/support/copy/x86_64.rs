//! x86-64, where the mark is in r12.

use std::arch::{asm, naked_asm};
use std::ffi::c_void;

use libc::{REG_R12, REG_RIP, REG_RSP, ucontext_t};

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
            "movabs r12, {mark}",
            "add r12, rsp",
            "call rax",
            "shr r12, 63",
            "jz {failed}",
            mark = const MARK,
            failed = label { return false },
            in("rax") function, in("rdi") to, in("rsi") from, in("rdx") len,
            out("r12") _,
            clobber_abi("C"),
        );
    }
    true
}

/// As [`attempt`], for [`load`] or [`rewrite`], around which few registers need be saved.
macro_rules! touch {
    ($function:path, $address:expr) => {{
        let passed: u64;
        // SAFETY: either function changes no memory, and no register but rax.
        unsafe {
            std::arch::asm!(
                "movabs r12, {mark}",
                "add r12, rsp",
                "call {function}",
                "shr r12, 63",
                mark = const MARK,
                function = sym $function,
                in("rdi") $address, out("r12") passed, out("rax") _,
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
    const RETURN_ADDRESS: u64 = 8;
    // SAFETY: the caller's promise.
    let registers = unsafe { &mut (*context).uc_mcontext.gregs };
    let stack = registers[REG_RSP as usize].cast_unsigned().wrapping_add(RETURN_ADDRESS);
    let is_ours = registers[REG_R12 as usize].cast_unsigned() == MARK.wrapping_add(stack);
    if is_ours {
        registers[REG_RIP as usize] = give_up as *const () as i64;
    }
    is_ours
}

/// A real return keeps a shadow stack in step.
#[unsafe(naked)]
unsafe extern "C" fn give_up() {
    naked_asm!(".cfi_startproc", "xor r12d, r12d", "ret", ".cfi_endproc")
}

#[unsafe(naked)]
pub unsafe extern "C" fn load(address: *const u8) {
    naked_asm!(".cfi_startproc", "movzx eax, byte ptr [rdi]", "ret", ".cfi_endproc")
}

#[unsafe(naked)]
pub unsafe extern "C" fn rewrite(address: *mut u8) {
    naked_asm!(".cfi_startproc", "lock or byte ptr [rdi], 0", "ret", ".cfi_endproc")
}
