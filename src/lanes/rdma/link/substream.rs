//! One lane's part of a link: payload, marks and its handshake. What it says of itself is as of its
//! last call, and needs no lock.

use std::collections::VecDeque;
use std::sync::Arc;

use rsrust_lane::link::frame::Control;
use rsrust_lane::link::{LaneId, Piece, Progress, SEND_BUFFER, Windows, Wire};
use rsrust_lane::switch::Mark;
use rsrust_os::{Os, Source, Stream, Target};
use rsrust_status::{Failure, Step};

use super::{Link, State, Subscription};
use crate::waiter::Waiter;

const CLOSED_BY_PEER: Failure = Failure::new(Step::Complete, libc::ECONNRESET);

pub struct Substream<O: Os> {
    link: Arc<Link<O>>,
    id: LaneId,
    windows: Windows,
    view: View,
    /// As of the last pump, like the marks.
    received: u64,
    marks: VecDeque<(u64, Mark)>,
    /// As of the last [`Self::report_if_silent`].
    reports: u32,
    is_prompt: bool,
    /// Its last payload may be waiting to be joined.
    is_joining: bool,
}

#[derive(Default)]
struct View {
    progress: Progress,
    room: usize,
    /// A number that grows whenever the link's peer or its adapter is heard from.
    signs_of_life: u64,
}

impl View {
    #[inline]
    fn of<O: Os>(state: &State<O>, id: LaneId) -> Self {
        let State { table, stream, pool, .. } = state;
        Self {
            progress: table.progress(id),
            room: table.room(&**stream, id, pool.budget().spare() >= SEND_BUFFER),
            signs_of_life: stream.confirmed() + stream.received(),
        }
    }
}

impl<O: Os> Substream<O> {
    pub(super) fn new(link: Arc<Link<O>>, id: LaneId) -> Self {
        let (windows, view, marks) = Default::default();
        Self {
            link,
            id,
            windows,
            view,
            received: 0,
            marks,
            reports: 0,
            is_prompt: false,
            is_joining: false,
        }
    }

    pub fn link(&self) -> &Arc<Link<O>> {
        &self.link
    }

    #[inline]
    fn act<T>(&mut self, work: impl FnOnce(&mut State<O>, LaneId) -> T) -> T {
        self.link.act(Some(self.id), |state| {
            let outcome = work(state, self.id);
            self.view = View::of(state, self.id);
            outcome
        })
    }

    /// Takes in what has come for any lane. Fails once nothing more will come for this one.
    #[inline]
    pub fn pump(&mut self) -> Result<(), Failure> {
        self.collect(|state, id| state.pump(Some(id)))
    }

    #[inline]
    fn collect(&mut self, work: impl FnOnce(&mut State<O>, LaneId)) -> Result<(), Failure> {
        let mut marks = std::mem::take(&mut self.marks);
        let failure = self.act(|state, id| {
            work(state, id);
            state.table.take_marks(id, &mut marks);
            state.table.owner(id).into_iter().for_each(|tenant| tenant.has_called = false);
            state.failure
        });
        (self.marks, self.received) = (marks, self.view.progress.received);
        failure.or(self.view.progress.has_ended.then_some(CLOSED_BY_PEER)).map_or(Ok(()), Err)
    }

    // The handshake

    pub fn send_handshake(&mut self, bytes: &[u8]) {
        self.act(|state, id| state.table.send_control(id, Control::Handshake(bytes)));
    }

    pub fn take_handshake(&mut self) -> Vec<u8> {
        self.act(|state, id| state.table.take_handshake(id))
    }

    pub fn open(&mut self, windows: Windows) {
        self.windows = windows;
        self.act(|state, id| state.table.open(id, windows));
    }

    // Sending

    pub fn windows(&self) -> Windows {
        self.windows
    }

    /// What it takes whenever its reader has caught up, give or take a third.
    #[inline]
    pub fn send_buffer(&self) -> usize {
        self.windows.outgoing.min(SEND_BUFFER)
    }

