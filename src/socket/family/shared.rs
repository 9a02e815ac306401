//! One socket's words in a fork group, and this process's view of them.

use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use rsrust_lanes::timers::STEP_PATIENCE;
use rsrust_lanes::{Facts, address_from_words, address_to_words};
use rsrust_lanes::{Resources, Row};
use rsrust_os::{Errno, Os, Result, Words};
use rsrust_status::Role;

use super::group::{ForkGroup, NewGroup, WORDS};
use super::ownership::{Kind, Ownership};
use super::reads::{Progress, Reads, TcpWord};

/// Those that each step touches come first, in one cache line.
#[derive(Clone, Copy)]
pub enum Word {
    Ownership,
    /// The holders; above them, those that have the relay's socket; and [`UNSHARED`].
    Holders,
    RingRead,
    TcpRead,
    /// Processes with something that waits for the kernel's socket; above them, with a sleeping reader.
    Waiters,
    Standing,
    Flags,
    Error,
    Overridden,
    Probe,
    /// The process that published the lane.
    Owner,
    /// The process that is taking the lane's bytes for a relay.
    Relayer,
    /// The TCP offset at which a nonce record or a resume record ends, once one has been found.
    RecordEnd,
    /// The inode of the socket that leads to a relay.
    StandIn,
    /// Two epoll sets in which a one-shot has fired.
    Spent,
    /// The latest epoll_ctl, in three words.
    Change,
    /// The lane's, in six words.
    Description = 18,
    /// Those of a socket that a relay has, in six words.
    Addresses = 24,
    /// The inode of the lane's file in the store.
    LaneFile = 30,
}

const HOLDER: u64 = 1;
const SWAPPED: u64 = 1 << 31;
/// The last holder has taken the socket for itself, and no longer reads these words.
const UNSHARED: u64 = 1 << 63;
/// In place of a lane's generation.
const STAND_IN: u32 = u32::MAX;

pub struct Shared<O: Os> {
    group: Arc<ForkGroup<O>>,
    index: usize,
    /// As it was when we last looked at it or changed it.
    seen: Ownership,
    /// A relative has been there, and we have yet to catch up.
    has_news: bool,
    is_user: bool,
    is_in_step: bool,
    is_probe_stuck: bool,
    is_holder: bool,
    /// As they were when we last caught up or published.
    pub facts: Facts,
    pub relayer: i32,
    /// Our part of [`Word::Waiters`], and the relatives'.
    pub waiters: (u64, u64),
    /// The generation of the lane that this process has in its slot.
    pub held: Option<u32>,
    /// Present while that lane is in shared memory.
    pub reads: Option<Reads>,
    /// A lane's generation and memory, which a child inherits too.
    pub row: Option<(u32, Arc<Row<O>>)>,
}

impl<O: Os> Shared<O> {
    /// For a socket that only this process holds so far.
    pub fn new(group: &mut NewGroup<O>) -> Result<Box<Self>> {
        let (group, index) = group.take_place()?;
        let shared = Self::at(group, index, true);
        shared.store(Word::Holders, HOLDER);
        Ok(Box::new(shared))
    }

    /// `is_holder` says that this process has been counted as one.
    pub fn at(group: Arc<ForkGroup<O>>, index: usize, is_holder: bool) -> Self {
        let (seen, facts, relayer, waiters, held, reads, row) = Default::default();
        let (has_news, is_user, is_in_step) = (true, false, false);
        Self {
            group,
            index,
            seen,
            has_news,
            is_user,
            is_in_step,
            is_probe_stuck: false,
            is_holder,
            facts,
            relayer,
            waiters,
            held,
            reads,
            row,
        }
    }

    pub fn group(&self) -> &Arc<ForkGroup<O>> {
        &self.group
    }

    pub fn index(&self) -> usize {
        self.index
    }

    #[inline(always)]
    fn place(&self, word: Word) -> usize {
        self.index * WORDS + word as usize
    }

    #[inline(always)]
    pub fn load(&self, word: Word) -> u64 {
        self.group.words.load(self.place(word))
    }

    pub fn store(&self, word: Word, value: u64) {
        self.group.words.store(self.place(word), value);
    }

    #[inline(always)]
    pub fn replace(&self, word: Word, from: u64, to: u64) -> bool {
        self.group.words.replace(self.place(word), from, to)
    }

