//! After a stream stops: resends what the peer may lack over TCP, and drops what it resends to us.

use std::os::fd::RawFd;

use log::info;
use rsrust_lane::Corrupt;
use rsrust_lane::resume::{self, Found};
use rsrust_lane::switch::Mark;
use rsrust_status::{Failure, Reason};

use super::Link;
use crate::sockets::connection::{Common, Connection};
use crate::sockets::lane::Lane;
use crate::sys::buffers::Buffers;
use crate::sys::clock::{self, MILLISECOND, Nanos, SECOND};
use crate::sys::{self, Errno, tcp};

/// A stream also stops when the peer is killed, and a record sent then would turn its clean end
/// of file into a reset. So one that carries nothing waits this long for the FIN.
const NOTICE_DELAY: Nanos = 200 * MILLISECOND;
/// Up to this many bytes may begin like a header by chance. They are the program's own if no more
/// follow in the time below.
const CHANCE_MATCH: usize = 3;
const HEADER_PATIENCE: Nanos = 2 * SECOND;

#[derive(Default)]
pub struct Recovery {
    /// Payload that was unread when the stream stopped.
    rescued: Vec<u8>,
    /// The part of our resume record that the kernel has not taken yet.
    outbox: Vec<u8>,
    /// An empty record, which only tells the peer to stop waiting for one: when it is due, and
    /// the TCP offset at which it is still of use.
    notice: Option<(Nanos, u64, [u8; resume::HEADER])>,
    /// TCP bytes to drop.
    discard: u64,
    partial_since: Option<Nanos>,
}

impl Recovery {
    /// The last `unread` bytes.
    pub fn rescued(&self, unread: u64) -> &[u8] {
        &self.rescued[self.rescued.len() - unread as usize..]
    }

    pub fn is_discarding(&self) -> bool {
        self.discard > 0
    }

    pub fn owes_tcp(&self) -> bool {
        !self.outbox.is_empty()
    }

    pub fn owes_notice(&self) -> bool {
        self.notice.is_some()
    }

    fn resend(&mut self, fd: RawFd, common: &mut Common) -> sys::Result<()> {
        if let Some((due, offset, header)) = self.notice {
            let needless = offset != common.tcp_sent || common.raw_writers > 0 || common.write_shut;
            if needless || common.pinned.is_some() || clock::now() >= due {
                self.notice = None;
                if !needless && sys::poll_now(fd, libc::POLLRDHUP) == 0 {
                    self.outbox = header.to_vec();
                }
            }
        }
        while self.owes_tcp() {
            let sent = tcp::put(fd, &self.outbox).inspect_err(|errno| {
                if *errno != Errno::AGAIN {
                    self.outbox.clear();
                }
            })?;
            self.outbox.drain(..sent);
            common.tcp_sent += sent as u64;
        }
        Ok(())
    }
}

impl Link {
    /// Looks for the peer's resume record, once the reader has reached its place.
    fn find_resume(&mut self, fd: RawFd, common: &mut Common) -> Result<sys::Result<()>, Corrupt> {
        let Some(recovery) = &mut self.recovery else { return Ok(Ok(())) };
        if self.inbound.open_at().is_some_and(|offset| offset <= common.tcp.read) {
            let mut header = [0; resume::HEADER];
            let len = match tcp::peek(fd, &mut header) {
                Err(Errno::AGAIN) => return Ok(Ok(())),
                Err(errno) => {
                    self.inbound.end_segment();
                    return Ok(Err(errno));
                }
                Ok(len) => len,
            };
            match resume::examine(&header[..len], &self.token, self.inbound.received())? {
                Found::Record { discard } => recovery.discard = discard,
                Found::Partial if len > 0 => {
                    let (now, ended) = (clock::now(), sys::poll_now(fd, libc::POLLRDHUP));
                    let waited = now - *recovery.partial_since.get_or_insert(now);
                    let by_chance = len <= CHANCE_MATCH && ended & libc::POLLERR == 0;
                    if ended != 0 && !by_chance {
                        return Err(Corrupt);
                    } else if !by_chance || ended == 0 && waited < HEADER_PATIENCE {
                        return Ok(Ok(()));
                    }
                }
                Found::Plain | Found::Partial => {}
            }
            self.inbound.end_segment();
        }
        while recovery.is_discarding() {
            match tcp::take(fd, &mut Buffers::counting(recovery.discard as usize), usize::MAX) {
                Ok(0) => return Err(Corrupt),
                Ok(bytes) => {
                    recovery.discard -= bytes as u64;
                    common.tcp.read += bytes as u64;
                }
                Err(errno) => return Ok(Err(errno)),
            }
        }
        Ok(Ok(()))
    }
}

