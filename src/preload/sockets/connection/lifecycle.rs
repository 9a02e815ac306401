//! How a lane comes and goes: install, retire, pin, reset, shutdown and close.

use log::info;
use rsrust_lane::ring::{Receiver, Sender};
use rsrust_status::Reason;
use rustix::net::Shutdown;

use super::{Connection, LaneKind, Outlet};
use crate::sockets::lane::Lane;
use crate::sys::{self, Errno, tcp};

impl Connection {
    pub fn install(&mut self, lane: Lane) {
        self.common.inode = tcp::inode(self.fd).unwrap_or(0);
        self.override_options();
        info!("fd {}: lane up: {}", self.fd, lane.path().name());
        self.replace_lane(Some(lane));
        self.common.retiring = None;
        self.report_path();
        self.promotion.succeeded();
        self.publish_progress();
        self.sync_gate();
        self.rouse_members_for_new_lane();
    }

    pub fn replace_lane(&mut self, lane: Option<Lane>) {
        let moved_backlog = self.has_backlog().then(|| self.arrivals());
        let common = &mut self.common;
        common.lane = lane.as_ref().map_or(LaneKind::None, Lane::kind);
        common.generation = common.generation.wrapping_add(1);
        (common.sender, common.receiver) = (Sender::default(), Receiver::default());
        (common.terms, common.outlet, common.full_since) = (0, Outlet::Lane, None);
        common.wanted = false;
        if let Some(seat) = &mut self.seat {
            seat.generation = common.generation;
        }
        (self.lane, self.swept_at) = (lane, None);
        self.renumber_arrivals(moved_backlog.map(|old| (old, self.arrivals())));
    }

    pub fn report_path(&self) {
        match (&self.lane, self.common.pinned.or(self.common.retiring)) {
            (_, Some(reason)) => self.report.on_tcp(reason),
            (Some(lane), None) => self.report.on_lane(lane.path(), lane.ring_size(), lane.device()),
            (None, None) => {}
        }
    }

    /// Keeps the socket on TCP for good. Unread lane bytes are still delivered.
    pub fn pin(&mut self, reason: Reason) {
        if self.common.pinned.is_none() {
            self.common.pinned = Some(reason);
            if self.common.role.is_some() {
                info!("fd {}: kept on TCP: {}", self.fd, reason.name());
            }
            self.report_path();
        }
        self.abandon_promotion();
        self.retire(reason);
    }

    /// Pins the socket, and waits until the kernel's socket can be written directly.
    pub fn pin_now(&mut self, reason: Reason) {
        self.pin(reason);
        self.retire_now(reason);
    }

    /// Starts to bring both directions back to TCP.
    pub fn retire(&mut self, reason: Reason) {
        if self.lane.is_none() || self.common.retiring.is_some() {
            return;
        }
        info!("fd {}: lane retiring: {}", self.fd, reason.name());
        self.common.retiring = Some(reason);
        self.report_path();
        match &mut self.lane {
            Some(Lane::Shm(shm)) => {
                shm.close();
                self.restore_options();
            }
            Some(Lane::Rdma(link)) => link.retire(),
            None => {}
        }
        self.refresh();
        self.drop_lane_if_spent();
    }

    /// Retires the lane and waits until the kernel's socket can be written directly.
    pub fn retire_now(&mut self, reason: Reason) {
        self.retire(reason);
        self.finish_link();
        self.drop_lane_if_spent();
    }

    #[inline]
    pub fn drop_lane_if_spent(&mut self) {
        let Some(reason) = self.common.retiring else { return };
        if self.lane.as_ref().is_some_and(|lane| lane.is_spent(&self.common)) {
            self.drop_lane();
            self.promotion.lane_ended(reason);
        }
    }

    pub fn drop_lane(&mut self) {
        self.restore_options();
        self.release_members();
        self.withdraw_deposit();
        self.replace_lane(None);
    }

    /// Bytes are lost or cannot be trusted: both ends get an error, never a clean end of file.
    #[cold]
    pub fn reset(&mut self, reason: Reason, errno: Errno) {
        info!("fd {}: reset: {}", self.fd, reason.name());
        tcp::disconnect(self.fd);
        let _ = rustix::net::shutdown(sys::borrow(self.fd), Shutdown::Both);
        self.common.error = Some(errno);
        self.discard_lane(reason);
    }

    /// The TCP connection is gone, and whatever the lane holds goes with it.
    pub fn discard_lane(&mut self, reason: Reason) {
        if let Some(Lane::Shm(shm)) = &self.lane {
            shm.close();
        }
        self.drop_lane();
        self.pin(reason);
    }

    /// Call before the real shutdown, whose FIN must follow every lane byte.
    pub fn prepare_shutdown(&mut self, read: bool, write: bool) {
        self.common.read_shut |= read;
        self.common.write_shut |= write;
        self.publish_progress();
        if read {
            // Only the kernel knows what becomes of bytes that arrive now.
            self.abandon_promotion();
            self.retire(Reason::Unsupported);
        }
        if write {
            self.settle_on_tcp();
        }
    }

    /// This process is closing its last descriptor for the socket.
    pub fn let_go(&mut self) {
        if self.has_relatives() {
            return self.leave_family();
        }
        self.fetch_lane();
        if let Some(Lane::Shm(shm)) = &self.lane {
            shm.close();
        }
        self.close_link();
        if self.has_backlog() {
            // What the kernel does when a socket is closed with bytes unread.
            tcp::reset_on_close(self.fd);
        }
        self.withdraw_deposit();
    }
}
