//! Two ends, the link and the TCP connection between them, and every step that they can take.
//!
//! A broken link needs no state of its own. It is a run in which deliveries cease, and each end
//! gives up at a moment of its own, or never if it has nothing in flight.

use rsrust_lane::Corrupt;
use rsrust_lane::resume::HEADER;
use rsrust_lane::switch::{Mark, Route};

use crate::end::{End, Ending, Item, Life, Pipe};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Admit,
    Start,
    Write,
    /// Two bytes: one by the lane, and one for TCP.
    Beat,
    FinishBeat,
    /// The reader seems to have stalled, so the segment ends.
    Stall,
    Retire,
    Shutdown,
    Close,
    Crash,
    GiveUp,
    Unguard,
    Notify,
    Deliver,
    Acknowledge,
    Pump,
    /// The kernel takes half a header, or up to its end, or one byte more.
    Resend,
    Read,
    FinishClosing,
}

/// The steps of the library and the network, as opposed to the program's choices and to faults.
pub const MACHINERY: [Step; 7] = [
    Step::FinishBeat,
    Step::Deliver,
    Step::Acknowledge,
    Step::Pump,
    Step::Resend,
    Step::Read,
    Step::FinishClosing,
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct World {
    pub ends: [End; 2],
    /// What each end has written.
    pub pipes: [Pipe; 2],
    pub corrupt: bool,
}

fn seen_from<T>([first, second]: &mut [T; 2], side: usize) -> (&mut T, &mut T) {
    if side == 0 { (first, second) } else { (second, first) }
}

impl World {
    pub fn allows(&self, side: usize, step: Step) -> bool {
        let (end, peer) = (&self.ends[side], &self.ends[1 - side]);
        let (open, live, route) = (end.life == Life::Open, !end.stopped, end.outbound.route());
        let running = open || end.life == Life::Closing;
        let is_clear = open && self.pipes[side].ending.is_none() && end.outbox.is_empty();
        let writable = is_clear && !end.owes_beat;
        match step {
            Step::Admit => open && live && !end.has_admitted,
            Step::Start => writable && end.outbound.can_start(),
            Step::Write => writable && route != Route::Wait,
            Step::Beat => writable && route == Route::Lane && end.beats == 0,
            Step::FinishBeat => is_clear && end.owes_beat && route == Route::Tcp,
            Step::Stall => open && route == Route::Lane,
            Step::Retire => open && !end.outbound.is_retiring(),
            Step::Shutdown => writable && route == Route::Tcp,
            Step::Close => open && !end.owes_beat,
            Step::Crash | Step::Pump => running,
            Step::GiveUp => running && live,
            Step::Unguard => {
                let quiet = end.stopped || end.posted.is_empty() && end.backlog.is_empty();
                running && end.guarded && quiet && end.outbox.is_empty() && !end.owes_beat
            }
            Step::Notify => writable && end.owes_notice,
            Step::Deliver => end.delivered < end.posted.len() && !peer.stopped,
            Step::Acknowledge => live && end.delivered > 0,
            Step::Resend => running && !end.outbox.is_empty(),
            Step::Read => open && end.saw.is_none(),
            Step::FinishClosing => {
                end.life == Life::Closing && end.stopped && end.outbox.is_empty()
            }
        }
    }

    /// `None` if the step changes nothing.
    pub fn after(&self, side: usize, step: Step) -> Option<Self> {
        let mut next = self.clone();
        next.corrupt |= next.take(side, step).is_err();
        (next != *self).then_some(next)
    }

    /// Whether nothing more is bound to happen.
    pub fn is_at_rest(&self) -> bool {
        (0..2).all(|side| {
            let (end, peer) = (&self.ends[side], &self.ends[1 - side]);
            let times_out = !end.stopped && peer.stopped && !end.posted.is_empty();
            let is_due = |step| match step {
                Step::Deliver | Step::Acknowledge if end.stopped || peer.stopped => false,
                _ => self.allows(side, step) && self.after(side, step).is_some(),
            };
            !times_out && !MACHINERY.into_iter().any(is_due)
        })
    }

    fn take(&mut self, side: usize, step: Step) -> Result<(), Corrupt> {
        let (end, peer) = seen_from(&mut self.ends, side);
        let (outgoing, incoming) = seen_from(&mut self.pipes, side);
        match step {
            Step::Admit => {
                end.has_admitted = true;
                end.post(Mark::Admit);
            }
            Step::Start => {
                end.segments += 1;
                end.outbound.start(outgoing.written()).into_iter().for_each(|mark| end.post(mark));
            }
            Step::Beat => {
                end.post(Mark::Beat);
                end.posted.push_back(Item::Byte(end.accepted));
                end.outbound.stop();
                (end.accepted, end.beats) = (end.accepted + 2, end.beats + 1);
                (end.guarded, end.owes_beat) = (true, true);
            }
            Step::FinishBeat => {
                (end.owes_beat, end.owes_notice) = (false, false);
                outgoing.bytes.push_back(end.accepted - 1);
            }
            Step::Write => {
                if end.outbound.route() == Route::Lane {
                    end.guarded = true;
                    end.posted.push_back(Item::Byte(end.accepted));
                } else {
                    end.owes_notice = false;
                    outgoing.bytes.push_back(end.accepted);
                }
                end.accepted += 1;
            }
            Step::Stall => end.outbound.stop(),
            Step::Retire => end.outbound.retire(),
            Step::Shutdown => outgoing.ending = Some(Ending::Fin),
            Step::Close => end.leave(),
            Step::Crash => {
                let resets = end.guarded || !incoming.bytes.is_empty();
                end.vanish(Life::Crashed, resets, outgoing);
            }
            Step::FinishClosing => {
                let resets = !end.backlog.is_empty() || !incoming.bytes.is_empty();
                end.vanish(Life::Closed, resets, outgoing);
            }
            Step::GiveUp => end.stop(true),
            Step::Unguard => end.guarded = false,
            Step::Notify => {
                end.owes_notice = false;
                end.resend(&[]);
            }
            Step::Deliver => {
                end.delivered += 1;
                peer.handle_item(end.posted[end.delivered - 1])?;
            }
            Step::Acknowledge => end.handle_acknowledgement(),
            Step::Pump => end.pump(incoming)?,
            Step::Resend => {
                let len = if end.outbox.len() >= HEADER / 2 { HEADER / 2 } else { 1 };
                outgoing.bytes.extend(end.outbox.drain(..len));
            }
            Step::Read => end.read(incoming),
        }
        for [side, other] in [[0, 1], [1, 0]] {
            let peer_listens = !self.ends[other].stopped;
            self.ends[side].forget_spent_items(peer_listens);
        }
        Ok(())
    }
}

impl End {
    /// Keeps only what the peer can still observe, so that equal futures are one state.
    fn vanish(&mut self, life: Life, resets: bool, outgoing: &mut Pipe) {
        outgoing.ending.get_or_insert(if resets { Ending::Reset } else { Ending::Fin });
        let Self { accepted, posted, delivered, .. } = std::mem::take(self);
        (self.life, self.stopped) = (life, true);
        (self.accepted, self.posted, self.delivered) = (accepted, posted, delivered);
    }

    fn forget_spent_items(&mut self, peer_listens: bool) {
        if self.stopped {
            self.posted.drain(..if peer_listens { self.delivered } else { self.posted.len() });
            self.delivered = 0;
        }
    }
}
