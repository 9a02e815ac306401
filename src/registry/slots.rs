//! Where the connections are. A slot is reused but never freed, so finding one needs no lock.

use rsrust_os::Chunks;

/// A process with no more sockets than this, such as a forked worker, is spared a chunk's pages.
const FEW: usize = 16;

/// Threads that use different sockets must not share a cache line.
#[derive(Default)]
#[repr(align(64))]
struct OwnLines<T>(T);

pub struct Slots<T> {
    first: Box<[OwnLines<T>]>,
    rest: Chunks<OwnLines<T>, 2048, 512>,
}

impl<T: Default> Slots<T> {
    pub fn new() -> Self {
        Self { first: (0..FEW).map(|_| OwnLines::default()).collect(), rest: Chunks::new() }
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<&T> {
        let index = index as usize;
        self.first.get(index).or_else(|| self.rest.get(index - FEW)).map(|it| &it.0)
    }

    /// `None` only beyond the last.
    pub fn get_or_grow(&self, index: u32) -> Option<&T> {
        self.get(index).or_else(|| self.rest.get_or_grow(index as usize - FEW).map(|it| &it.0))
    }
}
