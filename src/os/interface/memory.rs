//! Memory that is shared: with a peer, with forked relatives, or with `rsrust ss`.

use std::os::fd::RawFd;

use rsrust_lane::ring::Memory;
use rsrust_status::{Board, Failure};

use super::descriptors::Descriptors;
use crate::{Result, Source, Target};

pub trait SharedMemory: Descriptors {
    type Rings: Rings;
    /// `T` must hold no pointers.
    type Cells<T: Copy + Send + 'static>: Cells<T>;

    /// Two empty rings of `capacity` bytes, a power of two, and their file.
    fn create_rings(
        capacity: usize,
    ) -> std::result::Result<(Self::Rings, Self::Transient), Failure>;
    fn open_rings(file: RawFd) -> std::result::Result<Self::Rings, Failure>;
    /// Children that are forked from now on share them.
    fn create_cells<T: Copy + Send + 'static>(len: usize, value: T) -> Result<Self::Cells<T>>;
    fn create_board() -> Option<(Board, Self::Hidden)>;
}

/// A lane's memory. Unmapped on drop.
pub trait Rings: Send + Sync {
    fn capacity(&self) -> usize;
    /// The ring that flows to the TCP server, or the one that flows to the client.
    fn ring(&self, to_server: bool) -> impl RingBytes;
}

pub trait RingBytes: Memory + Copy {
    /// Returns false if `bytes` could not be reached.
    fn write(&self, position: u64, bytes: Source<'_>) -> bool;
    /// As [`Self::write`].
    fn read(&self, position: u64, bytes: Target<'_>) -> bool;
    /// A hint that `position` is about to be written.
    fn prepare(&self, _position: u64) {}
}

/// One hold of a cell's lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub u64);

/// Why a lock had to be taken from the process with this id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    Died(i32),
    /// It may yet go on from where it was, until it next tries to save.
    Stopped(i32),
}

/// Values that relatives share, each behind a lock that nobody can hold hostage. A holder works on
/// its own copy. If it dies or is stopped, the next comer takes the lock, with the value last saved.
pub trait Cells<T: Copy>: Send + Sync {
    fn count(&self) -> usize;
    /// Copies the value into `own`.
    fn lock(&self, index: usize, own: &mut T) -> (Ticket, Option<Interruption>);
    /// Saves and keeps the lock. `None` if the lock has been taken away; then nothing was saved.
    fn save(&self, index: usize, ticket: Ticket, own: &T) -> Option<Ticket>;
    /// Saves and unlocks. Returns false if the lock had been taken away.
    fn unlock(&self, index: usize, ticket: Ticket, own: &T) -> bool;

    /// Changes a value in one step. `change` may run more than once.
    fn update<R>(&self, index: usize, mut change: impl FnMut(&mut T) -> R) -> R
    where
        T: Default,
    {
        let mut own = T::default();
        loop {
            let (ticket, _) = self.lock(index, &mut own);
            let result = change(&mut own);
            if self.unlock(index, ticket, &own) {
                return result;
            }
        }
    }
}
