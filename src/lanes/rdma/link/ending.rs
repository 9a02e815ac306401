//! How a link stops, in order or by a break, and what it leaves to be read and resent.

use rsrust_lane::resume::Expected;
use rsrust_lane::switch::Mark;
use rsrust_lane::{Corrupt, resume};
use rsrust_os::{Os, Stream};
use rsrust_status::{Failure, Reason, Step};

use super::{Link, Phase};
use crate::lane::begin_retiring;
use crate::rdma::remains::{concatenate, unread};
use crate::resume::AwaitedResume;
use crate::service::Command;
use crate::state::StreamState;

impl<O: Os> Link<O> {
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

    pub fn give_up(&mut self, state: &mut StreamState, errno: i32) {
        self.stop(state, Some(Failure::new(Step::Complete, errno)));
    }

    /// Stops the stream, because it failed or because it is no longer needed.
    #[cold]
    pub fn stop(&mut self, state: &mut StreamState, failure: Option<Failure>) {
        if let Err(reason) = O::on_spare_stack(|| self.rescue(state, failure)) {
            self.lose(reason);
        }
    }

    fn rescue(&mut self, state: &mut StreamState, failure: Option<Failure>) -> Result<(), Reason> {
        let Some(stream) = self.live_mut() else { return Ok(()) };
        stream.abort();
        self.advance(state).map_err(|Corrupt| Reason::Protocol)?.ok();
        let Phase::Live(stream) = &self.phase else { return Ok(()) };
        let rescued = unread(&**stream).ok_or(Reason::Budget)?;

        // A closing peer says what it got, and must not be sent more unless bytes were lost to it.
        let sent = stream.sent().checked_sub(self.preamble).ok_or(Reason::Protocol)?;
        let confirmed = stream.confirmed().saturating_sub(self.preamble);
        let lacking = if self.farewell == Some(Mark::leave(sent)) { 0 } else { sent - confirmed };
        let header = resume::header(&self.token, confirmed, lacking as u32);
        let expected = self.outbound.handle_break(lacking > 0);
        if lacking > 0 {
            // A resume record in the wrong place would be taken for data. After a reset the
            // kernel's counts mean nothing, but nothing will be sent either.
            if state.check_counts::<O>().contains(&Some(false)) && state.poll::<O>(0) == 0 {
                return Err(Reason::Protocol);
            }
            let payload = concatenate(&stream.unconfirmed()).ok_or(Reason::Budget)?;
            let start = payload.len().checked_sub(lacking as usize).ok_or(Reason::Protocol)?;
            self.outbox.add(&[&header, &payload[start..]]).then_some(()).ok_or(Reason::Budget)?;
            state.reset_on_close::<O>(true);
        } else if expected && self.farewell.is_none() && !self.inbound.is_retired() {
            self.outbox.plan_notice::<O>(state.tcp_sent, header);
        }
        if let Some(offset) = self.inbound.open_at() {
            state.resume = Some((
                offset,
                AwaitedResume::new(self.token, Expected::Resume { received: self.received() }),
            ));
            self.inbound.end_segment();
        }
        self.phase = Phase::Stopped { rescued, stream: self.take_stream() };

        let orderly = self.farewell.is_some() || self.inbound.is_retired();
        let failure = failure.filter(|_| !orderly).map(|it| it.because(Reason::LinkFailed));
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
            if self.position >= self.wakes_reader_until {
                state.look_for_resume::<O>().unwrap_or_else(|Corrupt| self.lose(Reason::Protocol));
            }
        }
    }

    /// Breaks the link, so that the peer sends a resume record. That stays in the kernel's socket, and
    /// keeps it readable, until the lane's bytes have been read.
    pub fn wake_reader_by_tcp(&mut self, state: &mut StreamState) {
        self.wakes_reader_until = self.received();
        begin_retiring(state, &mut self.effects, Reason::UnseenIo);
        self.stop(state, None);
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

    /// With every byte confirmed, the service thread can deliver the last mark.
    pub fn finish_in_background(&mut self, state: &mut StreamState) {
        let is_current = |stream: &&O::Stream| stream.received() == self.preamble + self.received();
        let Some(rescued) = self.live().filter(is_current).and_then(unread) else {
            return self.stop(state, None);
        };
        self.outbound.handle_break(false);
        self.inbound.end_segment();
        let stream = self.take_stream();
        self.phase = Phase::Stopped { rescued, stream: None };
        self.retire(state, Reason::PeerLeft);
        self.effects.get_or_insert_default().channel_closed = true;
        stream.into_iter().for_each(|it| self.activity.post(Command::Finish(self.cm_id, it)));
    }

    /// Hangs up a stream that has stopped.
    pub fn release_stream(&mut self) {
        if let Phase::Stopped { stream, .. } = &mut self.phase
            && let Some(stream) = stream.take()
        {
            self.activity.post(Command::HangUp(self.cm_id, stream));
        }
    }

    fn take_stream(&mut self) -> Option<Box<O::Stream>> {
        match std::mem::replace(&mut self.phase, Phase::Lost(None)) {
            Phase::Live(stream) => Some(stream),
            Phase::Stopped { stream, .. } | Phase::Lost(stream) => stream,
        }
    }
}

impl<O: Os> Drop for Link<O> {
    fn drop(&mut self) {
        if let Some(stream) = self.take_stream() {
            self.activity.post(Command::HangUp(self.cm_id, stream));
        }
    }
}
