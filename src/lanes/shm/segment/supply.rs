//! Lends the blocks of a link's pool to the rings that this end sends by.
//!
//! A ring keeps its blocks for its next send. Once the pool is in wider use, whoever needs one takes
//! them back from rings that have been read. So the memory in use follows the bytes in flight.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicUsize};

use rsrust_lane::gate::Gate;
use rsrust_lane::ring::Word;
use rsrust_lane::segment::{Atomics, Pool, Shape, offset_of};
use rsrust_os::{Mutex, Os};
use rustc_hash::FxHashMap;

use crate::budget::{Budget, Grant};

/// Up to this much of a pool may stay with rings that are empty, and in memory.
const WARM: usize = 2 << 20;
/// How many rings are looked at for each block.
const LOOKS: usize = 4;
/// Any ring may try for this extent. A larger one must leave half of the pool to the others.
const FAIR_EXTENT: usize = 256 << 10;
/// Smaller free blocks are not worth a system call.
const LEAST_TRIMMED: usize = 64 << 10;

const NO_BLOCKS: u8 = 0;
const VACANT: u8 = 1;
const OCCUPIED: u8 = 2;

/// One ring's hold on its blocks.
pub struct Lease<O: Os> {
    state: AtomicU8,
    row: usize,
    /// The size of its first block.
    first: usize,
    /// The words of the outgoing ring, and of the incoming.
    words: [O::Area; 2],
}

impl<O: Os> Lease<O> {
    pub fn new(row: usize, first: usize, words: [O::Area; 2]) -> Self {
        Self { state: AtomicU8::new(NO_BLOCKS), row, first, words }
    }

    #[inline(always)]
    pub fn occupy(&self) -> bool {
        self.state.compare_exchange(VACANT, OCCUPIED, Acquire, Relaxed).is_ok()
    }

    #[inline(always)]
    pub fn vacate(&self) {
        self.state.store(VACANT, Release);
    }

    fn occupy_if_spent(&self) -> bool {
        if !self.occupy() {
            return false;
        }
        let is_spent = self.is_spent();
        if !is_spent {
            self.vacate();
        }
        is_spent
    }

    /// Whether nobody will touch the blocks again. A relative that has taken the lane over may yet
    /// write to its last record; it says so before it looks at the head.
    fn is_spent(&self) -> bool {
        let [outgoing, incoming] = &self.words;
        let tail = Gate(outgoing.load(offset_of(Word::Gate))).tail();
        let is_read = outgoing.load(offset_of(Word::Head)) >= tail
            || incoming.load(offset_of(Word::Released)) != 0;
        is_read && outgoing.load(offset_of(Word::Taken)) == 0
    }
}

pub struct Supply<O: Os> {
    size: usize,
    /// The pool's own count, for a look without the lock.
    used: AtomicUsize,
    budget: Budget,
    /// Made for the first block.
    account: Mutex<O, Option<Box<Account<O>>>>,
}

struct Account<O: Os> {
    pool: Pool,
    /// By row, with the start of each block.
    leases: FxHashMap<usize, (Arc<Lease<O>>, Vec<u32>)>,
    /// Their rows, those that have gone longest without a look first.
    turns: VecDeque<usize>,
    /// The end of the last block that has been lent since the pool was trimmed.
    touched: usize,
    grant: Grant,
}

