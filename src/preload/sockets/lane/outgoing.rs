//! Puts a sender's bytes on the lane, and decides when a full lane gives way to TCP.

use rsrust_lane::Corrupt;
use rsrust_lane::ring::{Commit, Memory, Span, Word};
use rsrust_status::{Path, Reason};

use super::Lane;
use super::shm::Shm;
use crate::sockets::connection::{Common, Connection, Outlet};
use crate::sys::buffers::Buffers;
use crate::sys::clock::{self, MICROSECOND, MILLISECOND, Nanos};
use crate::sys::{Errno, tcp};

/// How stale our knowledge of a killed peer may be.
pub const PEER_CHECK: Nanos = 250 * MICROSECOND;
/// A long send is committed in pieces of this size, so that both copies overlap.
const PIECE: usize = 64 << 10;
/// A send up to this size is never split by a full lane, so that writers do not interleave.
const WHOLE: usize = 16 << 10;
/// How much of a shared ring is used for a program that asked for a tiny send buffer.
const TINY_WINDOW: usize = 2 * WHOLE;
/// A reader that takes nothing for this long has stalled. The connection must then buffer as much
/// as TCP does, so the sender moves to TCP.
const SHM_STALL: Nanos = 25 * MILLISECOND;
const RDMA_STALL: Nanos = 250 * MILLISECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sent {
    All,
    /// The reader is reading, and there will be room.
    Full,
    /// The next bytes must go over TCP.
    UseTcp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writable {
    Yes,
    /// Look again within this time: nothing else may wake a sleeper.
    NotFor(Nanos),
    AskKernel,
}

impl Connection {
    #[inline]
    pub fn send_on_lane(&mut self, from: &mut Buffers<'_>) -> Sent {
        let now = self.send_clock.now();
        self.read_streak = 0;
        // A bell finds out by itself whether the peer is alive.
        let rings =
            |lane: &Lane| matches!(lane, Lane::Shm(shm) if shm.outgoing().gate().wants_bell());
        let checked = self.is_check_due(now)
            && !self.lane.as_ref().is_some_and(rings)
            && self.check_peer_if_due(now);
        while from.left() > 0 {
            let Some(room) = self.room(from.left()) else { return self.leave_lane() };
            if room < from.left().min(self.least_room()) {
                let now = clock::now();
                return if self.stall_ends(now) > now { Sent::Full } else { self.leave_lane() };
            }
            let sent = match &self.lane {
                Some(Lane::Shm(_)) => self.send_record(from, room, checked),
                _ => self.send_on_link(from, room, now),
            };
            if !sent {
                return self.leave_lane();
            }
            self.common.outlet = Outlet::Lane;
        }
        Sent::All
    }

    pub fn writable(&mut self) -> Writable {
        if self.common.outlet == Outlet::Kernel {
            return Writable::AskKernel;
        }
        // As on TCP, a third must be free. Two programs that each follow a poll with a blocking
        // write would otherwise block on each other.
        let enough = self.least_room().max(self.window() / 3);
        match self.room(enough) {
            None => Writable::AskKernel,
            Some(room) if room >= enough => Writable::Yes,
            Some(_) => {
                let now = clock::now();
                self.check_peer_if_due(now);
                match self.stall_ends(now).saturating_sub(now) {
                    0 => Writable::AskKernel,
                    left => Writable::NotFor(left.min(self.nap(now))),
                }
            }
        }
    }

    /// How many of `wanted` bytes the lane takes now; `None` if it is not in use for sending.
    #[inline(always)]
    pub fn room(&mut self, wanted: usize) -> Option<usize> {
        let (window, common) = (self.window(), &mut self.common);
        let open = common.raw_writers == 0 && !common.write_shut && common.error.is_none();
        match self.lane.as_mut()? {
            Lane::Shm(shm) => {
                let ring = shm.outgoing();
                if !open || common.retiring.is_some() || !common.sender.admitted(&ring) {
                    return None;
                }
                let unused = shm.capacity() - window;
                let room = common
                    .sender
                    .room(&ring, wanted + unused)
                    .map(|room| room.saturating_sub(unused));
                if room.is_ok_and(|room| room < wanted) && ring.gate().is_closed() {
                    return None;
                }
                room.map_err(|Corrupt| self.reset(Reason::Protocol, Errno::CONNRESET)).ok()
            }
            Lane::Rdma(_) => self.link_room(wanted, open),
        }
    }

    /// The most that may wait in the lane.
    #[inline(always)]
    fn window(&self) -> usize {
        match &self.lane {
            Some(Lane::Shm(shm)) if self.common.blocking.tiny_buffer => {
                shm.capacity().min(TINY_WINDOW)
            }
            lane => lane.as_ref().map_or(0, Lane::ring_size),
        }
    }

    fn least_room(&self) -> usize {
        self.lane.as_ref().map_or(0, |lane| WHOLE.min(lane.ring_size() / 4))
    }

    #[inline]
    fn is_check_due(&self, now: Nanos) -> bool {
        now.saturating_sub(self.send_checked) >= PEER_CHECK
            && matches!(self.lane, Some(Lane::Shm(_)))
    }

    fn check_peer_if_due(&mut self, now: Nanos) -> bool {
        let due = self.is_check_due(now);
        if due {
            self.send_checked = now;
            self.check_peer();
        }
        due
    }

    /// The lane is full. When will its reader count as stalled?
    fn stall_ends(&mut self, now: Nanos) -> Nanos {
        let (progress, patience) = match &self.lane {
            Some(Lane::Shm(shm)) => (shm.outgoing().load(Word::Progress), SHM_STALL),
            Some(Lane::Rdma(link)) if link.owes_tcp() => return now + RDMA_STALL,
            Some(Lane::Rdma(link)) => (link.progress(), RDMA_STALL),
            None => return now,
        };
        let unchanged = self.common.full_since.filter(|(_, then)| *then == progress);
        self.common.full_since.insert(unchanged.unwrap_or((now, progress))).0 + patience
    }

    fn nap(&self, now: Nanos) -> Nanos {
        match &self.lane {
            Some(Lane::Rdma(link)) if link.channel().is_some() => 10 * MILLISECOND,
            _ => {
                let waited = self
                    .common
                    .full_since
                    .map_or(MILLISECOND, |(since, _)| now.saturating_sub(since));
                (waited / 2).clamp(20 * MICROSECOND, MILLISECOND)
            }
        }
    }

    fn leave_lane(&mut self) -> Sent {
        if self.stop_link() { Sent::UseTcp } else { Sent::Full }
    }

    /// Returns false if nothing could be committed.
    #[inline]
    fn send_record(&mut self, from: &mut Buffers<'_>, room: usize, probe: bool) -> bool {
        let Some(Lane::Shm(shm)) = &self.lane else { return false };
        let (ring, common) = (shm.outgoing(), &mut self.common);
        let piece = if common.sender.expects_bell() { room } else { room.min(PIECE) };
        let Ok(Some(span)) = common.sender.reserve(&ring, piece) else { return false };
        let (mut position, mut last) = (span.position, 0);
        for bytes in from.pieces(span.len) {
            ring.write(position, bytes);
            (position, last) = (position + bytes.len() as u64, bytes[bytes.len() - 1]);
        }
        // Only a byte on TCP can find out that a peer died after its FIN.
        let insist = probe && shm.peer_has_finished();
        let by_tcp = match common.sender.commit(&ring, span, common.tcp_sent, insist) {
            Commit::Done => 0,
            Commit::Refused => return false,
            Commit::RingBell => match ring_bell(shm, common, self.fd, span, last) {
                Ok(()) => 1,
                Err(errno) => {
                    self.keep_error(errno);
                    return false;
                }
            },
        };
        self.common.last_rung = by_tcp > 0;
        from.advance(span.len);
        self.report.sent(Path::Shm, span.len - by_tcp);
        self.report.sent(Path::Tcp, by_tcp);
        true
    }
}

/// The bell is a real byte of the stream, so the kernel's socket stays readable exactly as long
/// as the record is unread, and no token is left over when the lane ends.
fn ring_bell(shm: &Shm, common: &mut Common, fd: i32, span: Span, last: u8) -> Result<(), Errno> {
    shm.publish_tcp_sent(common.tcp_sent, false);
    let rung = tcp::put(fd, &[last]);
    match rung {
        Ok(_) => common.tcp_sent += 1,
        Err(_) => common.sender.revoke(&shm.outgoing(), span),
    }
    shm.publish_tcp_sent(common.tcp_sent, true);
    rung.map(drop)
}
