//! This process's links to others in its network namespace.
//!
//! The first lane with a peer has memory of its own, which is all that a peer who is met only once
//! needs. The second begins a link, on which later lanes cost no system call to find.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rsrust_lane::segment::Flag;
use rsrust_os::time::Nanos;
use rsrust_os::{Caller, Mutex, Os, Peer};
use rsrust_status::{Failure, Role};

use super::doorbells::Doorbells;
use super::segment::Segment;
use super::setup::IN_THE_WAY;
use crate::timers::{CONTACT_GAP, LINK_LINGER, LINK_MEETING};

/// In each role. A connection looks at them all, and beyond these each lane has its own memory.
const MOST_LINKS: usize = 128;
const MOST_ACQUAINTANCES: usize = 256;
/// A client opens this many listeners in each [`CONTACT_GAP`], as their link may serve the rest.
const CONTACTS: u32 = 8;

pub struct Link<O: Os> {
    pub segment: Arc<Segment<O>>,
    pub doorbells: Option<Arc<Doorbells<O>>>,
    pub peer: Peer,
    pub caller: Caller,
}

impl<O: Os> Link<O> {
    /// As [`rsrust_os::Rendezvous::vouch`]. The word of a peer that could read our memory is enough.
    pub fn vouch(&self, local: SocketAddr, peer: SocketAddr) -> Result<Caller, Failure> {
        match self.caller {
            Caller::Trusted => Ok(Caller::Trusted),
            Caller::Owner => O::try_making_descriptors(|| O::vouch(self.peer, local, peer))
                .unwrap_or(Err(IN_THE_WAY)),
        }
    }
}

struct Listed<O: Os> {
    link: Arc<Link<O>>,
    made_at: Nanos,
    /// When it was last seen to have a lane.
    used_at: Nanos,
}

pub struct Links<O: Os> {
    list: Mutex<O, List<O>>,
    count: AtomicUsize,
    /// One more than the highest index of a socket that has wanted a lane.
    sockets: AtomicUsize,
    /// How many epoll sets the process had when it last made one.
    sets: AtomicUsize,
}

struct List<O: Os> {
    /// The latest to be used are first.
    links: Vec<Listed<O>>,
    /// Those that have been offered a lane, the latest last.
    clients: VecDeque<Client>,
    /// The clients for which a thread is making a link, which is not listed yet.
    making: Vec<Peer>,
    /// Since when, and how many.
    contacts: (Nanos, u32),
}

struct Client {
    peer: Peer,
    /// It has turned out to be of another version. Only a single lane can show that.
    is_foreign: Arc<AtomicBool>,
    /// The most that it has asked for on a link that is no longer listed.
    doorbells: usize,
}

/// What a client needs of its next link.
#[derive(Clone, Copy)]
pub struct Needs {
    /// At least.
    pub rows: usize,
    /// 0 if it has not said.
    pub doorbells: usize,
}

/// What a server should do for a client that it has called.
pub enum Acquaintance {
    /// Give it a single lane, and set this if it is of another version.
    New(Arc<AtomicBool>),
    /// Make a link, and then call [`Links::end_making`].
    Known(Needs),
    /// Wait for it to ask on their link.
    Linked,
}

impl<O: Os> Links<O> {
    pub fn new() -> Self {
        let list = List {
            links: Vec::new(),
            clients: VecDeque::new(),
            making: Vec::new(),
            contacts: (0, 0),
        };
        Self {
            list: Mutex::<O, _>::new(list),
            count: AtomicUsize::new(0),
            sockets: AtomicUsize::new(0),
            sets: AtomicUsize::new(0),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count.load(Relaxed) == 0
    }

    pub fn note_socket(&self, index: u32) {
        if self.sockets.load(Relaxed) <= index as usize {
            self.sockets.store(index as usize + 1, Relaxed);
        }
    }

    pub fn note_sets(&self, count: usize) {
        self.sets.store(count, Relaxed);
    }

    pub fn sets(&self) -> usize {
        self.sets.load(Relaxed)
    }

    fn with_list<T>(&self, work: impl FnOnce(&mut List<O>) -> T) -> T {
        let mut list = self.list.lock();
        let outcome = work(&mut list);
        self.count.store(list.links.len(), Relaxed);
        outcome
    }

    pub fn add(&self, link: Link<O>, now: Nanos) {
        self.sweep(now);
        let role = link.segment.role;
        let oldest = self.with_list(|List { links, .. }| {
            links.insert(0, Listed { link: Arc::new(link), made_at: now, used_at: now });
            let mut same = links.iter().enumerate().filter(|(_, it)| it.link.segment.role == role);
            same.nth(MOST_LINKS).map(|(at, _)| at).map(|at| links.remove(at))
        });
        drop(oldest);
    }

    /// The first of those in this role for which `look` finds something. It then counts as used.
    pub fn find<T>(
        &self,
        role: Role,
        now: Nanos,
        mut look: impl FnMut(&Arc<Link<O>>) -> Option<T>,
    ) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        self.with_list(|List { links, .. }| {
            let is_usable =
                |it: &Listed<O>| it.link.segment.role == role && it.link.segment.is_open();
            let mut usable = links.iter().enumerate().filter(|(_, it)| is_usable(it));
            let (at, found) = usable.find_map(|(at, it)| Some((at, look(&it.link)?)))?;
            links[at].used_at = now;
            links[..=at].rotate_right(1);
            Some(found)
        })
    }

