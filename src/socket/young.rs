//! A socket that has done too little to try for a lane. Most never do more, so it keeps only what
//! a [`Socket`](crate::Socket) would need in order to take over from it.

use std::os::fd::RawFd;
use std::sync::Arc;

use rsrust_lanes::SocketId;
use rsrust_os::Os;
use rsrust_os::time::Nanos;
use rsrust_status::{Board, Failure, Path, Role};

use crate::common::Common;
use crate::context::Context;
use crate::outlook::{Plan, Tally, work_of};
use crate::report::Report;
use crate::schedule::first_attempt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Sent,
    Received,
}

pub struct Young {
    pub(crate) id: SocketId,
    pub(crate) fd: RawFd,
    role: Option<Role>,
    pub(crate) work: u32,
    /// The work at which it is young no longer.
    first_attempt: u32,
    pub(crate) plan: Plan,
    tally: Tally,
    sent: Flow,
    received: Flow,
    /// Threads in poll or select, until there is something to read.
    sleepers: u32,
    /// It has an entry on the status board.
    is_reported: bool,
    /// When it connected as a client.
    connected_at: Option<Nanos>,
}

#[derive(Default)]
struct Flow {
    bytes: u64,
    /// Threads inside a real call.
    calls: u32,
    is_shut: bool,
}

impl Young {
    #[inline]
    pub fn new<O: Os>(context: &Context<O>, id: SocketId, fd: RawFd) -> Self {
        let (sent, received, is_reported, connected_at) = Default::default();
        let first_attempt = first_attempt(context.settings(), Plan::USUAL);
        Self {
            id,
            fd,
            role: None,
            work: 0,
            first_attempt,
            plan: Plan::USUAL,
            tally: Tally::default(),
            sent,
            received,
            sleepers: 0,
            is_reported,
            connected_at,
        }
    }

    #[inline]
    pub fn id(&self) -> SocketId {
        self.id
    }

    #[inline]
    pub fn fd(&self) -> RawFd {
        self.fd
    }

    /// Counts a call, unless an attempt at a lane would be due.
    #[inline]
    fn count_call(&mut self) -> bool {
        let is_young = self.work + 1 < self.first_attempt;
        self.work += u32::from(is_young);
        is_young
    }

    /// It has connected, or begun to. Returns false if it must mature first.
    #[inline]
    pub fn connected<O: Os>(&mut self, context: &Context<O>, role: Role) -> bool {
        if self.role.is_none() && self.count_call() {
            (self.role, self.connected_at) = (Some(role), (role == Role::Client).then(O::now));
            self.plan = context.plan(role);
            self.first_attempt = self.plan.start;
            let entry = context.open_board().and_then(|board| board.slot(self.id.index));
            self.is_reported = entry.map(|entry| entry.open(self.fd, role)).is_some();
        }
        self.role.is_some()
    }

    /// Call before a real send or receive. Returns false if it must mature first.
    #[inline]
    pub fn begin<O: Os>(&mut self, context: &Context<O>, direction: Direction) -> bool {
        let Some(role) = self.role else { return false };
        let is_first_send = direction == Direction::Sent && self.sent.bytes == 0;
        let may = !(is_first_send && context.wants_first_probe(self.fd, role)) && self.count_call();
        self.flow(direction).calls += u32::from(may);
        may
    }

    #[inline(always)]
    pub fn end<O: Os>(&mut self, context: &Context<O>, direction: Direction, bytes: usize) {
        let flow = self.flow(direction);
        (flow.calls, flow.bytes) = (flow.calls - 1, flow.bytes + bytes as u64);
        self.work = self.work.saturating_add(work_of(bytes as u64) as u32).min(self.first_attempt);
        self.tally.count(direction == Direction::Received, bytes);
        if let Some(board) = self.board(context)
            && let Some(slot) = board.slot(self.id.index)
        {
            board.add_bytes(slot, (Path::Tcp, direction == Direction::Sent), bytes);
        }
    }

    pub fn shut(&mut self, read: bool, write: bool) {
        self.received.is_shut |= read;
        self.sent.is_shut |= write;
    }

    /// Counts a thread that may sleep until there is something to read, until [`Self::unwatch`].
    #[inline]
    pub fn watch(&mut self) {
        self.sleepers += 1;
    }

    #[inline]
    pub fn unwatch(&mut self) {
        self.sleepers -= 1;
    }

    pub fn note_failure<O: Os>(&self, context: &Context<O>, failure: Failure) {
        self.report(context).failed(failure);
    }

    #[inline]
    pub fn close<O: Os>(&self, context: &Context<O>) {
        if let Some(role) = self.role {
            context.outlook.note_end(role, self.tally, false, false);
        }
        if self.is_reported {
            context.close_report(self.id.index);
        }
    }

    #[inline]
    fn board<'a, O: Os>(&self, context: &'a Context<O>) -> Option<&'a Arc<Board>> {
        context.board().filter(|_| self.is_reported)
    }

    pub(crate) fn report<O: Os>(&self, context: &Context<O>) -> Report {
        Report { tally: self.tally, ..Report::resume(self.board(context).cloned(), self.id.index) }
    }

    pub(crate) fn count_into(&self, Common { stream, waiters, .. }: &mut Common) {
        self.role.into_iter().for_each(|role| stream.connect_as(role));
        stream.identity().note_connect(self.connected_at);
        stream.shut(self.received.is_shut, self.sent.is_shut);
        stream.start_from(
            [self.received.bytes, self.sent.bytes],
            [self.received.calls, self.sent.calls],
        );
        waiters.threads = self.sleepers;
    }

    #[inline]
    fn flow(&mut self, direction: Direction) -> &mut Flow {
        if direction == Direction::Sent { &mut self.sent } else { &mut self.received }
    }
}
