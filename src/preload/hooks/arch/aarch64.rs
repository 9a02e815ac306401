//! aarch64.

use std::arch::naked_asm;
use std::ffi::c_long;

/// System calls that this architecture never had. No program passes these numbers.
pub mod legacy {
    use super::c_long;

    pub const DUP2: c_long = c_long::MIN;
    pub const EPOLL_CREATE: c_long = c_long::MIN + 1;
    pub const EPOLL_WAIT: c_long = c_long::MIN + 2;
    pub const FORK: c_long = c_long::MIN + 3;
    pub const POLL: c_long = c_long::MIN + 4;
    pub const SELECT: c_long = c_long::MIN + 5;
}

/// The body of a trampoline. A linker's veneer may overwrite x16 and x17, but not x9.
macro_rules! choose_and_jump {
    ($choose:ident) => {
        std::arch::naked_asm!(
            "adrp x9, {0}",
            "add x9, x9, :lo12:{0}",
            "b {1}",
            sym $choose,
            sym crate::hooks::arch::call_and_jump,
        )
    };
}

/// The body of a variadic function that calls `$function` with its first argument, and an array of
/// the others. Those in registers go next to those on the stack.
macro_rules! call_with_array {
    ($function:ident) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "stp x29, x30, [sp, #-80]!",
            ".cfi_def_cfa_offset 80; .cfi_offset x29, -80; .cfi_offset x30, -72",
            "mov x29, sp",
            "str x1, [sp, #24]; stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]; stp x6, x7, [sp, #64]",
            "add x1, sp, #24",
            "bl {}",
            "ldp x29, x30, [sp], #80",
            ".cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30",
            "ret",
            ".cfi_endproc",
            sym $function,
        )
    };
}

/// The body of vfork. The child overwrites the stack, but the return address is in a register.
/// `$after` gets the kernel's result, in both processes.
macro_rules! vfork_between {
    ($before:ident, $after:ident) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "stp x29, x30, [sp, #-16]!",
            ".cfi_def_cfa_offset 16; .cfi_offset x29, -16; .cfi_offset x30, -8",
            "bl {before}",
            "ldp x29, x30, [sp], #16",
            ".cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30",
            "mov x0, #{flags}; mov x1, sp; mov x8, #{number}; svc #0",
            "b {after}",
            ".cfi_endproc",
            before = sym $before,
            after = sym $after,
            flags = const libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD,
            number = const libc::SYS_clone,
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
            "mov x0, xzr",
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
            std::arch::naked_asm!("mov x29, xzr", "bl {}", sym $main)
        }
    };
}

/// Calls the function in x9, keeping every argument register, and jumps to what it returns. The
/// jump is through x16, from which a function with branch protection may be entered.
#[unsafe(naked)]
pub unsafe extern "C" fn call_and_jump() {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-224]!",
        ".cfi_def_cfa_offset 224; .cfi_offset x29, -224; .cfi_offset x30, -216",
        "mov x29, sp",
        "stp x0, x1, [sp, #16]; stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]",
        "stp x6, x7, [sp, #64]; str x8, [sp, #80]",
        "stp q0, q1, [sp, #96]; stp q2, q3, [sp, #128]",
        "stp q4, q5, [sp, #160]; stp q6, q7, [sp, #192]",
        "blr x9",
        "mov x16, x0",
        "ldp q0, q1, [sp, #96]; ldp q2, q3, [sp, #128]",
        "ldp q4, q5, [sp, #160]; ldp q6, q7, [sp, #192]",
        "ldp x0, x1, [sp, #16]; ldp x2, x3, [sp, #32]; ldp x4, x5, [sp, #48]",
        "ldp x6, x7, [sp, #64]; ldr x8, [sp, #80]",
        "ldp x29, x30, [sp], #224",
        ".cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30",
        "br x16",
        ".cfi_endproc",
    )
}

// Thread-locals need nothing here: they are found through descriptors, which for a library loaded
// at start-up hold a fixed distance from the thread pointer, and never call malloc.
