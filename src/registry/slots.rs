//! Where the connections are. A slot is reused but never freed, so finding one needs no lock.

use rsrust_os::{Chunks, Mutex, Os};

use crate::locked::ConnectionSlot;

/// A process with no more sockets than this, such as a forked worker, is spared a chunk's pages.
const FEW: usize = 16;

type Slot<O> = Mutex<O, ConnectionSlot<O>>;

/// Threads that use different sockets must not share a cache line.
#[derive(Default)]
#[repr(align(64))]
struct OwnLines<T>(T);

pub struct Slots<O: Os> {
    first: Box<[OwnLines<Slot<O>>]>,
    rest: Chunks<OwnLines<Slot<O>>, 2048, 512>,
}

impl<O: Os> Slots<O> {
    pub fn new() -> Self {
        Self { first: (0..FEW).map(|_| OwnLines::default()).collect(), rest: Chunks::new() }
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<&Slot<O>> {
        let index = index as usize;
        self.first.get(index).or_else(|| self.rest.get(index - FEW)).map(|it| &it.0)
    }

    /// `None` only beyond the last.
    pub fn get_or_grow(&self, index: u32) -> Option<&Slot<O>> {
        self.get(index).or_else(|| self.rest.get_or_grow(index as usize - FEW).map(|it| &it.0))
    }
}
