//! An rsocket stream that carries segments of a connection's bytes, until it stops or breaks.

mod ending;
mod proving;

use std::io::IoSlice;
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use rsrust_lane::resume::{HEADER, Token};
use rsrust_lane::switch::{Inbound, Mark, Outbound, Route};
use rsrust_lane::{Corrupt, Next, TcpView};
use rsrust_os::time::Nanos;
use rsrust_os::{Buffers, Os, Source, Stream, Target};
use rsrust_rdma::CmId;
use rsrust_status::{Failure, Reason};

use super::activity::Activity;
use super::remains::Outbox;
use crate::lane::Effects;
use crate::state::StreamState;

enum Phase<O: Os> {
    Live(Box<O::Stream>),
    /// With the payload that was unread then. The stream is kept while its channel may be watched.
    Stopped {
        rescued: Vec<u8>,
        stream: Option<Box<O::Stream>>,
    },
    /// The connection is being reset.
    Lost(Option<Box<O::Stream>>),
}

pub struct Link<O: Os> {
    cm_id: CmId,
    phase: Phase<O>,
    /// Stream bytes that came before the payload, in each direction.
    preamble: u64,
    token: Token,
    outbound: Outbound,
    inbound: Inbound,
    /// Payload that the program has read.
    position: u64,
    /// Bytes accepted while a switch between the paths awaits its confirmation.
    held: Vec<u8>,
    /// The switch is only for a heartbeat: this many held bytes take TCP, and the rest a new segment.
    heartbeat: Option<usize>,
    /// The switch is only for this nonce record, which the held bytes follow on TCP.
    nonce_record: Option<[u8; HEADER]>,
    /// See [`Self::wake_reader_by_tcp`].
    wakes_reader_until: u64,
    outbox: Outbox,
    /// The peer's last word, if it is closing.
    farewell: Option<Mark>,
    /// The errno with which the connection manager's connection ended, or 0. The service thread
    /// sets it without our lock, which a thread that is waiting for the dead peer may hold.
    cut: Arc<AtomicI32>,
    pub(super) activity: Activity<O>,
    pub(super) effects: Option<Effects>,
}

impl<O: Os> Link<O> {
    pub fn new(cm_id: CmId, stream: Box<O::Stream>, token: Token, activity: Activity<O>) -> Self {
        Self {
            cm_id,
            preamble: stream.consumed(),
            phase: Phase::Live(stream),
            token,
            outbound: Outbound::default(),
            inbound: Inbound::default(),
            position: 0,
            held: Vec::new(),
            heartbeat: None,
            nonce_record: None,
            wakes_reader_until: 0,
            outbox: Outbox::default(),
            farewell: None,
            cut: Arc::default(),
            activity,
            effects: None,
        }
    }

    pub fn identity(&self) -> (CmId, Arc<AtomicI32>) {
        (self.cm_id, Arc::clone(&self.cut))
    }

    #[inline]
    pub fn live(&self) -> Option<&O::Stream> {
        if let Phase::Live(stream) = &self.phase { Some(stream) } else { None }
    }

    #[inline]
    pub fn live_mut(&mut self) -> Option<&mut O::Stream> {
        if let Phase::Live(stream) = &mut self.phase { Some(stream) } else { None }
    }

    pub fn mark(&mut self, mark: Mark) {
        self.live_mut().into_iter().for_each(|stream| stream.send_mark(mark.encode()));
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
        let (open_at, cut) = (self.inbound.open_at(), self.cut.load(Relaxed));
        let finished = self.inbound.is_retired() && self.outbound.is_retired();
        match working {
            Err(Corrupt) => self.lose(Reason::Protocol),
            Ok(Err(failure)) if failure.reason == Reason::Protocol => self.lose(failure.reason),
            Ok(_) if self.farewell.is_some() => self.stop(state, None),
            Ok(Err(failure)) => self.stop(state, Some(failure)),
            Ok(Ok(())) if cut != 0 => self.give_up(state, cut),
            // TCP bytes inside an open segment: the sender has given up on the link.
            Ok(Ok(())) if open_at.is_some_and(|offset| state.tcp.known > offset) => {
                self.give_up(state, libc::ECONNRESET)
            }
            Ok(Ok(())) if finished && self.live().is_some_and(Stream::is_settled) => {
                self.stop(state, None)
            }
            Ok(Ok(())) if self.inbound.is_retired() => self.retire(state, Reason::PeerLeft),
            Ok(Ok(())) => return open_at.is_some(),
        }
        false
    }

