//! A connected rsocket stream.

use std::io::IoSlice;
use std::os::fd::BorrowedFd;

use rsrust_copy::{Source, Target};
use rsrust_lane::link::Wire;
use rsrust_rsocket::{Connection, Hello, Violation};
use rsrust_status::{Failure, Reason, Step};

use crate::Sizes;
use crate::endpoint::Endpoint;
use crate::host::failure;
use crate::sys::Completion;

/// A long send is posted in pieces of this size, so that copying and sending overlap.
const PIECE: usize = 64 << 10;
/// How often `abort` looks for the end of the receive queue before it gives up on the device.
const ABORT_ROUNDS: usize = 1000;

/// No call waits, allocates or makes a system call of its own, except where it says so.
///
/// **To sleep:** [`arm`](Self::arm), [`pump`](Self::pump), check the condition again, wait for
/// [`channel_fd`](Self::channel_fd) to be readable, [`drain_events`](Self::drain_events). That
/// wakes for anything the peer sends, for room to send, when staged data can go, on failure, and
/// after [`flush`](Self::flush) for the confirmations. While [`has_staged`](Self::has_staged),
/// someone must keep doing so: staged data moves only when the stream is pumped.
///
/// **Failure** is final, and `pump` reports it whichever call met it. Both rings stay readable.
pub struct Stream {
    endpoint: Endpoint,
    connection: Connection,
    failure: Option<Failure>,
    /// Nothing more will be taken from the peer.
    is_deaf: bool,
    work_requests: u64,
    marks: [u8; 2],
}

impl Stream {
    pub(crate) fn new(endpoint: Endpoint, peer: Hello) -> Self {
        let connection = Connection::new(&endpoint.config(), peer);
        let mut stream = Self {
            endpoint,
            connection,
            failure: None,
            is_deaf: false,
            work_requests: 0,
            marks: [0; 2],
        };
        // The connection data granted only half of the ring.
        stream.transmit();
        stream
    }

    /// These go above the 24 bits of the [queue pairs' numbers](Self::queue_pair_numbers).
    pub(crate) fn marked(self, marks: [u8; 2]) -> Self {
        Self { marks, ..self }
    }

    /// Posts a message that must be confirmed before the stream is settled.
    pub(crate) fn greet(&mut self) {
        self.connection.greet();
        self.flush();
    }

    /// Takes in completions, then posts what is due: receives, credits and staged data. Small
    /// sends stay staged while the write that they are waiting for is in flight.
    #[inline]
    pub fn pump(&mut self) -> Result<(), Failure> {
        self.advance();
        self.failure.map_or(Ok(()), Err)
    }

