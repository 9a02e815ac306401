//! aarch64.

use std::arch::{asm, naked_asm};
use std::ffi::{c_long, c_void};

use crate::time::{self, NEVER, Nanos};

/// Before version 2.35 the loader aligns a library only to the machine's real pages, which is enough.
#[repr(align(65536))]
pub struct LargestPage;

pub const EPOLL_WAIT: c_long = libc::SYS_epoll_pwait;

/// Returns the kernel's own result.
#[inline]
pub fn poll(entries: &mut [libc::pollfd], span: Nanos) -> isize {
    let mut left = time::to_timespec(span);
    let timeout = if span == NEVER { 0 } else { &raw mut left as usize };
    // SAFETY: the pointer and the count describe one slice, and the kernel may write the time left.
    unsafe {
        syscall(libc::SYS_ppoll, [entries.as_mut_ptr() as usize, entries.len(), timeout, 0, 0, 0])
    }
}

/// Tells valgrind, if it is running us, that this memory is a stack.
pub fn announce_stack(base: usize, len: usize) {
    const STACK_REGISTER: usize = 0x1501;
    let request = [STACK_REGISTER, base, base + len - 1, 0, 0, 0];
    // SAFETY: on a real processor, the rotations add up to nothing.
    unsafe {
        asm!(
            "ror x12, x12, #3; ror x12, x12, #13; ror x12, x12, #51; ror x12, x12, #61",
            "orr x10, x10, x10",
            in("x4") request.as_ptr(), inout("x3") 0_usize => _,
            options(nostack, readonly),
        );
    }
}

/// Returns the kernel's own result, in which an error is a small negative number.
///
/// # Safety
/// The arguments must be what the kernel expects for `number`.
#[inline]
pub unsafe fn syscall(number: c_long, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: the system call convention; the caller vouches for the arguments.
    unsafe {
        asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") a => result,
            in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f,
            options(nostack),
        );
    }
    result
}

/// The body of a signal handler that goes on to `$function`, with two more arguments: `$index`, and
/// the stack pointer as it was on entry.
macro_rules! jump_with_stack {
    ($function:ident, $index:ident) => {
        std::arch::naked_asm!("mov x3, #{}", "mov x4, sp", "b {}", const $index, sym $function)
    };
}
pub(crate) use jump_with_stack;

/// The records of a handler that the kernel has called. It passes them only under SA_SIGINFO, but
/// they always begin its frame.
pub fn signal_frame(
    _info: *mut libc::siginfo_t,
    _context: *mut libc::ucontext_t,
    stack: usize,
) -> (*mut libc::siginfo_t, *mut libc::ucontext_t) {
    (stack as _, (stack + size_of::<libc::siginfo_t>()) as _)
}

/// The kernel has its own.
pub const SIGNAL_RETURN: Option<unsafe extern "C" fn()> = None;

/// The context does not tell.
///
/// # Safety
/// Nothing is asked of the caller here.
pub unsafe fn fault_will_recur(_context: *mut libc::ucontext_t) -> bool {
    false
}

/// Calls `function(argument)` on another stack.
///
/// # Safety
/// `top` must be the end of an unused stack, aligned to 16 bytes.
#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack(
    argument: *mut c_void,
    function: unsafe extern "C" fn(*mut c_void),
    top: usize,
) {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-16]!",
        ".cfi_def_cfa_offset 16; .cfi_offset x29, -16; .cfi_offset x30, -8",
        "mov x29, sp; .cfi_def_cfa_register x29",
        "mov sp, x2",
        "blr x1",
        "mov sp, x29; .cfi_def_cfa_register sp",
        "ldp x29, x30, [sp], #16",
        ".cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30",
        "ret",
        ".cfi_endproc",
    )
}