impl Connection {
    /// Stops the stream, because it failed or because it is no longer needed.
    #[cold]
    pub(super) fn stop_stream(&mut self, failure: Option<Failure>) {
        let (fd, tcp_offset) = (self.fd, self.common.tcp_sent);
        let Some(link) = self.link().filter(|link| link.recovery.is_none()) else { return };
        link.live().map(rsrust_rdma::Stream::abort);
        let collected = link.advance();
        let Some(stream) = link.stream.as_deref() else { return };
        let mut recovery = Recovery { rescued: stream.unread(), ..Recovery::default() };

        // A closing peer says what it got, and must not be sent more unless bytes were lost to it.
        let (sent, confirmed) =
            (stream.sent() - link.preamble, stream.confirmed().max(link.preamble) - link.preamble);
        let unconfirmed =
            if link.farewell == Some(Mark::leave(sent)) { 0 } else { (sent - confirmed) as usize };
        let header = resume::header(&link.token, confirmed, unconfirmed as u32);
        let expected = link.outbound.handle_break(unconfirmed > 0);
        if unconfirmed > 0 {
            let payload = stream.unconfirmed().concat();
            recovery.outbox = [&header, &payload[payload.len() - unconfirmed..]].concat();
            link.guard(fd);
        } else if expected && failure.is_some() && link.farewell.is_none() {
            recovery.notice = Some((clock::after(NOTICE_DELAY), tcp_offset, header));
        }
        let orderly = link.farewell.is_some() || link.inbound.is_retired();
        link.recovery = Some(recovery);
        link.attend();

        // A resume record in the wrong place would be taken for data.
        if collected.is_err() || unconfirmed > 0 && !self.counts_allow_resume() {
            return self.reset(Reason::Protocol, Errno::CONNRESET);
        }
        let failure = failure.filter(|_| !orderly);
        self.common.retiring.get_or_insert(if failure.is_some() {
            Reason::LinkFailed
        } else {
            Reason::PeerLeft
        });
        self.report_path();
        if let Some(failure) = failure {
            info!("fd {fd}: carrying on over TCP: {failure}");
            self.note_failure(failure.because(Reason::LinkFailed));
        }
        self.release_members();
        self.recover();
        self.rouse_members();
        if self.lane_is_readable() {
            self.rouse_exposed_members();
        }
    }

    /// After a reset the kernel's counts mean nothing, and nothing will be sent anyway.
    fn counts_allow_resume(&self) -> bool {
        self.counts_match_kernel() || sys::poll_now(self.fd, 0) != 0
    }

    pub(super) fn recover(&mut self) {
        let Some(Lane::Rdma(link)) = &mut self.lane else { return };
        if link.watchers == 0 {
            link.release_stream();
        }
        let resent = link
            .recovery
            .as_mut()
            .map_or(Ok(()), |recovery| recovery.resend(self.fd, &mut self.common));
        match link.find_resume(self.fd, &mut self.common) {
            Ok(found) => [resent, found]
                .into_iter()
                .filter_map(Result::err)
                .for_each(|errno| self.keep_error(errno)),
            Err(Corrupt) => self.reset(Reason::Protocol, Errno::CONNRESET),
        }
    }
}
