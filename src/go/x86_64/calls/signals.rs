//! Lets the program's signal handlers run in the middle of our calls.
//!
//! Each handler is installed behind a wrapper, which the program never sees. It gives the handler
//! the program's own thread pointer, and shows profiles and tracebacks the system call in place of
//! our code. Go's handlers touch no socket, so they need not be put off.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use libc::{REG_RIP, REG_RSP, SIG_IGN, siginfo_t, ucontext_t};

use super::process::Process;
use super::stacks::{Call, Stack};
use crate::arch::sys;

/// Go walks the stack at these, and does not change the context.
const TRACED: [c_int; 3] = [libc::SIGPROF, libc::SIGQUIT, libc::SIGABRT];
/// With this Go and glibc have every thread change its credentials. musl uses the next.
const SIGSETXID: c_int = 33;

static HANDLERS: [AtomicUsize; 65] = [const { AtomicUsize::new(0) }; _];
static CREDENTIALS_CHANGED: AtomicBool = AtomicBool::new(false);

/// The kernel's `struct sigaction`, which starts with the handler.
type Action = [usize; 4];

/// Makes the call `rt_sigaction`.
///
/// # Safety
/// The arguments must be valid for that call.
pub unsafe fn sigaction(process: &Process, [signal, new, old, size, ..]: [usize; 6]) -> isize {
    let Some(slot) = HANDLERS.get(signal) else { return -libc::EINVAL as isize };
    let previous = slot.load(Acquire);
    // SAFETY: the program's own arguments, with only the handler changed in a copy.
    unsafe {
        let mut action = (new as *const Action).as_ref().copied();
        if let Some([handler, ..]) = &mut action {
            *handler = wrap(slot, *handler);
        }
        let new = action.as_ref().map_or(0, |action| action.as_ptr() as usize);
        let result = match signal as c_int {
            libc::SIGSEGV | libc::SIGBUS => (process.hooks.fault_action)([signal, new, old, size]),
            _ => sys::syscall(libc::SYS_rt_sigaction, [signal, new, old, size]),
        };
        match (old as *mut Action).as_mut() {
            Some([handler, ..]) if result == 0 && *handler == wrapper() => *handler = previous,
            _ => {}
        }
        result
    }
}

/// Under a dynamic libc Go installs its handlers through that, and only the traced ones need the
/// wrapper. The runtime makes a few calls before it installs them.
#[inline]
pub fn wrap_through_libc() {
    const ATTEMPTS: u32 = 256;
    static MADE: AtomicU32 = AtomicU32::new(0);
    if MADE.load(Relaxed) >= ATTEMPTS || MADE.fetch_add(1, Relaxed) >= ATTEMPTS {
        return;
    }
    for signal in TRACED {
        // SAFETY: a zeroed action is valid, and only its handler changes.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            if action.sa_sigaction > SIG_IGN {
                MADE.store(ATTEMPTS, Relaxed);
                action.sa_sigaction = wrap(&HANDLERS[signal as usize], action.sa_sigaction);
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }
}

/// Whether a thread has changed its credentials in a handler since this was last asked.
#[inline]
pub fn credentials_changed() -> bool {
    CREDENTIALS_CHANGED.load(Relaxed) && CREDENTIALS_CHANGED.swap(false, Relaxed)
}

fn wrap(slot: &AtomicUsize, handler: usize) -> usize {
    if handler <= SIG_IGN || handler == wrapper() {
        return handler;
    }
    slot.store(handler, Release);
    wrapper()
}

fn wrapper() -> usize {
    on_signal as *const () as usize
}

/// x86-64 passes all three arguments to every handler.
extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut ucontext_t) {
    let Some(process) = Process::get() else { return };
    let owner = process.libc.program_pointer();
    Stack::held_by(owner).for_each(|stack| _ = stack.interruptions.fetch_add(1, Relaxed));
    // SAFETY: the context is the kernel's, a stack in use points to its call, and the program
    // installed the handler to run under this thread pointer.
    unsafe {
        let registers = (&raw mut (*context).uc_mcontext.gregs).cast::<usize>();
        let place = [REG_RIP, REG_RSP].map(|register| registers.add(register as usize));
        let swap = |values: [usize; 2]| [0, 1].map(|index| place[index].replace(values[index]));
        let stack = Stack::held_by(owner).find(|stack| stack.contains(*place[1]));
        let real = stack.filter(|_| TRACED.contains(&signal)).map(|stack| {
            let call = stack.call.load(Relaxed);
            swap([(*(call as *const Call)).resume, call + size_of::<Call>()])
        });
        let handler: extern "C" fn(c_int, *mut siginfo_t, *mut ucontext_t) =
            std::mem::transmute(HANDLERS[signal as usize].load(Acquire));
        sys::with_fs(owner, || handler(signal, info, context));
        real.map(swap);
    }
    for stack in Stack::held_by(owner) {
        let _ = stack.interruptions.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
    }
    if signal == SIGSETXID || signal == SIGSETXID + 1 && process.has_static_libc {
        CREDENTIALS_CHANGED.store(true, Relaxed);
    }
}
