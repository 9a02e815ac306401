//! The free blocks of a link's pool. Each sender keeps its own account, where no peer can reach it.

use std::collections::BTreeSet;

/// A buddy allocator. It prefers low offsets, so that light traffic touches few pages.
pub struct Pool {
    /// By the logarithm of the size.
    free: Vec<BTreeSet<u32>>,
    used: usize,
}

impl Pool {
    /// `size` is a power of two, like every block's.
    pub fn new(size: usize) -> Self {
        let mut free = vec![BTreeSet::new(); size.ilog2() as usize + 1];
        free[size.ilog2() as usize].insert(0);
        Self { free, used: 0 }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    pub fn take(&mut self, size: usize) -> Option<usize> {
        let wanted = size.ilog2() as usize;
        let larger = self.free.iter().enumerate().skip(wanted);
        let (start, order) =
            larger.filter_map(|(order, free)| Some((*free.first()?, order))).min()?;
        self.free[order].remove(&start);
        for order in wanted..order {
            self.free[order].insert(start + (1 << order));
        }
        self.used += size;
        Some(start as usize)
    }

    pub fn give_back(&mut self, start: usize, size: usize) {
        let (mut start, mut order) = (start as u32, size.ilog2() as usize);
        while order + 1 < self.free.len() && self.free[order].remove(&(start ^ 1 << order)) {
            (start, order) = (start & !(1 << order), order + 1);
        }
        self.free[order].insert(start);
        self.used -= size;
    }

    /// The start and the size of each free block of at least this size.
    pub fn free_blocks(&self, least: usize) -> impl Iterator<Item = (usize, usize)> {
        let large = self.free.iter().enumerate().skip(least.ilog2() as usize);
        large.flat_map(|(order, free)| free.iter().map(move |start| (*start as usize, 1 << order)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_never_overlap_and_all_come_back() {
        const SIZE: usize = 1 << 16;
        let (mut rng, mut pool) = (fastrand::Rng::with_seed(1), Pool::new(SIZE));
        let (mut held, mut refusals) = (Vec::<(usize, usize)>::new(), 0);
        for _ in 0..20_000 {
            if !held.is_empty() && rng.u8(..5) < 2 {
                let (start, size) = held.swap_remove(rng.usize(..held.len()));
                pool.give_back(start, size);
                continue;
            }
            let size = 128 << rng.u32(..8);
            let Some(start) = pool.take(size) else {
                refusals += 1;
                continue;
            };
            assert!(start + size <= SIZE);
            assert!(held.iter().all(|(other, len)| other + len <= start || start + size <= *other));
            held.push((start, size));
        }
        held.into_iter().for_each(|(start, size)| pool.give_back(start, size));
        assert!(refusals > 0 && pool.free_blocks(1).eq([(0, SIZE)]));
    }
}
