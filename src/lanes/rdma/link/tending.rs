//! The service thread's visits to a link, and when it is called.

use std::os::fd::RawFd;

use rsrust_lane::link::{Ports, Wire};
use rsrust_os::time::{NEVER, Nanos};
use rsrust_os::{Os, Stream};
use rsrust_status::{Failure, Reason, Step};

use super::{Link, State};
use crate::rdma::silence::Silence;
use crate::service::Command;
use crate::timers::{HURRIED_VISIT, LINK_LINGER, LINK_SILENCE, SLOW_VISIT, VISIT};

/// Visits for which the service thread hurries after it was last needed for bytes that wait.
const HURRY: u32 = 20;
const SILENT: Failure = Failure::new(Step::Complete, libc::ETIMEDOUT);
const IDLE: Failure = Failure::new(Step::Complete, libc::ECANCELED).because(Reason::Idle);

#[derive(Default)]
pub(super) struct Tending {
    /// Since the last visit, the program has sent, and has sent, received or waited.
    pub has_sent: bool,
    pub was_used: bool,
    last_used: Nanos,
    last_had_lanes: Nanos,
    /// Lanes whose news the service thread wants at once.
    pub prompt_lanes: u32,
    /// A lane's last mark is on its way.
    pub is_finishing: bool,
    hurried: u32,
    silence: Option<Silence>,
    /// What the service thread is doing about the link.
    comes_back: bool,
    watches: bool,
    is_called: bool,
}

impl Tending {
    pub fn new(now: Nanos) -> Self {
        Self { last_had_lanes: now, is_called: true, ..Self::default() }
    }
}

pub struct LinkVisit {
    pub due: Nanos,
    /// To be watched until then.
    pub channel: Option<RawFd>,
    /// The connections that the client has offered since the last visit.
    pub offers: Vec<Ports>,
    pub has_failed: bool,
    pub lanes: usize,
}

impl<O: Os> State<O> {
    /// Whether nobody else can be counted on to see an event in time.
    #[inline]
    fn needs_watching(&self) -> bool {
        self.watchers.has_followers()
            || self.tending.prompt_lanes > 0
            || self.stream.is_held_up()
            || self.table.has_queue()
            || self.table.lanes() == 0
    }

    /// Returns whether anything is unconfirmed.
    fn await_confirmation(&mut self, now: Nanos) -> bool {
        let silence = Silence::after(self.tending.silence.take(), self.stream.confirmed(), now);
        self.stream.push();
        // A sender that has paused needs its confirmations before its death can be a clean one.
        if !std::mem::take(&mut self.tending.has_sent) || silence.length >= SLOW_VISIT {
            self.stream.flush();
        }
        if self.table.is_settled() {
            return false;
        } else if silence.length >= LINK_SILENCE {
            self.fail(SILENT);
        }
        self.tending.silence = Some(silence);
        true
    }
}

impl<O: Os> Link<O> {
    #[inline]
    pub(super) fn call_service_if_needed(&self, state: &mut State<O>) {
        let has_failed = state.failure.is_some();
        if state.tending.is_finishing && (has_failed || state.table.is_settled()) {
            state.tending.is_finishing = false;
            self.mailbox.note_finished();
        }
        let must_hurry = state.tending.has_sent
            && state.stream.has_staged()
            && std::mem::replace(&mut state.tending.hurried, HURRY) == 0;
        let Tending { comes_back, watches, was_used, .. } = state.tending;
        let is_needed = must_hurry
            || !comes_back && (was_used || !state.table.is_settled() && !has_failed)
            || !watches && state.needs_watching() && !has_failed
            || has_failed && (watches || comes_back || state.table.lanes() == 0)
            || state.table.has_fresh_offers();
        if is_needed && !std::mem::replace(&mut state.tending.is_called, true) {
            self.mailbox.post(Command::Tend(self.id));
        }
    }

    /// If it `is_awaited`, a connection wants to hear at once of the client's offers.
    pub(crate) fn visit(&self, now: Nanos, has_fired: bool, is_awaited: bool) -> LinkVisit {
        self.act(None, |state| {
            state.watchers.has_fired |= has_fired;
            std::mem::take(&mut state.released).into_iter().for_each(|lane| state.remove(lane));
            let tending = &mut state.tending;
            if std::mem::take(&mut tending.was_used) {
                tending.last_used = now;
            }
            if state.table.lanes() > 0 || is_awaited {
                tending.last_had_lanes = now;
            }
            let (is_in_use, idle_at) =
                (now < tending.last_used + VISIT, tending.last_had_lanes + LINK_LINGER);
            if now >= idle_at {
                state.fail(IDLE);
            }

            state.pump(None);
            state.transmit();
            let watches = !is_in_use || is_awaited || state.needs_watching();
            if watches || has_fired && !state.watchers.is_empty() {
                state.arm();
                state.transmit();
            }
            let is_unsettled = state.failure.is_none() && state.await_confirmation(now);

            let (has_failed, tending) = (state.failure.is_some(), &mut state.tending);
            let due = match () {
                () if has_failed => NEVER,
                () if tending.hurried > 0 => now + HURRIED_VISIT,
                () if is_in_use || is_unsettled => now + VISIT,
                () => idle_at,
            };
            tending.hurried = tending.hurried.saturating_sub(1);
            (tending.comes_back, tending.watches) = (due <= now + VISIT, watches && !has_failed);
            tending.is_called = false;
            LinkVisit {
                due,
                channel: tending.watches.then(|| state.stream.channel()),
                offers: state.table.take_fresh_offers(),
                has_failed,
                lanes: state.table.lanes(),
            }
        })
    }

    /// Another link needs its memory or its descriptor.
    pub(crate) fn close_if_idle(&self) {
        self.act(None, |state| {
            if state.table.lanes() == 0 && state.table.is_settled() {
                state.fail(IDLE);
            }
        });
    }
}