    /// Returns the word as it was.
    pub fn update(&self, word: Word, change: impl FnMut(u64) -> u64) -> u64 {
        self.group.words.update(self.place(word), change)
    }

    pub fn load_all<const N: usize>(&self, first: Word) -> [u64; N] {
        std::array::from_fn(|at| self.group.words.load(self.place(first) + at))
    }

    pub fn latest_facts(&self) -> Facts {
        let [flags, error, overridden, probe] = self.load_all(Word::Flags);
        Facts { flags, error, overridden, probe }
    }

    pub fn store_all(&self, first: Word, values: &[u64]) {
        for (at, value) in values.iter().enumerate() {
            self.group.words.store(self.place(first) + at, *value);
        }
    }

    // Steps

    /// Begins a step, unless one has begun. Returns whether there may be something to catch up with.
    #[inline(always)]
    pub fn enter(&mut self) -> bool {
        if std::mem::replace(&mut self.is_in_step, true) {
            return false;
        }
        let was_user = std::mem::replace(&mut self.is_user, true);
        self.add(Ownership::VISIT + if was_user { 0 } else { Ownership::USER });
        self.has_news || self.has_other_users()
    }

    /// Whether we have a shared-memory lane, and no relative has been there since our last step. A send
    /// or a receive that touches only the ring then needs no step: the gate and the claim guard it.
    #[inline(always)]
    pub fn is_undisturbed_owner(&self) -> bool {
        self.reads.is_some()
            && self.seen.kind() == Kind::Open
            && self.seen.users() == 0
            && self.is_holder
            && !self.has_news()
            && self.has_relatives()
    }

    #[inline(always)]
    pub fn is_in_step(&self) -> bool {
        self.is_in_step
    }

    #[inline(always)]
    pub fn leave(&mut self, stays_user: bool) {
        (self.is_in_step, self.is_user) = (false, stays_user);
        self.add(Ownership::VISIT - if stays_user { 0 } else { Ownership::USER });
    }

    #[inline(always)]
    fn add(&mut self, amount: u64) {
        let old = self.group.words.add(self.place(Word::Ownership), amount);
        self.note(Ownership(old), Ownership(old.wrapping_add(amount)));
    }

    #[inline(always)]
    fn note(&mut self, old: Ownership, new: Ownership) {
        self.has_news |= old != self.seen;
        self.seen = new;
    }

    /// The start of catching up: other words that are read after this are at least as new.
    pub fn look(&mut self) -> Ownership {
        self.relayer = self.load(Word::Relayer) as i32;
        (self.seen, self.has_news) = (self.ownership(), false);
        self.seen
    }

    #[inline(always)]
    pub fn seen(&self) -> Ownership {
        self.seen
    }

    #[inline(always)]
    pub fn ownership(&self) -> Ownership {
        Ownership(self.load(Word::Ownership))
    }

    #[inline(always)]
    pub fn has_news(&self) -> bool {
        self.has_news || self.ownership() != self.seen
    }

    #[inline(always)]
    pub fn has_other_users(&self) -> bool {
        self.seen.users() > 1
    }

    /// Waits until a probe that has been announced is sent. Its sender may have been killed, so that is
    /// tried only once.
    pub fn await_probe(&mut self) {
        let is_over = || self.load(Word::Probe) != i64::MAX as u64 || self.ownership().users() <= 1;
        self.is_probe_stuck =
            !is_over() && (self.is_probe_stuck || !O::wait_until(STEP_PATIENCE, is_over));
    }

    // The lane

    /// Returns the word as it was.
    pub fn change_ownership(&mut self, change: impl Fn(Ownership) -> Ownership) -> Ownership {
        let old = Ownership(self.update(Word::Ownership, |word| change(Ownership(word)).0));
        self.note(old, change(old));
        old
    }

    /// Ends the lane for all relatives, unless one of them has.
    pub fn end_lane(&mut self) {
        let old = self.change_ownership(Ownership::without_lane);
        (self.held, self.reads, self.row) = (None, None, None);
        if old.is_stored() {
            self.withdraw(old.generation());
        }
        if old.is_wanted() {
            self.ring_doorbell();
        }
    }

