//! The memory that this process shares with one peer: a single lane, or a link with a row for each.

mod ring;
mod row;
mod supply;

use std::collections::VecDeque;
use std::os::fd::RawFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use rsrust_lane::gate::Gate;
use rsrust_lane::segment::{Atomics, Flag, NEWS, Part, Shape};
use rsrust_os::{Mapping, Mutex, Os};
use rsrust_status::{Failure, LinkEntry, Reason, Role, Step};

pub use self::ring::Ring;
pub use self::row::Row;
use self::supply::Supply;
use crate::budget::{Budget, Grant};
use crate::resources::Resources;

const MISSHAPEN: Failure = Failure::new(Step::Memfd, libc::EPROTO).because(Reason::Protocol);
/// How many rows that wait for the client to let go are looked at for each new lane.
const LOOKS: usize = 4;

pub struct Segment<O: Os> {
    mapping: Arc<O::Mapping>,
    pub(super) shape: Shape,
    pub(super) role: Role,
    header: O::Area,
    pub(super) directory: O::Area,
    /// Each of these is the client's, then the server's: its news, and the pool of what it receives.
    news: [O::Area; 2],
    pools: [O::Area; 2],
    /// Relatives may have the memory, so no row of it is used again.
    is_shared: AtomicBool,
    is_for_children: AtomicBool,
    /// Of the blocks that this end sends in.
    supply: Supply<O>,
    rows: Mutex<O, Rows>,
    entry: OnceLock<LinkEntry>,
    /// Where to note that the client is of another version.
    pub(super) is_foreign: OnceLock<Arc<AtomicBool>>,
    _grant: Grant,
}

#[derive(Default)]
struct Rows {
    /// Whether this process holds each of those that it has used.
    is_held: Vec<bool>,
    held: usize,
    /// Those that a server has let go of, the oldest first.
    left: VecDeque<usize>,
}

impl<O: Os> Segment<O> {
    /// With its file.
    pub(super) fn create(
        shape: Shape,
        role: Role,
        budget: &Budget,
    ) -> Result<(Arc<Self>, O::Transient), Failure> {
        let (mapping, file) = O::create_mapping(shape.size())?;
        let segment = Self::new(Arc::new(mapping), shape, role, budget).ok_or(MISSHAPEN)?;
        segment.header.store(Flag::Shape as usize, shape.encode());
        Ok((segment, file))
    }

    pub(super) fn open(file: RawFd, role: Role, budget: &Budget) -> Result<Arc<Self>, Failure> {
        let mapping = Arc::new(O::open_mapping(file)?);
        let header = O::area(&mapping, Shape::single(0).part(Part::Header)).ok_or(MISSHAPEN)?;
        let shape = Shape::decode(header.load(Flag::Shape as usize), mapping.size());
        Self::new(mapping, shape.or(Err(MISSHAPEN))?, role, budget).ok_or(MISSHAPEN)
    }

    /// For a child of fork.
    pub fn inherit(&self, proof: &O::Forked, resources: &Resources<O>) -> Option<Arc<Self>> {
        let mapping = Arc::new(O::inherit_mapping(proof, &self.mapping));
        Self::new(mapping, self.shape, self.role, &resources.budget).inspect(|segment| {
            segment.is_shared.store(true, SeqCst);
            segment.is_for_children.store(true, SeqCst);
        })
    }

    fn new(
        mapping: Arc<O::Mapping>,
        shape: Shape,
        role: Role,
        budget: &Budget,
    ) -> Option<Arc<Self>> {
        let area = |part| O::area(&mapping, shape.part(part));
        let grant = budget
            .overdraw(if shape.is_link() { shape.row_size() } else { 0 })
            .mapping(shape.size());
        Some(Arc::new(Self {
            shape,
            role,
            header: area(Part::Header)?,
            directory: area(Part::Directory)?,
            news: [area(Part::News(false))?, area(Part::News(true))?],
            pools: [area(Part::Pool(false))?, area(Part::Pool(true))?],
            is_shared: AtomicBool::new(false),
            is_for_children: AtomicBool::new(false),
            supply: Supply::new(shape, budget),
            rows: Mutex::<O, _>::default(),
            entry: OnceLock::new(),
            is_foreign: OnceLock::new(),
            _grant: if shape.is_link() { grant.for_link() } else { grant },
            mapping,
        }))
    }

    #[inline]
    pub fn is_link(&self) -> bool {
        self.shape.is_link()
    }

    /// Whether it may hold lanes of connections that only a relative has.
    pub fn is_shared_link(&self) -> bool {
        self.is_link() && self.is_shared.load(SeqCst)
    }

    pub(super) fn lanes(&self) -> usize {
        self.rows.lock().held
    }

    pub(super) fn list(&self, entry: LinkEntry) {
        let _ = self.entry.set(entry);
        self.publish(&self.rows.lock());
    }

    fn publish(&self, rows: &Rows) {
        if let Some(entry) = self.entry.get() {
            entry.set_load(rows.held, rows.held * self.shape.row_size() + self.supply.used());
        }
    }

