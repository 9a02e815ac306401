//! poll and ppoll.

use std::ops::ControlFlow::{self, Break, Continue};

use libc::{POLLERR, POLLHUP, POLLIN, POLLOUT, POLLRDNORM, POLLWRNORM, pollfd};
use rsrust_lanes::Sleep;
use rsrust_os::time::{NEVER, Nanos};
use rsrust_os::{Errno, Mask, Os, Result};
use rsrust_registry::{Locked, Registry, survey};
use rsrust_socket::{SocketId, Watch, Writable};
use smallvec::SmallVec;

use crate::caller::Caller;
use crate::spin::Turn;
use crate::{epoll, give_way};

const READ: i16 = POLLIN | POLLRDNORM;
const WRITE: i16 = POLLOUT | POLLWRNORM;
/// Each doorbell is one more entry for the kernel to watch, so among many a wake byte costs less.
const FEW: usize = 8;

/// The program's own call, which fills in these entries.
pub type Real<'a> = &'a dyn Fn(&mut [pollfd]) -> Result<usize>;

/// One of the program's entries that names a socket of ours.
struct Polled {
    index: u32,
    /// Events that the lane vouches for.
    ready: i16,
    id: SocketId,
    watch: Option<Watch>,
}

type Sockets = SmallVec<[Polled; 2]>;

pub fn poll<O: Os>(
    caller: Caller<'_, O>,
    entries: &mut [pollfd],
    span: Nanos,
    mask: Mask<'_>,
    real: Real<'_>,
) -> Result<usize> {
    give_way::after(caller, span, || match ask_kernel_alone(caller, entries, span, real) {
        Break(answer) => answer,
        Continue(span) => with_lanes(caller, entries, span, mask),
    })
}

/// Makes the program's own call, unless a socket has a lane. One that gets a lane meanwhile will
/// wake the caller through TCP. If the answer must come [`with_lanes`], returns the time that is left.
#[inline(never)]
pub(crate) fn ask_kernel_alone<O: Os>(
    Caller { registry, .. }: Caller<'_, O>,
    entries: &mut [pollfd],
    span: Nanos,
    real: Real<'_>,
) -> ControlFlow<Result<usize>, Nanos> {
    let (mut sockets, start) = (Sockets::new(), O::now());
    for (index, entry) in (0..).zip(&*entries) {
        let Some(id) = find_socket(registry, entry) else { continue };
        let watch = sockets.try_reserve(1).ok();
        match watch.and_then(|()| leave_to_kernel(registry, id, entry.events & READ != 0, span > 0))
        {
            Some(None) => {}
            Some(watch) => sockets.push(Polled { index, ready: 0, id, watch }),
            None => {
                unwatch(registry, &sockets, |_| false);
                return Continue(span);
            }
        }
    }
    let answer = O::outside(&|| unwatch(registry, &sockets, |_| true), || real(entries));
    unwatch(registry, &sockets, |_| false);
    let has_probed = |entry: &pollfd| {
        let id =
            (entry.revents & POLLERR != 0).then(|| registry.table().socket(entry.fd)).flatten();
        let conn = id.and_then(|id| registry.lock_if_mature(id));
        conn.is_some_and(|mut conn| conn.socket().state().has_probed_since(start))
    };
    // Another thread's or a relative's probe may have shown as an error.
    match answer.is_ok() && entries.iter().any(has_probed) {
        true => Continue(O::until(start.saturating_add(span))),
        false => Break(answer),
    }
}

/// Returns the watch that a sleeping reader needs, or `None` if the kernel alone may be wrong.
#[inline]
fn leave_to_kernel<O: Os>(
    registry: &Registry<O>,
    id: SocketId,
    reading: bool,
    may_sleep: bool,
) -> Option<Option<Watch>> {
    let conn = match registry.find(id) {
        Some(Locked::Young(mut young)) => {
            if reading && may_sleep {
                young.socket().watch();
            }
            return Some((reading && may_sleep).then_some(Watch::BEFORE_ANY_LANE));
        }
        Some(Locked::Mature(conn)) => registry.claim_locked(conn),
        None => None,
    };
    let Some(mut conn) = conn else { return Some(None) };
    let socket = conn.socket();
    (!socket.has_lane() && !socket.state().has_error() && !socket.is_probing()).then(|| {
        (reading && may_sleep).then(|| socket.waiting().watch(true, false, &mut Sleep::default()))
    })
}

