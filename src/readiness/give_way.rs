//! With no spare core, a bulk transfer on TCP starves the very set-up that would take it off TCP.
//! So it pauses, in a call that may block, and well within that call's time-out.

use rsrust_lanes::timers::LONGEST_GIVING_WAY;
use rsrust_os::time::Nanos;
use rsrust_os::{Os, Result};
use rsrust_registry::Registry;

#[cold]
pub fn pause<O: Os>(registry: &Registry<O>, deadline: Nanos) {
    let mailbox = registry.context().resources().mailbox();
    let limit = LONGEST_GIVING_WAY.min(O::until(deadline) / 2);
    O::wait_until(limit, || !mailbox.is_setting_up() || O::signal_is_deferred());
}

/// Runs a wait for readiness, and then makes the pause that a non-blocking call had to leave out.
#[inline]
pub fn after<O: Os>(
    registry: &Registry<O>,
    span: Nanos,
    wait: impl FnOnce() -> Result<usize>,
) -> Result<usize> {
    let is_owed = span > 0 && registry.context().resources().mailbox().take_outrun();
    let deadline = is_owed.then(|| O::after(span));
    let ready = wait();
    if let (Some(deadline), Ok(1..)) = (deadline, ready) {
        pause(registry, deadline);
    }
    ready
}