    /// Whether a client of another version has taken the offer. It is then told that the lane is closed.
    pub(crate) fn turn_away_other_version(&self) -> bool {
        let place = self.shape.part(Part::Foreign);
        let Some(words) = O::area(&self.mapping, place) else { return false };
        let has_come = (0..place.size).step_by(8).any(|at| words.load(at) != 0);
        if has_come {
            self.is_foreign.get().inspect(|it| it.store(true, SeqCst));
            [0, place.size / 2].into_iter().for_each(|gate| words.set_bits(gate, Gate::CLOSED));
        }
        has_come
    }

    pub(super) fn has(&self, flag: Flag) -> bool {
        self.header.load(flag as usize) != 0
    }

    pub(super) fn set(&self, flag: Flag, on: bool) {
        self.header.store(flag as usize, on.into());
    }

    /// A number of doorbells, which the peer may have spoilt.
    pub(super) fn count(&self, flag: Flag) -> usize {
        self.header.load(flag as usize).min(Shape::MOST_DOORBELLS as u64) as usize
    }

    pub(super) fn set_count(&self, flag: Flag, count: usize) {
        self.header.store(flag as usize, count as u64);
    }

    /// Whether lanes may still be added.
    pub(super) fn is_open(&self) -> bool {
        !self.is_shared.load(SeqCst) && !self.has(Flag::Sealed)
    }

    /// Call before a relative can come to have the memory. It must see no later connection there.
    pub fn share_with_relatives(&self) {
        if !self.is_shared.swap(true, SeqCst) && self.is_link() {
            self.set(Flag::Sealed, true);
        }
    }

    /// Until this is called, a forked child does not get the memory.
    pub fn share_with_children(&self) {
        self.share_with_relatives();
        if !self.is_for_children.load(SeqCst) {
            self.mapping.share_with_children();
            self.is_for_children.store(true, SeqCst);
        }
    }

    /// `None` if there is no such row, or this process holds it already.
    pub fn row(self: &Arc<Self>, index: usize) -> Option<Arc<Row<O>>> {
        let mut rows = self.rows.lock();
        (index < self.shape.rows && rows.is_held.get(index) != Some(&true)).then_some(())?;
        let row = Row::new(self, index)?;
        if index >= rows.is_held.len() {
            rows.is_held.resize(index + 1, false);
        }
        (rows.is_held[index], rows.held) = (true, rows.held + 1);
        self.publish(&rows);
        drop(rows);
        // The peer has finished with the row's last lane, or it would not be in use again.
        self.supply.end_lease(index);
        Some(Arc::new(row))
    }

    /// For a server. `None` if all are in use.
    pub(super) fn vacant_row(self: &Arc<Self>) -> Option<Arc<Row<O>>> {
        let mut rows = self.rows.lock();
        let mut reused = None;
        for _ in 0..LOOKS.min(rows.left.len()) {
            match rows.left.pop_front() {
                Some(index) if row::is_released_by_peer(self, index) => {
                    reused = Some(index);
                    break;
                }
                index => rows.left.extend(index),
            }
        }
        let index = reused.unwrap_or_else(|| {
            rows.is_held.push(false);
            rows.is_held.len() - 1
        });
        let is_full = index >= self.shape.rows;
        rows.is_held.truncate(self.shape.rows);
        drop(rows);
        if is_full != self.has(Flag::Full) {
            self.set(Flag::Full, is_full);
        }
        self.row(index).inspect(|row| _ = reused.inspect(|_| row.clear()))
    }

    fn let_go(&self, index: usize) {
        let mut rows = self.rows.lock();
        (rows.is_held[index], rows.held) = (false, rows.held - 1);
        if self.role == Role::Server {
            rows.left.push_back(index);
        }
        self.publish(&rows);
        let is_empty = rows.held == 0;
        drop(rows);
        if is_empty && self.is_link() {
            self.trim();
        }
    }

    /// Gives the kernel the pool's pages that a burst has left behind.
    pub(super) fn trim(&self) {
        let pool = self.shape.part(Part::Pool(self.role == Role::Client));
        self.supply.trim(|start, len| self.mapping.discard(pool.start + start, len));
        self.publish(&self.rows.lock());
    }

    /// Says which row one of the peer's doorbells is about to be rung for.
    pub(super) fn post_news(&self, doorbell: usize, row: usize) {
        let to_server = self.role == Role::Client;
        self.news[usize::from(to_server)].set_bits(doorbell * NEWS + row / 64 * 8, 1 << (row % 64));
        self.header.set_bits(summary(to_server, doorbell), 1 << (row / 256));
    }

    /// Visits the rows that one of our doorbells has been rung for.
    pub(super) fn take_news(&self, doorbell: usize, mut visit: impl FnMut(usize)) {
        let to_server = self.role == Role::Server;
        let news = &self.news[usize::from(to_server)];
        for group in bits(self.header.clear_bits(summary(to_server, doorbell), u64::MAX)) {
            for word in 4 * group..4 * group + 4 {
                let at = doorbell * NEWS + 8 * word;
                let rows = if news.load(at) == 0 { 0 } else { news.clear_bits(at, u64::MAX) };
                bits(rows).for_each(|bit| visit(64 * word + bit));
            }
        }
    }
}

fn summary(to_server: bool, doorbell: usize) -> usize {
    (if to_server { Flag::NewsToServer } else { Flag::NewsToClient }) as usize + 8 * doorbell
}

fn bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}
