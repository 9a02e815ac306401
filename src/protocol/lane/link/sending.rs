//! Takes each lane's frames for the wire, and follows their confirmation.

use super::frame::{Control, HEADER, LaneId};
use super::{SEND_BUFFER, Table, Wire};

/// The reader sees nothing of a frame before its end, so longer ones would stall the pipeline.
const LONGEST_PAYLOAD: usize = 64 << 10;

impl<T> Table<T> {
    /// The payload that a lane should take now. Unless it `may_queue`, that is what the wire takes.
    #[inline]
    pub fn room(&self, wire: &impl Wire, id: LaneId, may_queue: bool) -> usize {
        let Some(lane) = self.lanes.get(&id) else { return 0 };
        let on_wire = self.outgoing.room(wire);
        let headers = HEADER * (on_wire / longest_payload(wire) + 1);
        let queued = if may_queue { SEND_BUFFER.saturating_sub(lane.outstanding()) } else { 0 };
        lane.credit().min(on_wire.saturating_sub(headers).max(queued))
    }

    /// Sends up to `len` bytes, within the lane's window. `fill` returns how many it has written, and
    /// fewer than it was offered ends the call.
    #[inline]
    pub fn send(
        &mut self,
        wire: &mut impl Wire,
        (id, len): (LaneId, usize),
        mut fill: impl FnMut(&mut [u8]) -> usize,
    ) -> usize {
        let Some(lane) = self.lanes.get_mut(&id) else { return 0 };
        let (len, mut done) = (len.min(lane.credit()), 0);
        while done < len {
            if done > 0 {
                wire.post();
            }
            let part = (len - done).min(longest_payload(wire));
            let sent = self.outgoing.send_payload(wire, (id, part), &mut fill);
            lane.progress.frames_in_flight += u32::from(sent > 0);
            done += sent;
            if sent < part {
                break;
            }
        }
        lane.progress.sent += done as u64;
        self.wants_flush |= lane.awaits_confirmation;
        done
    }

    /// It goes at the next [`Self::transmit`]. Nothing follows a lane's `Close`.
    pub fn send_control(&mut self, id: LaneId, control: Control<'_>) {
        if let Some(lane) = self.lanes.get_mut(&id).filter(|lane| !lane.progress.is_closed) {
            lane.progress.frames_in_flight += 1;
            lane.progress.is_closed = control == Control::Close;
            self.wants_flush |= lane.awaits_confirmation;
            self.outgoing.enqueue(control.encode(id));
        }
    }

    /// The lane goes on receiving until the peer has closed it too.
    pub fn close(&mut self, id: LaneId) {
        self.send_control(id, Control::Close);
    }

    /// Gives the wire the frames that wait for it, as far as it has room.
    #[inline]
    pub fn transmit(&mut self, wire: &mut impl Wire) {
        self.outgoing.flush(wire);
        if !self.starved.is_empty() && self.outgoing.room(wire) >= wire.window() / 4 {
            for id in self.starved.drain(..) {
                if let Some(lane) = self.lanes.get_mut(&id) {
                    lane.is_starved = false;
                    self.news.note(id, lane);
                }
            }
        }
    }

    /// Takes in the wire's confirmations.
    #[inline]
    pub fn confirm(&mut self, wire: &impl Wire) {
        while let Some(flight) = self.outgoing.next_confirmed(wire) {
            let Some(lane) = self.lanes.get_mut(&flight.lane) else { continue };
            lane.progress.confirmed += u64::from(flight.payload);
            lane.progress.frames_in_flight -= 1;
            if lane.progress.frames_in_flight == 0 && std::mem::take(&mut lane.awaits_confirmation)
            {
                self.news.note(flight.lane, lane);
            }
        }
    }

    /// The lane will have news once all its frames are confirmed.
    pub fn await_confirmation(&mut self, id: LaneId) {
        if let Some(lane) = self.lanes.get_mut(&id).filter(|it| it.progress.frames_in_flight > 0) {
            self.wants_flush |= !std::mem::replace(&mut lane.awaits_confirmation, true);
        }
    }

    /// Call after [`Self::transmit`]. Returns whether the wire must confirm all that it has been given.
    #[inline]
    pub fn take_flush(&mut self) -> bool {
        let is_wanted = self.wants_flush;
        self.wants_flush &= self.has_queue();
        is_wanted
    }

    /// The lane will have news once a full wire has room again. A credit is always news.
    pub fn await_room(&mut self, wire: &impl Wire, id: LaneId) {
        if self.outgoing.room(wire) < wire.window() / 4
            && let Some(lane) = self.lanes.get_mut(&id)
            && !std::mem::replace(&mut lane.is_starved, true)
        {
            self.starved.push(id);
        }
    }

    /// Whether frames wait for the wire to have room.
    #[inline]
    pub fn has_queue(&self) -> bool {
        self.outgoing.queued_bytes > 0
    }

    /// Whether every frame is confirmed.
    pub fn is_settled(&self) -> bool {
        self.outgoing.is_settled()
    }

    /// The lane's payload that the peer may lack, and its position. `None` if there is no memory for it.
    pub fn unconfirmed(&mut self, wire: &impl Wire, id: LaneId) -> Option<(u64, Vec<u8>)> {
        self.confirm(wire);
        let (progress, mut bytes) = (self.lanes.get(&id)?.progress, Vec::new());
        if progress.sent == progress.confirmed {
            return Some((progress.sent, bytes));
        }
        bytes.try_reserve_exact((progress.sent - progress.confirmed) as usize).ok()?;
        let left_out = self.outgoing.unconfirmed(wire, id, |part| bytes.extend_from_slice(part));
        Some((progress.confirmed + left_out as u64, bytes))
    }
}

/// Any frame must fit beside what the rings have not yet given back.
#[inline]
fn longest_payload(wire: &impl Wire) -> usize {
    LONGEST_PAYLOAD.min(wire.window() / 4)
}
