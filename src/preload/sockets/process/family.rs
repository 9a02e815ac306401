//! Sockets that several forked relatives hold.
//!
//! At a fork each socket's [`Common`] state moves to memory that parent and child share. A lane
//! that existed then is mapped in both; one made later reaches the others through the locker.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};

use rsrust_shm::Mapping;
use rsrust_status::{Failure, Reason, Step};

use super::locker::Locker;
use crate::runtime::leaf::lock;
use crate::sockets::connection::report::Report;
use crate::sockets::connection::{Common, Connection, Guard, Handle, LaneKind};
use crate::sockets::lane::Lane;
use crate::sockets::lane::budget::Grant;
use crate::sockets::lane::shm::Shm;
use crate::sys::clock::{self, MILLISECOND, Nanos, SECOND};
use crate::sys::shared::SharedCells;
use crate::sys::{self, Errno, Result};

/// Spare seats, so that a process that forks again and again needs few families.
const LEAST_SEATS: usize = 16;
/// How long a relative waits for the owner of an RDMA lane.
const OWNER_PATIENCE: Nanos = 15 * SECOND;

/// Taken only while every connection is locked.
static LATEST: Mutex<Weak<Family>> = Mutex::new(Weak::new());

pub struct Family {
    cells: SharedCells<Common>,
    seats_taken: SharedCells<usize>,
    locker: Locker,
}

impl Family {
    /// Returns a family with `seats` free seats, and the first of them.
    pub fn with_seats(seats: usize) -> Result<(Arc<Self>, usize)> {
        let mut latest = lock(&LATEST);
        if let Some(family) = latest.upgrade() {
            let first =
                family.seats_taken.with(0, |taken| std::mem::replace(taken, *taken + seats));
            if first + seats <= family.cells.len() {
                return Ok((family, first));
            }
        }
        let cells = SharedCells::new(seats.max(LEAST_SEATS))?;
        let family =
            Arc::new(Self { cells, seats_taken: SharedCells::new(1)?, locker: Locker::new()? });
        family.seats_taken.with(0, |taken| *taken = seats);
        *latest = Arc::downgrade(&family);
        Ok((family, 0))
    }
}

/// This process's place in one shared socket.
pub struct Seat {
    family: Arc<Family>,
    index: usize,
    /// The generation of the lane that this process has mapped.
    pub generation: u32,
    /// No longer counted among the holders. An exec that fails undoes that.
    departed: bool,
    /// Inherited, and not yet on this process's status board.
    pub inherited: bool,
    /// Has the relay's socket in place of the real one.
    pub swapped: bool,
}

impl Handle {
    /// Locks the connection, with its lane ready for use in this process.
    #[inline(always)]
    pub fn claim(self) -> Option<Guard> {
        let conn = self.lock()?;
        if conn.seat.is_none() { Some(conn) } else { claim_shared(conn) }
    }
}

fn claim_shared(mut conn: Guard) -> Option<Guard> {
    if conn.lane.is_none() && matches!(conn.common.lane, LaneKind::Rdma { .. }) {
        conn = await_release(conn)?;
    }
    let seat = conn.seat.as_mut()?;
    let (departed, inherited) =
        (std::mem::take(&mut seat.departed), std::mem::take(&mut seat.inherited));
    conn.common.holders += u32::from(departed);
    let fetched = conn.fetch_lane();
    if let Some(role) = conn.common.role.filter(|_| inherited) {
        conn.report = Report::open(conn.handle.index, conn.fd, role);
    }
    if inherited || fetched {
        conn.report_path();
    }
    conn.swap_if_relayed();
    Some(conn)
}

/// Asks the owner of an RDMA lane to retire it, and waits until only its backlog is left.
#[cold]
pub fn await_release(mut conn: Guard) -> Option<Guard> {
    let (handle, deadline) = (conn.handle, clock::after(OWNER_PATIENCE));
    while let LaneKind::Rdma { owner } = conn.common.lane {
        if sys::process::has_ended(owner) || clock::now() > deadline {
            conn.reset(Reason::Shared, Errno::CONNRESET);
            break;
        }
        conn.common.wanted = true;
        conn.attend_link();
        drop(conn);
        clock::nap(MILLISECOND);
        conn = handle.lock()?;
    }
    Some(conn)
}

