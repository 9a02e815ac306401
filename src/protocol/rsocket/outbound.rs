//! The sending half: which bytes and notices go next, and when small sends are joined.

use std::collections::VecDeque;

use crate::send_queue::SendQueue;
use crate::{Config, Hello, Message, Payload, Ring, TARGET_SLOTS, Target, Transmit, Violation};

/// A send below this size is small, and this much staged data is worth a request of its own.
const JOIN_LIMIT: usize = 16 << 10;
/// The reader sees nothing of a write before its end, so long ones would stall the pipeline.
const MAX_WRITE: u64 = 128 << 10;

#[derive(Debug)]
pub(crate) struct Outbound {
    ring: Ring,
    pub queue: SendQueue,
    pub sent: u64,
    /// Bytes up to here go as soon as they can; later ones wait to be joined.
    due: u64,
    /// Small sends are held until this position is confirmed.
    hold_until: u64,
    /// The write that reaches `due` starts a new hold.
    starts_hold: bool,
    /// Data has arrived since the last send, so the next one is likely an answer.
    pub is_answering: bool,
    last_send_was_small: bool,
    /// A signalled request must cover this position.
    confirm_to: u64,
    granted: u64,
    targets: VecDeque<Target>,
    peer_credits: u16,
    sequence: u16,
    sequence_limit: u16,
    /// Shutdown and disconnect, each behind the data that was sent before it.
    notices: VecDeque<(u64, Message)>,
}

impl Outbound {
    pub fn new(config: &Config, peer: &Hello) -> Self {
        let mut targets = VecDeque::with_capacity(TARGET_SLOTS);
        targets.push_back(peer.first_target);
        Self {
            ring: config.send_ring,
            queue: SendQueue::new(config.send_queue, config.send_ring),
            sent: 0,
            due: 0,
            hold_until: 0,
            starts_hold: false,
            is_answering: false,
            last_send_was_small: false,
            confirm_to: 0,
            granted: peer.first_target.length.into(),
            targets,
            peer_credits: peer.credits,
            sequence: 0,
            sequence_limit: peer.credits,
            notices: VecDeque::with_capacity(2),
        }
    }

    #[inline]
    pub fn room(&self) -> usize {
        let ring_end = self.queue.confirmed.bytes + self.ring.size() as u64;
        (ring_end.min(self.granted) - self.sent) as usize
    }

    #[inline]
    pub fn commit(&mut self, bytes: usize) {
        let bytes = bytes.min(self.room());
        if bytes == 0 {
            return;
        }
        let join_limit = JOIN_LIMIT.min(self.ring.size() / 4);
        let is_small = bytes < join_limit;
        let may_join = is_small && !self.is_answering;
        self.sent += bytes as u64;
        let joins = may_join && self.last_send_was_small && self.is_holding();
        if !joins || self.sent - self.due >= join_limit as u64 {
            self.release(may_join);
        }
        self.is_answering = false;
        self.last_send_was_small = is_small;
    }

    /// Lets everything sent so far go. An answer starts no hold: it then needs no completion,
    /// which would wake a program that is waiting for the next request.
    pub fn release(&mut self, starts_hold: bool) {
        self.due = self.sent;
        self.starts_hold = starts_hold;
    }

    pub fn request_confirmation(&mut self) {
        self.release(false);
        self.confirm_to = self.sent;
    }

    #[inline]
    pub fn lacks_confirmation(&self) -> bool {
        self.queue.covered.bytes < self.confirm_to && self.queue.posted.bytes >= self.confirm_to
    }

    pub fn is_joining(&self) -> bool {
        self.due < self.sent
    }

    #[inline]
    pub fn has_staged(&self) -> bool {
        self.queue.posted.bytes < self.sent || !self.notices.is_empty() || self.lacks_confirmation()
    }

    #[inline]
    pub fn has_due(&self) -> bool {
        self.queue.posted.bytes < self.due || !self.notices.is_empty() || self.lacks_confirmation()
    }

    pub fn is_settled(&self) -> bool {
        let SendQueue { posted, confirmed, .. } = self.queue;
        confirmed.bytes == self.sent
            && confirmed.notices == posted.notices
            && self.notices.is_empty()
    }

    pub fn queue_notice(&mut self, message: Message) {
        self.release(false);
        self.notices.push_back((self.sent, message));
    }

    pub fn handle_completion(&mut self) {
        self.queue.complete();
        if self.is_joining() && !self.is_holding() {
            self.release(true);
        }
    }

    pub fn handle_credits(&mut self, limit: u16) -> Result<(), Violation> {
        let before = self.sequence_limit.wrapping_sub(self.sequence);
        if !(before..=self.peer_credits).contains(&limit.wrapping_sub(self.sequence)) {
            return Err(Violation::Credits);
        }
        self.sequence_limit = limit;
        Ok(())
    }

    pub fn handle_target(&mut self, target: Target) -> Result<(), Violation> {
        if !target.is_sound(1) || self.targets.len() == TARGET_SLOTS {
            return Err(Violation::Target);
        }
        self.granted += u64::from(target.length);
        self.targets.push_back(target);
        Ok(())
    }

    #[inline(always)]
    pub fn poll_transmit(&mut self) -> Option<Transmit> {
        if !self.queue.has_room_for_data() {
            return None;
        }
        let stop = match self.notices.front() {
            Some(&(position, message)) if position == self.queue.posted.bytes => {
                self.notices.pop_front();
                return Some(Transmit::empty(Some(message), self.queue.post(0, 1, true)));
            }
            Some(&(position, _)) => position,
            None => self.due,
        };
        self.next_write(stop)
    }

    fn is_holding(&self) -> bool {
        self.queue.confirmed.bytes < self.hold_until
    }

    #[inline(always)]
    fn next_write(&mut self, stop: u64) -> Option<Transmit> {
        let start = self.queue.posted.bytes;
        let target = *self.targets.front().filter(|_| start < stop)?;
        self.spend_credit()?;
        let most = MAX_WRITE.min(target.length.into());
        let [span, _] = self.ring.locate(start..stop.min(start + most));
        let (length, end) = (span.len() as u32, start + span.len() as u64);

        match self.targets.front_mut().filter(|_| length < target.length) {
            Some(rest) => {
                (rest.address, rest.length) =
                    (rest.address + u64::from(length), rest.length - length)
            }
            None => _ = self.targets.pop_front(),
        }
        let starts_hold = self.starts_hold && end == self.due;
        if starts_hold {
            self.hold_until = end;
        }
        let confirms = start < self.confirm_to && self.confirm_to <= end;
        Some(Transmit {
            signalled: self.queue.post(span.len(), 0, starts_hold || confirms),
            payload: Payload::Data(span),
            address: target.address,
            key: target.key,
            message: Some(Message::Data(length)),
        })
    }

    fn spend_credit(&mut self) -> Option<()> {
        (self.sequence != self.sequence_limit)
            .then(|| self.sequence = self.sequence.wrapping_add(1))
    }
}
