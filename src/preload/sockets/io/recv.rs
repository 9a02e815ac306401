//! recv and its family.

use std::ffi::c_int;

use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL, POLLIN};

use super::{Call, Real, TCP_PIECE};
use crate::sockets::connection::{Connection, Handle, LaneKind};
use crate::sockets::lane::{PEER_CHECK, Receive};
use crate::sockets::promotion;
use crate::sockets::wait::spin::{Spinner, Turn};
use crate::sys::buffers::Buffers;
use crate::sys::clock::Nanos;
use crate::sys::section::Section;
use crate::sys::{Errno, Result, blocking, clock};

/// A program that finds nothing this often in a row is polling the socket itself.
const POLLING: u32 = 8;
/// This many receives of at most this size, with no send between, are a stream of small messages.
const STREAM: u32 = 64;
const SMALL: usize = 512;
const DISTANCE: Nanos = 2 * clock::MICROSECOND;

/// `real` is used when the whole call can be left to the kernel. Under MSG_TRUNC, `into` must
/// only be [counting](Buffers::counting).
#[inline]
pub fn recv(
    section: &Section,
    handle: Handle,
    into: &mut Buffers<'_>,
    flags: c_int,
    real: Option<Real<'_>>,
) -> Result<usize> {
    match fill(&mut Call::new(section, handle), into, flags, real) {
        Err(errno) if into.done() == 0 => Err(errno),
        _ => Ok(into.done()),
    }
}

#[inline]
fn fill(
    call: &mut Call<'_>,
    into: &mut Buffers<'_>,
    flags: c_int,
    real: Option<Real<'_>>,
) -> Result<()> {
    loop {
        if call.conn()?.lane.is_none() {
            promotion::advance(call)?;
        }
        let finished = match call.conn()?.lane {
            // An empty receive waits like any other, and takes nothing.
            Some(_) if into.left() == 0 => {
                from_lane(call, &mut Buffers::counting(1), flags | MSG_PEEK)?
            }
            Some(_) => from_lane(call, into, flags)?,
            None => from_tcp(call, into, flags, real)?,
        };
        if finished {
            return Ok(());
        }
    }
}

/// Returns false if the lane ended before the call did.
#[inline(always)]
fn from_lane(call: &mut Call<'_>, into: &mut Buffers<'_>, flags: c_int) -> Result<bool> {
    let (mut spinner, mut deadline) = (Spinner::default(), None);
    loop {
        let conn = call.conn()?;
        let blocks = flags & MSG_DONTWAIT == 0 && !conn.common.blocking.nonblocking;
        conn.common.waits_seen |= blocks || conn.empty_reads >= POLLING;
        let ask =
            std::mem::take(&mut conn.kernel_has_news) || !blocks && conn.kernel_check_is_due();
        let before = into.done();
        conn.keep_distance(into.left());
        let (ended, seen) = if flags & MSG_PEEK == 0 {
            (conn.receive(into, Receive::Take, ask), into.done())
        } else {
            let mut peeked = into.duplicate();
            (conn.receive(&mut peeked, Receive::Peek, ask), peeked.done())
        };
        conn.empty_reads = if seen == 0 { conn.empty_reads.saturating_add(1) } else { 0 };
        // An event loop reads until it finds nothing, and then has other work.
        let drained = seen == 0 && !blocks && !conn.members.is_empty();
        conn.read_streak =
            if drained { 0 } else { conn.read_streak.saturating_add(u32::from(seen > 0)) };
        conn.after_read();

        let ended = ended || conn.common.error.is_some();
        let full = seen == into.done() + into.left();
        if full || seen > 0 && (ended || !blocks || flags & MSG_WAITALL == 0) {
            into.advance(seen - into.done());
            return Ok(true);
        } else if ended {
            return conn.take_error().map_or(Ok(true), Err);
        } else if conn.lane.is_none() {
            return Ok(false);
        } else if !blocks {
            conn.before_waiting();
            return Err(Errno::AGAIN);
        }

        conn.before_waiting();
        let deadline =
            *deadline.get_or_insert_with(|| clock::after(conn.common.blocking.recv_timeout));
        if into.done() > before {
            spinner = Spinner::default();
        }
        call.unlock();
        if spinner.turn(call.section) == Turn::Stop {
            let wanted = 1 + seen - into.done();
            let slept = call.sleep(POLLIN, wanted, deadline, seen == 0);
            slept.inspect_err(|_| into.advance(seen - into.done()))?;
        }
    }
}