    #[inline]
    pub fn progress(&self) -> Progress {
        self.view.progress
    }

    #[inline]
    pub fn send_room(&self) -> usize {
        self.view.room
    }

    pub fn signs_of_life(&self) -> u64 {
        self.view.signs_of_life
    }

    /// Takes up to `len` bytes from `fill`. That may be more than the room, but not than the window.
    /// If it `may_join`, a small send can wait for the next.
    #[inline]
    pub fn send(
        &mut self,
        len: usize,
        may_join: bool,
        fill: impl FnMut(&mut [u8]) -> usize,
    ) -> usize {
        self.is_joining = may_join;
        self.act(|state, id| state.send((id, len), may_join, fill))
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) -> usize {
        self.send(bytes.len(), false, copy_from(bytes))
    }

    /// Sends all but the last byte of a heartbeat, and has them confirmed.
    pub fn send_beat(&mut self, bytes: &[u8]) -> usize {
        self.act(|state, id| {
            state.table.send_control(id, Control::Mark(Mark::Beat));
            state.table.transmit(&mut *state.stream);
            state.table.await_confirmation(id);
            state.send((id, bytes.len()), false, copy_from(bytes))
        })
    }

    /// It is dropped if the substream is closed.
    pub fn send_mark(&mut self, mark: Mark) {
        self.act(|state, id| {
            state.table.send_control(id, Control::Mark(mark));
            if !matches!(mark, Mark::Admit | Mark::Echo(_)) {
                state.table.await_confirmation(id);
            }
        });
    }

    /// Sends small payloads that were being joined.
    #[inline]
    pub fn push(&mut self) {
        if std::mem::take(&mut self.is_joining) {
            O::on_spare_stack(|| self.act(|state, _| state.stream.push()));
        }
    }

    /// Has all that was sent confirmed, which is then news.
    pub fn flush(&mut self) {
        self.act(|state, id| state.table.await_confirmation(id));
    }

