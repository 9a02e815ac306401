//! Hooks that cannot be ordinary functions: vfork returns twice on one stack, and the others take
//! any number of arguments. Each runs a preparation, then jumps to libc with the caller's
//! registers and stack as they were.

use std::arch::naked_asm;
use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use redhook::ld_preload::dlsym_next;

use super::descriptors::leave_to_stdio;
use super::note;
use crate::sockets::process;

macro_rules! shims {
    ($($name:ident => $prepare:expr;)*) => {
        $(
            mod $name {
                use super::*;

                static NEXT: AtomicUsize = AtomicUsize::new(0);

                pub fn resolve() -> usize {
                    if NEXT.load(Relaxed) == 0 {
                        let name = concat!(stringify!($name), "\0");
                        // SAFETY: the name ends in a NUL, and every glibc has the function.
                        NEXT.store(unsafe { dlsym_next(name) } as usize, Relaxed);
                    }
                    NEXT.load(Relaxed)
                }

                extern "C" fn prepare(first_argument: c_int) -> usize {
                    $prepare(first_argument);
                    resolve()
                }

                #[unsafe(naked)]
                #[unsafe(no_mangle)]
                unsafe extern "C" fn $name() {
                    naked_asm!("lea r11, [rip + {}]", "jmp {}", sym prepare, sym prepare_and_jump)
                }
            }
        )*

        pub fn resolve() {
            $($name::resolve();)*
        }
    };
}

shims! {
    vfork => |_| note(process::fork::before_vfork);
    execl => |_| note(process::before_exec);
    execle => |_| note(process::before_exec);
    execlp => |_| note(process::before_exec);
    dprintf => leave_to_stdio;
    __dprintf_chk => leave_to_stdio;
}

/// Calls the function in r11, keeping every argument register, and jumps to what it returns.
#[unsafe(naked)]
unsafe extern "C" fn prepare_and_jump() {
    naked_asm!(
        "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push rax",
        "sub rsp, 128",
        ".irp n, 0,1,2,3,4,5,6,7; movaps [rsp + 16 * \\n], xmm\\n; .endr",
        "call r11",
        "mov r11, rax",
        ".irp n, 0,1,2,3,4,5,6,7; movaps xmm\\n, [rsp + 16 * \\n]; .endr",
        "add rsp, 128",
        "pop rax; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
        "jmp r11",
    )
}
