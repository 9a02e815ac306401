//! Puts the segments that arrive in their places between TCP's bytes.

use std::collections::VecDeque;

use super::{Mark, whole};
use crate::{Corrupt, Next, TcpView};

/// An honest sender starts a segment only after a stall, and each holds at least a byte.
const MAX_SEGMENTS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Segment {
    tcp_offset: u64,
    /// The lane position at which it ends; `None` while it is open.
    end: Option<u64>,
}

/// What the marks have said of a nonce.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The peer's may come at this TCP offset.
    NonceAt(u64),
    /// The peer says that this is ours.
    Echo(u64),
}

/// The receiving side of the switch. Positions count the lane's payload bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inbound {
    segments: VecDeque<Segment>,
    high: u32,
    half_echo: Option<u32>,
    received: u64,
    retired: bool,
}

impl Inbound {
    /// The payload now reaches `position`.
    #[inline]
    pub fn handle_payload(&mut self, position: u64) -> Result<(), Corrupt> {
        if position != self.received && !self.is_open() {
            return Err(Corrupt);
        }
        self.received = position;
        Ok(())
    }

    /// `mark` arrived after `position` bytes of payload.
    pub fn handle_mark(&mut self, position: u64, mark: Mark) -> Result<Option<Notice>, Corrupt> {
        self.handle_payload(position)?;
        match (mark, self.is_open()) {
            (Mark::Admit | Mark::Leave(_), _) => {}
            (Mark::High(high), false) => self.high = high,
            (Mark::Start(low), false) if !self.retired && self.segments.len() < MAX_SEGMENTS => {
                self.segments.push_back(Segment { tcp_offset: whole(self.high, low), end: None });
            }
            (Mark::Nonce(low), false) => return Ok(Some(Notice::NonceAt(whole(self.high, low)))),
            (Mark::Echo(half), _) => match self.half_echo.take() {
                Some(high) => return Ok(Some(Notice::Echo(whole(high, half)))),
                None => self.half_echo = Some(half),
            },
            (Mark::End, true) => self.end_segment(),
            (Mark::Retire, false) => self.retired = true,
            _ => return Err(Corrupt),
        }
        Ok(None)
    }

    /// Closes the open segment where the payload stands.
    pub fn end_segment(&mut self) {
        if let Some(segment) = self.segments.back_mut() {
            segment.end.get_or_insert(self.received);
        }
    }

    /// What follows for a reader at `position`. TCP bytes behind an open segment are held back:
    /// they mean that the sender has given up on the link, and may begin with a resume record.
    #[inline]
    pub fn next(&self, position: u64, tcp: TcpView) -> Next {
        let unfinished = |segment: &&Segment| segment.end.is_none_or(|end| end > position);
        let Some(segment) = self.segments.iter().find(unfinished) else { return tcp.next() };
        match segment.end.unwrap_or(self.received) - position {
            _ if segment.tcp_offset > tcp.read => Next::Tcp(segment.tcp_offset - tcp.read),
            0 => Next::Nothing,
            waiting => Next::Lane(waiting as usize),
        }
    }

    /// The reader has passed `position` for good.
    #[inline]
    pub fn release(&mut self, position: u64) {
        while self.segments.front().is_some_and(|s| s.end.is_some_and(|end| end <= position)) {
            self.segments.pop_front();
        }
    }

    /// The TCP offset of the open segment: the only place for a resume record.
    #[inline]
    pub fn open_at(&self) -> Option<u64> {
        self.segments.back().filter(|segment| segment.end.is_none()).map(|s| s.tcp_offset)
    }

    /// The TCP offset and end position of each unreleased segment.
    pub fn segments(&self) -> impl Iterator<Item = (u64, u64)> {
        self.segments.iter().map(|s| (s.tcp_offset, s.end.unwrap_or(self.received)))
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn is_retired(&self) -> bool {
        self.retired
    }

    #[inline]
    fn is_open(&self) -> bool {
        self.open_at().is_some()
    }
}
