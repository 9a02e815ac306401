//! What a stream tells the status board of its path, and of why it has no lane.

use log::{debug, info};
use rsrust_lanes::{Lane, RdmaLane, ShmLane};
use rsrust_os::Os;
use rsrust_status::{Failure, Path, Reason};

use super::Stream;
use crate::common::StandIn;
use crate::report::Report;

impl<O: Os> Stream<O> {
    pub fn open_report(&mut self) {
        if let Some(role) = self.state().role() {
            self.report =
                Report::open(self.context.open_board().cloned(), self.id.index, self.fd(), role);
            self.report_path();
        }
    }

    pub fn report_path(&mut self) {
        let is_up = self.state().is_proven()
            && (self.rdma().is_some() || self.shm().is_some_and(ShmLane::is_taken));
        if let Some(lane) =
            self.lane().filter(|_| is_up && !self.is_up && self.state().retiring().is_none())
        {
            info!("fd {}: lane up: {}", self.fd(), lane.path().name());
            self.is_up = true;
        }
        self.shm().inspect(|lane| self.report.set_place(lane.place()));
        match (&self.common.stand_in, self.pinned().or(self.state().retiring()), self.lane()) {
            (StandIn::Rsocket(lane), ..) => {
                self.report.on_lane(Path::Rdma, lane.ring_size(), lane.device())
            }
            (_, Some(reason), _) => self.report.on_tcp(reason),
            (_, None, Some(lane)) if is_up => self.report.on_lane(
                lane.path(),
                lane.ring_size(),
                lane.rdma().map_or("", RdmaLane::device),
            ),
            (_, None, Some(_)) => self.report.on_tcp(Reason::Connecting),
            (_, None, None) => {}
        }
    }

    /// The path of bytes that pass through the kernel's socket.
    #[inline]
    pub fn kernel_path(&self) -> Path {
        if let StandIn::Rsocket(_) = &self.common.stand_in { Path::Rdma } else { Path::Tcp }
    }

    pub fn failure(&self) -> Option<Failure> {
        self.failure
    }

    pub fn note_failure(&mut self, failure: Failure) {
        if self.failure.replace(failure) != Some(failure) {
            debug!("fd {}: on TCP: {failure}", self.fd());
        }
        self.report.failed(failure);
    }
}
