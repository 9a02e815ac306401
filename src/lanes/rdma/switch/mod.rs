//! A substream that carries segments of a connection's bytes, until it stops or breaks.

mod ending;
mod proving;

use rsrust_lane::resume::{HEADER, Token};
use rsrust_lane::switch::{Inbound, Mark, Outbound, Route};
use rsrust_lane::{Corrupt, Next, TcpView};
use rsrust_os::time::Nanos;
use rsrust_os::{Buffers, Os, Source, Target};
use rsrust_status::{Failure, Reason};

use super::activity::Activity;
use super::link::Substream;
use super::remains::Outbox;
use crate::identity::WHOLE;
use crate::lane::Effects;
use crate::state::StreamState;

enum Phase<O: Os> {
    Live(Box<Substream<O>>),
    /// With the payload that was unread then. The stream is kept while an epoll set may watch its link.
    Stopped {
        rescued: Vec<u8>,
        stream: Option<Box<Substream<O>>>,
    },
    /// The connection is being reset.
    Lost(Option<Box<Substream<O>>>),
}

pub struct Switch<O: Os> {
    phase: Phase<O>,
    token: Token,
    outbound: Outbound,
    inbound: Inbound,
    /// Payload that the program has read.
    position: u64,
    /// Bytes accepted while a switch between the paths awaits its confirmation.
    held: Vec<u8>,
    /// The switch is only for a heartbeat: one held byte takes TCP, and the rest a new segment.
    is_beating: bool,
    /// The switch is only for this nonce record, which the held bytes follow on TCP.
    nonce_record: Option<[u8; HEADER]>,
    /// See [`Self::wake_reader_by_tcp`].
    wakes_reader: bool,
    outbox: Outbox,
    /// The peer's last word, if it is closing.
    farewell: Option<Mark>,
    /// An epoll set that is waited on from outside holds the socket.
    pub(super) is_exposed: bool,
    pub(super) activity: Activity<O>,
    pub(super) effects: Option<Effects>,
}

impl<O: Os> Switch<O> {
    pub fn new(stream: Substream<O>, token: Token, activity: Activity<O>) -> Self {
        Self {
            phase: Phase::Live(Box::new(stream)),
            token,
            outbound: Outbound::default(),
            inbound: Inbound::default(),
            position: 0,
            held: Vec::new(),
            is_beating: false,
            nonce_record: None,
            wakes_reader: false,
            outbox: Outbox::default(),
            farewell: None,
            is_exposed: false,
            activity,
            effects: None,
        }
    }

    #[inline]
    pub fn live(&self) -> Option<&Substream<O>> {
        if let Phase::Live(stream) = &self.phase { Some(stream) } else { None }
    }

    #[inline]
    pub fn live_mut(&mut self) -> Option<&mut Substream<O>> {
        if let Phase::Live(stream) = &mut self.phase { Some(stream) } else { None }
    }

    pub fn has_stream(&self) -> bool {
        !matches!(self.phase, Phase::Stopped { stream: None, .. } | Phase::Lost(None))
    }

    /// Whether it has stopped or not.
    pub fn stream_mut(&mut self) -> Option<&mut Substream<O>> {
        match &mut self.phase {
            Phase::Live(stream) => Some(stream),
            Phase::Stopped { stream, .. } | Phase::Lost(stream) => stream.as_deref_mut(),
        }
    }

    /// Whether it sends nothing more, and waits for the peer's link to say that it does not either.
    #[inline]
    pub fn is_closing(&self) -> bool {
        self.live().is_some_and(|stream| stream.progress().is_closed)
    }

    pub fn mark(&mut self, mark: Mark) {
        self.live_mut().into_iter().for_each(|stream| stream.send_mark(mark));
    }