    /// Takes as many bytes as there is room for. May pump.
    pub fn send(&mut self, parts: &[IoSlice<'_>]) -> usize {
        let total = parts.iter().fold(0_usize, |total, part| total.saturating_add(part.len()));
        let mut parts = parts.iter();
        let mut rest: &[u8] = &[];
        self.send_with(total, |vacancy| {
            let mut filled = 0;
            while filled < vacancy.len() {
                if rest.is_empty() {
                    let Some(part) = parts.next() else { break };
                    rest = part;
                }
                let (now, later) = rest.split_at(rest.len().min(vacancy.len() - filled));
                Source::from(now).copy_to(&mut vacancy[filled..]);
                (filled, rest) = (filled + now.len(), later);
            }
            filled
        })
    }

    /// Offers `fill` successive pieces of the send ring, `max` bytes in all. It returns how many
    /// bytes it wrote; fewer than offered ends the call. May pump.
    pub fn send_with(&mut self, max: usize, mut fill: impl FnMut(&mut [u8]) -> usize) -> usize {
        let start = self.sent();
        let end = start + max.min(self.send_room()) as u64;
        let mut position = start;
        while position < end {
            let vacancy = self.endpoint.memory.vacancy(position..end.min(position + PIECE as u64));
            let filled = fill(vacancy).min(vacancy.len());
            position += filled as u64;
            if filled < vacancy.len() {
                break;
            }
            if position < end && position - self.sent() >= PIECE as u64 {
                self.commit((position - self.sent()) as usize);
                self.transmit();
            }
        }
        self.commit((position - self.sent()) as usize);
        self.post();
        (position - start) as usize
    }

    /// Whether data or a control message is still waiting to be posted.
    #[inline]
    pub fn has_staged(&self) -> bool {
        self.connection.has_staged()
    }

    /// Whether something is due that the send queue or the peer's credits have no room for.
    #[inline]
    pub fn is_held_up(&self) -> bool {
        self.connection.is_held_up()
    }

    /// Posts small sends that were being joined. Call it before waiting for an answer; unlike
    /// [`flush`](Self::flush) it costs nothing when there are none.
    #[inline]
    pub fn push(&mut self) {
        self.connection.push();
        self.transmit();
    }

    /// Posts what is staged, and has a completion confirm everything sent so far.
    pub fn flush(&mut self) {
        self.connection.flush();
        self.transmit();
    }

    /// Whether all data and control messages are confirmed.
    pub fn is_settled(&self) -> bool {
        self.connection.is_settled()
    }

    /// As [`peek`](Self::peek). `None` if `into` could not be reached.
    #[inline]
    pub fn peek_into(&self, skip: usize, mut into: Target<'_>) -> Option<usize> {
        let start = (self.consumed() + skip as u64).min(self.received());
        let length = into.len().min((self.received() - start) as usize);
        self.endpoint.memory.copy_incoming(start, into.part(0, length)).then_some(length)
    }

    /// A copy of all the bytes from [`consumed`](Self::consumed) to [`received`](Self::received).
    pub fn unread(&self) -> Vec<u8> {
        let mut bytes = vec![0; (self.received() - self.consumed()) as usize];
        self.peek(0, &mut bytes);
        bytes
    }

    /// Ends our data.
    pub fn shutdown_write(&mut self) {
        self.connection.shutdown_write();
        self.transmit();
    }

    /// Ends both directions, behind all data sent so far. Hang up once the stream
    /// [is settled](Self::is_settled), has failed, or the peer has disconnected too.
    pub fn disconnect(&mut self) {
        self.connection.disconnect();
        self.transmit();
    }

    /// Whether the peer will send no more data. A disconnect implies it.
    pub fn peer_shut_down(&self) -> bool {
        self.connection.peer_shut_down()
    }

    /// From then on nothing is posted, so the stream may never settle.
    pub fn peer_disconnected(&self) -> bool {
        self.connection.peer_disconnected()
    }

    /// Posts an empty write, which fails the stream if the peer is unreachable.
    pub fn keepalive(&mut self) {
        self.connection.keepalive();
        self.transmit();
    }

    /// Stops the queue pair and collects what had arrived, so that [`received`](Self::received)
    /// is final. Makes system calls.
    pub fn abort(&mut self) {
        self.fail(failure(Step::Complete, libc::ECONNABORTED));
        let rounds = if self.endpoint.queue_pair.break_off().is_ok() { ABORT_ROUNDS } else { 0 };
        self.collect();
        // Receives complete in order, so the first one flushed follows the last message.
        for _ in 0..rounds {
            if self.is_deaf {
                break;
            }
            rustix::thread::sched_yield();
            self.collect();
        }
        self.is_deaf = true;
    }

    pub fn channel_fd(&self) -> BorrowedFd<'_> {
        self.endpoint.queue_pair.completions.fd()
    }

    /// Makes the channel readable at the next completion, or leaves it readable if an event has
    /// not been drained. Costs nothing when repeated. Pump afterwards, before sleeping.
    pub fn arm(&mut self) {
        if let Err(failure) = self.endpoint.queue_pair.completions.arm() {
            self.fail(failure);
        }
    }

    /// Takes the event off the channel with one `read`, or none if the stream is not armed.
    /// Returns whether there was one; if so, the stream is no longer armed.
    pub fn drain_events(&mut self) -> bool {
        self.endpoint.queue_pair.completions.take_event()
    }

    pub fn device_name(&self) -> &str {
        self.endpoint.queue_pair.device_name()
    }

    /// Ours, then the peer's.
    pub fn queue_pair_numbers(&self) -> [u32; 2] {
        let (pair, [own, peers]) = (&self.endpoint.queue_pair, self.marks.map(u32::from));
        [own << 24 | pair.number(), peers << 24 | pair.peer_number()]
    }

    /// All that were posted to the send queue, credits included.
    pub fn work_requests(&self) -> u64 {
        self.work_requests
    }

