//! One end's view of a lane's two rings.

use std::sync::Arc;

use rsrust_lane::gate::Gate;
use rsrust_lane::ring::{Commit, HEADER, Memory, Sender, Span, Stamp, Waking, Word};
use rsrust_lane::{Next, TcpView, VERSION};
use rsrust_os::time::Nanos;
use rsrust_os::{Buffers, Errno, Os, Result};

use super::doorbells::Doorbells;
use super::payload::Payload;
use super::segment::{Ring, Row};
use crate::challenge::{Challenge, Grounds};
use crate::lane::{Carried, Claim, Waiters};
use crate::state::StreamState;
use crate::timers::WAKE_BYTE_PATIENCE;

/// Set in [`Word::TcpSent`] while no TCP send is under way, so that the count is exact.
const EXACT: u64 = 1 << 63;
/// How far ahead of its small records a sender asks for cache lines. The commit waits for them.
const LEAD: u64 = 192;
/// A record of up to this size costs TCP hardly more than its wake byte does.
const SMALL: usize = 1 << 10;
/// A reader that keeps up once in this many records needs its wake bytes.
const FORGIVEN: u16 = 16;

pub struct End<O: Os> {
    row: Arc<Row<O>>,
    doorbells: Option<Arc<Doorbells<O>>>,
}

impl<O: Os> End<O> {
    pub fn new(row: Arc<Row<O>>) -> Self {
        Self { row, doorbells: None }
    }

    /// Tells the peer what this end can do. It looks only once we have [come](Self::peer_has_come).
    pub fn introduce(&mut self, challenge: &Challenge, doorbells: Option<Arc<Doorbells<O>>>) {
        self.incoming().store(Word::Version, VERSION.into());
        if let Grounds::Owner { .. } = challenge.grounds {
            for (half, bytes) in challenge.expected.as_chunks().0.iter().enumerate() {
                self.incoming().store(Word::Token(half), u64::from_ne_bytes(*bytes));
            }
        }
        self.outgoing()
            .store(Word::Doorbells, doorbells.as_ref().map_or(0, |it| it.reach() as u64));
        self.doorbells = doorbells;
    }

    /// Gives up doorbells that the peer has no use for.
    pub fn meet_peer(&mut self) {
        if self.incoming().load(Word::Doorbells) == 0 {
            self.doorbells = None;
        }
    }

    /// False too until the peer has come.
    pub fn peer_has_our_version(&self) -> bool {
        self.outgoing().load(Word::Version) == VERSION.into()
    }

    #[inline]
    pub fn doorbells(&self) -> Option<&Arc<Doorbells<O>>> {
        self.doorbells.as_ref()
    }

    #[inline]
    pub fn waking(&self) -> Waking {
        if self.doorbells.is_some() { Waking::ByDoorbell } else { Waking::ByByte }
    }

    /// Admits the peer, and tells it how to wake us. `present` is the terms last set.
    #[inline(always)]
    pub fn set_terms(&self, present: &mut u64, waiters: Waiters) {
        let terms = match waiters {
            Waiters { on_socket: true, .. } => Gate::ADMIT | Gate::WAKE_BYTE,
            Waiters { on_channel: true, .. } => Gate::ADMIT | Gate::WAKE_BYTE | Gate::DOORBELL,
            _ => Gate::ADMIT,
        };
        if terms != *present {
            self.change_terms(std::mem::replace(present, terms), terms);
        }
    }

    fn change_terms(&self, old: u64, new: u64) {
        let (ring, unwanted) = (self.incoming(), old & !new);
        if ring.gate().0 & unwanted != 0 {
            ring.clear_terms(unwanted);
        }
        // While the doorbell was asked for, the sender may have cleared both terms.
        let certain = if old & Gate::DOORBELL != 0 { Gate::ADMIT } else { old };
        if new & !certain != 0 {
            ring.set_terms(new);
        }
    }

    #[inline(always)]
    pub fn row(&self) -> &Arc<Row<O>> {
        &self.row
    }

