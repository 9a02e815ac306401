//! Decides what becomes of each system call of the program.

use std::arch::naked_asm;
use std::ffi::{c_int, c_long};
use std::sync::atomic::Ordering::Relaxed;

use super::process::Process;
use super::stacks::{self, Call, Stack};
use super::{signals, vforks};

/// Where a site in Go's code jumps.
#[unsafe(naked)]
pub unsafe extern "C" fn from_go() {
    naked_asm!("lea r11, [rip + {}]", "jmp {}", sym dispatch, sym stacks::switch)
}

/// Where a site in C code jumps. It steps over the red zone.
#[unsafe(naked)]
pub unsafe extern "C" fn from_c() {
    naked_asm!(
        "lea rsp, [rsp - 128]; add rcx, 2; push rcx",
        "lea rcx, [rip + 2f]; jmp {}",
        "2: syscall",
        "pop rcx; lea rsp, [rsp + 128]; jmp rcx",
        sym from_go,
    )
}

/// A call that is not finished here is made by the program's own instruction.
extern "C" fn dispatch(stack: &'static Stack, call: &mut Call) {
    let Some(process) = Process::get() else { return };
    let (number, arguments) = (call.rax as c_long, call.arguments);
    let confined = process.confined.load(Relaxed);
    stack.adopt(confined);
    let in_handler = interrupts_a_call(stack);
    let has_libc = process.libc.knows_this_thread();
    match number {
        libc::SYS_rt_sigaction if !has_libc => {
            if !in_handler {
                // The runtime's first call: libc must be ready before there are threads.
                process.libc.run(stack, confined, || ());
            }
            // SAFETY: the program's own arguments.
            call.finish(unsafe { signals::sigaction(process, arguments) });
        }
        // The call beneath may hold the library's locks.
        _ if in_handler => {}
        // These concern the stack or the thread pointer.
        libc::SYS_rt_sigaction
        | libc::SYS_rt_sigreturn
        | libc::SYS_sigaltstack
        | libc::SYS_arch_prctl
        | libc::SYS_exit => {}
        _ if starts_child_in_place(number, arguments) => {
            process.libc.run(stack, confined, || vforks::begin(process, stack.owner()));
        }
        _ => {
            if vforks::is_pending(stack.owner()) {
                process.libc.run(stack, confined, || vforks::end(process, stack.owner()));
            }
            if has_libc && !confined {
                signals::wrap_through_libc();
            }
            let result = process.libc.run(stack, confined, || serve(process, number, arguments));
            if result == 0 && matches!(number, libc::SYS_fork | libc::SYS_clone | libc::SYS_clone3)
            {
                // The thread has a new id.
                stack.tls_owner.store(0, Relaxed);
            }
            call.finish(result);
        }
    }
}

/// Whether the caller is a signal handler on top of another call. Any other stack that the thread
/// seems to hold was left by a child of vfork, at its exec or its end.
fn interrupts_a_call(own: &Stack) -> bool {
    let mut interrupts = false;
    for other in Stack::held_by(own.owner()).filter(|other| !std::ptr::eq(*other, own)) {
        match other.interruptions.load(Relaxed) {
            0 => other.release(),
            _ => interrupts = true,
        }
    }
    interrupts
}

/// Whether the call makes a child that could not return through our stack.
fn starts_child_in_place(number: c_long, [first, second, ..]: [usize; 6]) -> bool {
    const CLONE_ARGS_STACK: usize = 5;
    let (flags, stack) = match number {
        libc::SYS_vfork => return true,
        libc::SYS_clone => (first, second),
        // SAFETY: the program's own `struct clone_args`. Probes for the call pass none.
        libc::SYS_clone3 if first != 0 && second >= 64 => unsafe {
            (*(first as *const usize), *(first as *const usize).add(CLONE_ARGS_STACK))
        },
        _ => return false,
    };
    flags as c_int & (libc::CLONE_VM | libc::CLONE_SETTLS) != 0 || stack != 0
}

/// Runs where libc can be used.
fn serve(process: &Process, number: c_long, arguments: [usize; 6]) -> isize {
    // SAFETY: the program's own calls, or ones that are valid as they stand below.
    let hook = |number, [a, b, c, d, e, f]: [usize; 6]| unsafe {
        match (process.hooks.syscall)(number, a, b, c, d, e, f) {
            -1 => -*libc::__errno_location() as isize,
            value => value as isize,
        }
    };
    let confined = || process.confined.load(Relaxed);
    if signals::credentials_changed() && !confined() {
        // This changes nothing, but has the library replace a thread that kept the old ones.
        hook(libc::SYS_setresuid, [u32::MAX as usize; 6]);
    }
    match (number, &process.relauncher) {
        (libc::SYS_execve, Some(relauncher)) if !confined() => {
            // SAFETY: the program's own arguments.
            unsafe { relauncher.exec(arguments, |arguments| _ = hook(number, arguments)) }
        }
        (libc::SYS_ptrace, Some(relauncher)) if arguments[0] == libc::PTRACE_TRACEME as usize => {
            relauncher.note_traced();
        }
        _ => {}
    }
    let result = hook(number, arguments);
    let sets_filter = match number {
        libc::SYS_seccomp => arguments[0] <= libc::SECCOMP_SET_MODE_FILTER as usize,
        libc::SYS_prctl => arguments[0] == libc::PR_SET_SECCOMP as usize,
        _ => false,
    };
    if sets_filter && result >= 0 {
        process.confined.store(true, Relaxed);
    }
    result
}
