//! Merges the lane and TCP into one stream for the reader.

use rsrust_lane::ring::{Memory, Receiver};
use rsrust_lane::{Corrupt, Next, TcpView};
use rsrust_status::{Path, Reason};

use super::Lane;
use crate::sockets::connection::Connection;
use crate::sys::buffers::Buffers;
use crate::sys::{Errno, Result, tcp};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Receive {
    Take,
    Peek,
}

/// A reader's place in both paths.
#[derive(Clone, Copy)]
struct Cursor {
    tcp: TcpView,
    ring: Receiver,
    link: u64,
}

impl Connection {
    /// Moves what has arrived. Asks the kernel only if `ask` says so or the lane cannot tell.
    /// Returns whether the stream has ended; an error is left in `common.error`.
    #[inline(always)]
    pub fn receive(&mut self, into: &mut Buffers<'_>, how: Receive, ask: bool) -> bool {
        let start = into.done();
        if how == Receive::Take && self.common.receiver.has_known_backlog() {
            self.gather(into, how);
            if into.left() == 0 {
                return false;
            }
        }
        let exact = self.refresh();
        // A peek starts from the front each time, so it must know everything first.
        if how == Receive::Take {
            self.gather(into, how);
            if into.left() == 0 || exact && !(ask && into.done() == start) {
                return false;
            }
        }
        let ended = self.learn(tcp::waiting(self.fd, into.left()));
        self.gather(into, how);
        if how == Receive::Take
            && matches!(&self.lane, Some(Lane::Rdma(link)) if link.awaits_resume())
        {
            // The reader may just have reached a resume record, with more bytes behind it.
            self.refresh();
            self.gather(into, how);
        }
        ended && into.left() > 0
    }

    /// Takes in the kernel's answer to a peek. Returns whether the stream has ended.
    pub fn learn(&mut self, waiting: Result<usize>) -> bool {
        let ended = match waiting {
            Ok(0) => {
                self.saw_fin(false);
                true
            }
            Ok(bytes) => {
                let tcp = &mut self.common.tcp;
                tcp.known = tcp.known.max(tcp.read + bytes as u64);
                false
            }
            Err(Errno::AGAIN) => false,
            Err(errno) => {
                self.common.error.get_or_insert(errno);
                self.saw_fin(true);
                true
            }
        };
        self.refresh();
        ended
    }

    /// Whether a receive would get lane bytes now.
    #[inline]
    pub fn lane_is_readable(&self) -> bool {
        matches!(self.next(&mut self.cursor()), Ok(Next::Lane(_)) | Err(Corrupt))
    }

    pub fn has_backlog(&self) -> bool {
        self.lane.as_ref().is_some_and(|lane| lane.has_backlog(&self.common))
    }

    /// A number that changes whenever more bytes arrive by the lane.
    pub fn arrivals(&self) -> u64 {
        match &self.lane {
            Some(Lane::Shm(shm)) => shm.incoming().gate().tail(),
            Some(Lane::Rdma(link)) => link.received(),
            None => 0,
        }
    }

    fn cursor(&self) -> Cursor {
        let link = match &self.lane {
            Some(Lane::Rdma(link)) => link.position(),
            _ => 0,
        };
        Cursor { tcp: self.common.tcp, ring: self.common.receiver, link }
    }

    #[inline(always)]
    fn next(&self, cursor: &mut Cursor) -> std::result::Result<Next, Corrupt> {
        match &self.lane {
            Some(Lane::Shm(shm)) => cursor.ring.next(&shm.incoming(), cursor.tcp),
            Some(Lane::Rdma(link)) => Ok(link.next(cursor.link, cursor.tcp)),
            None => Ok(cursor.tcp.next()),
        }
    }

    /// Fills `into` across the boundaries between the paths: programs take a short read to mean
    /// that the socket is drained.
    #[inline]
    fn gather(&mut self, into: &mut Buffers<'_>, how: Receive) {
        let (mut cursor, start) = (self.cursor(), into.done());
        while into.left() > 0 {
            match self.next(&mut cursor) {
                Ok(Next::Lane(waiting)) => self.copy_lane(&mut cursor, into, waiting),
                Ok(Next::Tcp(waiting)) => {
                    let limit = into.left().min(waiting as usize);
                    match self.copy_tcp(cursor.tcp, into, limit, how) {
                        Ok(0) => break,
                        Ok(bytes) => cursor.tcp.read += bytes as u64,
                        Err(errno) => {
                            self.keep_error(errno);
                            break;
                        }
                    }
                }
                Ok(Next::Nothing) => break,
                Err(Corrupt) => return self.reset(Reason::Protocol, Errno::CONNRESET),
            }
        }
        if how == Receive::Take && (into.done() > start || self.common.retiring.is_some()) {
            self.commit(cursor, into.done() - start);
        }
    }

    #[inline(always)]
    fn copy_lane(&self, cursor: &mut Cursor, into: &mut Buffers<'_>, waiting: usize) {
        let len = waiting.min(into.left());
        match &self.lane {
            Some(Lane::Shm(shm)) => {
                let position = cursor.ring.position();
                into.fill(len, |offset, piece| {
                    shm.incoming().read(position + offset as u64, piece)
                });
                cursor.ring.advance(len);
            }
            Some(Lane::Rdma(link)) => {
                into.fill(len, |offset, piece| link.copy(cursor.link + offset as u64, piece));
                cursor.link += len as u64;
            }
            None => {}
        }
    }

    fn copy_tcp(
        &self,
        at: TcpView,
        into: &mut Buffers<'_>,
        limit: usize,
        how: Receive,
    ) -> Result<usize> {
        if how == Receive::Take {
            return tcp::take(self.fd, into, limit);
        }
        let skip = (at.read - self.common.tcp.read) as usize;
        let waiting = tcp::waiting(self.fd, skip + limit)?;
        let mut front = vec![0; if into.has_memory() { waiting } else { 0 }];
        let waiting = if front.is_empty() { waiting } else { tcp::peek(self.fd, &mut front)? };
        let len = waiting.saturating_sub(skip);
        into.fill(len, |offset, piece| {
            piece.copy_from_slice(&front[skip + offset..][..piece.len()])
        });
        Ok(len)
    }

    #[inline(always)]
    fn commit(&mut self, cursor: Cursor, bytes: usize) {
        let by_tcp = (cursor.tcp.read - self.common.tcp.read) as usize;
        (self.common.tcp, self.common.receiver) = (cursor.tcp, cursor.ring);
        self.report.received(Path::Tcp, by_tcp);
        match &mut self.lane {
            Some(Lane::Shm(shm)) => {
                cursor.ring.publish(&shm.incoming(), cursor.tcp);
                self.report.received(Path::Shm, bytes - by_tcp);
            }
            Some(Lane::Rdma(link)) => {
                link.consume_to(cursor.link);
                self.report.received(Path::Rdma, bytes - by_tcp);
            }
            None => {}
        }
        self.drop_lane_if_spent();
    }
}
