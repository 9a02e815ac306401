//! How a substream stops, in order or by a break, and what it leaves to be read and resent.

use rsrust_lane::link::Progress;
use rsrust_lane::resume::Expected;
use rsrust_lane::switch::Mark;
use rsrust_lane::{Corrupt, resume};
use rsrust_os::Os;
use rsrust_status::{Failure, Reason, Step};

use super::{Phase, Switch};
use crate::lane::begin_retiring;
use crate::rdma::link::Substream;
use crate::resume::AwaitedResume;
use crate::state::StreamState;

impl<O: Os> Switch<O> {
    /// Once only a backlog is left: its runs, each with its TCP offset.
    pub fn backlog(&self) -> Option<Vec<(u64, &[u8])>> {
        let stopped = matches!(self.phase, Phase::Stopped { .. });
        let (mut position, mut rest, mut runs) = (self.position, self.rescued(), Vec::new());
        for (tcp_offset, end) in self.inbound.segments().filter(|_| stopped) {
            if end > position {
                let (run, later) = rest.split_at_checked((end - position) as usize)?;
                (position, rest) = (end, later);
                runs.push((tcp_offset, run));
            }
        }
        self.is_over().then_some(runs)
    }

    /// Whether it has stopped, and owes the peer nothing.
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Stopped { .. })
            && !self.owes_tcp()
            && !self.outbox.owes_notice()
    }

    pub fn retire(&mut self, state: &mut StreamState, reason: Reason) {
        if begin_retiring(state, &mut self.effects, reason) || !self.outbound.is_retiring() {
            self.outbound.retire();
            self.activity.note_movement();
        }
    }

    /// The substream is closed, perhaps by its link.
    pub(super) fn await_answer(&mut self, state: &mut StreamState) {
        let is_evicted = self.live().is_some_and(|stream| stream.progress().is_evicted);
        self.retire(state, if is_evicted { Reason::Budget } else { Reason::PeerLeft });
    }

    /// The peer cannot be counted on to answer, and only a broken link is sure to bring nothing more.
    pub fn give_up(&mut self, state: &mut StreamState, errno: i32) {
        let failure = Failure::new(Step::Complete, errno);
        self.live().inspect(|stream| O::on_spare_stack(|| stream.link().fail(failure)));
        self.stop(state, Some(failure));
    }

    /// Stops the stream, because it has failed or because the peer will send nothing more that matters.
    #[cold]
    pub fn stop(&mut self, state: &mut StreamState, failure: Option<Failure>) {
        if let Err(reason) = O::on_spare_stack(|| self.rescue(state, failure)) {
            self.lose(reason);
        }
    }

    fn rescue(&mut self, state: &mut StreamState, failure: Option<Failure>) -> Result<(), Reason> {
        let Some(stream) = self.live_mut() else { return Ok(()) };
        stream.stop();
        self.advance(state).map_err(|Corrupt| Reason::Protocol)?.ok();
        let Phase::Live(stream) = &mut self.phase else { return Ok(()) };
        let rescued = stream.unread().ok_or(Reason::Budget)?;
        let (confirmed, mut lacking) = stream.unconfirmed().ok_or(Reason::Budget)?;
        let Progress { sent, is_evicted, .. } = stream.progress();

        // A closing peer says what it got, and must not be sent more unless bytes were lost to it.
        if self.farewell == Some(Mark::Leave(sent)) {
            lacking.clear();
        }
        let header = resume::header(&self.token, confirmed, lacking.len() as u32);
        let expected = self.outbound.handle_break(!lacking.is_empty());
        // Bytes that reached only a closed socket's adapter must draw a reset, as they would on TCP.
        let came_too_late =
            expected && matches!(self.farewell, Some(Mark::Leave(got)) if got < sent);
        if !lacking.is_empty() || came_too_late {
            // A resume record in the wrong place would be taken for data. After a reset the
            // kernel's counts mean nothing, but nothing will be sent either.
            if state.check_counts::<O>().contains(&Some(false)) && state.poll::<O>(0) == 0 {
                return Err(Reason::Protocol);
            }
            self.outbox.add(&[&header, &lacking]).then_some(()).ok_or(Reason::Budget)?;
            state.reset_on_close::<O>(true);
        } else if expected && self.farewell.is_none() && !self.inbound.is_retired() {
            self.outbox.plan_notice::<O>(state.tcp_sent, header);
        }
        // A segment whose start was never confirmed may come after TCP's next bytes.
        if let Some(offset) = self.inbound.open_at().filter(|offset| *offset >= state.tcp.read) {
            let expected = Expected::Resume { received: self.received() };
            state.resume = Some((offset, AwaitedResume::new(self.token, expected)));
        }
        self.inbound.end_segment();
        self.inbound.forget_beats();
        self.phase = Phase::Stopped { rescued, stream: self.take_stream() };

        let orderly = self.farewell.is_some() || self.inbound.is_retired() || self.wakes_reader;
        let reason = if is_evicted { Reason::Budget } else { Reason::LinkFailed };
        let failure = failure.filter(|_| !orderly).map(|it| it.because(reason));
        self.retire(state, failure.map_or(Reason::PeerLeft, |failure| failure.reason));
        self.activity.note_movement();
        let effects = self.effects.get_or_insert_default();
        (effects.failure, effects.channel_closed, effects.arrived) = (failure, true, true);
        self.recover(state);
        Ok(())
    }

    #[cold]
    pub(super) fn recover(&mut self, state: &mut StreamState) {
        if matches!(self.phase, Phase::Stopped { .. }) {
            self.release_held(state);
            if !self.wakes_reader || self.position == self.received() {
                state.look_for_resume::<O>().unwrap_or_else(|Corrupt| self.lose(Reason::Protocol));
            }
        }
    }

    /// Closes the substream, so that the peer sends a resume record. That stays in the kernel's socket, and
    /// keeps it readable, until the lane's bytes have been read.
    pub fn wake_reader_by_tcp(&mut self, state: &mut StreamState) {
        self.wakes_reader = true;
        self.close();
        self.retire(state, Reason::UnseenIo);
    }

    /// It stops when the peer's link answers, which needs nothing of the peer's connection.
    pub fn close(&mut self) {
        self.live_mut().into_iter().for_each(Substream::close);
    }

    /// Nobody will be left to send it later.
    pub fn hasten_notice(&mut self) {
        self.outbox.hasten_notice();
    }

    #[cold]
    pub fn lose(&mut self, reason: Reason) {
        self.phase = Phase::Lost(self.take_stream());
        self.effects.get_or_insert_default().reset = Some(reason);
    }

    /// The socket is closing, with every byte confirmed. The link delivers the last mark. A process that
    /// is `leaving` may yet use the socket, and so goes on receiving.
    pub fn leave(&mut self, state: &mut StreamState, leaving: bool) {
        let Phase::Live(stream) = &mut self.phase else { return };
        stream.close_with(Mark::Leave(self.inbound.received()));
        if leaving {
            return self.retire(state, Reason::PeerLeft);
        }
        // Neither end will wait for a resume record.
        let awaited = state.resume;
        self.outbound.handle_break(false);
        self.stop(state, None);
        state.resume = awaited;
    }

    /// Gives up its place on the link.
    pub fn release_stream(&mut self) {
        if let Phase::Stopped { stream, .. } = &mut self.phase {
            *stream = None;
        }
    }

    fn take_stream(&mut self) -> Option<Box<Substream<O>>> {
        match std::mem::replace(&mut self.phase, Phase::Lost(None)) {
            Phase::Live(stream) => Some(stream),
            Phase::Stopped { stream, .. } | Phase::Lost(stream) => stream,
        }
    }
}