fn find_socket<O: Os>(registry: &Registry<O>, entry: &pollfd) -> Option<SocketId> {
    if registry.table().is_epoll(entry.fd) {
        registry.table().epoll(entry.fd).inspect(|set| epoll::expose(registry, set));
    }
    registry.table().socket(entry.fd)
}

/// `fired` is asked about each channel in turn.
fn unwatch<O: Os>(registry: &Registry<O>, sockets: &Sockets, mut fired: impl FnMut(Watch) -> bool) {
    for (id, watch) in sockets.iter().filter_map(|socket| Some((socket.id, socket.watch?))) {
        let fired = watch.channel().is_some() && fired(watch);
        match registry.find(id) {
            Some(Locked::Young(mut young)) => young.socket().unwatch(),
            Some(Locked::Mature(mut conn)) => {
                O::on_spare_stack(move || conn.socket().waiting().unwatch(watch, fired));
            }
            None => {}
        }
    }
}

#[derive(Clone, Copy)]
struct Findings {
    lanes: usize,
    ready: bool,
    ask_kernel: bool,
    /// The longest sleep that misses nothing.
    nap: Nanos,
}

struct Poll<'a, O: Os> {
    registry: &'a Registry<O>,
    asked: &'a mut [pollfd],
    /// What we ask the kernel: `asked` less what lanes answer, then the lanes' channels and a bell.
    kernel: SmallVec<[pollfd; 4]>,
    sockets: Sockets,
}

#[inline(never)]
pub(crate) fn with_lanes<O: Os>(
    caller: Caller<'_, O>,
    entries: &mut [pollfd],
    span: Nanos,
    mask: Mask<'_>,
) -> Result<usize> {
    let (kernel, sockets) = Default::default();
    let mut poll = Poll { registry: caller.registry, asked: entries, kernel, sockets };
    poll.prepare().or(Err(Errno::NOMEM))?;
    let (mut spinner, deadline, patience) =
        (caller.spinner(), O::after(span), &caller.habits.patience);
    loop {
        poll.kernel.iter_mut().for_each(|entry| entry.revents = 0);
        let (found, now) = (O::on_spare_stack(|| poll.survey(None)), O::now());
        let expired = now >= deadline;
        let turn = match () {
            () if found.ready || expired && mask.is_none() => None,
            () if found.lanes == 0 || expired => Some(Turn::Stop),
            () => Some(spinner.turn(caller.spin_limit())),
        };
        // Only the kernel knows of the bytes of a connection that has no lane.
        let lanes_suffice =
            found.ready && found.lanes == poll.sockets.len() || found.lanes == poll.asked.len();
        match turn {
            Some(Turn::Stop) => poll.sleep(deadline, mask)?,
            Some(Turn::Again) if !found.ask_kernel => continue,
            None if lanes_suffice && !found.ask_kernel && patience.get().may_skip(now) => {}
            _ => patience.set(patience.get().after_answer(O::poll(&mut poll.kernel, 0)? == 0, now)),
        }
        match poll.answer() {
            0 if !expired => {}
            ready => return Ok(ready),
        }
    }
}

