//! Puts the segments that arrive in their places between TCP's bytes.

use std::collections::VecDeque;

use super::Mark;
use crate::{Corrupt, Next, TcpView};

/// An honest sender starts a segment only after a stall, and each holds at least a byte.
const MAX_SEGMENTS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Segment {
    tcp_offset: u64,
    /// The lane position at which it ends; `None` while it is open.
    end: Option<u64>,
    /// The position from which it waits for the TCP byte behind it.
    beat: Option<u64>,
}

/// The receiving side of the switch. Positions count the lane's payload bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inbound {
    segments: VecDeque<Segment>,
    /// The TCP offset just past the latest heartbeat's byte.
    beat_end: u64,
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
    pub fn handle_mark(&mut self, position: u64, mark: Mark) -> Result<(), Corrupt> {
        self.handle_payload(position)?;
        let has_room = !self.retired && self.segments.len() < MAX_SEGMENTS;
        match (mark, self.segments.back_mut().filter(|segment| segment.end.is_none())) {
            (Mark::Admit | Mark::Leave(_) | Mark::Echo(_), _) | (Mark::Nonce(_), None) => {}
            (Mark::Start(tcp_offset), None) if has_room => {
                self.segments.push_back(Segment { tcp_offset, end: None, beat: None });
            }
            (Mark::Beat, Some(open)) if open.beat.is_none() => {
                (open.beat, self.beat_end) = (Some(position), open.tcp_offset + 1);
            }
            (Mark::End, Some(_)) => self.end_segment(),
            (Mark::Retire, None) => self.retired = true,
            _ => return Err(Corrupt),
        }
        Ok(())
    }

    /// Whether only the kernel can say if more of the lane may be read.
    #[inline]
    pub fn awaits_beat(&self, tcp: TcpView) -> bool {
        tcp.known.max(tcp.read) < self.beat_end
    }

    /// The lane has stopped, so a heartbeat's byte may come only as part of a resume record.
    pub fn forget_beats(&mut self) {
        self.segments.iter_mut().for_each(|segment| segment.beat = None);
        self.beat_end = 0;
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
        let lacks_byte = segment.end.is_none() || tcp.known.max(tcp.read) <= segment.tcp_offset;
        let end = segment.beat.filter(|_| lacks_byte).or(segment.end).unwrap_or(self.received);
        match end.saturating_sub(position) {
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
