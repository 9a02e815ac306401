//! Measures, for `observe` mode, the CPU time that goes to socket calls.

use std::num::NonZero;

use rsrust_os::Os;
use rsrust_os::time::Nanos;

use crate::context::Context;

/// To read the clock is a system call, so one call in 2 to this power stands for the others.
const SAMPLING: u32 = 4;

/// Times one call of the program's, if that is among the samples.
#[must_use]
pub struct Stopwatch(Option<NonZero<Nanos>>);

impl Stopwatch {
    #[inline(always)]
    pub fn start<O: Os>(is_observed: bool) -> Self {
        Self(if is_observed { Self::sample::<O>().and_then(NonZero::new) } else { None })
    }

    #[cold]
    #[inline(never)]
    fn sample<O: Os>() -> Option<Nanos> {
        // Scattered, since a program's calls repeat in a pattern.
        let scattered = O::hook_calls().wrapping_mul(0x9e37_79b9);
        (scattered >> (u32::BITS - SAMPLING) == 0).then(|| {
            // The time of one reading is taken off.
            let (first, second) = (O::thread_time(), O::thread_time());
            second + (second - first)
        })
    }

    #[inline(always)]
    pub fn stop<O: Os>(self, context: &Context<O>) {
        if let Some(start) = self.0 {
            Self::count(start.get(), context);
        }
    }

    #[cold]
    #[inline(never)]
    fn count<O: Os>(start: Nanos, context: &Context<O>) {
        let spent = O::thread_time().saturating_sub(start) << SAMPLING;
        context.board().inspect(|board| board.add_time(spent, O::process_time()));
    }
}
