//! One end's view of a lane's two rings.

use std::sync::Arc;

use rsrust_lane::gate::Gate;
use rsrust_lane::ring::{Commit, Memory, Sender, Span, Word};
use rsrust_os::{Buffers, Os, Result, RingBytes, Rings};
use rsrust_status::Role;

use crate::lane::Carried;
use crate::state::StreamState;

/// Set in [`Word::TcpSent`] while no TCP send is under way, so that the count is exact.
const EXACT: u64 = 1 << 63;
/// A long send is committed in pieces of this size, so that both copies overlap.
const PIECE: usize = 64 << 10;

pub struct End<O: Os> {
    rings: Arc<O::Rings>,
    is_client: bool,
}

impl<O: Os> End<O> {
    pub fn new(rings: O::Rings, role: Role) -> Self {
        Self { rings: Arc::new(rings), is_client: role == Role::Client }
    }

    pub fn rings(&self) -> &Arc<O::Rings> {
        &self.rings
    }

    #[inline]
    pub fn incoming(&self) -> impl RingBytes {
        self.rings.ring(!self.is_client)
    }

    #[inline]
    pub fn outgoing(&self) -> impl RingBytes {
        self.rings.ring(self.is_client)
    }

    /// Needs nothing from the peer, so a stopped or killed one holds up nobody.
    pub fn close(&self) {
        self.outgoing().set_terms(Gate::CLOSED);
        self.incoming().set_terms(Gate::CLOSED);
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

    /// Whether the peer has mapped the lane. It admits us only once none of its threads is
    /// blocked in an older receive, but it publishes its count at once.
    pub fn peer_has_come(&self) -> bool {
        self.outgoing().gate().0 & !Gate::CLOSED != 0 || self.incoming().load(Word::TcpSent) != 0
    }

    #[inline]
    pub fn peer_has_finished(&self) -> bool {
        self.incoming().load(Word::Finished) != 0
    }

    /// Sends one record of up to `room` bytes. `insist` sends a wake byte unasked.
    #[inline]
    pub fn send(
        &self,
        state: &mut StreamState,
        from: &mut Buffers<'_>,
        room: usize,
        insist: bool,
    ) -> Carried {
        let (ring, sender) = (self.outgoing(), &mut state.ring.sender);
        let piece = if sender.expects_bell() { room } else { room.min(PIECE) };
        let Ok(Some(span)) = sender.reserve(&ring, piece) else { return Carried::default() };
        let (mut position, mut last) = (span.position, 0);
        for bytes in from.pieces(span.len) {
            ring.write(position, bytes);
            (position, last) = (position + bytes.len() as u64, bytes[bytes.len() - 1]);
        }
        let by_tcp = match sender.commit(&ring, span, state.tcp_sent, insist) {
            Commit::Done => 0,
            Commit::Refused => return Carried::default(),
            Commit::RingBell => match self.send_wake_byte(state, span, last) {
                Ok(()) => 1,
                Err(errno) => {
                    state.keep_error(errno);
                    return Carried::default();
                }
            },
        };
        state.ring.last_rung = by_tcp > 0;
        from.advance(span.len);
        Carried { by_lane: span.len - by_tcp, by_tcp }
    }

    /// It is a real byte of the stream, so the kernel's socket stays readable exactly as long as
    /// the record is unread, and no token is left over when the lane ends.
    fn send_wake_byte(&self, state: &mut StreamState, span: Span, last: u8) -> Result<()> {
        self.publish_tcp_sent(state.tcp_sent, false);
        let sent = O::put(state.fd, &[last]);
        match sent {
            Ok(_) => state.tcp_sent += 1,
            Err(_) => state.ring.sender.revoke(&self.outgoing(), span),
        }
        self.publish_tcp_sent(state.tcp_sent, true);
        sent.map(drop)
    }

    /// Whether a relative that was cut short between a record and its wake byte may still send that
    /// byte. Until it has, any other would be taken for it. The gate must be closed.
    pub fn awaits_wake_byte(&self, state: &mut StreamState) -> bool {
        let Some(debtor) = state.ring.debtor else { return false };
        // Asked first: a process that has ended sends nothing after the count is taken.
        let ended = O::has_ended(debtor);
        state.recount::<O>();
        let ring = self.outgoing();
        match Sender::unrung_record(&ring, state.tcp_sent) {
            Some(_) if !ended => return true,
            Some(span) => state.ring.sender.revoke(&ring, span),
            None => {}
        }
        state.ring.debtor = None;
        false
    }

    /// Fills the incoming ring as if the peer had sent these runs, each at its TCP offset.
    pub fn preload(&self, runs: &[(u64, &[u8])]) -> Option<()> {
        let (ring, mut sender) = (self.incoming(), Sender::default());
        ring.set_terms(Gate::ADMIT);
        sender.admitted(&ring);
        for &(tcp_offset, bytes) in runs {
            let span = sender.reserve(&ring, bytes.len()).ok()?;
            let span = span.filter(|span| span.len == bytes.len())?;
            ring.write(span.position, bytes);
            (sender.commit(&ring, span, tcp_offset, false) == Commit::Done).then_some(())?;
        }
        Some(())
    }
}
