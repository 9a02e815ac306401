//! What every kind of lane can do.

use std::os::fd::RawFd;

use rsrust_lane::ring::{Receiver, Stamp};
use rsrust_lane::{Corrupt, Next, TcpView};
use rsrust_os::Buffers;
use rsrust_os::time::{MICROSECOND, Nanos, SECOND};
use rsrust_status::{Failure, Path, Reason};

use crate::state::StreamState;

/// How stale our knowledge of a killed peer may be.
pub const PEER_CHECK: Nanos = 250 * MICROSECOND;
/// A lane that carries nothing for this long is retired.
pub const IDLE_PERIOD: Nanos = 30 * SECOND;

/// What a lane needs of the layers above.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Effects {
    /// The peer has taken the lane up.
    pub taken: bool,
    /// Our challenge has moved on. Once relatives can know of that, [announce](Lane::announce) it.
    pub challenged: bool,
    /// Bytes arrived, of which the kernel's socket shows nothing.
    pub arrived: bool,
    /// The channel's event was used up, so whoever counted on it must look again.
    pub channel_drained: bool,
    /// The channel is going away.
    pub channel_closed: bool,
    /// It has begun to retire.
    pub retired: bool,
    /// The link broke, or the peer is not the right one, and the stream goes on over TCP.
    pub failure: Option<Failure>,
    /// Bytes are lost or cannot be trusted, so the connection must be reset.
    pub reset: Option<Reason>,
}

/// Moves the place that relatives share in a ring to this [word](Cursor::to_word). Returns false if
/// one of them has moved it first.
pub type Claim<'a> = Option<&'a mut dyn FnMut(u64) -> bool>;

/// A reader's place in both paths. One that is never [consumed](Lane::consume) is a peek.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub tcp: TcpView,
    pub(crate) ring: Receiver,
    pub(crate) position: u64,
}

impl Cursor {
    /// The reader's place, as far as the stream's state has it.
    #[inline]
    pub fn of(state: &StreamState) -> Self {
        Self { tcp: state.tcp, ring: state.ring.receiver, position: 0 }
    }

    /// Its place in a shared-memory ring.
    #[inline]
    pub fn to_word(&self) -> u64 {
        self.ring.to_word()
    }

    /// Moves the reader here.
    #[inline]
    pub fn apply(&self, state: &mut StreamState) {
        (state.tcp, state.ring.receiver) = (self.tcp, self.ring);
    }
}

/// How the bytes of one send travelled.
#[derive(Clone, Copy, Default)]
pub struct Carried {
    pub by_lane: usize,
    pub by_tcp: usize,
}

/// Who may be waiting for the connection's next bytes.
#[derive(Clone, Copy)]
pub struct Waiters {
    /// Someone is, or may be, waiting on the kernel's socket alone.
    pub on_socket: bool,
    /// Someone is waiting on the lane's channel too.
    pub on_channel: bool,
    /// Every waiter can be made to watch the channel.
    pub all_reachable: bool,
    /// The program may be waiting in a way that we do not see.
    pub may_be_unseen: bool,
}

/// What, beside the kernel's socket, a sleeper must watch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wake {
    SocketSuffices,
    Channel(RawFd),
    /// It is to be watched by epoll, for [`rsrust_os::DOORBELL_EVENTS`], and fires once.
    Doorbell(RawFd),
    /// Nothing will wake it, so it may sleep only this long. 0 means that it must look again first.
    After(Nanos),
}

/// When the service thread must come back.
#[derive(Clone, Copy)]
pub enum NextVisit {
    /// At this time, or when this channel fires.
    At(Nanos, Option<RawFd>),
    /// A relative wants what is left of the lane, and can have it now.
    HandOver,
    Done,
}

