//! Takes bytes from the lane and from TCP in the stream's order.

use rsrust_lane::{Corrupt, Next, TcpView};
use rsrust_lanes::{Cursor, Lane};
use rsrust_os::{Buffers, Errno, Os, Result, Source};
use rsrust_status::{Path, Reason};

use super::{Reader, Receive};

impl<O: Os> Reader<'_, O> {
    #[inline(always)]
    pub(super) fn cursor(&self) -> Cursor {
        let state = self.stream.state();
        self.stream.lane().map_or_else(|| Cursor::of(state), |lane| lane.cursor(state))
    }

    #[inline(always)]
    pub(super) fn next(&self, cursor: &mut Cursor) -> std::result::Result<Next, Corrupt> {
        match self.stream.lane() {
            Some(lane) => lane.next(self.stream.state(), cursor),
            None => Ok(cursor.tcp.next()),
        }
    }

    /// Fills `into` across the boundaries between the paths: programs take a short read to mean
    /// that the socket is drained.
    #[inline]
    pub(super) fn gather(&mut self, into: &mut Buffers<'_>, how: Receive) {
        if self.stream.common.counts_in_doubt {
            self.stream.common.stream.recount::<O>();
        }
        let (mut cursor, mut start) = (self.cursor(), into.done());
        let (waiting, is_corrupt) = loop {
            let next = if into.left() > 0 { self.next(&mut cursor) } else { Ok(Next::Nothing) };
            let waiting = match (next, self.stream.lane()) {
                (Ok(Next::Lane(waiting)), Some(lane)) => {
                    lane.copy(&mut cursor, into, waiting.min(into.left()));
                    continue;
                }
                (Ok(Next::Nothing), Some(_)) if how == Receive::Peek => {
                    self.peek_past_record(cursor.tcp, into);
                    0
                }
                (Ok(Next::Tcp(waiting)), _) => into.left().min(waiting as usize),
                _ => 0,
            };
            // While we were stopped the ring may have been reused, which is not the peer's fault.
            let is_corrupt = next.is_err();
            // Bytes taken from TCP cannot be given back, so a relative must not find us between.
            if how == Receive::Take && (waiting == 0 || self.stream.shared.is_some()) {
                let took_from_tcp = cursor.tcp.read > self.stream.state().tcp().read;
                let saved = self.commit(cursor, into, start, waiting > 0 || is_corrupt);
                (cursor, start) = (self.cursor(), into.done());
                if !saved {
                    return self.gather_again(into, how, took_from_tcp);
                }
            }
            let copied =
                if waiting > 0 { self.copy_tcp(cursor.tcp, into, waiting, how) } else { 0 };
            if copied == 0 {
                break (waiting, is_corrupt);
            }
            cursor.tcp.read += copied as u64;
            if self.stream.state().has_raw_readers() {
                // A thread inside a real receive may take the next bytes, and leave a hole in ours.
                break (waiting, is_corrupt);
            }
        };
        if how == Receive::Peek && !self.stream.save() {
            into.rewind(into.done() - start);
            self.gather_again(into, how, false);
        } else if is_corrupt {
            self.reset();
        } else if how == Receive::Take && waiting > 0 {
            self.commit(cursor, into, start, false);
        }
    }

    #[cold]
    #[inline(never)]
    fn gather_again(&mut self, into: &mut Buffers<'_>, how: Receive, took_from_tcp: bool) {
        match self.is_overtaken() {
            false => self.gather(into, how),
            true if took_from_tcp => self.stream.reset(Reason::Shared, Errno::CONNRESET),
            true => {}
        }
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
        copied.unwrap_or_else(|errno| {
            match errno {
                Errno::FAULT => into.note_fault(),
                _ => self.stream.common.stream.keep_error(errno),
            }
            0
        })
    }

    /// Moves the reader to `cursor`. What `into` got since `start` is TCP's bytes, and then the
    /// lane's. Returns false if a relative took our turn, and so may have had the lane's.
    #[inline(always)]
    fn commit(&mut self, cursor: Cursor, into: &mut Buffers<'_>, start: usize, more: bool) -> bool {
        let (stream, bytes) = (&mut *self.stream, into.done() - start);
        if bytes == 0 && !more && stream.state().retiring().is_none() {
            return true;
        }
        let by_tcp = (cursor.tcp.read - stream.state().tcp().read) as usize;
        cursor.apply(&mut stream.common.stream);
        if by_tcp > 0 {
            stream.report.received(Path::Tcp, by_tcp);
        }
        if !stream.save() {
            into.rewind(bytes - by_tcp);
            return false;
        }
        if let Some(path) = stream.step(|lane, _| (lane.consume(&cursor), lane.path()).1) {
            stream.report.received(path, bytes - by_tcp);
        }
        if !more {
            stream.remove_if_drained();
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
