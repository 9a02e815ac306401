//! Takes bytes from the lane and from TCP in the stream's order.

use rsrust_lane::{Corrupt, Next, TcpView};
use rsrust_lanes::{Cursor, Lane};
use rsrust_os::{Buffers, Errno, Os, Result, Source};
use rsrust_status::{Path, Reason};

use super::{Reader, Receive};
use crate::family::Progress;

impl<O: Os> Reader<'_, O> {
    #[inline(always)]
    pub(super) fn cursor(&self) -> Cursor {
        let state = self.stream.state();
        self.stream.rdma().map_or_else(|| Cursor::of(state), |lane| lane.cursor(state))
    }

    #[inline(always)]
    pub(super) fn next(&self, cursor: &mut Cursor) -> std::result::Result<Next, Corrupt> {
        match self.stream.lane() {
            Some(lane) => lane.next(self.stream.state(), cursor),
            None => Ok(cursor.tcp.next()),
        }
    }

    /// Whether a thread may be inside a real receive that began before the lane did. A relative's
    /// is not known here, but it has returned once the peer has been admitted to the lane.
    #[inline(always)]
    pub(super) fn may_meet_real_receive(&self) -> bool {
        self.stream.state().has_raw_readers()
            || self.stream.shares_reads() && self.stream.lane().is_some_and(|it| it.arrivals() == 0)
    }

    /// Fills `into` across the boundaries between the paths: programs take a short read to mean
    /// that the socket is drained.
    #[inline]
    pub(super) fn gather(&mut self, into: &mut Buffers<'_>, how: Receive) {
        if self.stream.progress() != Progress::Current {
            return;
        }
        let (mut cursor, mut start) = (self.cursor(), into.done());
        let takes_beside_relatives = how == Receive::Take && self.stream.shares_reads();
        let is_corrupt = loop {
            let next = if into.left() > 0 { self.next(&mut cursor) } else { Ok(Next::Nothing) };
            let waiting = match (next, self.stream.lane()) {
                (Ok(Next::Lane(waiting)), Some(lane)) => {
                    lane.copy(&mut cursor, into, waiting.min(into.left()));
                    continue;
                }
                // With the lane gone, a relative's receive could come between two takes of ours.
                (Ok(Next::Tcp(_)), None)
                    if how == Receive::Take && into.done() > 0 && self.stream.shared.is_some() =>
                {
                    self.stream.repeat_edges();
                    break false;
                }
                (Ok(Next::Tcp(waiting)), _) => into.left().min(waiting as usize),
                _ => break next.is_err(),
            };
            let copied = if takes_beside_relatives {
                let Some(copied) = self.take_tcp_beside_relatives(cursor, into, start, waiting)
                else {
                    return;
                };
                start = into.done();
                copied
            } else {
                self.copy_tcp(cursor.tcp, into, waiting, how)
            };
            cursor.tcp.read += copied as u64;
            // A thread inside a real receive may take the next bytes, and leave a hole in ours.
            if copied == 0 || self.may_meet_real_receive() {
                break false;
            }
        };
        if how == Receive::Take {
            self.commit(cursor, into, start);
        } else if !is_corrupt && self.stream.lane().is_some() {
            self.peek_past_record(cursor.tcp, into);
        }
        // A ring that a relative has read on may have been reused, which is not the peer's fault.
        if is_corrupt && self.stream.reads_are_current() {
            self.reset();
        } else if how == Receive::Take {
            self.stream.remove_if_drained();
        }
    }

    /// Takes the lane's bytes that `into` has got since `start`, and then up to `limit` of TCP's.
    /// Returns how many of those, or `None` if a relative's bytes come next.
    #[inline(never)]
    fn take_tcp_beside_relatives(
        &mut self,
        mut cursor: Cursor,
        into: &mut Buffers<'_>,
        start: usize,
        limit: usize,
    ) -> Option<usize> {
        // Begun first, so that no relative gets the last byte of a record that we take.
        let has_begun = self.stream.begin_take();
        let mut copied = 0;
        if self.commit(cursor, into, start) && has_begun {
            let start = into.done();
            copied = self.copy_tcp(cursor.tcp, into, limit, Receive::Take);
            cursor.tcp.read += copied as u64;
            self.commit(cursor, into, start);
        }
        (has_begun && self.stream.end_take()).then_some(copied)
    }

    /// A program may peek until a whole message is there, and take nothing before.
    #[inline]
    fn peek_past_record(&mut self, at: TcpView, into: &mut Buffers<'_>) {
        let behind = (into.left() > 0).then(|| self.stream.state().peek_past_record::<O>(at));
        if let Some(behind) = behind.flatten()
            && let Next::Tcp(waiting) = behind.next()
        {
            self.copy_tcp(behind, into, into.left().min(waiting as usize), Receive::Peek);
        }
    }

    #[cold]
    fn reset(&mut self) {
        self.stream.reset(Reason::Protocol, Errno::CONNRESET);
    }

    #[inline(never)]
    fn copy_tcp(
        &mut self,
        at: TcpView,
        into: &mut Buffers<'_>,
        limit: usize,
        how: Receive,
    ) -> usize {
        let (fd, skip) = (self.stream.fd(), (at.read - self.stream.state().tcp().read) as usize);
        let copied = match how {
            Receive::Take => O::take(fd, into, limit),
            Receive::Peek => peek_past::<O>(fd, skip, into, limit),
        };
        if copied == Ok(0) && how == Receive::Take {
            // A real receive has had those bytes, and no new edge will come for the end behind them.
            self.stream.repeat_edges();
        }
        copied.unwrap_or_else(|errno| {
            match errno {
                Errno::FAULT => into.note_fault(),
                _ => self.stream.common.stream.keep_error(errno),
            }
            0
        })
    }

    /// Moves the reader to `cursor`, over what `into` has got since `start`. If a relative has had
    /// those bytes first, gives them back and returns false.
    #[inline(always)]
    fn commit(&mut self, cursor: Cursor, into: &mut Buffers<'_>, start: usize) -> bool {
        let (stream, bytes) = (&mut *self.stream, into.done() - start);
        if !stream.claim_ring(&cursor) {
            into.rewind(bytes);
            return false;
        } else if bytes == 0 && stream.state().retiring().is_none() && !stream.shares_reads() {
            return true;
        }
        let by_tcp = (cursor.tcp.read - stream.state().tcp().read) as usize;
        cursor.apply(&mut stream.common.stream);
        if by_tcp > 0 {
            stream.report.received(Path::Tcp, by_tcp);
        }
        if let Some(path) = stream.step(|lane, _| (lane.consume(&cursor), lane.path()).1) {
            stream.report.received(path, bytes - by_tcp);
        }
        true
    }
}

/// Copies up to `limit` bytes that wait in the kernel's socket behind the first `skip`.
fn peek_past<O: Os>(fd: i32, skip: usize, into: &mut Buffers<'_>, limit: usize) -> Result<usize> {
    let (mut waiting, mut front) = (O::waiting(fd, skip + limit)?, Vec::new());
    if into.has_memory() && waiting > skip {
        front.try_reserve_exact(waiting).or(Err(Errno::AGAIN))?;
        front.resize(waiting, 0);
        waiting = O::peek(fd, &mut front)?;
    }
    let len = waiting.saturating_sub(skip);
    Ok(into.fill(len, |offset, piece| Source::from(&front[skip + offset..]).copy_to(piece)))
}