/// Returns false if the call wants more.
fn from_tcp(
    call: &mut Call<'_>,
    into: &mut Buffers<'_>,
    flags: c_int,
    real: Option<Real<'_>>,
) -> Result<bool> {
    let conn = call.conn()?;
    let wants_all = flags & (MSG_WAITALL | MSG_PEEK) == MSG_WAITALL;
    let (fd, limit) =
        (conn.fd, if wants_all && conn.may_get_lane() { TCP_PIECE } else { usize::MAX });
    let real = real.filter(|_| into.done() == 0 && into.left() <= limit);
    let mut asked = into.left();
    let received = through_kernel(call, flags & MSG_PEEK == 0, || match real {
        Some(real) => real(),
        None => {
            let received;
            (received, asked) = blocking::recv(fd, into, limit, flags);
            received
        }
    });
    if let (Err(errno), Ok(conn)) = (received, call.conn())
        && into.done() > 0
        && errno != Errno::INTR
    {
        conn.keep_error(errno);
    }
    into.advance(received?);
    Ok(received? < asked || into.left() == 0 || !wants_all)
}

/// Makes a real call that reads the socket, and counts its bytes if it `consumes` them.
pub fn through_kernel(
    call: &mut Call<'_>,
    consumes: bool,
    read: impl FnOnce() -> Result<usize>,
) -> Result<usize> {
    let section = call.section;
    call.conn()?.common.raw_readers += 1;
    let leave = |conn: &mut Connection| conn.common.raw_readers -= 1;
    let received = call.unlocked(leave, |undo| section.outside(undo, read));
    let Ok(conn) = call.conn() else { return received };
    leave(conn);
    let bytes = if consumes { received.unwrap_or(0) } else { 0 };
    conn.common.tcp.read += bytes as u64;
    conn.report.received(conn.kernel_path(), bytes);
    conn.promotion.note_traffic(bytes);
    conn.sync_gate();
    match received {
        Ok(1..) => received,
        _ => conn.take_error().map_or(received, Err),
    }
}

/// FIONREAD, or `None` if the kernel's answer is right.
pub fn unread(handle: Handle) -> Option<usize> {
    let mut conn = handle.claim().filter(|conn| conn.lane.is_some())?;
    let mut counted = Buffers::counting(c_int::MAX as usize);
    conn.receive(&mut counted, Receive::Peek, true);
    Some(counted.done())
}

impl Connection {
    /// A reader on the sender's heels makes each small message cost two cache misses. So in a
    /// one-way stream of them it lets a few gather.
    #[inline]
    fn keep_distance(&self, wanted: usize) {
        let streaming = self.read_streak >= STREAM && self.empty_reads == 0 && wanted <= SMALL;
        if streaming
            && self.common.lane == LaneKind::Shm
            && !self.common.receiver.has_known_backlog()
        {
            let until = clock::after(DISTANCE);
            while clock::now() < until {
                std::hint::spin_loop();
            }
        }
    }

    /// A killed peer shows only in the kernel, so an empty lane is not believed for long.
    fn kernel_check_is_due(&mut self) -> bool {
        if self.lane_is_readable() {
            return false;
        }
        let now = clock::now();
        let due = now - self.recv_checked >= PEER_CHECK;
        if due {
            self.recv_checked = now;
        }
        due
    }
}
