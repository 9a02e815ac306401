//! A bulk transfer on TCP can outrun the very set-up that would take it off TCP, or starve it of a
//! core. So it pauses, in a call that may block, and well within that call's time-out.

use rsrust_lanes::timers::{LONGEST_GIVING_WAY, LONGEST_YIELDING, PROMPT_ANSWER};
use rsrust_os::time::Nanos;
use rsrust_os::{Os, Result};
use rsrust_registry::Registry;
use rsrust_socket::{Socket, SocketId, timed};

use crate::caller::Caller;

/// After waiting in vain, the whole process does not wait for this many times as long.
const PACING_BACK_OFF: Nanos = 400;

#[cold]
pub fn pause<O: Os>(registry: &Registry<O>, deadline: Nanos) {
    let mailbox = registry.context().resources().mailbox();
    let limit = LONGEST_GIVING_WAY.min(O::until(deadline) / 2);
    O::wait_until(limit, || !mailbox.is_setting_up() || O::signal_is_deferred());
}

/// After each such pause a non-blocking sender fills all of its socket again. So this one goes on
/// while set-up makes headway.
#[cold]
fn pause_in_wait<O: Os>(registry: &Registry<O>, deadline: Nanos) {
    let mailbox = registry.context().resources().mailbox();
    let end = O::after(PROMPT_ANSWER.min(O::until(deadline) / 2));
    pause(registry, deadline);
    O::wait_until(O::until(end), || !mailbox.is_making_headway() || O::signal_is_deferred());
}

/// For a call that may not sleep. One yield would return at once whenever set-up waits for the peer.
#[cold]
pub fn lend_core<O: Os>(registry: &Registry<O>) {
    let (mailbox, until) = (registry.context().resources().mailbox(), O::after(LONGEST_YIELDING));
    while mailbox.is_setting_up() && O::now() < until {
        O::yield_now();
    }
}

/// Drives the socket's set-up. Returns whether its sender should go on waiting for its reader.
pub fn is_still_ahead<O: Os>(socket: &mut Socket<O>) -> bool {
    socket.promoter().promote_if_due();
    socket.writer().room(1).is_none() && socket.promoter().lead_over_reader().is_some()
}

/// Waits until `is_ahead` says no more. Returns how long that took, which is never 0.
pub fn await_reader<O: Os>(
    registry: &Registry<O>,
    patience: Nanos,
    mut is_ahead: impl FnMut() -> bool,
) -> Nanos {
    let start = O::now();
    if !O::wait_until(patience, || !is_ahead() || O::signal_is_deferred()) {
        registry.context().stop_pacing_until(O::after(PACING_BACK_OFF * patience));
    }
    O::now() - start + 1
}

/// Runs a wait for readiness, and then makes the pause that a non-blocking call had to leave out.
#[inline(always)]
pub fn after<O: Os>(
    Caller { registry, habits, .. }: Caller<'_, O>,
    span: Nanos,
    wait: impl FnOnce() -> Result<usize>,
) -> Result<usize> {
    let is_owed = span > 0 && registry.context().resources().mailbox().take_outrun();
    let ahead = if span > 0 { habits.ahead_of_reader.take() } else { None };
    let deadline = (is_owed || ahead.is_some()).then(|| O::after(span));
    let ready = timed(registry.context(), registry.context().is_observing(), wait);
    if let (Some(deadline), Ok(1..)) = (deadline, ready) {
        match ahead {
            Some(id) => pause_for_reader(registry, id, deadline),
            None => pause_in_wait(registry, deadline),
        }
    }
    ready
}

#[cold]
fn pause_for_reader<O: Os>(registry: &Registry<O>, id: SocketId, deadline: Nanos) {
    let lead = registry.with_socket(id, |socket| socket.promoter().lead_over_reader());
    let Some(patience) = lead.flatten() else { return };
    let waited = await_reader(registry, patience.min(O::until(deadline) / 2), || {
        registry.with_claimed(id, is_still_ahead) == Some(true)
    });
    registry.with_socket(id, |socket| socket.promoter().note_waited(waited));
}
