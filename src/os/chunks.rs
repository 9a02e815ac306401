//! An array that grows in chunks and never moves. Reading it needs no lock, so a signal handler can,
//! and so can a forked child, whatever its parent's other threads were doing.

use once_cell::race::OnceBox;

pub struct Chunks<T, const CHUNKS: usize, const EACH: usize>([OnceBox<[T; EACH]>; CHUNKS]);

impl<T: Default, const CHUNKS: usize, const EACH: usize> Default for Chunks<T, CHUNKS, EACH> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Default, const CHUNKS: usize, const EACH: usize> Chunks<T, CHUNKS, EACH> {
    pub const fn new() -> Self {
        Self([const { OnceBox::new() }; CHUNKS])
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        self.0.get(index / EACH)?.get()?.get(index % EACH)
    }

    /// `None` only beyond the last chunk.
    pub fn get_or_grow(&self, index: usize) -> Option<&T> {
        // Built on the heap: the program's stacks may be small.
        let fresh = || {
            let chunk: Box<[T]> = (0..EACH).map(|_| T::default()).collect();
            chunk.try_into().ok().expect("a chunk has its length")
        };
        self.0.get(index / EACH)?.get_or_init(fresh).get(index % EACH)
    }

    /// Every element that exists, with its index.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        let chunks = self.0.iter().enumerate().filter_map(|(at, chunk)| Some((at, chunk.get()?)));
        chunks.flat_map(|(at, chunk)| (at * EACH..).zip(chunk))
    }
}
