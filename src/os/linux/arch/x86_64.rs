//! x86-64.

use std::arch::{asm, naked_asm};
use std::ffi::{c_long, c_void};

use crate::time::{self, Nanos};

#[repr(align(4096))]
pub struct LargestPage;

pub const EPOLL_WAIT: c_long = libc::SYS_epoll_wait;

/// Returns the kernel's own result.
#[inline]
pub fn poll(entries: &mut [libc::pollfd], span: Nanos) -> isize {
    let timeout = time::milliseconds(span) as usize;
    // SAFETY: the pointer and the count describe one slice.
    unsafe {
        syscall(libc::SYS_poll, [entries.as_mut_ptr() as usize, entries.len(), timeout, 0, 0, 0])
    }
}

/// Tells valgrind, if it is running us, that this memory is a stack.
pub fn announce_stack(base: usize, len: usize) {
    const STACK_REGISTER: usize = 0x1501;
    let request = [STACK_REGISTER, base, base + len - 1, 0, 0, 0];
    // SAFETY: on a real processor, the rotations add up to nothing.
    unsafe {
        asm!(
            "rol rdi, 3; rol rdi, 13; rol rdi, 61; rol rdi, 51; xchg rbx, rbx",
            in("rax") request.as_ptr(), inout("rdx") 0_usize => _,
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
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// The body of a signal handler that goes on to `$function`, with two more arguments: `$index`, and
/// the stack pointer as it was on entry.
macro_rules! jump_with_stack {
    ($function:ident, $index:ident) => {
        std::arch::naked_asm!("mov ecx, {}", "mov r8, rsp", "jmp {}", const $index, sym $function)
    };
}
pub(crate) use jump_with_stack;

/// The records of a handler that the kernel has called. It passes both, with or without SA_SIGINFO.
pub fn signal_frame(
    info: *mut libc::siginfo_t,
    context: *mut libc::ucontext_t,
    _stack: usize,
) -> (*mut libc::siginfo_t, *mut libc::ucontext_t) {
    (info, context)
}

/// Where a handler returns to, if the kernel must be told.
pub const SIGNAL_RETURN: Option<unsafe extern "C" fn()> = Some(signal_return);

/// Unwinders know a signal's frame by these very instructions.
#[unsafe(naked)]
unsafe extern "C" fn signal_return() {
    naked_asm!("mov rax, {}", "syscall", const libc::SYS_rt_sigreturn)
}

/// Whether the interrupted instruction is one that met a bad page. If it follows a system call, which
/// leaves its address in rcx, the thread may have sent itself the record of a fault.
///
/// # Safety
/// `context` must be a handler's.
pub unsafe fn fault_will_recur(context: *mut libc::ucontext_t) -> bool {
    const PAGE_FAULT: i64 = 14;
    // SAFETY: the caller's promise.
    let register = |index: i32| unsafe { (*context).uc_mcontext.gregs[index as usize] };
    register(libc::REG_TRAPNO) == PAGE_FAULT && register(libc::REG_RCX) != register(libc::REG_RIP)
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
        "push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
        "mov rbp, rsp; .cfi_def_cfa_register rbp",
        "mov rsp, rdx",
        "call rsi",
        "leave; .cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}
