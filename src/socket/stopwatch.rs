//! Measures, for `observe` mode, the CPU time that goes to socket calls.

use rsrust_os::Os;

use crate::context::Context;

/// To read the clock is a system call, so one call in 2 to this power stands for the others.
const SAMPLING: u32 = 4;

/// Makes one call of the program's, and times it if that is among the samples.
#[inline(always)]
pub fn timed<O: Os, T>(context: &Context<O>, is_observed: bool, call: impl FnOnce() -> T) -> T {
    // Scattered, since a program's calls repeat in a pattern.
    let is_sample = || O::hook_calls().wrapping_mul(0x9e37_79b9) >> (u32::BITS - SAMPLING) == 0;
    if is_observed && is_sample() { sample(context, call) } else { call() }
}

#[cold]
#[inline(never)]
fn sample<O: Os, T>(context: &Context<O>, call: impl FnOnce() -> T) -> T {
    let (before, start) = (O::thread_time(), O::thread_time());
    let outcome = call();
    let (reading, span) = (start - before, O::thread_time() - start);
    // The three readings are no more the program's own work than the calls are.
    let spent = (span.saturating_sub(reading) << SAMPLING) + 3 * reading;
    context.board().inspect(|board| board.add_time(spent, O::process_time()));
    outcome
}