    /// Takes in what has happened. Returns whether TCP can hold nothing that we do not know of.
    #[inline]
    pub fn pump(&mut self, state: &mut StreamState) -> bool {
        if self.live().is_none() {
            self.recover(state);
            return false;
        }
        let mut working = self.advance(state);
        if state.challenge.is_some() && working.is_ok() {
            working = self.follow_challenge(state).and(working);
        }
        if !self.held.is_empty() || self.outbox.owes_bytes() {
            self.release_held(state);
        }
        self.update_attention();
        let open_at = self.inbound.open_at();
        let finished = self.inbound.is_retired() && self.outbound.is_retired();
        match working {
            Err(Corrupt) => self.lose(Reason::Protocol),
            Ok(Err(failure)) if failure.reason == Reason::Protocol => self.lose(failure.reason),
            Ok(_) if self.farewell.is_some() => self.stop(state, None),
            Ok(Err(failure)) => self.stop(state, Some(failure)),
            Ok(Ok(())) if self.is_closing() => self.await_answer(state),
            // TCP bytes inside an open segment: the sender has given up on the link.
            Ok(Ok(())) if open_at.is_some_and(|offset| state.tcp.known > offset) => {
                self.give_up(state, libc::ECONNRESET)
            }
            Ok(Ok(())) if finished && self.live().is_some_and(Substream::is_settled) => {
                self.stop(state, None)
            }
            Ok(Ok(())) if self.inbound.is_retired() => self.retire(state, Reason::PeerLeft),
            Ok(Ok(())) => return open_at.is_some() && !self.inbound.awaits_beat(state.tcp),
        }
        false
    }

    /// Takes in marks and confirmations, and sends the marks that they make due.
    #[inline]
    fn advance(&mut self, state: &mut StreamState) -> Result<Result<(), Failure>, Corrupt> {
        let Phase::Live(stream) = &mut self.phase else { return Ok(Ok(())) };
        let (working, before) = (stream.pump(), self.inbound.received());
        while let Some((position, mark)) = stream.next_mark() {
            self.inbound.handle_mark(position, mark)?;
            match mark {
                Mark::Start(_) if !state.is_proven() => return Err(Corrupt),
                Mark::Admit => self.outbound.handle_admit(),
                Mark::Leave(_) => self.farewell = Some(mark),
                Mark::Nonce(_) | Mark::Echo(_) => {
                    proving::take_mark(state, mark)?;
                    self.effects.get_or_insert_default().taken = true;
                }
                _ => {}
            }
            self.activity.note_movement();
        }
        self.inbound.handle_payload(stream.received())?;
        if working.is_ok() && self.outbound.awaits_settling() {
            if !stream.is_settled() {
                stream.flush();
            }
            if let Some(mark) =
                stream.is_settled().then(|| self.outbound.handle_settled()).flatten()
            {
                stream.send_mark(mark);
            }
        }
        if self.inbound.received() != before {
            self.activity.note_movement();
            self.effects.get_or_insert_default().arrived = true;
        }
        Ok(working)
    }

    /// While bytes wait for the peer, the service thread must go on for a program that makes no call.
    #[inline]
    pub fn update_attention(&mut self) {
        let is_needed = !self.held.is_empty()
            || self.is_switching() && !self.outbound.is_starting()
            || self.outbound.is_retiring()
            || self.is_exposed;
        if self.live_mut().is_some_and(|stream| stream.set_prompt(is_needed)) {
            self.activity.call_now();
        }
    }

    /// Sends held bytes by whichever path the switch has opened.
    #[cold]
    fn release_held(&mut self, state: &mut StreamState) {
        if self.is_beating && self.outbound.can_start() {
            self.send_last_of_beat(state);
        }
        self.release_nonce_record();
        match (self.outbound.route(), &mut self.phase) {
            (Route::Lane, Phase::Live(stream)) => {
                let sent = stream.send_bytes(&self.held);
                self.held = self.held.split_off(sent);
            }
            (Route::Tcp, _) if !self.outbox.add(&[&std::mem::take(&mut self.held)]) => {
                self.lose(Reason::Budget)
            }
            _ => {}
        }
        self.is_beating &= !self.held.is_empty();
        self.outbox.flush::<O>(state);
        if self.owes_tcp() {
            self.activity.note_movement();
        }
    }

