//! select and pselect, in terms of poll.

use std::cell::Cell;
use std::ops::ControlFlow::{Break, Continue};
use std::os::fd::RawFd;

use libc::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI, pollfd};
use rsrust_os::time::Nanos;
use rsrust_os::{Errno, Mask, Os, Result};

use crate::caller::Caller;
use crate::{give_way, poll};

const BITS: usize = u64::BITS as usize;
/// For the read, write and exception sets: what to ask poll, and which answers count.
const MEANING: [(i16, i16); 3] = [
    (POLLIN, POLLIN | POLLHUP | POLLERR | POLLNVAL),
    (POLLOUT, POLLOUT | POLLERR | POLLNVAL),
    (POLLPRI, POLLPRI | POLLNVAL),
];

/// The program's three sets, which may be one and the same. An absent one is empty.
pub struct Sets<'a> {
    pub count: usize,
    pub words: [&'a [Cell<u64>]; 3],
}

impl Sets<'_> {
    pub fn any(&self, chosen: impl Fn(RawFd) -> bool) -> bool {
        self.entries().any(|entry| chosen(entry.fd))
    }

    fn has(&self, fd: RawFd) -> bool {
        let (word, bit) = (fd as usize / BITS, fd as usize % BITS);
        self.words.iter().any(|set| set.get(word).is_some_and(|bits| bits.get() >> bit & 1 != 0))
    }

    fn entries(&self) -> impl Iterator<Item = pollfd> {
        (0..self.count.div_ceil(BITS)).flat_map(move |word| {
            let bits = self.words.map(|set| set.get(word).map_or(0, Cell::get));
            let mut left = bits[0] | bits[1] | bits[2];
            std::iter::from_fn(move || {
                let bit = left.trailing_zeros() as usize;
                let fd = word * BITS + bit;
                (left != 0 && fd < self.count).then(|| {
                    left &= left - 1;
                    let asked = bits.iter().zip(MEANING).filter(|(set, _)| *set >> bit & 1 != 0);
                    pollfd {
                        fd: fd as RawFd,
                        events: asked.map(|(_, (ask, _))| ask).sum(),
                        revents: 0,
                    }
                })
            })
        })
    }

    // These two stay out of line, so that the wait between them needs less of the program's stack.
    #[inline(never)]
    fn to_entries(&self) -> Result<Vec<pollfd>> {
        let mut entries = Vec::new();
        entries.try_reserve(self.entries().count()).or(Err(Errno::NOMEM))?;
        entries.extend(self.entries());
        Ok(entries)
    }

    /// Returns how many bits it has set.
    #[inline(never)]
    fn report(&self, entries: &[pollfd]) -> usize {
        let mut ready = 0;
        for (words, meaning) in self.words.into_iter().zip(MEANING) {
            words.iter().for_each(|word| word.set(0));
            for fd in entries.iter().filter(|it| holds(it, meaning)).map(|it| it.fd as usize) {
                words[fd / BITS].update(|word| word | 1 << (fd % BITS));
                ready += 1;
            }
        }
        ready
    }
}

/// `real` makes the program's call, if the kernel alone can answer it.
pub fn select<O: Os>(
    caller: Caller<'_, O>,
    sets: &Sets<'_>,
    span: Nanos,
    mask: Mask<'_>,
    real: &dyn Fn() -> Result<usize>,
) -> Result<usize> {
    // One frame less on the program's stack.
    give_way::after(
        caller,
        span,
        #[inline(always)]
        || wait(caller, sets, span, mask, real),
    )
}

#[inline(always)]
fn wait<O: Os>(
    caller: Caller<'_, O>,
    sets: &Sets<'_>,
    span: Nanos,
    mask: Mask<'_>,
    real: &dyn Fn() -> Result<usize>,
) -> Result<usize> {
    let mut entries = sets.to_entries()?;
    // The sets do not say why a socket is ready, so it may be for an error.
    let real = |entries: &mut [pollfd]| {
        real().inspect(|_| {
            entries.iter_mut().filter(|it| sets.has(it.fd)).for_each(|it| it.revents = POLLERR)
        })
    };
    let span = match poll::ask_kernel_alone(caller, &mut entries, span, &real) {
        Break(answer) => return answer,
        Continue(span) => span,
    };
    let deadline = O::after(span);
    // A number that is closed at the start is an error. One that is closed later is ready.
    poll::with_lanes(caller, &mut entries, 0, None)?;
    if entries.iter().any(|entry| entry.revents & POLLNVAL != 0) {
        return Err(Errno::BADF);
    }
    let may_wait = span > 0 || mask.is_some();
    while may_wait && !entries.iter().any(|entry| MEANING.into_iter().any(|set| holds(entry, set)))
    {
        // poll always reports a hang-up, which is nothing to some sets and will not go away.
        entries.retain(|entry| entry.revents == 0);
        if poll::with_lanes(caller, &mut entries, O::until(deadline), mask)? == 0 {
            break;
        }
    }
    Ok(sets.report(&entries))
}

fn holds(entry: &pollfd, (ask, answers): (i16, i16)) -> bool {
    entry.events & ask != 0 && entry.revents & answers != 0
}