    /// Whether the peer has all the payload and every mark.
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.view.progress.frames_in_flight == 0 && !self.view.progress.is_closed
    }

    /// The payload that the peer may lack, and its position. `None` if there is no memory for it.
    pub fn unconfirmed(&mut self) -> Option<(u64, Vec<u8>)> {
        self.act(|state, id| state.table.unconfirmed(&*state.stream, id))
    }

    // Receiving

    #[inline]
    pub fn received(&self) -> u64 {
        self.received
    }

    /// The oldest, with the payload that came before it.
    #[inline]
    pub fn next_mark(&mut self) -> Option<(u64, Mark)> {
        self.marks.pop_front()
    }

    /// Fills `into` with unread bytes, after the first `skip`. Returns false if it could not be reached.
    #[inline]
    pub fn copy(&self, skip: usize, mut into: Target<'_>) -> bool {
        let (State { table, stream, .. }, mut done) = (&*self.link.state.lock(), 0);
        table.read(&**stream, self.id, (skip, into.len()), |piece| {
            let part = into.part(done, piece.size());
            done += piece.size();
            match piece {
                Piece::Aside(bytes) => Source::from(bytes).copy_to(part),
                Piece::InRing { skip, .. } => stream.peek_into(skip, part).is_some(),
            }
        })
    }

    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        self.act(|state, id| {
            state.table.consume(&mut *state.stream, id, bytes);
            state.tending.was_used = true;
        });
    }

    /// A copy of all that it has received and not consumed. `None` if there is no memory for it.
    pub fn unread(&self) -> Option<Vec<u8>> {
        let (mut bytes, len) = (Vec::new(), (self.received - self.view.progress.consumed) as usize);
        bytes.try_reserve_exact(len).ok()?;
        bytes.resize(len, 0);
        self.copy(0, bytes.as_mut_slice().into());
        Some(bytes)
    }

    /// Shows the peer that our reader is moving, if only through TCP's bytes, unless a credit has done
    /// so since the last call or the peer has room anyway.
    pub fn report_if_silent(&mut self) {
        let least = self.windows.incoming.min(SEND_BUFFER) as u64 / 4;
        let Progress { received, consumed, reports, .. } = self.view.progress;
        if self.reports == reports && received - consumed >= least {
            self.act(|state, id| state.table.report(id));
        }
        self.reports = self.view.progress.reports;
    }

    // Waiting

    /// The waiter is woken once, by the next news. Pump afterwards, before sleeping.
    pub fn subscribe(&mut self, waiter: Arc<dyn Waiter>) -> Option<Subscription> {
        let low_water = self.send_buffer() / 2;
        // Apart, so that what has come already does not wake it.
        self.act(|state, _| state.arm());
        self.act(|state, id| {
            state.tending.was_used = true;
            if View::of(state, id).room < low_water {
                state.table.await_room(&*state.stream, id);
            }
            Some(state.watchers.add(state.table.owner(id)?, waiter, state.stream.channel()))
        })
    }

    pub fn unsubscribe(&mut self, subscription: Subscription, channel_fired: bool) {
        self.link.act(Some(self.id), |state| {
            state.watchers.has_fired |= channel_fired;
            if let Some(tenant) = state.table.owner(self.id) {
                state.watchers.remove(tenant, subscription.key);
            }
        });
    }

    /// While it is on, the service thread is called for all news, and sees to it that news is found.
    /// Returns whether it has just come on, so that earlier news may have been missed.
    #[inline]
    pub fn set_prompt(&mut self, on: bool) -> bool {
        let is_change = std::mem::replace(&mut self.is_prompt, on) != on;
        if is_change {
            self.act(|state, id| {
                state.table.owner(id).into_iter().for_each(|tenant| tenant.is_prompt = on);
                let lanes = &mut state.tending.prompt_lanes;
                *lanes = lanes.saturating_add_signed(if on { 1 } else { -1 });
            });
        }
        is_change && on
    }

    /// The service thread is called for the next news. Pump afterwards.
    pub fn rest(&mut self) {
        self.act(|state, id| state.table.owner(id).map(|tenant| tenant.is_resting = true));
    }

    // Ending

    /// Sends nothing more. It ends when the peer's link answers.
    pub fn close(&mut self) {
        self.act(|state, id| state.table.close(id));
    }

    /// As [`Self::close`], and a process that is leaving will wait for this mark to arrive.
    pub fn close_with(&mut self, mark: Mark) {
        let mailbox = Arc::clone(&self.link.mailbox);
        self.act(|state, id| {
            state.table.send_control(id, Control::Mark(mark));
            state.table.close(id);
            state.table.await_confirmation(id);
            if !std::mem::replace(&mut state.tending.is_finishing, true) {
                mailbox.note_finishing();
            }
        });
    }

    /// Ends it now, with what has arrived. Payload that the peer sends later is lost.
    pub fn stop(&mut self) {
        let _ = self.collect(|state, id| {
            state.pump(Some(id));
            state.table.stop(id);
        });
    }
}

impl<O: Os> State<O> {
    #[inline]
    fn send(
        &mut self,
        what: (LaneId, usize),
        may_join: bool,
        fill: impl FnMut(&mut [u8]) -> usize,
    ) -> usize {
        let sent = self.table.send(&mut *self.stream, what, fill);
        if may_join {
            self.stream.post();
        }
        (self.wants_push, self.tending.has_sent, self.tending.was_used) = (!may_join, true, true);
        sent
    }
}

fn copy_from(mut bytes: &[u8]) -> impl FnMut(&mut [u8]) -> usize {
    move |vacancy| {
        let now;
        (now, bytes) = bytes.split_at(vacancy.len());
        vacancy.copy_from_slice(now);
        now.len()
    }
}

impl<O: Os> Drop for Substream<O> {
    fn drop(&mut self) {
        O::on_spare_stack(|| self.link.release(self.id));
    }
}