    /// As [`Self::send`], and ends the segment so that a byte can take TCP. The reader gets the bytes
    /// before that one only with it, and so a short send in one piece. The lane must be [running](Self::runs).
    #[cold]
    pub fn send_beat(&mut self, from: &mut Buffers<'_>, room: usize, now: Nanos) -> usize {
        self.activity.note_send(now);
        let taken = self.add_to_held(from, room.min(WHOLE));
        if let (Phase::Live(stream), 1..) = (&mut self.phase, taken) {
            let sent = if taken > 1 { stream.send_beat(&self.held[..taken - 1]) } else { 0 };
            self.held.drain(..sent);
            self.outbound.stop();
            self.is_beating = true;
        }
        taken
    }

    /// If the kernel does not take it, all that is held waits for TCP.
    fn send_last_of_beat(&mut self, state: &mut StreamState) {
        self.is_beating = false;
        match O::put(state.fd, &self.held[..1]) {
            Ok(sent) => {
                state.tcp_sent += sent as u64;
                self.held.drain(..sent);
                self.start_segment(state);
            }
            Err(errno) => state.keep_error(errno),
        }
    }

    fn start_segment(&mut self, state: &StreamState) {
        self.outbound.start(state.tcp_sent).into_iter().for_each(|mark| self.mark(mark));
    }

    /// As [`crate::Lane::room`], without a pump.
    #[inline]
    pub fn room(&self, state: &StreamState) -> Option<usize> {
        let less_held = |room: usize| room.saturating_sub(self.held.len());
        let free = || self.live().map(|stream| less_held(stream.send_room()));
        let may_hold = || less_held(self.live().map_or(0, Substream::send_buffer));
        match self.outbound.route() {
            _ if self.outbox.owes_bytes() => Some(0),
            _ if !state.is_open_for_sending() => None,
            Route::Lane => free(),
            Route::Wait if self.is_beating || self.outbound.is_starting() => {
                free().map(|free| free.min(may_hold()))
            }
            Route::Wait => Some(may_hold()),
            Route::Tcp if !state.may_use_lane() => None,
            Route::Tcp => {
                free().filter(|_| self.outbound.can_start()).map(|free| free.min(may_hold()))
            }
        }
    }

    pub fn is_admitted(&self) -> bool {
        self.outbound.is_admitted()
    }

    /// Whether bytes go straight to the stream.
    #[inline]
    pub fn runs(&self) -> bool {
        self.outbound.route() == Route::Lane && self.held.is_empty()
    }

    /// Returns how many bytes it took.
    #[inline]
    pub fn send(
        &mut self,
        state: &StreamState,
        from: &mut Buffers<'_>,
        room: usize,
        now: Nanos,
    ) -> usize {
        let may_join = self.activity.note_send(now) && !is_prompt(state);
        let runs = self.runs();
        match self.live_mut().filter(|_| runs) {
            Some(stream) => stream.send(room, may_join, |vacancy| from.take(vacancy)),
            None => self.hold(state, from, room),
        }
    }

    /// The receiver must know where a segment belongs before its first byte is sent, and that it
    /// has ended before TCP is used. Each takes a round trip, for which no call may wait.
    #[cold]
    fn hold(&mut self, state: &StreamState, from: &mut Buffers<'_>, room: usize) -> usize {
        let taken = self.add_to_held(from, room);
        if taken > 0 && !self.is_beating {
            self.start_segment(state);
        }
        self.update_attention();
        taken
    }

    fn add_to_held(&mut self, from: &mut Buffers<'_>, room: usize) -> usize {
        let before = self.held.len();
        if self.held.try_reserve(room).is_ok() {
            self.held.resize(before + room, 0);
            let taken = from.take(&mut self.held[before..]);
            self.held.truncate(before + taken);
        }
        self.held.len() - before
    }

