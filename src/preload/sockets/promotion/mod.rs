//! Decides when a connection should have a lane, and drives its set-up from the program's calls.

mod eligibility;
mod pacing;
mod require;
mod route;
mod schedule;
mod shm;

use log::debug;
use rsrust_settings::Mode;
use rsrust_status::{Failure, Reason, Role};

pub use self::pacing::let_reader_catch_up;
use self::route::{Fabric, Route};
use self::schedule::Schedule;
use super::connection::report::Report;
use super::connection::{Connection, Handle, LaneKind};
use super::io::Call;
use super::rdma;
use crate::runtime::{self, settings};
use crate::sys::Result;
use crate::sys::clock::{self, Nanos};

#[derive(Default)]
pub struct Promotion {
    schedule: Schedule,
    /// Boxed, like the rest of what only a busy connection needs.
    route: Option<Box<Route>>,
    stage: Stage,
    failure: Option<Failure>,
    /// When the latest lane came up.
    installed: Option<Nanos>,
    /// Time that sends have spent letting the reader catch up.
    waited: Nanos,
}

#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    Listening(Box<shm::Listener>),
    /// The RDMA service thread is at work.
    Calling,
}

impl Promotion {
    fn route(&self) -> Option<Route> {
        self.route.as_deref().copied()
    }

    #[inline]
    pub fn note_traffic(&mut self, bytes: usize) {
        self.schedule.note_traffic(bytes);
    }

    pub fn succeeded(&mut self) {
        (self.stage, self.failure, self.installed) = (Stage::Idle, None, Some(clock::now()));
    }

    pub fn lane_ended(&mut self, reason: Reason) {
        self.schedule.lane_ended(reason, self.installed.unwrap_or(0));
    }

    /// In a forked child: whatever was under way is the parent's.
    pub fn forget_stage(&mut self) {
        self.stage = Stage::Idle;
    }
}

/// The socket has connected, or begun to.
pub fn connected(handle: Handle, role: Role) {
    let Some(mut conn) = handle.claim().filter(|conn| conn.common.role.is_none()) else { return };
    conn.common.role = Some(role);
    conn.report = Report::open(handle.index, conn.fd, role);
    conn.report_path();
    conn.promote_if_due();
    drop(conn);
    if role == Role::Server && settings().may_require() {
        require::greet(handle);
    }
}

/// The program dissolved the connection with AF_UNSPEC, so our counts no longer hold.
pub fn disconnected(handle: Handle) {
    if let Some(mut conn) = handle.claim() {
        conn.common.addresses = None;
        conn.discard_lane(Reason::Unsupported);
    }
}

/// Call before each send or receive. Fails only in `require` mode.
#[inline]
pub fn advance(call: &mut Call<'_>) -> Result<()> {
    let conn = call.conn()?;
    conn.promote_if_due();
    if conn.is_overdue() {
        return require::insist(call);
    }
    if conn.is_calling() {
        pacing::give_way(call);
    }
    Ok(())
}

impl Connection {
    pub fn may_get_lane(&self) -> bool {
        self.common.role.is_some() && self.common.pinned.is_none()
    }

    #[inline]
    pub fn promote_if_due(&mut self) {
        let wants_lane = self.common.lane == LaneKind::None && self.may_get_lane();
        if wants_lane && let Some(now) = self.promotion.schedule.is_due() {
            self.attempt(now);
        }
    }

    #[cold]
    fn attempt(&mut self, now: Nanos) {
        let Some((role, route)) = self.common.role.zip(self.route()) else { return };
        if route.policy.mode == Mode::Auto && !self.promotion.schedule.is_busy() {
            return self.promotion.schedule.wait_until_busy();
        }
        let attempts = self.promotion.schedule.note_attempt(now, route.policy.mode != Mode::Auto);
        if attempts == 2 && self.promotion.failure.is_none() && self.common.retiring.is_none() {
            self.report.on_tcp(Reason::Connecting);
        }
        if !runtime::is_active() || !self.is_wholly_ours() {
            return self.promotion.schedule.set_back(now);
        }
        let outcome = match self.fabric(route) {
            Err(reason) => return self.pin(reason),
            Ok(Fabric::Shm) if role == Role::Client => self.await_offer(route, now, attempts),
            Ok(Fabric::Shm) => self.make_offer(route, attempts),
            Ok(Fabric::Rdma) => self.call_over_rdma(role, route),
        };
        if let Err(failure) = outcome {
            self.promotion_failed(failure);
        }
    }

    fn call_over_rdma(&mut self, role: Role, route: Route) -> std::result::Result<(), Failure> {
        if matches!(self.promotion.stage, Stage::Idle) {
            let persistent = self.promotion.schedule.is_first_round();
            let proven = self.promotion.installed.is_some();
            let Route { local, peer, policy, .. } = route;
            let required = policy.mode == Mode::Require;
            rdma::call(rdma::Request {
                handle: self.handle,
                role,
                local,
                peer,
                persistent,
                proven,
                required,
                trusts_hosts: true,
                path: Default::default(),
                traffic: rdma::Traffic {
                    sent: self.common.tcp_sent,
                    received: self.common.tcp.read,
                },
            })?;
            self.promotion.stage = Stage::Calling;
        }
        Ok(())
    }

    pub fn is_calling(&self) -> bool {
        matches!(self.promotion.stage, Stage::Calling)
    }

    /// Records why there is no lane, and tries again later.
    pub fn promotion_failed(&mut self, failure: Failure) {
        self.note_failure(failure);
        self.promotion.stage = Stage::Idle;
        self.promotion.schedule.set_back(clock::now());
    }

    pub fn note_failure(&mut self, failure: Failure) {
        if self.promotion.failure.replace(failure) != Some(failure) {
            debug!("fd {}: on TCP: {failure}", self.fd);
        }
        self.report.failed(failure);
    }

    pub fn abandon_promotion(&mut self) {
        if matches!(std::mem::take(&mut self.promotion.stage), Stage::Calling) {
            rdma::cancel(self.handle);
        }
    }

    /// Gives up the listener's descriptor, but first takes an offer that is waiting there.
    pub fn postpone_promotion(&mut self) {
        if let (Stage::Listening(_), Some(route)) = (&self.promotion.stage, self.promotion.route())
        {
            let _ = self.await_offer(route, clock::now(), 0);
            self.abandon_promotion();
        }
    }
}