impl<O: Os> Supply<O> {
    pub fn new(shape: Shape, budget: &Budget) -> Self {
        let (used, account) = Default::default();
        Self { size: shape.pool, used, budget: budget.clone(), account }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Whether a ring may take blocks that it could do without.
    pub fn is_ample(&self) -> bool {
        self.used() < WARM.min(self.size) / 2
    }

    fn with_account<T>(&self, work: impl FnOnce(&mut Account<O>) -> T) -> T {
        let mut account = self.account.lock();
        let account = account.get_or_insert_with(|| {
            let (leases, turns) = Default::default();
            let (pool, grant) = (Pool::new(self.size), self.budget.empty_grant());
            Box::new(Account { pool, leases, turns, touched: 0, grant })
        });
        let outcome = work(account);
        account.grant.resize(account.pool.used());
        self.used.store(account.pool.used(), Relaxed);
        outcome
    }

    /// As [`Lease::occupy`], when another thread may be looking at the lease.
    pub fn occupy(&self, lease: &Lease<O>) -> bool {
        self.with_account(|_| lease.occupy())
    }

    /// The lease is occupied afterwards, if it has any block.
    pub fn lend(&self, lease: &Arc<Lease<O>>, size: usize) -> bool {
        self.with_account(|account| {
            if account.pool.used() + size > WARM {
                account.reclaim(LOOKS, size);
            }
            let take = |account: &mut Account<O>| {
                account.grant.resize(account.pool.used());
                (size <= self.budget.spare_for_growth()).then(|| account.pool.take(size))?
            };
            let start = take(account).or_else(|| {
                account.reclaim(usize::MAX, usize::MAX);
                take(account)
            });
            start.inspect(|start| account.add_block(lease, *start, size)).is_some()
        })
    }

    #[inline]
    pub fn reach(&self, extent: usize) -> usize {
        if self.used.load(Relaxed) > self.size / 4 {
            O::on_spare_stack(|| self.with_account(|account| account.reclaim(LOOKS, usize::MAX)));
        }
        let spare = (self.size / 2).saturating_sub(self.used.load(Relaxed));
        FAIR_EXTENT.max(1 << (extent + spare).max(1).ilog2())
    }

    pub fn end_lease(&self, row: usize) {
        if self.used.load(Relaxed) > 0 {
            self.with_account(|account| account.end(row));
        }
    }

    /// `discard` gets each free block whose pages should go.
    pub fn trim(&self, discard: impl Fn(usize, usize)) {
        if self.account.lock().as_ref().is_none_or(|account| account.touched <= WARM) {
            return;
        }
        self.with_account(|account| {
            account.reclaim(usize::MAX, usize::MAX);
            if account.touched > 2 * account.pool.used().max(WARM) {
                let touched = std::mem::take(&mut account.touched);
                let blocks =
                    account.pool.free_blocks(LEAST_TRIMMED).filter(|(start, _)| *start < touched);
                blocks.for_each(|(start, len)| discard(start, len));
                account.touched = account.end_of_last_block();
            }
        });
    }
}

impl<O: Os> Account<O> {
    fn add_block(&mut self, lease: &Arc<Lease<O>>, start: usize, size: usize) {
        let (_, blocks) = self.leases.entry(lease.row).or_insert_with(|| {
            self.turns.push_back(lease.row);
            (Arc::clone(lease), Vec::new())
        });
        lease.state.store(OCCUPIED, Relaxed);
        lease.words[0].store(offset_of(Word::Block(blocks.len())), start as u64);
        blocks.push(start as u32);
        self.touched = self.touched.max(start + size);
    }

    /// Looks at up to this many rings, until it has got `wanted` bytes back.
    fn reclaim(&mut self, looks: usize, wanted: usize) {
        let goal = self.pool.used().saturating_sub(wanted);
        for _ in 0..looks.min(self.turns.len()) {
            let Some(row) = self.turns.pop_front() else { return };
            if self.leases.get(&row).is_some_and(|(lease, _)| lease.occupy_if_spent()) {
                self.free(row);
            } else {
                self.turns.push_back(row);
            }
            if self.pool.used() <= goal {
                return;
            }
        }
    }

    fn end(&mut self, row: usize) {
        if self.leases.contains_key(&row) {
            self.turns.retain(|other| *other != row);
            self.free(row);
        }
    }

    fn free(&mut self, row: usize) {
        let Some((lease, blocks)) = self.leases.remove(&row) else { return };
        lease.state.store(NO_BLOCKS, Relaxed);
        for (index, start) in blocks.into_iter().enumerate() {
            self.pool.give_back(start as usize, lease.first << index);
        }
    }

    fn end_of_last_block(&self) -> usize {
        let ends = self.leases.values().flat_map(|(lease, blocks)| {
            blocks.iter().enumerate().map(|(index, start)| *start as usize + (lease.first << index))
        });
        ends.max().unwrap_or(0)
    }
}
