//! Where connections live. Slots are reused but never freed, so finding one needs no lock.

use std::ops::{Deref, DerefMut};
use std::os::fd::RawFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard};

use super::Connection;
use crate::runtime::chunks::Chunks;
use crate::runtime::leaf::lock;

type Slot = Option<Box<Connection>>;

static SLOTS: Chunks<Mutex<Slot>, 4096, 256> = Chunks::new();
/// Slots that have ever been used.
static USED: AtomicU32 = AtomicU32::new(0);
static FREE: Mutex<FreeList> = Mutex::new(FreeList { indices: Vec::new(), last_id: 0 });

pub struct FreeList {
    indices: Vec<u32>,
    last_id: u32,
}

/// Names one connection. It stops matching when that connection closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle {
    pub index: u32,
    id: u32,
}

impl Handle {
    pub fn to_bits(self) -> u64 {
        u64::from(self.id) << 32 | u64::from(self.index)
    }

    /// `None` for a value below 2^32, which no handle has.
    #[inline]
    pub fn from_bits(bits: u64) -> Option<Self> {
        (bits >> 32 != 0).then_some(Self { index: bits as u32, id: (bits >> 32) as u32 })
    }

    /// Enough for bookkeeping. To move data or to wait, use [`Self::claim`].
    #[inline(always)]
    pub fn lock(self) -> Option<Guard> {
        lock_index(self.index).filter(|conn| conn.handle == self)
    }

    /// As [`Self::lock`], but the outer `None` means that another thread has the lock.
    pub fn try_lock(self) -> Option<Option<Guard>> {
        let slot = SLOTS.get(self.index as usize)?.try_lock().ok()?;
        Some(Guard::new(slot).filter(|conn| conn.handle == self))
    }

    pub fn with<T>(self, work: impl FnOnce(&mut Connection) -> T) -> Option<T> {
        self.lock().map(|mut conn| work(&mut conn))
    }
}

/// A locked connection, up to date with its family.
pub struct Guard(Option<MutexGuard<'static, Slot>>);

impl Deref for Guard {
    type Target = Connection;

    #[inline]
    fn deref(&self) -> &Connection {
        self.0.as_ref().and_then(|slot| slot.as_deref()).expect("a guard holds a connection")
    }
}

impl DerefMut for Guard {
    #[inline]
    fn deref_mut(&mut self) -> &mut Connection {
        self.0.as_mut().and_then(|slot| slot.as_deref_mut()).expect("a guard holds a connection")
    }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        if self.seat.is_some() {
            self.check_in();
        }
        if self.closed {
            self.free();
        }
    }
}

impl Guard {
    #[inline(always)]
    fn new(mut slot: MutexGuard<'static, Slot>) -> Option<Self> {
        let conn = slot.as_mut()?;
        if conn.seat.is_some() {
            conn.check_out();
        }
        Some(Self(Some(slot)))
    }

    #[cold]
    fn free(&mut self) {
        let index = self.handle.index;
        if let Some(mut slot) = self.0.take() {
            *slot = None;
        }
        lock(&FREE).indices.push(index);
    }
}

pub fn allocate(fd: RawFd) -> Option<Handle> {
    let mut free = lock(&FREE);
    let index = free.indices.pop().unwrap_or_else(|| USED.load(Acquire));
    let slot = SLOTS.get_or_grow(index as usize)?;
    USED.fetch_max(index + 1, Release);
    free.last_id = free.last_id.checked_add(1).unwrap_or(1);
    let handle = Handle { index, id: free.last_id };
    *lock(slot) = Some(Box::new(Connection::new(handle, fd)));
    Some(handle)
}

#[inline(always)]
pub fn lock_index(index: u32) -> Option<Guard> {
    Guard::new(lock(SLOTS.get(index as usize)?))
}

/// Every open connection. The caller must hold no connection's lock between items.
pub fn handles() -> impl Iterator<Item = Handle> {
    (0..USED.load(Acquire))
        .filter_map(|index| Some(lock(SLOTS.get(index as usize)?).as_ref()?.handle))
}

/// Locks each open connection in turn. The caller must hold no connection's lock.
pub fn each() -> impl Iterator<Item = Guard> {
    (0..USED.load(Acquire)).filter_map(lock_index)
}

/// Every connection, locked, for the instant of a fork.
pub struct Frozen {
    slots: Vec<MutexGuard<'static, Slot>>,
    _free: MutexGuard<'static, FreeList>,
}

pub fn freeze() -> Frozen {
    let free = lock(&FREE);
    let slots = (0..USED.load(Acquire)).filter_map(|index| SLOTS.get(index as usize)).map(lock);
    Frozen { slots: slots.collect(), _free: free }
}

impl Frozen {
    /// These are not checked out of their families.
    pub fn connections(&mut self) -> impl Iterator<Item = &mut Connection> {
        self.slots.iter_mut().filter_map(|slot| slot.as_deref_mut())
    }
}