    #[inline(always)]
    pub fn incoming(&self) -> Ring<'_, O> {
        self.row.incoming()
    }

    #[inline(always)]
    pub fn outgoing(&self) -> Ring<'_, O> {
        self.row.outgoing()
    }

    /// Whether a byte on TCP goes with each of our records, by the peer's present terms.
    pub fn sends_wake_bytes(&self) -> bool {
        self.waking().sends_byte(self.outgoing().gate())
    }

    pub fn close(&self) {
        self.row.close();
    }

    /// For a relative of the lane's owner.
    pub fn take_over(&self) {
        self.outgoing().store(Word::Taken, 1);
        self.close();
    }

    #[inline]
    pub fn publish_tcp_sent(&self, bytes: u64, exact: bool) {
        self.outgoing().store(Word::TcpSent, bytes | if exact { EXACT } else { 0 });
    }

    /// How many bytes the peer has put on TCP, and whether nothing else can be waiting there.
    #[inline]
    pub fn peer_tcp_sent(&self) -> (u64, bool) {
        let word = self.incoming().load(Word::TcpSent);
        (word & !EXACT, word & EXACT != 0 && !self.peer_has_finished())
    }

    /// Whether we know of all that the peer has put on TCP. Only the kernel can add to that: bytes
    /// may be on their way, and a record that went ahead of its wake byte would split its message.
    #[inline]
    pub fn knows_all_on_tcp(&self, tcp: TcpView) -> bool {
        let (sent, is_exact) = self.peer_tcp_sent();
        is_exact && sent <= tcp.known.max(tcp.read)
    }

    /// Whether the peer has mapped the lane. It admits us only once none of its threads is
    /// blocked in an older receive, but it publishes its count at once.
    pub fn peer_has_come(&self) -> bool {
        self.outgoing().gate().0 & !Gate::CLOSED != 0 || self.incoming().load(Word::TcpSent) != 0
    }

    #[inline]
    pub fn peer_has_finished(&self) -> bool {
        self.incoming().load(Word::Finished) != 0
    }

    /// Takes the records that wait, unless TCP is involved. Returns whether no more can be had.
    #[inline(always)]
    pub fn receive(
        &self,
        state: &mut StreamState,
        into: &mut Buffers<'_>,
        claim: Claim<'_>,
    ) -> bool {
        let (ring, mut receiver, start) = (self.incoming(), state.ring.receiver, into.done());
        let mut exact = None;
        let is_complete = loop {
            if exact.is_none() && !receiver.has_known_backlog() {
                exact = Some(self.knows_all_on_tcp(state.tcp));
            }
            match receiver.next(&ring, state.tcp) {
                Ok(Next::Lane(waiting)) => {
                    let (position, len) = (receiver.position(), waiting.min(into.left()));
                    receiver.advance(into.fill(
                        len,
                        #[inline(always)]
                        move |at, piece| ring.read(position + at as u64, piece),
                    ));
                    if into.left() == 0 {
                        break true;
                    }
                }
                Ok(Next::Nothing) => break exact == Some(true) && !ring.gate().is_closed(),
                Ok(Next::Tcp(_)) | Err(_) => break false,
            }
        };
        if into.done() > start {
            if claim.is_some_and(|claim| !claim(receiver.to_word())) {
                into.rewind(into.done() - start);
                return false;
            }
            state.ring.receiver = receiver;
            receiver.publish(&ring, state.tcp);
        }
        is_complete
    }

    /// Sends one record of up to `room` bytes. The ring may grow to `reach`. Call it while
    /// [writing](Row::begin_writing).
    #[inline(always)]
    pub fn send<P: Payload>(
        &self,
        state: &mut StreamState,
        from: &mut P,
        (room, reach): (usize, impl FnOnce() -> usize),
        (waking, now): (Waking, Nanos),
    ) -> Carried {
        let (ring, sender) = (self.outgoing(), &mut state.ring.sender);
        let piece = if sender.expects_wake_byte(waking) { room } else { room.min(P::PIECE) };
        let Ok(Some(span)) = sender.reserve(&ring, piece, reach) else { return Carried::default() };
        let span = Span { len: from.write(ring, span), ..span };
        if span.len == 0 {
            sender.cancel(&ring);
            return Carried::default();
        }
        let commit = sender.commit(&ring, span, (state.tcp_sent, Stamp::at(now)), waking);
        ring.store(Word::SentAt, now);
        ring.prepare(span.position + span.len as u64, [LEAD - 128, LEAD - 64, LEAD]);
        let by_tcp = match commit {
            Commit::Done => 0,
            Commit::RingDoorbell => {
                self.ring_doorbell();
                0
            }
            Commit::Refused => {
                from.take_back(ring, span);
                return Carried::default();
            }
            Commit::SendWakeByte => match self.send_wake_byte(state, span) {
                Ok(()) => 1,
                // A relative that gave up on us has let the record stand, and the peer may have it.
                Err(errno) if errno == Errno::AGAIN || Sender::is_cut_short(&ring, span) => {
                    Sender::cut_short(&ring, span);
                    state.keep_error(errno);
                    state.ring.last_has_wake_byte = false;
                    from.advance(span.len - 1);
                    from.take_back(
                        ring,
                        Span { position: span.position + span.len as u64 - 1, len: 1 },
                    );
                    return Carried { by_lane: span.len - 1, by_tcp: 0 };
                }
                Err(errno) => {
                    Sender::revoke(&ring, span);
                    state.keep_error(errno);
                    from.take_back(ring, span);
                    return Carried::default();
                }
            },
        };
        state.ring.last_has_wake_byte = by_tcp > 0;
        state.ring.sent += (span.len - by_tcp) as u64;
        ring.store(Word::PayloadSent, state.ring.sent);
        from.advance(span.len);
        Carried { by_lane: span.len - by_tcp, by_tcp }
    }

    #[inline(never)]
    fn ring_doorbell(&self) {
        let watched = self.outgoing().load(Word::WatchedDoorbell) as usize;
        if self.doorbells.as_ref().is_none_or(|it| it.ring(watched, self.row.index()).is_err()) {
            // The peer has spoilt it. Its next record can still wake it.
            self.outgoing().set_terms(Gate::WAKE_BYTE);
        }
    }

    /// It is a real byte of the stream, so the kernel's socket stays readable exactly as long as
    /// the record is unread, and no token is left over when the lane ends.
    #[inline(never)]
    fn send_wake_byte(&self, state: &mut StreamState, span: Span) -> Result<()> {
        let mut last = [0];
        self.outgoing().read(span.position + span.len as u64 - 1, last.as_mut_slice().into());
        let is_behind = self.outgoing().load(Word::Head) + HEADER < span.position;
        let count = &mut state.ring.needless_wakes;
        *count = match is_behind && state.ring.last_has_wake_byte && span.len <= SMALL {
            true => count.saturating_add(1),
            false => count.saturating_sub(FORGIVEN),
        };
        self.publish_tcp_sent(state.tcp_sent, false);
        let sent = O::put(state.fd, &last).map(|_| state.tcp_sent += 1);
        self.publish_tcp_sent(state.tcp_sent, true);
        sent
    }

    /// Whether the relative from which we took the lane has yet to put something on TCP that it has
    /// announced, so that our bytes would be taken for that. The gate must be closed.
    ///
    /// If a wake byte is long in coming we go ahead: that only splits its owner's send in two.
    pub fn awaits_former_owner(&self, state: &mut StreamState) -> bool {
        let Some((owner, since)) = state.ring.former_owner else { return false };
        let ring = self.outgoing();
        let owed = |state: &mut StreamState| {
            let stated = ring.load(Word::TcpSent) & !EXACT;
            state.recount_where::<O>([false, true]);
            let sent = stated.max(state.tcp_sent);
            let nonce = ring.load(Word::NonceAt) > sent && ring.load(Word::NonceIsDue) != 0;
            (Sender::record_owing_wake_byte(&ring, sent), nonce)
        };
        let (record, nonce) = owed(state);
        if record.is_some() || nonce {
            if O::has_ended(owner) {
                // It may have sent them just before its end, which only an exact count shows.
                if state.recount_where::<O>([false, true]) != [false; 2] {
                    return true;
                }
                let (record, nonce) = owed(state);
                if let Some(span) = record {
                    Sender::revoke(&ring, span);
                }
                if nonce {
                    ring.store(Word::NonceAt, 0);
                }
            } else if nonce || O::now() < since + WAKE_BYTE_PATIENCE {
                return true;
            } else {
                record.inspect(|span| Sender::cut_short(&ring, *span));
                state.has_stray_byte = true;
            }
        }
        state.ring.former_owner = None;
        false
    }

    /// Fills the incoming ring as if the peer had sent these runs, each at its TCP offset.
    pub fn preload(&self, runs: &[(u64, &[u8])]) -> Option<()> {
        let (ring, mut sender) = (self.incoming(), Sender::default());
        ring.set_terms(Gate::ADMIT);
        sender.admitted(&ring);
        while sender.grow(&ring, usize::MAX) {}
        for &(tcp_offset, bytes) in runs {
            let span = sender.reserve(&ring, bytes.len(), || 0).ok()?;
            let span = span.filter(|span| span.len == bytes.len())?;
            ring.write(span.position, bytes.into());
            let commit = sender.commit(&ring, span, (tcp_offset, Stamp::at(0)), Waking::ByByte);
            (commit == Commit::Done).then_some(())?;
        }
        Some(())
    }
}
