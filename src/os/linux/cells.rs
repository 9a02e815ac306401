//! Values that forked relatives share, each behind a lock that can be taken from its holder.
//!
//! One word names the holder and the copy that is current. A holder saves into another copy and
//! then swaps the word, so a relative that is stopped or killed at any instruction spoils nothing.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU64, AtomicUsize, fence};

use rustix::mm::{self, MapFlags};

use super::pending_put::{self, Table};
use super::wiped::{self, Owned};
use super::{Linux, proc, raw};
use crate::time::{MILLISECOND, Nanos, SECOND};
use crate::{Cells, Clock, Interruption, Result, Ticket};

/// How long a holder has before we ask what has become of it.
const GRACE: Nanos = 2 * MILLISECOND;
/// One that seems to be running may be frozen with its cgroup, or be in another PID namespace.
const PATIENCE: Nanos = 3 * SECOND;

/// The word: the holder's process id, then the current copy counted from 1, then a serial number.
const HOLDER: u64 = u32::MAX as u64;
const COPY_SHIFT: u32 = 32;
const COPY: u64 = 7 << COPY_SHIFT;
const SERIAL: u64 = 8 << COPY_SHIFT;

/// All zeroes is unlocked, and never saved.
#[repr(C, align(64))]
struct Cell<T> {
    word: AtomicU64,
    /// Who is writing each copy. One that was stopped there keeps it until it goes on, or dies.
    writers: [AtomicI32; 4],
    copies: [UnsafeCell<MaybeUninit<T>>; 4],
}

struct Mapping<T> {
    cells: *mut Cell<T>,
    len: usize,
    is_reserved: bool,
}

/// Lets a process that has no address space left still share its lanes with a child.
const RESERVE: usize = 256 << 10;
/// It begins with the count of its bytes that any relative has used.
static RESERVED: AtomicPtr<AtomicUsize> = AtomicPtr::new(std::ptr::null_mut());

/// Call when the process gets a lane.
pub fn reserve() {
    if RESERVED.load(Acquire).is_null()
        && let Ok(base) = raw::map(RESERVE, MapFlags::SHARED)
    {
        RESERVED.store(base.cast(), Release);
    }
}

fn take_reserved(size: usize) -> Option<*mut u8> {
    const FIRST: usize = align_of::<Cell<u8>>();
    let base = RESERVED.load(Acquire);
    // SAFETY: null, or a mapping that is never unmapped.
    let used = unsafe { base.as_ref() }?;
    let take = |at| Some(at + size).filter(|end| FIRST + end <= RESERVE);
    Some(base.cast::<u8>().wrapping_add(FIRST + used.fetch_update(AcqRel, Acquire, take).ok()?))
}

impl<T> Drop for Mapping<T> {
    fn drop(&mut self) {
        if !self.is_reserved {
            // SAFETY: the mapping is ours, and no reference into it outlives `self`.
            let _ = unsafe { mm::munmap(self.cells.cast(), self.len * size_of::<Cell<T>>()) };
        }
    }
}

pub struct SharedCells<T> {
    mapping: Owned<Mapping<T>>,
    initial: T,
    process: i32,
}

// SAFETY: values are only copied in and out, by the protocol above.
unsafe impl<T: Send> Send for SharedCells<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for SharedCells<T> {}

impl<T: Copy> SharedCells<T> {
    pub fn new(len: usize, initial: T) -> Result<Self> {
        if pending_put::table().is_none() {
            reserve();
            let room = take_reserved(size_of::<Table>().next_multiple_of(align_of::<Cell<u8>>()));
            // SAFETY: zeroed memory that is handed out once, and never unmapped.
            room.inspect(|table| pending_put::start(unsafe { &*table.cast() }));
        }
        let size = len * size_of::<Cell<T>>();
        let mapped = raw::map(size, MapFlags::SHARED);
        let cells = mapped.or_else(|errno| take_reserved(size).ok_or(errno))?.cast();
        Ok(Self {
            mapping: Owned::new(Mapping { cells, len, is_reserved: mapped.is_err() }),
            initial,
            process: wiped::owner(),
        })
    }

    /// # Safety
    /// As [`Owned::inherit`].
    pub unsafe fn inherit(&self) -> Self {
        // SAFETY: the caller's promise.
        let mapping = unsafe { self.mapping.inherit() };
        Self { mapping, initial: self.initial, process: wiped::owner() }
    }