    /// The sizes in use, which may be smaller than those asked for.
    pub fn sizes(&self) -> Sizes {
        self.endpoint.sizes
    }

    pub fn registered_bytes(&self) -> usize {
        self.sizes().registered_bytes()
    }

    fn fail(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
    }

    fn advance(&mut self) {
        self.collect();
        if self.failure.is_none() && self.endpoint.lacks_receives() {
            self.failure = self.endpoint.replenish().err();
        }
        self.transmit();
    }

    fn collect(&mut self) {
        let Self { endpoint, connection, failure: first_failure, is_deaf, .. } = self;
        let Endpoint { queue_pair, memory, missing_receives, .. } = endpoint;
        let drained = queue_pair.completions.drain(|completion| match completion {
            Completion::Sent => connection.handle_completion(),
            Completion::Received { .. } if *is_deaf => {}
            Completion::Received { immediate, length } => {
                *missing_receives += 1;
                let handled = immediate.ok_or(Violation::Opcode).and_then(|immediate| {
                    connection.handle_message(immediate, length, |slot| memory.target_entry(slot))
                });
                if handled.is_err() {
                    *is_deaf = true;
                    let violation = Failure::new(Step::Complete, libc::EPROTO);
                    first_failure.get_or_insert(violation.because(Reason::Protocol));
                }
            }
            Completion::Failed { errno, status, is_receive } => {
                *is_deaf |= is_receive;
                first_failure.get_or_insert(Failure {
                    completion: status,
                    ..failure(Step::Complete, errno)
                });
            }
        });
        if let Err(failure) = drained {
            self.fail(failure);
        }
    }

    #[inline]
    fn transmit(&mut self) {
        if self.connection.may_transmit() {
            self.post_due();
        }
    }

    #[inline(never)]
    fn post_due(&mut self) {
        while self.failure.is_none() {
            let Some(write) = self.connection.poll_transmit() else { return };
            self.work_requests += 1;
            self.failure = self.endpoint.post(&write).err();
        }
    }
}

impl Wire for Stream {
    /// Bytes that fit both the send ring and the space that the peer has granted.
    #[inline]
    fn send_room(&self) -> usize {
        if self.failure.is_some() { 0 } else { self.connection.send_room() }
    }

    /// The smaller of our send ring and the peer's receive ring.
    fn window(&self) -> usize {
        self.sizes().send_ring.min(self.connection.peer_ring_size())
    }

    /// The send ring from `skip` past [`sent`](Self::sent): up to `len` bytes, within the room.
    #[inline]
    fn vacancy(&mut self, skip: usize, len: usize) -> &mut [u8] {
        let (start, room) = (self.sent(), self.connection.send_room());
        let [from, to] = [skip, skip + len].map(|at| start + at.min(room) as u64);
        self.endpoint.memory.vacancy(from..to)
    }

    /// Adds this much of the [vacancy](Self::vacancy) to what is sent. Any later call may post it.
    #[inline]
    fn commit(&mut self, len: usize) {
        self.connection.commit(len);
    }

    /// Posts what has been committed, except small sends that are being joined. May pump.
    #[inline]
    fn post(&mut self) {
        self.transmit();
        // The write that those wait for may have completed long ago.
        if self.connection.is_joining() {
            self.advance();
        }
    }

    fn sent(&self) -> u64 {
        self.connection.sent()
    }

    /// Bytes known to have reached the peer. It lags without a [`flush`](Self::flush).
    fn confirmed(&self) -> u64 {
        self.connection.confirmed()
    }

    /// The bytes from [`confirmed`](Self::confirmed) to [`sent`](Self::sent).
    fn unconfirmed(&self) -> [&[u8]; 2] {
        self.endpoint.memory.outgoing(self.confirmed()..self.sent())
    }

    fn received(&self) -> u64 {
        self.connection.received()
    }

    fn consumed(&self) -> u64 {
        self.connection.consumed()
    }

    /// Copies unread bytes, after the first `skip`, and returns how many. They stay unread.
    #[inline]
    fn peek(&self, skip: usize, into: &mut [u8]) -> usize {
        self.peek_into(skip, into.into()).unwrap_or(0)
    }

    /// Frees ring space, and grants it to the peer once there is enough.
    #[inline]
    fn consume(&mut self, bytes: usize) {
        self.connection.consume(bytes);
        self.transmit();
    }
}
