//! The frames of all lanes, in the order of their sending, until the peer is known to have them.

use std::collections::VecDeque;

use super::Wire;
use super::frame::{HEADER, Header, LaneId};

#[derive(Clone, Copy)]
pub(super) struct Flight {
    pub lane: LaneId,
    pub payload: u32,
    /// Where the frame ends on the wire.
    end: u64,
}

#[derive(Default)]
pub(super) struct Outgoing {
    in_flight: VecDeque<Flight>,
    /// Whole frames for which the wire has had no room.
    queue: VecDeque<Vec<u8>>,
    pub queued_bytes: usize,
}

impl Outgoing {
    /// What the wire takes at once, headers included.
    #[inline]
    pub fn room(&self, wire: &impl Wire) -> usize {
        if self.queue.is_empty() { wire.send_room() } else { 0 }
    }

    pub fn is_settled(&self) -> bool {
        self.in_flight.is_empty() && self.queue.is_empty()
    }

    /// Sends a frame of up to `len` bytes from `fill`, and returns how many. With none, it sends nothing.
    #[inline]
    pub fn send_payload(
        &mut self,
        wire: &mut impl Wire,
        (lane, len): (LaneId, usize),
        fill: &mut impl FnMut(&mut [u8]) -> usize,
    ) -> usize {
        if self.room(wire) < HEADER + len {
            return self.queue_payload(lane, len, fill);
        }
        let len = write(wire, HEADER, len, fill);
        if len > 0 {
            let header = Header { kind: Header::PAYLOAD, len, lane };
            write_all(wire, &header.encode());
            self.commit(wire, header);
        }
        len
    }

    #[cold]
    fn queue_payload(
        &mut self,
        lane: LaneId,
        len: usize,
        fill: &mut impl FnMut(&mut [u8]) -> usize,
    ) -> usize {
        let mut frame = Vec::new();
        if frame.try_reserve_exact(HEADER + len).and(self.queue.try_reserve(1)).is_err() {
            return 0;
        }
        frame.resize(HEADER + len, 0);
        let len = fill(&mut frame[HEADER..]);
        if len > 0 {
            frame.truncate(HEADER + len);
            frame[..HEADER].copy_from_slice(&Header { kind: Header::PAYLOAD, len, lane }.encode());
            self.enqueue(frame);
        }
        len
    }

    pub fn enqueue(&mut self, frame: Vec<u8>) {
        self.queued_bytes += frame.len();
        self.queue.push_back(frame);
    }

    /// Gives the wire what it has room for.
    #[inline]
    pub fn flush(&mut self, wire: &mut impl Wire) {
        while self.queue.front().is_some_and(|frame| frame.len() <= wire.send_room())
            && let Some(frame) = self.queue.pop_front()
        {
            self.queued_bytes -= frame.len();
            write_all(wire, &frame);
            self.commit(wire, header_of(&frame));
        }
    }

    #[inline]
    fn commit(&mut self, wire: &mut impl Wire, Header { kind, len, lane }: Header) {
        wire.commit(HEADER + len);
        let payload = if kind == Header::PAYLOAD { len as u32 } else { 0 };
        self.in_flight.push_back(Flight { lane, payload, end: wire.sent() });
    }

    #[inline]
    pub fn next_confirmed(&mut self, wire: &impl Wire) -> Option<Flight> {
        self.in_flight.front().filter(|flight| flight.end <= wire.confirmed())?;
        self.in_flight.pop_front()
    }

    /// Gives `take` the lane's unconfirmed payload, in order. The confirmed frames must have been taken.
    ///
    /// The wire may have confirmed the start of the first frame. That part is left out, and this
    /// returns how long it is.
    pub fn unconfirmed(
        &self,
        wire: &impl Wire,
        lane: LaneId,
        mut take: impl FnMut(&[u8]),
    ) -> usize {
        let (base, [first, second], mut left_out) = (wire.confirmed(), wire.unconfirmed(), 0);
        for flight in self.in_flight.iter().filter(|flight| flight.lane == lane) {
            let start = flight.end - u64::from(flight.payload);
            left_out += base.saturating_sub(start) as usize;
            let [start, end] = [start, flight.end].map(|at| at.saturating_sub(base) as usize);
            take(&first[start.min(first.len())..end.min(first.len())]);
            take(&second[start.saturating_sub(first.len())..end.saturating_sub(first.len())]);
        }
        for frame in &self.queue {
            if matches!(header_of(frame), Header { kind: Header::PAYLOAD, lane: its, .. } if its == lane)
            {
                take(&frame[HEADER..]);
            }
        }
        left_out
    }
}

fn header_of(frame: &[u8]) -> Header {
    Header::decode(std::array::from_fn(|index| frame[index]))
}

#[inline]
fn write(
    wire: &mut impl Wire,
    skip: usize,
    len: usize,
    fill: &mut impl FnMut(&mut [u8]) -> usize,
) -> usize {
    let mut done = 0;
    while done < len {
        let vacancy = wire.vacancy(skip + done, len - done);
        let filled = fill(vacancy);
        done += filled;
        if filled < vacancy.len() {
            break;
        }
    }
    done
}

#[inline]
fn write_all(wire: &mut impl Wire, mut bytes: &[u8]) {
    write(wire, 0, bytes.len(), &mut |vacancy| {
        let now;
        (now, bytes) = bytes.split_at(vacancy.len());
        vacancy.copy_from_slice(now);
        now.len()
    });
}