    /// Ends the open segment.
    pub fn head_for_tcp(&mut self) {
        self.outbound.stop();
        self.is_beating = false;
    }

    /// Whether the peer has a segment open.
    pub fn is_receiving(&self) -> bool {
        self.live().is_some() && self.inbound.open_at().is_some()
    }

    /// Whether the sender waits for the peer's adapter, and not for its reader.
    pub fn is_switching(&self) -> bool {
        self.outbound.route() == Route::Wait
    }

    pub fn is_on_tcp(&self) -> bool {
        self.outbound.route() == Route::Tcp && self.held.is_empty() && !self.owes_tcp()
    }

    #[inline]
    pub fn owes_tcp(&self) -> bool {
        self.outbox.owes_bytes()
    }

    /// Bytes that were accepted, and that neither the peer nor the kernel is known to have.
    pub fn unconfirmed(&self) -> usize {
        let progress = self.live().map(Substream::progress).unwrap_or_default();
        self.held.len() + (progress.sent - progress.confirmed) as usize
    }

    #[inline]
    pub fn position(&self) -> u64 {
        self.position
    }

    #[inline]
    pub fn received(&self) -> u64 {
        self.inbound.received()
    }

    #[inline]
    pub fn next(&self, position: u64, tcp: TcpView) -> Result<Next, Corrupt> {
        match self.phase {
            Phase::Lost(_) => Err(Corrupt),
            _ => Ok(self.inbound.next(position, tcp)),
        }
    }

    /// Takes the payload that waits in the open segment. Returns whether no more can be had.
    #[inline]
    pub fn receive(&mut self, state: &mut StreamState, into: &mut Buffers<'_>) -> bool {
        let suffices = self.received() - self.position >= into.left() as u64;
        if !suffices && !self.pump(state) {
            return false;
        }
        let len = match self.next(self.position, state.tcp) {
            Ok(Next::Lane(waiting)) => waiting.min(into.left()),
            next => return next == Ok(Next::Nothing),
        };
        let len = into.fill(len, |at, piece| self.copy(at, piece));
        self.consume_to(self.position + len as u64);
        let is_drained = self.position == self.received();
        if is_drained {
            // Nobody else need hear of bytes that have been taken.
            self.effects.take_if(|it| *it == Effects { arrived: true, ..Effects::default() });
        }
        into.left() == 0 || is_drained && self.next(self.position, state.tcp) == Ok(Next::Nothing)
    }

    /// Copies payload that [`Self::next`] has announced, from `skip` past [`Self::position`].
    /// Returns false if `into` could not be reached.
    #[inline]
    pub fn copy(&self, skip: usize, into: Target<'_>) -> bool {
        match self.live() {
            Some(stream) => stream.copy(skip, into),
            None => Source::from(&self.rescued()[skip..][..into.len()]).copy_to(into),
        }
    }

    /// What is still unread of the payload that was unread when the stream stopped.
    fn rescued(&self) -> &[u8] {
        let Phase::Stopped { rescued, .. } = &self.phase else { return &[] };
        &rescued[rescued.len().saturating_sub((self.received() - self.position) as usize)..]
    }

    #[inline]
    pub fn consume_to(&mut self, position: u64) {
        let bytes = (position - std::mem::replace(&mut self.position, position)) as usize;
        self.inbound.release(position);
        self.activity.note_receive();
        self.live_mut().into_iter().for_each(|stream| stream.consume(bytes));
    }
}

/// Whether the program has asked for small sends to go at once.
#[inline]
fn is_prompt(state: &StreamState) -> bool {
    let flag = |name| state.overridden.and_then(|own| own.get(libc::IPPROTO_TCP, name));
    flag(libc::TCP_NODELAY).is_some_and(|([on, _], _)| on != 0)
}