impl Connection {
    pub fn take_seat(&mut self, family: &Arc<Family>, index: usize) {
        family.cells.with(index, |cell| *cell = self.common);
        let (family, generation) = (Arc::clone(family), self.common.generation);
        self.seat = Some(Seat {
            family,
            index,
            generation,
            departed: false,
            inherited: false,
            swapped: false,
        });
    }

    /// Counts the child of the coming fork. The connection is not checked out.
    pub fn expect_child(&mut self) {
        if let Some(seat) = self.seat.as_ref().filter(|seat| !seat.departed) {
            seat.family.cells.with(seat.index, |common| {
                common.holders += 1;
                common.unswapped += u32::from(common.relayed && !seat.swapped);
            });
        }
    }

    pub fn check_out(&mut self) {
        let Some(seat) = &mut self.seat else { return };
        let orphaned;
        (self.common, orphaned) = seat.family.cells.check_out(seat.index);
        if std::mem::replace(&mut seat.generation, self.common.generation) != self.common.generation
        {
            self.release_members();
            self.renumber_arrivals(None);
            self.lane = None;
        }
        // A relative died in mid-call, and its last step is not in the counts.
        if orphaned && self.common.lane != LaneKind::None {
            self.reset(Reason::Shared, Errno::CONNRESET);
        }
    }

    pub fn check_in(&self) {
        if let Some(seat) = &self.seat {
            seat.family.cells.check_in(seat.index, self.common);
        }
    }

    pub fn has_relatives(&self) -> bool {
        self.seat.as_ref().is_some_and(|seat| self.common.holders > u32::from(!seat.departed))
    }

    /// This process stops using the socket, and leaves any unread bytes to its relatives.
    pub fn leave_family(&mut self) {
        if matches!(self.lane, Some(Lane::Rdma(_))) {
            self.retire_now(Reason::Shared);
            self.spill_link();
        }
        self.uncount_members();
        if let Some(seat) = self.seat.as_mut().filter(|seat| !seat.departed) {
            seat.departed = true;
            self.common.holders -= 1;
            self.note_swapped();
        }
    }

    /// Maps a lane that a relative made. Returns whether there was one.
    pub fn fetch_lane(&mut self) -> bool {
        let missing = self.lane.is_none() && self.common.lane == LaneKind::Shm;
        let Some(role) = self.common.role.filter(|_| missing) else { return false };
        match self.fetch_deposit().and_then(|memory| Mapping::open(memory).ok()) {
            Some(mapping) => {
                let grant = Grant::overdraw(mapping.capacity());
                self.lane = Some(Lane::Shm(Shm::new(mapping, role, grant)));
            }
            None => self.reset(Reason::Shared, Errno::CONNRESET),
        }
        true
    }

    /// Makes a new lane's memory available to relatives, if there are any.
    pub fn deposit_lane(&mut self, memory: impl AsFd) -> std::result::Result<(), Failure> {
        let outcome = if self.has_relatives() { self.deposit(memory) } else { Ok(()) };
        outcome.map_err(|errno| {
            Failure::new(Step::Memfd, errno.raw_os_error()).because(Reason::Shared)
        })
    }

    pub fn deposit(&mut self, content: impl AsFd) -> Result<()> {
        self.withdraw_deposit();
        let seat = self.seat.as_ref().ok_or(Errno::INVAL)?;
        seat.family
            .locker
            .put(seat.index as u64, content)
            .inspect(|()| self.common.deposited = true)
    }

    pub fn fetch_deposit(&self) -> Option<OwnedFd> {
        let seat = self.seat.as_ref()?;
        seat.family.locker.find(seat.index as u64, true)
    }

    pub fn withdraw_deposit(&mut self) {
        if let (true, Some(seat)) = (std::mem::take(&mut self.common.deposited), &self.seat) {
            seat.family.locker.find(seat.index as u64, false);
        }
    }
}
