//! Puts one wait's events in the order of their arrival, as Linux does.

use libc::epoll_event;
use rsrust_os::Os;
use rsrust_os::time::Nanos;
use smallvec::SmallVec;

/// The standard library sorts up to this many in place, and more with a buffer on the stack.
const FEW: usize = 20;

/// Sorts by time. Equals keep their order.
pub fn sort<O: Os, T: Copy>(items: &mut [(Nanos, u32, T)]) {
    let key = |item: &(Nanos, u32, T)| (item.0, item.1);
    if items.is_sorted_by_key(key) {
    } else if items.len() <= FEW {
        items.sort_unstable_by_key(key);
    } else {
        O::on_spare_stack(|| items.sort_unstable_by_key(key));
    }
}

/// The time of each event in the program's array. The kernel's events have none of their own, so
/// each counts as just after the one before it.
#[derive(Default)]
pub struct Arrivals {
    times: SmallVec<[Nanos; 4]>,
    latest: Nanos,
    is_mixed: bool,
}

impl Arrivals {
    /// The kernel has reported something that came at this time.
    #[inline]
    pub fn pass(&mut self, time: Nanos) {
        self.latest = self.latest.max(time);
    }

    #[inline]
    pub fn push(&mut self, time: Option<Nanos>) {
        let time = time.unwrap_or(self.latest);
        self.is_mixed |= self.times.last().is_some_and(|last| *last > time);
        self.pass(time);
        if self.times.try_reserve(1).is_ok() {
            self.times.push(time);
        }
    }

    /// Sorts the events, unless memory is short, and starts afresh.
    #[inline]
    pub fn arrange<O: Os>(&mut self, events: &mut [epoll_event]) {
        if std::mem::take(&mut self.is_mixed) && self.times.len() == events.len() {
            self.rearrange::<O>(events);
        }
        self.times.clear();
        self.latest = 0;
    }

    #[inline(never)]
    fn rearrange<O: Os>(&self, events: &mut [epoll_event]) {
        let mut timed = Vec::new();
        if timed.try_reserve_exact(events.len()).is_ok() {
            timed.extend(
                (0..).zip(&self.times).zip(&*events).map(|((at, time), it)| (*time, at, *it)),
            );
            sort::<O, _>(&mut timed);
            events.iter_mut().zip(timed).for_each(|(slot, (.., event))| *slot = event);
        }
    }
}
