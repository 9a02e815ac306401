//! What every kind of lane can do.

use rsrust_lane::ring::Receiver;
use rsrust_lane::{Corrupt, Next, TcpView};
use rsrust_os::Buffers;
use rsrust_os::time::Nanos;
use rsrust_status::{Failure, Path, Reason};

use crate::state::StreamState;

/// What a lane needs of the layers above.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Effects {
    /// The peer has taken the lane up.
    pub taken: bool,
    /// Our challenge has moved on. Once relatives can know of that, [announce](crate::ShmLane::announce) it.
    pub challenged: bool,
    /// Bytes arrived, of which the kernel's socket shows nothing.
    pub arrived: bool,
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
    /// It must [subscribe](crate::RdmaLane::subscribe) to the lane's news.
    Link,
    /// It may [hold the doorbell](crate::ShmLane::hold_doorbell), which is rung once.
    Doorbell,
    /// Nothing will wake it, so it may sleep only this long. 0 means that it must look again first.
    After(Nanos),
}

/// When the service thread must come back.
#[derive(Clone, Copy)]
pub enum NextVisit {
    /// At this time, or when it is called.
    At(Nanos),
    /// A relative wants what is left of the lane, and can have it now.
    HandOver,
    Done,
}

/// One end of a lane: what every kind does. The rest is on [`ShmLane`](crate::ShmLane) and
/// [`RdmaLane`](crate::RdmaLane). Nothing here waits, except [`Self::close`].
pub trait Lane {
    fn path(&self) -> Path;
    fn ring_size(&self) -> usize;
    /// Look after any function that takes `&mut self`.
    fn effects(&mut self) -> &mut Option<Effects>;

    // Receiving

    /// Takes in what the lane has to say. Returns whether TCP holds nothing but what is known.
    fn refresh(&mut self, state: &mut StreamState) -> bool;
    /// A short cut: takes bytes for which nothing else need be done, if it can `claim` them. Returns
    /// whether the full receive would get no more.
    fn receive_at_once(
        &mut self,
        state: &mut StreamState,
        into: &mut Buffers<'_>,
        claim: Claim<'_>,
    ) -> bool;
    /// Where the stream's next bytes are.
    fn next(&self, state: &StreamState, cursor: &mut Cursor) -> Result<Next, Corrupt>;
    /// Copies up to as many bytes as [`Self::next`] announced.
    fn copy(&self, cursor: &mut Cursor, into: &mut Buffers<'_>, len: usize);
    /// Gives the space before the cursor back to the peer.
    fn consume(&mut self, cursor: &Cursor);
    fn has_backlog(&self, state: &StreamState) -> bool;
    /// A number that grows whenever more bytes arrive.
    fn arrivals(&self) -> u64;

    // Sending

    /// A short cut: takes all the bytes if nothing else need be done.
    fn send_at_once(
        &mut self,
        state: &mut StreamState,
        from: &mut Buffers<'_>,
        now: Nanos,
    ) -> Carried;
    /// How many of `wanted` bytes it takes now; `None` if it is not in use for sending.
    fn room(&mut self, state: &mut StreamState, wanted: usize) -> Option<usize>;
    /// Takes up to `room` bytes. Taking none means that TCP must.
    fn send(
        &mut self,
        state: &mut StreamState,
        from: &mut Buffers<'_>,
        room: usize,
        now: Nanos,
    ) -> Carried;
    /// For a full lane: a number that changes when the reader takes bytes, and how long it may stay
    /// the same before the sender turns to TCP. `None` if TCP is no way out.
    fn reader_progress(&self, state: &StreamState) -> Option<(u64, Nanos)>;
    /// The sender wants to use TCP. Returns whether it may now.
    fn yield_to_tcp(&mut self, state: &mut StreamState) -> bool;
    /// Whether the next bytes for TCP should go to [`Self::send_nonce`] instead.
    fn owes_nonce(&self, state: &StreamState) -> bool;
    /// Takes some bytes for TCP, behind a nonce record. Returns how many; perhaps none.
    fn send_nonce(&mut self, state: &mut StreamState, from: &mut Buffers<'_>) -> usize;

    // Waiting

    /// Lets the peer use the lane once every reader knows of it, and tells it how to wake us.
    /// Afterwards, look at the lane again before sleeping.
    fn invite(&mut self, state: &mut StreamState, waiters: Waiters);
    /// Prepares for a sleep. Afterwards, look at the lane again.
    fn arm(&mut self, state: &mut StreamState) -> Wake;

    // Ending

    /// Asks the kernel whether the peer has died.
    fn check_peer(&mut self, state: &mut StreamState);
    /// The kernel's stream has ended.
    fn saw_end(&mut self, state: &mut StreamState, by_reset: bool);
    /// Starts to bring both directions back to TCP.
    fn retire(&mut self, state: &mut StreamState, reason: Reason);
    /// Whether a retiring lane has nothing left to do.
    fn is_drained(&self, state: &StreamState) -> bool;
    /// The socket is closing. Waits only for bytes in flight, and not for the peer's process.
    /// A process that is `leaving` has no time to finish later, and may still use the socket.
    fn close(&mut self, state: &mut StreamState, leaving: bool);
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
