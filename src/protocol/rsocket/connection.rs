//! One end of an rsocket stream.

use crate::driver::{BIG_ENDIAN, Config, Payload, Transmit};
use crate::inbound::{Grant, Inbound};
use crate::outbound::Outbound;
use crate::{Hello, Message, TARGET_SLOTS, Target, Violation};

/// Positions count bytes from the start of the stream. After any call that takes `&mut self`,
/// the driver posts what [`Self::poll_transmit`] returns, until that is `None`.
#[derive(Debug)]
pub struct Connection {
    peer: Hello,
    inbound: Inbound,
    outbound: Outbound,
    /// The slot of our target list that the peer fills next.
    next_slot: usize,
    wants_keepalive: bool,
    shut_down: bool,
    disconnected: bool,
    peer_shut_down: bool,
    peer_disconnected: bool,
}

impl Connection {
    /// `peer` comes from [`Hello::decode`], which has checked it.
    pub fn new(config: &Config, peer: Hello) -> Self {
        Self {
            peer,
            inbound: Inbound::new(config, &peer),
            outbound: Outbound::new(config, &peer),
            // The connection data stands for slot 0.
            next_slot: 1,
            wants_keepalive: false,
            shut_down: false,
            disconnected: false,
            peer_shut_down: false,
            peer_disconnected: false,
        }
    }

    /// A write of `length` bytes with immediate data has arrived. `read_slot` copies one entry
    /// out of our target list. After an error, pass in no further messages.
    #[inline]
    pub fn handle_message(
        &mut self,
        immediate: u32,
        length: u32,
        read_slot: impl FnOnce(usize) -> [u8; Target::SIZE],
    ) -> Result<(), Violation> {
        match (Message::decode(immediate)?, length) {
            (Message::Data(_), _) if self.peer_shut_down => return Err(Violation::AfterShutdown),
            (Message::Data(announced), _) if announced == length => {
                self.inbound.handle_data(length)?;
                self.outbound.is_answering = true;
            }
            (Message::Credits(limit), 0) => self.outbound.handle_credits(limit)?,
            (Message::Credits(limit), _) if length as usize == Target::SIZE => {
                self.outbound.handle_credits(limit)?;
                self.outbound
                    .handle_target(Target::decode(read_slot(self.next_slot), BIG_ENDIAN))?;
                self.next_slot = (self.next_slot + 1) % TARGET_SLOTS;
            }
            (Message::IoMap, _) | (Message::Keepalive, 0) => {}
            (Message::Shutdown, 0) => self.peer_shut_down = true,
            (Message::Disconnect, 0) => {
                (self.peer_shut_down, self.peer_disconnected) = (true, true)
            }
            _ => return Err(Violation::Length),
        }
        Ok(())
    }

    /// The oldest signalled request has completed without error.
    pub fn handle_completion(&mut self) {
        self.outbound.handle_completion();
    }

    /// False where it is quick to see that [`Self::poll_transmit`] has nothing.
    #[inline]
    pub fn may_transmit(&self) -> bool {
        self.outbound.has_due() || self.inbound.owes_any() || self.wants_keepalive
    }

    #[inline(always)]
    pub fn poll_transmit(&mut self) -> Option<Transmit> {
        // A peer that has disconnected may have destroyed its queue pair.
        if !self.may_transmit()
            || self.peer_disconnected
            || !self.outbound.queue.has_room_for_control()
        {
            return None;
        }
        match self.outbound.poll_transmit() {
            None => self.next_credits().or_else(|| self.next_probe()),
            write => write,
        }
    }

    /// Bytes that fit both the send ring and the space that the peer has granted.
    #[inline]
    pub fn send_room(&self) -> usize {
        if self.shut_down || self.peer_disconnected { 0 } else { self.outbound.room() }
    }

    /// The driver has put `bytes`, at most [`Self::send_room`], in the ring at [`Self::sent`].
    #[inline]
    pub fn commit(&mut self, bytes: usize) {
        self.outbound.commit(bytes.min(self.send_room()));
    }

    /// Whether small sends are being held for the completion of an earlier one.
    pub fn is_joining(&self) -> bool {
        self.outbound.is_joining()
    }

    /// Whether anything is still to be handed out by a later [`Self::poll_transmit`].
    #[inline]
    pub fn has_staged(&self) -> bool {
        self.outbound.has_staged()
    }

    /// Whether some of that is due. Ask once [`Self::poll_transmit`] has nothing.
    #[inline]
    pub fn is_held_up(&self) -> bool {
        self.outbound.has_due()
    }

    /// Stops holding small sends.
    #[inline]
    pub fn push(&mut self) {
        if self.is_joining() {
            self.outbound.release(false);
        }
    }

    /// Stops holding small sends, and has everything sent so far confirmed.
    pub fn flush(&mut self) {
        self.outbound.request_confirmation();
    }

    pub fn sent(&self) -> u64 {
        self.outbound.sent
    }

    pub fn confirmed(&self) -> u64 {
        self.outbound.queue.confirmed.bytes
    }

    /// Whether all data and control messages are confirmed.
    pub fn is_settled(&self) -> bool {
        self.outbound.is_settled()
    }

    pub fn received(&self) -> u64 {
        self.inbound.received
    }

    pub fn consumed(&self) -> u64 {
        self.inbound.consumed
    }

    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        self.inbound.consume(bytes);
    }

    /// Every implementation grants half of its ring at first.
    pub fn peer_ring_size(&self) -> usize {
        2 * self.peer.first_target.length as usize
    }

    pub fn shutdown_write(&mut self) {
        if !self.shut_down {
            self.shut_down = true;
            self.outbound.queue_notice(Message::Shutdown);
        }
    }

    pub fn disconnect(&mut self) {
        if !self.disconnected {
            (self.shut_down, self.disconnected) = (true, true);
            self.outbound.queue_notice(Message::Disconnect);
        }
    }

    /// As [`Self::keepalive`], but the connection is settled only once it has been confirmed.
    pub fn greet(&mut self) {
        self.outbound.queue_notice(Message::Keepalive);
    }

    /// Asks for an empty write, which fails if the peer's queue pair is gone.
    pub fn keepalive(&mut self) {
        self.wants_keepalive = true;
    }

    /// Whether the peer will send no more data. A disconnect implies it.
    pub fn peer_shut_down(&self) -> bool {
        self.peer_shut_down
    }

    pub fn peer_disconnected(&self) -> bool {
        self.peer_disconnected
    }

    fn next_credits(&mut self) -> Option<Transmit> {
        let grant = if self.disconnected { None } else { self.inbound.take_grant() };
        if grant.is_none() && !self.inbound.owes_credits() {
            return None;
        }
        let message = Some(Message::Credits(self.inbound.announce_limit()));
        let signalled = self.outbound.queue.post(0, 0, false);
        let Some(Grant { number, target }) = grant else {
            return Some(Transmit::empty(message, signalled));
        };
        let list = self.peer.target_list;
        let slot = number.checked_rem(list.length.into()).unwrap_or(0);
        let buffer = (number % TARGET_SLOTS as u64) as usize;
        Some(Transmit {
            payload: Payload::Entry { buffer, bytes: target.encode(self.peer.big_endian) },
            address: list.address + slot * Target::SIZE as u64,
            key: list.key,
            message,
            signalled,
        })
    }

    fn next_probe(&mut self) -> Option<Transmit> {
        let wanted =
            std::mem::take(&mut self.wants_keepalive) || self.outbound.lacks_confirmation();
        wanted.then(|| Transmit::empty(None, self.outbound.queue.post(0, 0, true)))
    }
}
