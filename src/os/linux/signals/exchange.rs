//! The program's changes of a signal's action. It never sees what we put in their place.

use std::ffi::c_int;

use libc::{SIG_ERR, sighandler_t};

use super::faults;
use super::forwarders::Change;
use super::kernel::Action;

/// `real` installs the action that it is given, if any, and returns the old one unless it fails.
pub fn exchange_action(
    signal: c_int,
    mut new: Option<Action>,
    may_forward: impl Fn() -> bool,
    real: impl FnOnce(Option<&Action>) -> Option<Action>,
) -> Option<Action> {
    let was_caught = faults::is_caught(signal);
    let change = match &mut new {
        None => Change::NONE,
        Some(action) if was_caught && may_forward() => {
            faults::wrap(signal, action).unwrap_or(Change::NONE)
        }
        Some(action) => {
            let change = Change::begin(signal, action.handler, &may_forward);
            action.handler = change.handler;
            change
        }
    };
    let old = real(new.as_ref())?;
    // Another thread may have begun to catch it meanwhile.
    if !was_caught && faults::is_caught(signal) && may_forward() {
        faults::adopt(signal);
    }
    Some(faults::unwrap(Action { handler: change.disguise(old.handler), ..old }))
}

/// The same for `signal` and its kin, in which libc chooses the flags.
pub fn exchange_handler(
    signal: c_int,
    handler: sighandler_t,
    may_forward: impl Fn() -> bool,
    real: impl FnOnce(sighandler_t) -> sighandler_t,
) -> sighandler_t {
    let change = Change::begin(signal, handler, &may_forward);
    let old = change.disguise(real(change.handler));
    if old != SIG_ERR && faults::is_caught(signal) && may_forward() {
        faults::adopt(signal);
    }
    faults::unwrap(Action::through_libc(old, 0)).handler
}
