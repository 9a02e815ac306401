//! Makes a lane in shared memory once the ends have met: the server offers it, and the client accepts.

use std::os::fd::AsRawFd;
use std::sync::Arc;

use rsrust_lane::claim::Claim;
use rsrust_lane::ring::{Memory, Word};
use rsrust_lane::segment::directory::Entry;
use rsrust_lane::segment::{Flag, Shape};
use rsrust_os::time::Nanos;
use rsrust_os::{Offer, Os};
use rsrust_status::{Failure, Reason, Role, Step};

use super::ShmLane;
use super::allowance::Allowance;
use super::doorbells::Doorbells;
use super::end::End;
use super::segment::{Row, Segment};
use crate::budget::Budget;
use crate::challenge::Challenge;

pub const NO_ANSWER: Failure =
    Failure::new(Step::Accept, libc::ETIMEDOUT).because(Reason::PlainPeer);
/// A descriptor of ours would have got a number that another thread may be counting on.
pub const IN_THE_WAY: Failure =
    Failure::new(Step::Listen, libc::EBUSY).because(Reason::Descriptors);
const WITHDRAWN: Failure = Failure::new(Step::Connect, libc::ECONNRESET).because(Reason::PeerLeft);
const NO_ROW: Failure = Failure::new(Step::Map, libc::EPROTO).because(Reason::Protocol);

/// A lane that is not yet in use.
pub struct Prepared<O: Os> {
    pub lane: Box<ShmLane<O>>,
    pub challenge: Challenge,
    /// What relatives would need. A lane on a link that existed has none.
    pub file: Option<O::Transient>,
    pub unoffered: Option<Unoffered<O>>,
}

/// What the server has yet to tell the client.
pub enum Unoffered<O: Os> {
    Call { call: Box<dyn AsRawFd>, claim: Claim, doorbells: Vec<O::Transient> },
    Entry(Unanswered<O>),
}

/// A client's entry in a link's directory, and the row that is meant for it.
pub struct Unanswered<O: Os>(Entry, Option<Arc<Row<O>>>);

impl<O: Os> Unanswered<O> {
    pub(super) fn new(entry: Entry, row: &Arc<Row<O>>) -> Self {
        Self(entry, Some(Arc::clone(row)))
    }

    pub fn answer(&mut self) -> Result<(), Failure> {
        let answered = self.1.take_if(|row| self.0.answer(&row.segment().directory, row.index()));
        answered.map(drop).ok_or(WITHDRAWN)
    }
}

/// A client that is never told of the row will not let go of it either.
impl<O: Os> Drop for Unanswered<O> {
    fn drop(&mut self) {
        self.1.iter().for_each(|row| row.incoming().store(Word::Released, 1));
    }
}

impl<O: Os> Prepared<O> {
    /// A server's lane is `offered` at that time. If it cannot be had, the peer is told so.
    pub(super) fn new(
        (row, doorbells): (Arc<Row<O>>, Option<Arc<Doorbells<O>>>),
        challenge: Challenge,
        offered: Option<Nanos>,
        budget: &Budget,
    ) -> Result<Self, Failure> {
        let allowance = Allowance::take(budget, &row).inspect_err(|_| row.close())?;
        let mut end = End::new(row);
        end.introduce(&challenge, doorbells);
        Ok(Self {
            lane: ShmLane::new(end, allowance, offered),
            challenge,
            file: None,
            unoffered: None,
        })
    }
}

pub fn accept_offer<O: Os>(
    Offer { memory: file, doorbells }: Offer<O::Transient>,
    challenge: Challenge,
    budget: &Budget,
) -> Result<Prepared<O>, Failure> {
    let segment = Segment::open(file.as_raw_fd(), Role::Client, budget)?;
    let row = segment.row(0).ok_or(NO_ROW)?;
    let prepared = Allowance::check_address_space::<O>(budget).and_then(|()| {
        let doorbells = Doorbells::keep(&doorbells, (&segment, file.as_raw_fd()), budget);
        Prepared::new((Arc::clone(&row), doorbells), challenge, None, budget)
    });
    if prepared.is_err() {
        row.close();
        segment.set(Flag::Sealed, true);
    }
    Ok(Prepared { file: Some(file), ..prepared? })
}

/// The server and the client have so many epoll `sets`. That is 0 for a client that has not said.
pub fn prepare_offer<O: Os>(
    (call, claim): (impl AsRawFd + 'static, Claim),
    (shape, sets): (Shape, [usize; 2]),
    challenge: Challenge,
    now: Nanos,
    budget: &Budget,
) -> Result<Prepared<O>, Failure> {
    let (segment, file) = Segment::<O>::create(shape, Role::Server, budget)?;
    Allowance::check_address_space::<O>(budget)?;
    let row = segment.row(0).ok_or(NO_ROW)?;
    segment.set_count(Flag::WantedDoorbells, sets[1]);
    let doorbells = Doorbells::create(&segment, sets, budget);
    let kept = Doorbells::keep(&doorbells, (&segment, file.as_raw_fd()), budget);
    let doorbells = if kept.is_some() { doorbells } else { Vec::new() };
    let unoffered = Some(Unoffered::Call { call: Box::new(call), claim, doorbells });
    let prepared = Prepared::new((row, kept), challenge, Some(now), budget)?;
    Ok(Prepared { file: Some(file), unoffered, ..prepared })
}