    /// A relative that waits on its epoll set from outside does not look again by itself.
    pub fn ring_doorbell(&self) {
        if let Some(doorbell) = self.group.doorbell() {
            O::notify(doorbell);
        }
    }

    pub fn next_generation(&self) -> u32 {
        self.seen.with_new_lane(Kind::Open, false).generation()
    }

    /// Leaves the next lane's file for the relatives.
    pub fn deposit_lane(&self, file: RawFd) -> Result<()> {
        self.store(Word::LaneFile, O::inode(file)?);
        self.deposit(self.next_generation(), file)
    }

    /// The memory of the lane that was last seen, from a fork or else from the store.
    pub fn find_row(&mut self, role: Role, resources: &Resources<O>) -> Result<Arc<Row<O>>> {
        let generation = self.seen.generation();
        if let Some((_, row)) = self.row.as_ref().filter(|(known, _)| *known == generation) {
            return Ok(Arc::clone(row));
        }
        let file = self.find(generation, Word::LaneFile)?;
        let row = Row::open(file.as_raw_fd(), role, resources).ok_or(Errno::NOMEM)?;
        self.row = Some((generation, Arc::clone(&row)));
        Ok(row)
    }

    fn find(&self, generation: u32, inode: Word) -> Result<O::Transient> {
        self.group.find(self.label(generation), self.load(inode))
    }

    fn deposit(&self, generation: u32, file: RawFd) -> Result<()> {
        self.group.deposit(self.label(generation), file)
    }

    pub fn withdraw(&self, generation: u32) {
        self.group.withdraw(self.label(generation));
    }

    fn label(&self, generation: u32) -> u64 {
        (self.index as u64) << 32 | u64::from(generation)
    }

    // Reading

    /// Takes a step that fails if a relative has read since we looked. No later one is then tried.
    #[inline(always)]
    pub fn advance_reads(&mut self, step: impl FnOnce(&Self, &mut Reads) -> bool) -> bool {
        let Some(mut reads) = self.reads else { return true };
        if reads.progress == Progress::Current && !step(self, &mut reads) {
            reads.progress = Progress::Overtaken;
        }
        self.reads = Some(reads);
        reads.progress == Progress::Current
    }

    #[inline(always)]
    pub fn claim_ring(&mut self, to: u64) -> bool {
        self.advance_reads(|shared, reads| {
            let to = to ^ reads.mask;
            let from = std::mem::replace(&mut reads.ring, to);
            from == to || shared.replace(Word::RingRead, from, to)
        })
    }

    /// A record's header says that TCP's bytes come next. Once a relative has read on in the ring, the
    /// sender may have put a later record's header in its place.
    pub fn begin_take(&mut self, process: i32) -> bool {
        self.advance_reads(|shared, reads| {
            // Unlike a load, this cannot come before the loads of the header.
            shared.replace(Word::RingRead, reads.ring, reads.ring)
                && shared.move_tcp(reads, reads.tcp.taken_by(process))
        })
    }

    pub fn move_tcp(&self, reads: &mut Reads, to: TcpWord) -> bool {
        let is_moved = self.replace(Word::TcpRead, reads.tcp.0, to.0);
        if is_moved {
            reads.tcp = to;
        }
        is_moved
    }

    // Holders

    #[inline(always)]
    pub fn is_holder(&self) -> bool {
        self.is_holder
    }

    /// One that was killed stays counted.
    #[inline(always)]
    pub fn has_relatives(&self) -> bool {
        self.load(Word::Holders) % SWAPPED > u64::from(self.is_holder)
    }

    /// Counts one more. Returns false if the socket is no longer shared.
    pub fn add_holder(&self, is_swapped: bool) -> bool {
        let add = |word: u64| if word & UNSHARED == 0 { word + weight(is_swapped) } else { word };
        self.update(Word::Holders, add) & UNSHARED == 0
    }

    /// Counts this process again, as [`Self::add_holder`].
    pub fn rejoin(&mut self, is_swapped: bool) -> bool {
        self.is_holder = self.add_holder(is_swapped);
        self.is_holder
    }

    /// Returns whether no holder is left.
    pub fn depart(&mut self, is_swapped: bool) -> bool {
        let weight = if std::mem::take(&mut self.is_holder) { weight(is_swapped) } else { 0 };
        self.change_holders(|word| word.saturating_sub(weight)) == 0
    }

