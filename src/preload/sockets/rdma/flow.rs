//! The data path of an RDMA lane. Each method does nothing on a connection without one.

use std::io::IoSlice;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::Relaxed;

use rsrust_lane::Corrupt;
use rsrust_lane::switch::{Mark, Route};
use rsrust_status::{Failure, Path, Reason, Step};
use smallvec::SmallVec;

use super::Link;
use super::mailbox::{self, Letter};
use crate::sockets::connection::Connection;
use crate::sockets::lane::Lane;
use crate::sys::buffers::Buffers;
use crate::sys::clock::{MILLISECOND, Nanos};
use crate::sys::{Errno, tcp};

/// Small sends are joined only in a run this long, so that a header and its body never wait.
const BURST: u32 = 8;
const BURST_GAP: Nanos = 2 * MILLISECOND;
/// Turns for which the service thread hurries after it was last needed for a joined send.
const HURRY: u32 = 20;

/// Another thread has yet to wake from the channel's last event.
pub struct TooEarly;

impl Link {
    /// Takes in completions and marks, and sends the marks that they make due.
    #[inline]
    pub(super) fn advance(&mut self) -> Result<Result<(), Failure>, Corrupt> {
        let Some(stream) = self.stream.as_deref_mut().filter(|_| self.recovery.is_none()) else {
            return Ok(Ok(()));
        };
        let (working, before) = (stream.pump(), self.inbound.received());
        let mut marked = false;
        while let Some((position, word)) = stream.next_mark() {
            let mark = Mark::decode(word)?;
            self.inbound.handle_mark(position.checked_sub(self.preamble).ok_or(Corrupt)?, mark)?;
            match mark {
                Mark::Admit => self.outbound.handle_admit(),
                Mark::Leave(_) => self.farewell = Some(mark),
                _ => {}
            }
            marked = true;
        }
        self.inbound.handle_payload(stream.received() - self.preamble)?;
        while working.is_ok() && self.outbound.awaits_settling() {
            stream.flush();
            let Some(mark) = stream.is_settled().then(|| self.outbound.handle_settled()).flatten()
            else {
                break;
            };
            stream.send_mark(mark.encode());
            stream.flush();
        }
        if marked || self.inbound.received() != before {
            self.attend();
        }
        Ok(working)
    }
}

impl Connection {
    #[inline]
    pub(super) fn link(&mut self) -> Option<&mut Link> {
        match &mut self.lane {
            Some(Lane::Rdma(link)) => Some(link),
            _ => None,
        }
    }

    /// Returns whether TCP can hold nothing that we do not know of.
    #[inline]
    pub fn pump_link(&mut self) -> bool {
        let known = self.common.tcp.known;
        let Some(link) = self.link() else { return false };
        if link.recovery.is_some() {
            self.recover();
            return false;
        }
        let (before, working) = (link.received(), link.advance());
        if link.received() != before {
            self.rouse_exposed_members();
        }
        let Some(link) = self.link() else { return false };
        let (open_at, cut) = (link.inbound.open_at(), link.cut.load(Relaxed));
        let finished = link.inbound.is_retired() && link.outbound.is_retired();
        match working {
            Err(Corrupt) => self.reset(Reason::Protocol, Errno::CONNRESET),
            Ok(Err(failure)) if failure.reason == Reason::Protocol => {
                self.reset(failure.reason, Errno::CONNRESET)
            }
            Ok(_) if link.farewell.is_some() => self.stop_stream(None),
            Ok(Err(failure)) => self.stop_stream(Some(failure)),
            Ok(Ok(())) if cut != 0 => self.give_up_link(cut),
            // TCP bytes inside an open segment: the sender has given up on the link.
            Ok(Ok(())) if open_at.is_some_and(|offset| known > offset) => {
                self.give_up_link(libc::ECONNRESET)
            }
            Ok(Ok(())) if finished && link.live().is_some_and(|stream| stream.is_settled()) => {
                self.stop_stream(None)
            }
            Ok(Ok(())) if link.inbound.is_retired() => self.retire(Reason::PeerLeft),
            Ok(Ok(())) => return open_at.is_some(),
        }
        false
    }