    /// Takes in completions and marks, and sends the marks that they make due.
    #[inline]
    fn advance(&mut self, state: &mut StreamState) -> Result<Result<(), Failure>, Corrupt> {
        let Phase::Live(stream) = &mut self.phase else { return Ok(Ok(())) };
        let (working, before) = (stream.pump(), self.inbound.received());
        while let Some((position, word)) = stream.next_mark() {
            let mark = Mark::decode(word)?;
            if matches!(mark, Mark::Start(_)) && !state.is_proven() {
                return Err(Corrupt);
            }
            let position = position.checked_sub(self.preamble).ok_or(Corrupt)?;
            if let Some(notice) = self.inbound.handle_mark(position, mark)? {
                proving::take_notice(state, notice)?;
                self.effects.get_or_insert_default().taken = true;
            }
            match mark {
                Mark::Admit => self.outbound.handle_admit(),
                Mark::Leave(_) => self.farewell = Some(mark),
                _ => {}
            }
            self.activity.note_movement();
        }
        self.inbound.handle_payload(stream.received() - self.preamble)?;
        while working.is_ok() && self.outbound.awaits_settling() {
            stream.flush();
            let Some(mark) = stream.is_settled().then(|| self.outbound.handle_settled()).flatten()
            else {
                break;
            };
            stream.send_mark(mark.encode());
            stream.flush();
        }
        if self.inbound.received() != before {
            self.activity.note_movement();
            self.effects.get_or_insert_default().arrived = true;
        }
        Ok(working)
    }

    /// Sends held bytes by whichever path the switch has opened.
    #[cold]
    fn release_held(&mut self, state: &mut StreamState) {
        if let Some(len) = self.heartbeat.filter(|len| *len < self.held.len())
            && self.outbound.can_start()
        {
            self.send_heartbeat(state, len);
        }
        self.release_nonce_record();
        match (self.outbound.route(), &mut self.phase) {
            (Route::Lane, Phase::Live(stream)) => {
                let sent = stream.send(&[IoSlice::new(&self.held)]);
                stream.push();
                self.held = self.held.split_off(sent);
            }
            (Route::Tcp, _) if !self.outbox.add(&[&std::mem::take(&mut self.held)]) => {
                self.lose(Reason::Budget)
            }
            _ => {}
        }
        self.heartbeat.take_if(|_| self.held.is_empty());
        self.outbox.flush::<O>(state);
    }

    /// The next `len` bytes will take TCP. Returns false if a switch is under way already.
    pub fn begin_heartbeat(&mut self, len: usize) -> bool {
        let is_steady = !self.is_switching() && self.held.is_empty();
        if is_steady {
            self.outbound.stop();
            self.heartbeat = Some(len);
        }
        is_steady
    }

    /// If the kernel does not take it, all that is held waits for TCP.
    fn send_heartbeat(&mut self, state: &mut StreamState, len: usize) {
        match O::put(state.fd, &self.held[..len]) {
            Ok(sent) => {
                state.tcp_sent += sent as u64;
                self.held.drain(..sent);
                self.start_segment(state);
            }
            Err(errno) => state.keep_error(errno),
        }
    }

    fn start_segment(&mut self, state: &StreamState) {
        for mark in self.outbound.start(state.tcp_sent).into_iter().flatten() {
            self.mark(mark);
        }
        self.live_mut().into_iter().for_each(Stream::flush);
    }

    /// As [`crate::Lane::room`], without a pump. At most `window` bytes are held.
    #[inline]
    pub fn room(&self, state: &StreamState, window: usize) -> Option<usize> {
        let may_hold = window.saturating_sub(self.held.len());
        let free = || self.live().map(|stream| stream.send_room().saturating_sub(self.held.len()));
        match self.outbound.route() {
            _ if self.outbox.owes_bytes() => Some(0),
            _ if !state.is_open_for_sending() => None,
            Route::Lane => free(),
            Route::Wait if self.heartbeat.is_some() => free(),
            Route::Wait => Some(may_hold),
            Route::Tcp if !state.may_use_lane() => None,
            Route::Tcp => {
                free().filter(|_| self.outbound.can_start()).map(|free| free.min(may_hold))
            }
        }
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
        let joining = self.activity.note_send(now) && !is_prompt(state);
        let runs = self.runs();
        let Some(stream) = self.live_mut().filter(|_| runs) else {
            return self.hold(state, from, room);
        };
        let sent = stream.send_with(room, |vacancy| from.take(vacancy));
        if !joining {
            stream.push();
        }
        if stream.has_staged() {
            self.activity.hurry();
        }
        sent
    }

    /// The receiver must know where a segment belongs before its first byte is sent, and that it
    /// has ended before TCP is used. Each takes a round trip, for which no call may wait.
    #[cold]
    fn hold(&mut self, state: &StreamState, from: &mut Buffers<'_>, room: usize) -> usize {
        let taken = self.add_to_held(from, room);
        if taken > 0 && self.heartbeat.is_none() {
            self.start_segment(state);
        }
        taken
    }

    fn add_to_held(&mut self, from: &mut Buffers<'_>, room: usize) -> usize {
        let before = self.held.len();
        if self.held.try_reserve(room).is_ok() {
            self.held.resize(before + room, 0);
            let taken = from.take(&mut self.held[before..]);
            self.held.truncate(before + taken);
            self.activity.hurry();
        }
        self.held.len() - before
    }

    /// Ends the open segment.
    pub fn head_for_tcp(&mut self) {
        self.outbound.stop();
        self.heartbeat = None;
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
        self.held.len()
            + self.live().map_or(0, |stream| (stream.sent() - stream.confirmed()) as usize)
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
            Some(stream) => stream.peek_into(skip, into).is_some(),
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
pub fn is_prompt(state: &StreamState) -> bool {
    let flag = |name| state.overridden.and_then(|own| own.get(libc::IPPROTO_TCP, name));
    flag(libc::TCP_NODELAY).is_some_and(|([on, _], _)| on != 0)
}