    /// For a holder. Returns whether it has.
    pub fn depart_unless_last(&self, is_swapped: bool) -> bool {
        let has_left = std::cell::Cell::new(false);
        self.change_holders(|word| {
            has_left.set(word % SWAPPED > HOLDER);
            if has_left.get() { word - weight(is_swapped) } else { word }
        });
        has_left.get()
    }

    /// This process has put the relay's socket in place of the real one.
    pub fn note_swapped(&self) {
        if self.is_holder {
            self.change_holders(|word| word.wrapping_add(SWAPPED));
        }
    }

    pub fn have_all_swapped(&self) -> bool {
        are_all_swapped(self.load(Word::Holders))
    }

    /// The store's copy of a relay's socket must go with the last holder to need it, or that socket
    /// would never close.
    fn change_holders(&self, change: impl Fn(u64) -> u64) -> u64 {
        let word = change(self.update(Word::Holders, &change));
        if are_all_swapped(word) && self.load(Word::StandIn) != 0 {
            self.withdraw(STAND_IN);
        }
        word
    }

    /// Takes the socket out of the group, if no relative holds it or has been there since we caught up.
    pub fn try_unshare(&self, is_swapped: bool) -> bool {
        let is_done = !self.group.may_regain_holder()
            && self.load(Word::Holders) == weight(is_swapped)
            && !self.has_news()
            && self.replace(Word::Holders, weight(is_swapped), UNSHARED);
        if is_done && self.seen.is_stored() {
            self.withdraw(self.seen.generation());
        }
        is_done
    }

    // A relay

    /// Tells the relatives to use `stand_in`, which leads to a relay that has the socket.
    pub fn publish_relay(
        &self,
        (local, peer): (SocketAddr, SocketAddr),
        stand_in: RawFd,
    ) -> Result<()> {
        let inode = O::inode(stand_in)?;
        self.deposit(STAND_IN, stand_in)?;
        self.store_all(
            Word::Addresses,
            [address_to_words(local), address_to_words(peer)].as_flattened(),
        );
        self.store(Word::StandIn, inode);
        Ok(())
    }

    /// The socket's own addresses and the stand-in's inode, if a relay has it.
    pub fn relay(&self) -> Option<((SocketAddr, SocketAddr), u64)> {
        let inode = Some(self.load(Word::StandIn)).filter(|inode| *inode != 0)?;
        let [a, b, c, d, e, f] = self.load_all(Word::Addresses);
        Some(((address_from_words([a, b, c]), address_from_words([d, e, f])), inode))
    }

    pub fn find_stand_in(&self) -> Result<O::Transient> {
        self.find(STAND_IN, Word::StandIn)
    }
}

impl<O: Os> ForkGroup<O> {
    /// How many of its sockets any process still holds.
    pub fn open_sockets(&self) -> usize {
        let holders = |index| self.words.load(index * WORDS + Word::Holders as usize) % SWAPPED;
        (0..self.sockets).filter(|index| holders(*index) > 0).count()
    }
}

fn are_all_swapped(holders: u64) -> bool {
    holders / SWAPPED == holders % SWAPPED
}

fn weight(is_swapped: bool) -> u64 {
    if is_swapped { HOLDER + SWAPPED } else { HOLDER }
}

#[cfg(test)]
mod tests {
    use rsrust_os::linux::Linux;

    use super::*;

    /// Two views of one socket's words, as a parent and its child have, both up to date.
    fn readers() -> [Shared<Linux>; 2] {
        let (group, index) = NewGroup::new(1).take_place().unwrap();
        let reads = Reads { tcp: TcpWord::at(0), progress: Progress::Current, ..Reads::new(0) };
        [(); 2].map(|()| Shared { reads: Some(reads), ..Shared::at(group.clone(), index, true) })
    }

    #[test]
    fn a_reader_that_is_behind_in_the_ring_takes_nothing_from_tcp() {
        let [mut ahead, mut behind] = readers();
        assert!(ahead.claim_ring(292));
        assert!(!behind.begin_take(2));
        assert!(ahead.begin_take(1));
    }

    #[test]
    fn only_one_reader_takes_from_tcp() {
        let [mut first, mut second] = readers();
        assert!(first.begin_take(1));
        assert!(!second.begin_take(2));
    }
}