    pub(super) fn give_up_link(&mut self, errno: i32) {
        self.stop_stream(Some(Failure::new(Step::Complete, errno).because(Reason::LinkFailed)));
    }

    /// As [`Self::room`]. `open` is false if the connection itself rules the lane out.
    #[inline]
    pub fn link_room(&mut self, wanted: usize, open: bool) -> Option<usize> {
        let room = |link: &mut Link| match link.outbound.route() {
            _ if link.owes_tcp() => Some(0),
            Route::Tcp if !link.outbound.can_start() => None,
            _ if link.outbound.is_retiring() || !open => None,
            _ => link.live().map(|stream| stream.send_room().min(wanted)),
        };
        if room(self.link()?) != Some(wanted) {
            self.pump_link();
        }
        room(self.link()?)
    }

    /// Returns false if the lane took nothing.
    #[inline]
    pub fn send_on_link(&mut self, from: &mut Buffers<'_>, room: usize, now: Nanos) -> bool {
        if self.link().is_some_and(|link| link.outbound.route() != Route::Lane)
            && !self.start_segment()
        {
            return false;
        }
        let fd = self.fd;
        let Some(link) = self.link() else { return false };
        link.guard(fd);
        link.attend();
        let activity = &mut link.activity;
        activity.burst =
            if now - activity.last_send < BURST_GAP { activity.burst.saturating_add(1) } else { 0 };
        (activity.sent, activity.last_send) = (true, now);
        let joining = activity.burst >= BURST;
        let Some(stream) = link.live() else { return false };
        let sent = stream.send(&from.pieces(room).map(IoSlice::new).collect::<SmallVec<[_; 16]>>());
        if !joining {
            stream.push();
        }
        if stream.has_staged() && std::mem::replace(&mut link.activity.hurried, HURRY) == 0 {
            mailbox::post(Letter::Tend(link.cm_id));
        }
        from.advance(sent);
        self.report.sent(Path::Rdma, sent);
        sent > 0
    }

    /// Waits one round trip, after which the receiver knows where the segment belongs.
    #[cold]
    fn start_segment(&mut self) -> bool {
        self.await_route();
        let tcp_offset = self.common.tcp_sent;
        let Some(link) = self.link() else { return false };
        link.outbound.start(tcp_offset).into_iter().flatten().for_each(|mark| link.mark(mark));
        self.await_route() == Route::Lane
    }

    /// The program has nothing more to say for now, so sends that were being joined must go.
    #[inline]
    pub fn before_waiting(&mut self) {
        if let Some(stream) = self.link().and_then(Link::live) {
            stream.push();
        }
    }

    /// Makes the completion channel fire for whatever comes next, and returns it.
    pub fn arm_link(&mut self) -> Result<Option<RawFd>, TooEarly> {
        let Some(link) = self.link() else { return Ok(None) };
        // Draining the event now could leave that thread asleep with work to do.
        if link.fired && link.watchers > 0 {
            rustix::thread::sched_yield();
            return Err(TooEarly);
        }
        let fired = std::mem::take(&mut link.fired);
        let Some(stream) = link.live() else { return Ok(None) };
        let drained = fired && stream.drain_events();
        stream.arm();
        self.pump_link();
        if drained && self.has_backlog() {
            self.rouse_members();
        }
        Ok(self.link().and_then(|link| link.channel()))
    }

    /// Lane bytes for SIOCOUTQ. Those in shared memory have arrived already.
    pub fn unacknowledged(&mut self) -> usize {
        self.pump_link();
        self.link().map_or(0, Link::unconfirmed)
    }

    pub fn channel_fired(&mut self) {
        if let Some(link) = self.link() {
            link.fired = true;
        }
    }

    pub fn attend_link_now(&mut self) {
        self.link().inspect(|link| mailbox::post(Letter::Tend(link.cm_id)));
    }

    pub fn attend_link(&mut self) {
        self.link().map(Link::attend);
    }
}

impl Link {
    /// Until the next quiet moment, our death must not look like a clean end of file.
    #[inline]
    pub(super) fn guard(&mut self, fd: RawFd) {
        if !std::mem::replace(&mut self.guarded, true) {
            tcp::reset_on_close(fd);
        }
    }
}
