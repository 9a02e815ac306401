//! One forwarder for each of the program's handlers.
//!
//! Code that asks the kernel directly finds a forwarder, and may call it or install it again much
//! later. So a forwarder's address stands for the same handler for ever.

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use libc::{SIG_DFL, SIG_ERR, SIG_IGN, sighandler_t, siginfo_t, ucontext_t};

use super::delivery::{self, Handler};
use super::faults;
use super::kernel::{Action, LAST_SIGNAL};
use crate::linux::arch;

const ROW: usize = 16;
const COUNT: usize = ROW * ROW;
/// The rest are one for each signal, and are reused, for a program that makes handlers without end.
const PERMANENT: usize = COUNT - LAST_SIGNAL as usize;
const SIG_HOLD: sighandler_t = 2;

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

static HANDLERS: [AtomicUsize; COUNT] = [const { AtomicUsize::new(0) }; COUNT];

macro_rules! table {
    ($($row:literal)*; $columns:tt) => { [$(table!($row $columns)),*] };
    ($row:literal [$($column:literal)*]) => { [$(forwarder::<{ $row * ROW + $column }>),*] };
}

static FORWARDERS: [[Handler; ROW]; ROW] =
    table!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15; [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15]);

#[unsafe(naked)]
unsafe extern "C" fn forwarder<const INDEX: usize>(
    _: c_int,
    _: *mut siginfo_t,
    _: *mut ucontext_t,
) {
    arch::jump_with_stack!(forward, INDEX)
}

/// Only `signal` is certain: another handler may pass no more, nor need the kernel.
unsafe extern "C" fn forward(
    signal: c_int,
    info: *mut siginfo_t,
    context: *mut ucontext_t,
    index: usize,
    stack: usize,
) {
    // SAFETY: a slot holds a handler before its forwarder is given out.
    let function = |address| unsafe { std::mem::transmute::<usize, Handler>(address) };
    let entry = HANDLERS[index].load(Acquire);
    if faults::is_entry(entry) {
        // SAFETY: such a forwarder is installed with SA_SIGINFO, so any caller passes all three.
        unsafe {
            if let Some(handler) = faults::catch(entry, address(index), signal, info, context) {
                function(handler)(signal, info, context);
            }
        }
        return;
    }
    let handler = function(entry);
    // SAFETY: a handler's arguments. The kernel's frame is on the stack if it is what called us.
    unsafe {
        if !(1..=LAST_SIGNAL).contains(&signal) {
            handler(signal, info, context);
        } else if delivery::is_deferring() && came_from_kernel(signal) {
            let (info, context) = arch::signal_frame(info, context, stack);
            delivery::defer(handler, address(index), signal, info, context);
        } else {
            delivery::run(handler, signal, info, context);
        }
    }
}

/// If a handler of some other code's is installed, that is our caller, and it has run already.
#[cold]
fn came_from_kernel(signal: c_int) -> bool {
    let installed = Action::of(signal).handler;
    [SIG_DFL, SIG_IGN].contains(&installed) || is_forwarder(installed)
}

#[inline]
fn address(index: usize) -> sighandler_t {
    FORWARDERS.as_flattened()[index] as sighandler_t
}

fn index_of(forwarder: sighandler_t) -> Option<usize> {
    (0..COUNT).find(|index| address(*index) == forwarder)
}

fn is_forwarder(handler: sighandler_t) -> bool {
    index_of(handler).is_some()
}

/// One change of a signal's handler.
pub struct Change {
    /// The forwarder that this change reused, and the handler that it stood for until then.
    reused: Option<(sighandler_t, sighandler_t)>,
    /// What to give libc in place of the program's handler.
    pub handler: sighandler_t,
}

impl Change {
    pub const NONE: Self = Self { reused: None, handler: SIG_ERR };

    pub fn begin(signal: c_int, handler: sighandler_t, may_forward: impl FnOnce() -> bool) -> Self {
        if !(1..=LAST_SIGNAL).contains(&signal)
            || FAULTS.contains(&signal)
            || [SIG_DFL, SIG_IGN, SIG_HOLD, SIG_ERR].contains(&handler)
            || faults::is_entry(handler)
            || is_forwarder(handler)
            || !may_forward()
        {
            return Self { reused: None, handler };
        }
        Self::claim(signal, handler)
    }

    /// Finds a forwarder to stand for `handler`.
    pub fn claim(signal: c_int, handler: sighandler_t) -> Self {
        let claim = |slot: &AtomicUsize| {
            slot.compare_exchange(0, handler, AcqRel, Acquire)
                .err()
                .is_none_or(|held| held == handler)
        };
        if let Some(index) = HANDLERS[..PERMANENT].iter().position(claim) {
            return Self { reused: None, handler: address(index) };
        }
        let index = PERMANENT + signal as usize - 1;
        let previous = HANDLERS[index].swap(handler, Release);
        Self { reused: Some((address(index), previous)), handler: address(index) }
    }

    /// What to tell the program when libc says that the old handler was `reported`.
    pub fn disguise(&self, reported: sighandler_t) -> sighandler_t {
        match self.reused {
            Some((forwarder, previous)) if forwarder == reported => previous,
            _ => index_of(reported).map_or(reported, |index| HANDLERS[index].load(Acquire)),
        }
    }
}
