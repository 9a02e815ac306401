//! Puts a program's signal handlers off while its thread is inside a section.
//!
//! A system call is atomic to a handler, and our calls must be too. So each handler is installed
//! behind a forwarder, which the program never sees. Inside a section the forwarder blocks the
//! signal and queues it again, and the kernel delivers it when the section ends.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use libc::{SIG_DFL, SIG_ERR, SIG_IGN, sighandler_t, siginfo_t, ucontext_t};

use super::raw::syscall;
use super::section::Thread;

const LAST_SIGNAL: c_int = 64;
/// The size of the kernel's signal set.
const SET_SIZE: usize = 8;
/// These come from the instruction that is running, so they cannot wait.
const FAULTS: [c_int; 7] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGSYS,
    libc::SIGABRT,
];

static HANDLERS: [AtomicUsize; LAST_SIGNAL as usize + 1] = [const { AtomicUsize::new(0) }; _];

/// The kernel's `struct sigaction`.
#[derive(Default)]
#[repr(C)]
struct Action {
    handler: sighandler_t,
    flags: u64,
    restorer: usize,
    mask: u64,
}

impl Action {
    fn of(signal: c_int) -> Self {
        let mut action = Self::default();
        let args = [signal as usize, 0, &raw mut action as usize, SET_SIZE];
        // SAFETY: `action` has the kernel's layout.
        let _ = unsafe { syscall(libc::SYS_rt_sigaction, args) };
        action
    }

    fn install(&self, signal: c_int) {
        let args = [signal as usize, std::ptr::from_ref(self) as usize, 0, SET_SIZE];
        // SAFETY: as above.
        let _ = unsafe { syscall(libc::SYS_rt_sigaction, args) };
    }

    fn has(&self, flag: c_int) -> bool {
        self.flags & u64::from(flag.cast_unsigned()) != 0
    }
}

/// One change of a signal's handler.
pub struct Change {
    previous: sighandler_t,
    /// What to give libc in place of the program's handler.
    pub handler: sighandler_t,
}

impl Change {
    /// Pass `SIG_ERR` to ask without changing anything.
    pub fn begin(signal: c_int, handler: sighandler_t, may_forward: impl FnOnce() -> bool) -> Self {
        const SIG_HOLD: sighandler_t = 2;
        let Some(slot) = HANDLERS.get(signal as usize).filter(|_| !FAULTS.contains(&signal)) else {
            return Self { previous: SIG_DFL, handler };
        };
        if [SIG_DFL, SIG_IGN, SIG_HOLD, SIG_ERR, forwarder()].contains(&handler) || !may_forward() {
            return Self { previous: slot.load(Acquire), handler };
        }
        Self { previous: slot.swap(handler, Release), handler: forwarder() }
    }

    /// What to tell the program when libc says that the old handler was `reported`.
    pub fn disguise(&self, reported: sighandler_t) -> sighandler_t {
        if reported == forwarder() { self.previous } else { reported }
    }
}

fn forwarder() -> sighandler_t {
    forward as *const () as sighandler_t
}

/// x86-64 passes all three arguments to every handler, but fills `info` only under SA_SIGINFO.
extern "C" fn forward(signal: c_int, info: *mut siginfo_t, context: *mut ucontext_t) {
    let thread = Thread::current();
    if thread.inside.load(Relaxed) {
        thread.deferred.fetch_or(bit(signal), Relaxed);
        // SAFETY: the kernel's frame is valid, and its mask begins with the kernel's set.
        unsafe { *(&raw mut (*context).uc_sigmask).cast::<u64>() |= bit(signal) };
        return queue_again(signal, info);
    }
    // Calls made by the handler must not unblock these: its return would block them again.
    let deferred = thread.deferred.swap(0, Relaxed);
    let handled = thread.handled.load(Relaxed);
    let handler = HANDLERS[signal as usize].load(Acquire);
    // SAFETY: the program installed this function, and the slot was set before the forwarder.
    let handler: extern "C" fn(c_int, *mut siginfo_t, *mut c_void) =
        unsafe { std::mem::transmute(handler) };
    handler(signal, info, context.cast());
    thread.handled.store(handled | bit(signal), Relaxed);
    thread.deferred.fetch_or(deferred, Relaxed);
}

fn queue_again(signal: c_int, info: *mut siginfo_t) {
    change_mask(libc::SIG_BLOCK, bit(signal));
    let action = Action::of(signal);
    if action.has(libc::SA_RESETHAND) && action.handler == SIG_DFL {
        Action { handler: forwarder(), ..action }.install(signal);
    }
    let (process, thread) = (super::process::id() as usize, super::process::thread_id() as usize);
    let call =
        if action.has(libc::SA_SIGINFO) { libc::SYS_rt_tgsigqueueinfo } else { libc::SYS_tgkill };
    // SAFETY: `info` is the kernel's own record, and a thread may send any record to itself.
    let _ = unsafe { syscall(call, [process, thread, signal as usize, info as usize]) };
}

pub(super) fn all_restart(signals: u64) -> bool {
    let ran = |signal: &c_int| signals & bit(*signal) != 0;
    (1..=LAST_SIGNAL).filter(ran).all(|signal| Action::of(signal).has(libc::SA_RESTART))
}

#[cold]
pub(super) fn unblock(signals: u64) {
    change_mask(libc::SIG_UNBLOCK, signals);
}

/// Runs `work` with every signal blocked, so that threads and processes it starts take none.
pub fn with_all_blocked<T>(work: impl FnOnce() -> T) -> T {
    // glibc needs every thread to answer this one when credentials change.
    const SIGSETXID: c_int = 33;
    let old = change_mask(libc::SIG_BLOCK, !bit(SIGSETXID));
    let value = work();
    change_mask(libc::SIG_SETMASK, old);
    value
}

fn change_mask(how: c_int, signals: u64) -> u64 {
    let mut old = 0;
    let args = [how as usize, &raw const signals as usize, &raw mut old as usize, SET_SIZE];
    // SAFETY: both sets have the kernel's size.
    let _ = unsafe { syscall(libc::SYS_rt_sigprocmask, args) };
    old
}

fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}
