//! Catches SIGSEGV and SIGBUS, so that a bad buffer gives EFAULT as it does on TCP.
//!
//! The kernel holds the program's own mask and flags for each, with a forwarder as the handler even
//! for SIG_DFL and SIG_IGN. The forwarder's entry has the program's handler and the flags that we
//! changed. So there is no other state, and threads and forks need no care.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use libc::{SA_RESETHAND, SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_IGN};
use libc::{sighandler_t, siginfo_t, ucontext_t};

use super::forwarders::Change;
use super::kernel::{self, Action, SA_RESTORER, bit, change_mask};
use super::masks::{self, CATCHING, CAUGHT};
use crate::linux::arch;

/// An entry's top bits, which no address has: this mark, and below it one for each of `FLAGS`.
const MARK: usize = 1 << 63;
const FIRST_FLAG: usize = 59;
const HANDLER: usize = (1 << FIRST_FLAG) - 1;
const FLAGS: [c_int; 4] = [SA_SIGINFO, SA_RESETHAND, SA_RESTART, SA_RESTORER];

static EVER_IGNORED: AtomicBool = AtomicBool::new(false);

pub fn catch_faults() {
    CATCHING.store(true, SeqCst);
    CAUGHT.into_iter().for_each(adopt);
}

/// Gives both signals back to the program.
pub fn release_faults() {
    if CATCHING.swap(false, SeqCst) {
        masks::reveal_mask();
        for signal in CAUGHT {
            rewrite(signal, shown);
        }
    }
}

/// Runs a call that starts a program, which inherits the mask and the ignored signals.
pub fn around_exec<T>(call: impl FnOnce() -> T) -> T {
    masks::reveal_mask();
    if !EVER_IGNORED.load(Relaxed) {
        return call();
    }
    for signal in CAUGHT {
        rewrite(signal, |it| if shown(it).handler == SIG_IGN { shown(it) } else { it });
    }
    let value = call();
    CAUGHT.into_iter().for_each(adopt);
    value
}

pub(super) fn is_caught(signal: c_int) -> bool {
    CAUGHT.contains(&signal) && CATCHING.load(SeqCst)
}

/// Goes in front of whatever is installed.
pub(super) fn adopt(signal: c_int) {
    if is_caught(signal) {
        rewrite(signal, |mut action| {
            wrap(signal, &mut action);
            action
        });
    }
}

/// Turns the program's action into the one that the kernel is to have.
pub(super) fn wrap(signal: c_int, action: &mut Action) -> Option<Change> {
    if action.handler > HANDLER || Change::NONE.disguise(action.handler) != action.handler {
        return None;
    }
    let programs = *action;
    action.set(SA_SIGINFO, true);
    // The kernel would do that for our own faults too.
    action.set(SA_RESETHAND, false);
    if action.handler == SIG_IGN {
        action.set(SA_RESTART, true);
        EVER_IGNORED.store(true, Relaxed);
    }
    if let Some(restorer) = arch::SIGNAL_RETURN
        && action.restorer == 0
    {
        action.set(SA_RESTORER, true);
        action.restorer = restorer as usize;
    }
    let mut entry = MARK | programs.handler;
    for (index, flag) in FLAGS.into_iter().enumerate() {
        entry |= usize::from(action.has(flag) != programs.has(flag)) << (FIRST_FLAG + index);
    }
    let change = Change::claim(signal, entry);
    action.handler = change.handler;
    Some(change)
}

/// The opposite of [`wrap`], for an action that has a forwarder's entry in place of the forwarder.
pub(super) fn unwrap(mut action: Action) -> Action {
    let entry = action.handler;
    if !is_entry(entry) {
        return action;
    }
    action.handler &= HANDLER;
    for flag in FLAGS.into_iter().filter(|flag| is_changed(entry, *flag)) {
        action.set(flag, !action.has(flag));
    }
    if is_changed(entry, SA_RESTORER) {
        action.restorer = 0;
    }
    action
}

#[inline]
pub(super) fn is_entry(entry: usize) -> bool {
    entry & MARK != 0 && entry != libc::SIG_ERR
}

fn is_changed(entry: usize, flag: c_int) -> bool {
    let index = FLAGS.iter().position(|it| *it == flag);
    index.is_some_and(|index| entry >> (FIRST_FLAG + index) & 1 != 0)
}

fn shown(action: Action) -> Action {
    unwrap(Action { handler: Change::NONE.disguise(action.handler), ..action })
}

/// Edits the installed action. One that another thread installs meanwhile is edited in its turn.
fn rewrite(signal: c_int, edit: impl Fn(Action) -> Action) {
    let mut installed = Action::of(signal);
    let mut wanted = edit(installed);
    while wanted != installed {
        let replaced = wanted.install(signal);
        if replaced == installed {
            return;
        }
        (installed, wanted) = (wanted, edit(replaced));
    }
}

/// Does what the kernel would have done without us. Returns the program's handler if it is to run.
/// In a static Go program, it runs on threads that libc does not know.
///
/// # Safety
/// The last three arguments must be those of a handler.
#[inline(never)]
pub(super) unsafe fn catch(
    entry: usize,
    forwarder: sighandler_t,
    signal: c_int,
    info: *mut siginfo_t,
    context: *mut ucontext_t,
) -> Option<sighandler_t> {
    let handler = entry & HANDLER;
    if info.is_null() || context.is_null() {
        return (handler > SIG_IGN).then_some(handler);
    }
    // SAFETY: the caller's promise.
    unsafe {
        let code = (*info).si_code;
        let is_fault = code > 0 && (signal, code) != (libc::SIGBUS, libc::BUS_MCEERR_AO);
        if is_fault && rsrust_copy::recover(context) {
            return None;
        }
        let is_blocked = masks::is_hidden(signal, context);
        if is_blocked && !is_fault {
            masks::put_back(signal, info, context);
        } else if handler > SIG_IGN && !is_blocked {
            if is_changed(entry, SA_RESETHAND) {
                reset(signal, forwarder);
            }
            return Some(handler);
        } else if is_fault || handler == SIG_DFL {
            // The process ends once we have returned, so its core shows where the signal came.
            change_mask(libc::SIG_BLOCK, bit(signal));
            Action::default().install(signal);
            // The kernel logs only a fault that it meets itself.
            if !(is_fault && arch::fault_will_recur(context)) {
                kernel::send_to_self(signal, Some(info));
            }
        }
    }
    None
}

#[inline(never)]
fn reset(signal: c_int, forwarder: sighandler_t) {
    rewrite(signal, |mut action| {
        if action.handler == forwarder {
            action = Action { handler: SIG_DFL, ..shown(action) };
            wrap(signal, &mut action);
        }
        action
    });
}