impl<O: Os> Poll<'_, O> {
    fn prepare(&mut self) -> std::result::Result<(), smallvec::CollectionAllocErr> {
        for (index, entry) in (0..).zip(&*self.asked) {
            if let Some(id) = find_socket(self.registry, entry) {
                self.sockets.try_reserve(1)?;
                self.sockets.push(Polled { index, ready: 0, id, watch: None });
            }
        }
        self.kernel.try_reserve(self.asked.len() + self.sockets.len() + 1)?;
        self.kernel.extend_from_slice(self.asked);
        Ok(())
    }

    /// With a `sleep`, each socket is first made to wake us.
    fn survey(&mut self, mut sleep: Option<&mut Sleep>) -> Findings {
        let mut found = Findings { lanes: 0, ready: false, ask_kernel: false, nap: NEVER };
        let are_few = self.sockets.len() <= FEW;
        for polled in &mut self.sockets {
            let (wanted, kernel) =
                (self.asked[polled.index as usize].events, &mut self.kernel[polled.index as usize]);
            (polled.ready, kernel.events) = (0, wanted);
            // As the kernel does, look the number up again: another thread may have closed it.
            let id = self.registry.table().socket(kernel.fd);
            polled.id = id.unwrap_or(polled.id);
            let Some(mut conn) = id.and_then(|id| self.registry.claim(id)) else {
                found.ask_kernel = true;
                continue;
            };
            let (socket, reading) = (conn.socket(), wanted & READ != 0);
            if let Some(sleep) = &mut sleep {
                let watch = polled.watch.insert(socket.waiting().watch(reading, are_few, sleep));
                found.nap = found.nap.min(watch.longest_poll());
            }
            if let Some(lane) = survey(socket, reading, wanted & WRITE != 0) {
                found.lanes += 1;
                found.ask_kernel |= lane.ask_kernel;
                polled.ready = if lane.readable { wanted & READ } else { 0 };
                match lane.writable {
                    Writable::Yes => polled.ready |= wanted & WRITE,
                    Writable::NotFor(nap) => found.nap = found.nap.min(nap),
                    Writable::AskKernel => {}
                }
                if lane.writable != Writable::AskKernel {
                    kernel.events &= !WRITE;
                }
            }
            if socket.state().has_error() {
                (polled.ready, found.ask_kernel) = (polled.ready | POLLERR, true);
            }
            found.ready |= polled.ready != 0;
        }
        found
    }

    #[inline(never)]
    fn sleep(&mut self, deadline: Nanos, mask: Mask<'_>) -> Result<()> {
        let span = O::until(deadline).min(self.registry.sweep());
        let mut sleep = Sleep::default();
        let found = O::on_spare_stack(|| self.begin_sleep(&mut sleep));
        let Self { registry, kernel, sockets, .. } = self;
        let undo = || {
            unwatch(registry, sockets, |_| true);
            registry.context().resources().bells().end(sleep);
        };
        let slept = match found.ready {
            true => O::poll(kernel, 0),
            false => O::sleep(&undo, || O::blocking_poll(kernel, span.min(found.nap), mask)),
        };
        O::on_spare_stack(|| {
            self.end_sleep(sleep);
            if let Err(errno) = slept {
                self.asked.iter_mut().for_each(|entry| entry.revents = 0);
                return Err(if errno == Errno::RESTART { Errno::INTR } else { errno });
            } else if found.lanes > 0 {
                self.survey(None);
            }
            Ok(())
        })
    }

    fn begin_sleep(&mut self, sleep: &mut Sleep) -> Findings {
        let found = self.survey(Some(sleep));
        let watches = self.sockets.iter().filter_map(|socket| socket.watch);
        self.kernel.extend(watches.filter(|watch| watch.channel().is_some()).map(Watch::entry));
        self.kernel.extend(sleep.has_bell().then(|| sleep.entry()));
        found
    }

    fn end_sleep(&mut self, sleep: Sleep) {
        let Self { registry, asked, kernel, sockets } = self;
        let mut channels = kernel[asked.len()..].iter();
        unwatch(registry, sockets, |_| channels.next().is_some_and(|entry| entry.revents != 0));
        registry.context().resources().bells().end(sleep);
        sockets.iter_mut().for_each(|socket| socket.watch = None);
        kernel.truncate(asked.len());
    }

    fn answer(&mut self) -> usize {
        for (asked, kernel) in self.asked.iter_mut().zip(&self.kernel) {
            asked.revents = kernel.revents;
        }
        for polled in &self.sockets {
            let (entry, mut kernel) =
                (&mut self.asked[polled.index as usize], self.kernel[polled.index as usize]);
            if kernel.revents & !WRITE != 0 {
                self.registry.with(polled.id, |conn| {
                    kernel.revents = conn.socket().true_events(kernel.revents);
                    conn.socket().note_kernel_event(kernel.revents & (POLLHUP | POLLERR) != 0);
                });
            }
            entry.revents = kernel.revents | polled.ready;
            // A dead socket is writable, so that the sender finds out.
            let is_withheld = kernel.events != entry.events;
            if kernel.revents & POLLHUP != 0 || kernel.revents & POLLERR != 0 && is_withheld {
                entry.revents |= entry.events & WRITE;
            }
        }
        self.asked.iter().filter(|entry| entry.revents != 0).count()
    }
}
