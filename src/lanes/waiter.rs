//! Those whom a link can wake: epoll sets, and threads by their bells.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use libc::{POLLIN, pollfd};
use rsrust_os::{Mutex, Os};

use crate::service::SocketId;

pub trait Waiter: Send + Sync {
    /// The socket's lane has news. It is called under a link's lock, and may take no connection's.
    fn wake(&self, socket: SocketId);
}

/// A file in an epoll set that stands for any number of lanes.
pub trait Channel: Send + Sync {
    /// What to watch it for.
    fn events(&self) -> u32;
    /// The set of this name has reported it. `visit` gets the sockets that have news, unless the set hears
    /// of them as a [`Waiter`].
    fn fired(&self, set: u32, visit: &mut dyn FnMut(SocketId));
}

/// An eventfd that a thread has to itself while it sleeps.
struct Bell<O: Os> {
    file: O::Hidden,
    is_rung: Mutex<O, bool>,
}

impl<O: Os> Waiter for Bell<O> {
    fn wake(&self, _: SocketId) {
        let mut is_rung = self.is_rung.lock();
        if !std::mem::replace(&mut *is_rung, true) {
            O::notify(self.file.as_raw_fd());
        }
    }
}

/// One sleep of one thread, on any number of sockets. It is plain data, so that a sleep which never
/// returns can still [end](Bells::end).
#[derive(Clone, Copy, Default)]
pub struct Sleep {
    /// The place of its bell, and the descriptor.
    bell: Option<(usize, RawFd)>,
}

impl Sleep {
    pub fn has_bell(self) -> bool {
        self.bell.is_some()
    }

    pub fn entry(self) -> pollfd {
        pollfd { fd: self.bell.map_or(-1, |(_, fd)| fd), events: POLLIN, revents: 0 }
    }
}

/// As many bells as threads have slept on links at once.
pub struct Bells<O: Os>(Mutex<O, Rack<O>>);

struct Rack<O: Os> {
    bells: Vec<Option<Arc<Bell<O>>>>,
    free: Vec<usize>,
    /// While there may be links, bells are kept for the next sleep.
    keeps_bells: bool,
}

impl<O: Os> Bells<O> {
    pub(crate) fn new() -> Self {
        Self(Mutex::<O, _>::new(Rack { bells: Vec::new(), free: Vec::new(), keeps_bells: false }))
    }

    /// The sleep's bell. `None` if it has none, and no descriptor can be spared.
    pub fn lend(&self, sleep: &mut Sleep) -> Option<Arc<dyn Waiter>> {
        let mut rack = self.0.lock();
        let at = sleep.bell.map(|(at, _)| at).or_else(|| rack.free.pop()).unwrap_or_else(|| {
            rack.bells.push(None);
            rack.bells.len() - 1
        });
        let kept = rack.bells[at].clone();
        drop(rack);
        let bell = kept.or_else(Self::make);
        let mut rack = self.0.lock();
        let Some(bell) = bell else {
            rack.free.push(at);
            return None;
        };
        sleep.bell = Some((at, bell.file.as_raw_fd()));
        rack.bells[at] = Some(Arc::clone(&bell));
        Some(bell)
    }

    #[cold]
    fn make() -> Option<Arc<Bell<O>>> {
        let file =
            O::may_hide_more().then(|| O::try_making_descriptors(|| O::eventfd(0)))??.ok()?;
        Some(Arc::new(Bell { file, is_rung: Mutex::<O, _>::new(false) }))
    }

    /// Call once the sleep watches no socket.
    #[inline]
    pub fn end(&self, sleep: Sleep) {
        if let Some((at, _)) = sleep.bell {
            O::on_spare_stack(|| self.take_back(at));
        }
    }

    fn take_back(&self, at: usize) {
        let mut rack = self.0.lock();
        if let Some(bell) = &rack.bells[at] {
            let mut is_rung = bell.is_rung.lock();
            if std::mem::take(&mut *is_rung) {
                O::drain(bell.file.as_raw_fd());
            }
        }
        let unwanted = if rack.keeps_bells { None } else { rack.bells[at].take() };
        rack.free.push(at);
        drop((rack, unwanted));
    }

    /// For a new link. Most programs need only the one bell that this makes.
    pub(crate) fn open(&self) {
        if !std::mem::replace(&mut self.0.lock().keeps_bells, true) {
            let mut sleep = Sleep::default();
            self.lend(&mut sleep);
            self.end(sleep);
        }
    }

    /// The last link has gone.
    pub(crate) fn close(&self) {
        let mut rack = self.0.lock();
        let Rack { bells, free, keeps_bells } = &mut *rack;
        *keeps_bells = false;
        let unwanted: Vec<_> = free.iter().map(|at| bells[*at].take()).collect();
        drop((rack, unwanted));
    }
}
