//! x86-64.

use std::arch::{global_asm, naked_asm};
use std::ffi::c_long;

/// System calls that newer architectures have dropped.
pub mod legacy {
    use super::c_long;

    pub const DUP2: c_long = libc::SYS_dup2;
    pub const EPOLL_CREATE: c_long = libc::SYS_epoll_create;
    pub const EPOLL_WAIT: c_long = libc::SYS_epoll_wait;
    pub const FORK: c_long = libc::SYS_fork;
    pub const POLL: c_long = libc::SYS_poll;
    pub const SELECT: c_long = libc::SYS_select;
}

/// The body of a trampoline.
macro_rules! choose_and_jump {
    ($choose:ident) => {
        std::arch::naked_asm!(
            "lea r11, [rip + {}]",
            "jmp {}",
            sym $choose,
            sym crate::hooks::arch::call_and_jump,
        )
    };
}

/// The body of a variadic function that calls `$function` with its first argument, and an array of
/// the others. Those in registers take the place of the return address, next to those on the stack.
macro_rules! call_with_array {
    ($function:ident) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "pop r11; push r9; push r8; push rcx; push rdx; push rsi",
            "mov rsi, rsp",
            "push r11; .cfi_def_cfa_offset 48; .cfi_offset rip, -48",
            "call {}",
            "pop r11; add rsp, 40; push r11; .cfi_def_cfa_offset 8; .cfi_offset rip, -8",
            "ret",
            ".cfi_endproc",
            sym $function,
        )
    };
}

/// The body of vfork. The child overwrites the stack, so the return address waits in a register.
/// `$after` gets the kernel's result, in both processes.
macro_rules! vfork_between {
    ($before:ident, $after:ident) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "push rax; .cfi_def_cfa_offset 16",
            "call {before}",
            "pop rax; .cfi_def_cfa_offset 8",
            "pop rdi; .cfi_def_cfa_offset 0; .cfi_register rip, rdi",
            "mov eax, {number}; syscall",
            "push rdi; .cfi_def_cfa_offset 8; .cfi_offset rip, -8",
            "mov rdi, rax; jmp {after}",
            ".cfi_endproc",
            before = sym $before,
            after = sym $after,
            number = const libc::SYS_vfork,
        )
    };
}

/// Defines a function that returns 0, under a list of names that no other library sees.
macro_rules! returning_zero {
    ($($names:literal),*) => {
        std::arch::global_asm!(
            ".pushsection .text.rsrust_returning_zero, \"ax\", %progbits",
            ".balign 4",
            concat!(".irp name, ", $($names),*),
            ".globl \\name; .hidden \\name; .type \\name, %function",
            "\\name:",
            ".endr",
            "xor eax, eax",
            "ret",
            ".popsection",
        );
    };
}

/// Defines the symbol at which the loader starts the library as a program.
macro_rules! entry_point {
    ($name:ident => $main:ident) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() -> ! {
            std::arch::naked_asm!("xor ebp, ebp", "and rsp, -16", "call {}", sym $main)
        }
    };
}

/// Calls the function in r11, keeping every argument register, and jumps to what it returns.
#[unsafe(naked)]
pub unsafe extern "C" fn call_and_jump() {
    naked_asm!(
        ".cfi_startproc",
        "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push rax",
        "sub rsp, 128; .cfi_def_cfa_offset 192",
        ".irp n, 0,1,2,3,4,5,6,7; movaps [rsp + 16 * \\n], xmm\\n; .endr",
        "call r11",
        "mov r11, rax",
        ".irp n, 0,1,2,3,4,5,6,7; movaps xmm\\n, [rsp + 16 * \\n]; .endr",
        "add rsp, 128",
        "pop rax; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi; .cfi_def_cfa_offset 8",
        "jmp r11",
        ".cfi_endproc",
    )
}

// Every thread-local of this library is found through `__tls_get_addr`. The loader's may call
// malloc, which a signal handler must not. This one, which only we see, makes the loader put our
// block at a fixed distance from the thread pointer, and adds the variable's offset in the block.
global_asm!(
    ".pushsection .tbss.rsrust_anchor, \"awT\", @nobits",
    "rsrust_anchor: .zero 1",
    ".popsection",
    ".pushsection .text.__tls_get_addr, \"ax\", @progbits",
    ".globl __tls_get_addr; .hidden __tls_get_addr; .type __tls_get_addr, @function",
    "__tls_get_addr:",
    "movq rsrust_anchor@gottpoff(%rip), %rax",
    "addq %fs:0, %rax",
    "subq $rsrust_anchor@dtpoff, %rax",
    "addq 8(%rdi), %rax",
    "ret",
    ".size __tls_get_addr, . - __tls_get_addr",
    ".popsection",
    options(att_syntax),
);
