//! Sorts the frames that arrive into their lanes, and gives the wire's ring back.

use super::frame::{Control, HEADER, Header, LONGEST_BODY, LaneId};
use super::{Piece, Table, Wire};
use crate::Corrupt;

impl<T> Table<T> {
    /// Takes in every whole frame that has arrived.
    #[inline]
    pub fn receive(&mut self, wire: &mut impl Wire) -> Result<(), Corrupt> {
        if self.parsed == wire.received() {
            return Ok(());
        }
        while let Some((header, arrived)) = self.next_header(wire)?
            && header.len <= arrived
        {
            self.handle(wire, header)?;
        }
        self.release(wire);
        Ok(())
    }

    /// As [`Self::receive`], for a wire that has stopped. The start of a last frame counts too, as its
    /// sender may have had that confirmed.
    pub fn receive_last(&mut self, wire: &mut impl Wire) -> Result<(), Corrupt> {
        self.receive(wire)?;
        match self.next_header(wire)? {
            Some((header, len @ 1..)) if header.kind == Header::PAYLOAD => {
                self.handle(wire, Header { len, ..header })
            }
            _ => Ok(()),
        }
    }

    /// With the number of bytes that have arrived behind it.
    #[inline]
    fn next_header(&self, wire: &impl Wire) -> Result<Option<(Header, usize)>, Corrupt> {
        let Some(arrived) = ((wire.received() - self.parsed) as usize).checked_sub(HEADER) else {
            return Ok(None);
        };
        let mut bytes = [0; HEADER];
        wire.peek((self.parsed - wire.consumed()) as usize, &mut bytes);
        let header = Header::decode(bytes);
        let lengths = match header.kind {
            Header::PAYLOAD => 1..=self.ring / 4,
            _ => 0..=LONGEST_BODY,
        };
        if lengths.contains(&header.len) { Ok(Some((header, arrived))) } else { Err(Corrupt) }
    }

    #[inline]
    fn handle(
        &mut self,
        wire: &impl Wire,
        Header { kind, len, lane: id }: Header,
    ) -> Result<(), Corrupt> {
        let start = self.parsed + HEADER as u64;
        self.parsed = start + len as u64;
        if kind != Header::PAYLOAD {
            let mut body = [0; LONGEST_BODY];
            wire.peek((start - wire.consumed()) as usize, &mut body[..len]);
            return self.handle_control(id, Control::decode(kind, &body[..len])?);
        }
        // Frames may cross our own end of a lane.
        if let Some(lane) = self.lanes.get_mut(&id).filter(|lane| !lane.progress.has_ended) {
            lane.handle_payload(start..self.parsed)?;
            self.in_ring.push_back((id, self.parsed));
            self.news.note(id, lane);
        }
        Ok(())
    }

    fn handle_control(&mut self, id: LaneId, control: Control<'_>) -> Result<(), Corrupt> {
        let Some(lane) = self.lanes.get_mut(&id) else {
            match (control, &mut self.offers) {
                (Control::Offer(ports), Some(offers)) => offers.add(id, ports),
                (Control::Close, Some(offers)) => offers.withdraw(id),
                (Control::Listed, Some(_)) => self.is_listed = true,
                (Control::Offer(_) | Control::Listed, None) => return Err(Corrupt),
                _ => {}
            }
            return Ok(());
        };
        match control {
            Control::Offer(_) | Control::Listed => return Err(Corrupt),
            _ if lane.progress.has_ended => return Ok(()),
            Control::Mark(mark) => lane.handle_mark(mark)?,
            Control::Credit(consumed) => lane.handle_credit(consumed)?,
            Control::Handshake(bytes) => lane.handle_handshake(bytes)?,
            Control::Close => lane.progress.has_ended = true,
        }
        self.news.note(id, lane);
        if control == Control::Close {
            self.close(id);
        }
        Ok(())
    }

    /// Consumes the wire up to the oldest payload that is still unread there.
    #[inline]
    pub(super) fn release(&mut self, wire: &mut impl Wire) {
        let needed = loop {
            let Some((id, end)) = self.in_ring.front() else { break self.parsed };
            match self.lanes.get(id).and_then(|lane| lane.unread.first_in_ring()) {
                Some(span) if span.end == *end => break span.start,
                _ => _ = self.in_ring.pop_front(),
            }
        };
        if needed > wire.consumed() {
            wire.consume((needed - wire.consumed()) as usize);
        }
    }

    /// Keeps half of the ring free, so that a slow reader holds up no other lane. The `spared` lane
    /// is being read. Once `allowed` bytes are in the pool, a lane that needs more is closed.
    #[inline]
    pub fn make_room(&mut self, wire: &mut impl Wire, spared: Option<LaneId>, allowed: usize) {
        while (wire.received() - wire.consumed()) as usize > self.ring / 2
            && let Some(&(id, _)) = self.in_ring.front().filter(|(id, _)| Some(*id) != spared)
            && let Some(lane) = self.lanes.get_mut(&id)
        {
            let taken = lane.unread.move_aside(wire);
            self.aside += taken.unwrap_or(0);
            if taken.is_none() || self.aside + self.outgoing.queued_bytes > allowed {
                lane.progress.is_evicted |= !lane.progress.is_closed;
                self.news.note(id, lane);
                self.close(id);
            }
            if taken.is_none() {
                return;
            }
            self.release(wire);
        }
    }

    /// Shows `len` of a lane's unread bytes, after the first `skip`, for as long as `take` returns true.
    #[inline]
    pub fn read(
        &self,
        wire: &impl Wire,
        id: LaneId,
        part: (usize, usize),
        take: impl FnMut(Piece<'_>) -> bool,
    ) -> bool {
        self.lanes.get(&id).is_some_and(|lane| lane.unread.visit(wire, part, take))
    }

    #[inline]
    pub fn consume(&mut self, wire: &mut impl Wire, id: LaneId, bytes: usize) {
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        lane.progress.consumed += bytes as u64;
        self.aside -= lane.unread.consume(bytes);
        if lane.owes_credit() {
            self.report(id);
        }
        self.release(wire);
    }

    /// Tells the peer how much of the lane has been read.
    pub fn report(&mut self, id: LaneId) {
        if let Some(lane) = self.lanes.get_mut(&id) {
            lane.reported = lane.progress.consumed;
            lane.progress.reports = lane.progress.reports.wrapping_add(1);
            let credit = Control::Credit(lane.reported);
            self.send_control(id, credit);
        }
    }
}