    pub fn meet(&self, peer: Peer, now: Nanos) -> Acquaintance {
        self.with_list(|List { links, clients, making, .. }| {
            let mut rows = 2 * self.sockets.load(Relaxed);
            let its = links
                .iter()
                .filter(|it| it.link.peer == peer && it.link.segment.role == Role::Server);
            let is_linked = its.clone().any(|Listed { link, made_at, .. }| {
                let segment = &link.segment;
                if segment.has(Flag::Full) {
                    rows = rows.max(4 * segment.shape.rows);
                    return false;
                }
                segment.is_open() && (segment.has(Flag::Met) || now < made_at + LINK_MEETING)
            });
            if is_linked || making.contains(&peer) {
                return Acquaintance::Linked;
            }
            match clients.iter().find(|known| known.peer == peer) {
                Some(client) if client.is_foreign.load(Relaxed) => {
                    Acquaintance::New(Arc::default())
                }
                Some(client) => {
                    making.push(peer);
                    let doorbells =
                        its.map(Listed::wanted_doorbells).fold(client.doorbells, usize::max);
                    Acquaintance::Known(Needs { rows, doorbells })
                }
                None => {
                    clients.drain(..clients.len() / MOST_ACQUAINTANCES);
                    let is_foreign = Arc::default();
                    clients.push_back(Client {
                        peer,
                        is_foreign: Arc::clone(&is_foreign),
                        doorbells: 0,
                    });
                    Acquaintance::New(is_foreign)
                }
            }
        })
    }

    pub fn end_making(&self, peer: Peer) {
        self.list.lock().making.retain(|it| *it != peer);
    }

    /// Counts a listener, unless there have just been many.
    pub fn may_listen(&self, now: Nanos) -> bool {
        let (since, count) = &mut self.list.lock().contacts;
        if now >= *since + CONTACT_GAP {
            (*since, *count) = (now, 0);
        }
        *count = count.saturating_add(1);
        *count <= CONTACTS
    }

    /// Lets go of the links that will get no more lanes, and trims the others.
    pub fn sweep(&self, now: Nanos) {
        let unwanted = self.remove_where(|it| {
            let segment = &it.link.segment;
            let has_lanes = segment.lanes() > 0;
            if has_lanes {
                it.used_at = now;
            }
            let is_awaited = segment.has(Flag::Met) || has_lanes;
            !(segment.is_open() && is_awaited) || now >= it.used_at + LINK_LINGER
        });
        drop(unwanted);
        let kept: Vec<_> =
            self.with_list(|list| list.links.iter().map(|it| Arc::clone(&it.link)).collect());
        kept.iter().for_each(|link| link.segment.trim());
    }

    /// Lets go of those that relatives may have.
    pub fn drop_shared(&self) {
        if !self.is_empty() {
            self.remove_where(|it| !it.link.segment.is_open());
        }
    }

    /// Their lanes go on.
    pub fn close(&self) {
        self.remove_where(|_| true);
    }

    fn remove_where(&self, goes: impl FnMut(&mut Listed<O>) -> bool) -> Vec<Listed<O>> {
        self.with_list(|List { links, clients, .. }| {
            let removed: Vec<_> = links.extract_if(.., goes).collect();
            for listed in removed.iter().filter(|it| it.link.segment.role == Role::Server) {
                if let Some(client) = clients.iter_mut().find(|it| it.peer == listed.link.peer) {
                    client.doorbells = client.doorbells.max(listed.wanted_doorbells());
                }
            }
            removed
        })
    }
}

impl<O: Os> Listed<O> {
    fn wanted_doorbells(&self) -> usize {
        self.link.segment.count(Flag::WantedDoorbells)
    }
}

impl<O: Os> Drop for Listed<O> {
    fn drop(&mut self) {
        self.link.segment.set(Flag::Sealed, true);
    }
}

#[cfg(test)]
mod tests {
    use rsrust_lane::segment::Shape;
    use rsrust_os::linux::Linux;

    use super::*;
    use crate::budget::Budget;

    #[test]
    fn a_request_for_doorbells_outlasts_its_link() {
        let (links, peer) = (Links::<Linux>::new(), Peer { process: 7, user: 0 });
        assert!(matches!(links.meet(peer, 0), Acquaintance::New(_)));

        let shape = Shape { capacity: 16 << 10, rows: 2, pool: 64 << 10 };
        let budget = Budget::new(Box::leak(Box::default()));
        let (segment, _file) = Segment::create(shape, Role::Server, &budget).unwrap();
        segment.set_count(Flag::WantedDoorbells, 4);
        segment.set(Flag::Sealed, true);
        links.add(Link { segment, doorbells: None, peer, caller: Caller::Trusted }, 0);
        links.sweep(0);

        assert!(links.is_empty());
        assert!(matches!(links.meet(peer, 0), Acquaintance::Known(Needs { doorbells: 4, .. })));
    }
}