/// One end of a lane. Nothing here waits, except the functions that say so; those are bounded.
///
/// The defaults describe a lane that carries nothing itself.
pub trait Lane {
    fn path(&self) -> Path;
    fn ring_size(&self) -> usize;
    fn device(&self) -> &str {
        ""
    }
    /// False while it has only been offered.
    fn is_taken(&self) -> bool {
        true
    }
    /// Ask after any function that takes `&mut self`.
    fn has_effects(&self) -> bool {
        false
    }
    fn take_effects(&mut self) -> Option<Effects> {
        None
    }

    // Receiving

    /// Takes in what the lane has to say. Returns whether TCP holds nothing but what is known.
    fn refresh(&mut self, state: &mut StreamState) -> bool;
    #[inline]
    fn cursor(&self, state: &StreamState) -> Cursor {
        Cursor::of(state)
    }
    /// Where the stream's next bytes are.
    fn next(&self, _: &StreamState, _: &mut Cursor) -> Result<Next, Corrupt> {
        Ok(Next::Nothing)
    }
    /// Copies up to as many bytes as [`Self::next`] announced.
    fn copy(&self, _: &mut Cursor, _into: &mut Buffers<'_>, _len: usize) {}
    /// Gives the space before the cursor back to the peer.
    fn consume(&mut self, _: &Cursor) {}
    /// Whether there are unread bytes that we know of without a [`Self::refresh`].
    fn has_known_backlog(&self, _: &StreamState) -> bool {
        false
    }
    fn has_backlog(&self, _: &StreamState) -> bool {
        false
    }
    /// A number that grows whenever more bytes arrive.
    fn arrivals(&self) -> u64 {
        0
    }
    /// When the oldest unread bytes were sent, if that is known.
    fn stamp(&self, _: &StreamState) -> Option<Stamp> {
        None
    }
    /// When the peer is last known to have been alive, if that is within [`PEER_CHECK`].
    fn heard_lately(&self, _now: Nanos) -> Option<Nanos> {
        None
    }
    /// A short cut: takes bytes for which nothing else need be done, if it can `claim` them. Returns
    /// whether the full receive would get no more.
    #[inline]
    fn receive_at_once(
        &mut self,
        _: &mut StreamState,
        _into: &mut Buffers<'_>,
        _claim: Claim<'_>,
    ) -> bool {
        false
    }
    /// Whether a receive that found nothing is certain to find nothing again.
    #[inline]
    fn is_silent(&self, _: &StreamState) -> bool {
        false
    }
    /// Whether a reader should let small messages gather, to stay off the sender's cache lines.
    fn shares_cache_lines(&self) -> bool {
        false
    }

    // Sending

    /// Notices a dead peer, if the time has come to ask.
    fn check_peer_if_due(&mut self, _: &mut StreamState, _now: Nanos, _sending: bool) {}
    /// The most that may wait in the lane.
    fn window(&self, _: &StreamState) -> usize {
        self.ring_size()
    }
    /// How many of `wanted` bytes it takes now; `None` if it is not in use for sending.
    fn room(&mut self, state: &mut StreamState, wanted: usize) -> Option<usize>;
    /// A short cut: takes all the bytes if nothing else need be done, or else none.
    #[inline]
    fn send_at_once(
        &mut self,
        _: &mut StreamState,
        _from: &mut Buffers<'_>,
        _now: Nanos,
    ) -> Carried {
        Carried::default()
    }
    /// Takes up to `room` bytes. Taking none means that TCP must.
    fn send(
        &mut self,
        _: &mut StreamState,
        _from: &mut Buffers<'_>,
        _room: usize,
        _now: Nanos,
    ) -> Carried {
        Carried::default()
    }
    /// Whether the next bytes for TCP should go to [`Self::send_nonce`] instead.
    fn owes_nonce(&self, _: &StreamState) -> bool {
        false
    }
    /// Takes some bytes for TCP, behind a nonce record. Returns how many; perhaps none.
    fn send_nonce(&mut self, _: &mut StreamState, _from: &mut Buffers<'_>) -> usize {
        0
    }
    /// The sender wants to use TCP. Returns whether it may now.
    fn yield_to_tcp(&mut self, state: &mut StreamState) -> bool;
    /// Tells the peer what we have put on TCP, whether a FIN is ours, and how our challenge stands.
    fn announce(&self, _: &StreamState) {}
    /// The program has nothing more to say for now, so sends that were being joined must go.
    fn push(&mut self) {}
    /// For a full lane: a number that changes when the reader takes bytes, and how long it may stay
    /// the same before the sender turns to TCP. `None` if TCP is no way out.
    fn reader_progress(&self, _: &StreamState) -> Option<(u64, Nanos)> {
        None
    }
    /// For a lane whose reader has stalled. Returns whether it made more room.
    fn widen(&mut self, _: &mut StreamState) -> bool {
        false
    }
    /// Bytes for SIOCOUTQ.
    fn unacknowledged(&mut self, _: &mut StreamState) -> usize {
        0
    }

    // Waiting

    /// Lets the peer use the lane once every reader knows of it, and tells it how to wake us.
    /// Afterwards, look at the lane again before sleeping.
    fn invite(&mut self, _: &mut StreamState, _: Waiters) {}
    /// Whether the kernel's socket can be made to show that bytes have come.
    fn can_wake_socket(&self) -> bool {
        false
    }
    /// Whether [`Self::arm`]'s channel also fires when there is room again.
    fn signals_room(&self) -> bool {
        false
    }
    /// Prepares for a sleep. Afterwards, look at the lane again.
    fn arm(&mut self, state: &mut StreamState) -> Wake;
    /// Counts the threads that sleep on the channel.
    fn add_watcher(&mut self) {}
    fn remove_watcher(&mut self) {}
    fn channel_fired(&mut self) {}
    /// A sleep has shown that the peer is alive.
    fn heard_from_peer(&mut self, _now: Nanos) {}

    // Ending

    /// Retires the lane if it cannot do as the socket's options now say.
    fn check_options(&mut self, _: &mut StreamState) {}
    /// Asks the kernel whether the peer has died.
    fn check_peer(&mut self, _: &mut StreamState) {}
    /// The kernel's stream has ended.
    fn saw_end(&mut self, _: &mut StreamState, _by_reset: bool) {}
    /// Starts to bring both directions back to TCP.
    fn retire(&mut self, state: &mut StreamState, reason: Reason);
    /// Waits until every byte that we accepted is with the peer or with the kernel.
    fn settle(&mut self, _: &mut StreamState) {}
    /// Waits until a retiring lane is settled and no more bytes can come by it.
    fn stop(&mut self, _: &mut StreamState) {}
    /// The socket is closing. Waits only for bytes in flight, and not for the peer's process.
    /// A process that is `leaving` has no time to finish later, and may still use the socket.
    fn close(&mut self, _: &mut StreamState, _leaving: bool) {}
    /// The program has run out of descriptors.
    fn shed(&mut self, _: &mut StreamState) {}
    /// The connection is gone, and whatever the lane holds goes with it.
    fn abandon(&mut self) {}
    /// Whether a retiring lane has nothing left to do.
    fn is_drained(&self, state: &StreamState) -> bool;
    // While the program is not calling

    /// Retires the lane if it has carried nothing since the last sweep.
    fn sweep(&mut self, _: &mut StreamState) {}
    /// Has the service thread look at the lane, at once if `urgent`.
    fn attend(&mut self, _urgent: bool) {}
    /// The service thread's visit. If `watched`, it must also wake for whatever arrives.
    fn service(
        &mut self,
        _: &mut StreamState,
        _now: Nanos,
        _shared: bool,
        _watched: bool,
    ) -> NextVisit {
        NextVisit::Done
    }
}

/// What each kind does first when it retires. Returns false if the lane is retiring already.
pub(crate) fn begin_retiring(
    state: &mut StreamState,
    effects: &mut Option<Effects>,
    reason: Reason,
) -> bool {
    let first = state.retiring.is_none();
    if first {
        state.retiring = Some(reason);
        effects.get_or_insert_default().retired = true;
    }
    first
}