    #[inline]
    fn cell(&self, index: usize) -> &Cell<T> {
        // SAFETY: the mapping holds `len` cells, for which all zeroes is valid.
        unsafe { &std::slice::from_raw_parts(self.mapping.cells, self.mapping.len)[index] }
    }

    /// Returns the word to take the lock from, and why if it is still held.
    #[cold]
    #[inline(never)]
    fn wait(word: &AtomicU64) -> (u64, Option<Interruption>) {
        let (mut seen, mut since) = (word.load(Acquire), Linux::now());
        while seen & HOLDER != 0 {
            if Linux::wait_until(GRACE, || word.load(Relaxed) != seen) {
                (seen, since) = (word.load(Acquire), Linux::now());
                continue;
            }
            let (holder, mut cause) = (seen as i32, None);
            super::stacks::run(&mut || {
                if proc::has_ended(holder) {
                    cause = Some(Interruption::Died(holder));
                } else if proc::is_stopped(holder) || Linux::now() - since > PATIENCE {
                    cause = Some(Interruption::Stopped(holder));
                }
            });
            if cause.is_some() {
                return (seen, cause);
            }
        }
        (seen, None)
    }

    /// Saves, and makes `holder` the holder.
    #[inline]
    fn commit(&self, index: usize, Ticket(held): Ticket, own: &T, holder: u64) -> Option<Ticket> {
        let (cell, current) = (self.cell(index), (held & COPY) >> COPY_SHIFT);
        let claim = |at: &usize| {
            *at as u64 + 1 != current
                && cell.writers[*at].compare_exchange(0, self.process, AcqRel, Relaxed).is_ok()
        };
        let at = loop {
            match (0..cell.copies.len()).find(claim) {
                Some(at) => break at,
                None => Self::reclaim(cell),
            }
        };
        let next =
            (held & !(COPY | HOLDER)).wrapping_add(SERIAL) | (at as u64 + 1) << COPY_SHIFT | holder;
        let saved = cell.word.load(Acquire) == held && {
            // SAFETY: the copy was not current after we had claimed it, and only we can make it so.
            unsafe { cell.copies[at].get().cast::<T>().copy_from_nonoverlapping(own, 1) };
            cell.word.compare_exchange(held, next, AcqRel, Relaxed).is_ok()
        };
        cell.writers[at].store(0, Release);
        saved.then_some(Ticket(next))
    }

    #[cold]
    #[inline(never)]
    fn reclaim(cell: &Cell<T>) {
        for writer in &cell.writers {
            let _ = writer.fetch_update(AcqRel, Acquire, |id| proc::has_ended(id).then_some(0));
        }
        Linux::nap(MILLISECOND);
    }
}

impl<T: Copy + Send> Cells<T> for SharedCells<T> {
    fn count(&self) -> usize {
        self.mapping.len
    }

    #[inline]
    fn lock(&self, index: usize, own: &mut T) -> (Ticket, Option<Interruption>) {
        let cell = self.cell(index);
        loop {
            let seen = cell.word.load(Relaxed);
            let (seen, cause) =
                if seen & HOLDER == 0 { (seen, None) } else { Self::wait(&cell.word) };
            let held = (seen & !HOLDER).wrapping_add(SERIAL) | self.process as u64;
            if cell.word.compare_exchange(seen, held, AcqRel, Relaxed).is_err() {
                continue;
            }
            let source = match ((held & COPY) >> COPY_SHIFT).checked_sub(1) {
                Some(at) => cell.copies[at as usize].get().cast_const().cast(),
                None => &raw const self.initial,
            };
            // SAFETY: the copy is whole unless the lock was taken from us meanwhile, and then it
            // is overwritten before anyone looks at it.
            unsafe { std::ptr::from_mut(own).copy_from_nonoverlapping(source, 1) };
            fence(Acquire);
            if cell.word.load(Relaxed) == held {
                return (Ticket(held), cause);
            }
        }
    }

    #[inline]
    fn save(&self, index: usize, ticket: Ticket, own: &T) -> Option<Ticket> {
        self.commit(index, ticket, own, self.process as u64)
    }

    #[inline]
    fn unlock(&self, index: usize, ticket: Ticket, own: &T) -> bool {
        self.commit(index, ticket, own, 0).is_some()
    }
}
