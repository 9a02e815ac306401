//! A receive: where it looks for bytes, and when it asks the kernel.

mod backlog;
mod merge;

use rsrust_lane::{Corrupt, Next};
use rsrust_lanes::Lane;
use rsrust_lanes::timers::PEER_CHECK;
use rsrust_os::time::{MICROSECOND, Nanos};
use rsrust_os::{Buffers, Errno, Os, Result};

use crate::common::Evidence;
use crate::family::Progress;
use crate::stream::Stream;
use crate::waiting::Waiting;

/// A program that finds nothing this often in a row is polling the socket itself.
const POLLING: u32 = 8;
/// One that comes back this soon has not slept in between.
const AT_ONCE: Nanos = MICROSECOND;
/// How long its receive looks for bytes, which then need no wake byte, before it gives EAGAIN.
const LINGER: Nanos = 4 * MICROSECOND;
/// This many receives of at most this size, with no send between, are a stream of small messages.
const STREAM: u32 = 64;
const SMALL: usize = 512;
const DISTANCE: Nanos = 2 * MICROSECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Receive {
    Take,
    Peek,
}

/// How this process has been reading.
#[derive(Default)]
pub struct Habits {
    /// When the kernel was last asked about the peer.
    checked: Nanos,
    /// A wait saw an event on the kernel's socket, which the next receive must look at.
    kernel_has_news: bool,
    /// The latest receive may have left such an event unanswered.
    had_news: bool,
    /// Receives in a row that found nothing.
    empty_reads: u32,
    /// The time, and the thread's count of calls, when one last gave EAGAIN.
    turned_away_at: (Nanos, u32),
    /// How many of those in a row were followed by another at once.
    prompt_returns: u32,
    /// The kernel's tick at the latest receive that took no short cut.
    tick: u64,
    /// Receives since the last send.
    streak: u32,
    /// The turn of its thread's epoll loop at the latest receive, and how often that has changed.
    loop_turns: (u32, u32),
}

impl Habits {
    #[inline]
    pub fn end_streak(&mut self) {
        self.streak = 0;
    }
}

pub struct Reader<'a, O: Os> {
    pub(crate) stream: &'a mut Stream<O>,
    pub(crate) habits: &'a mut Habits,
}

impl<O: Os> Reader<'_, O> {
    /// One step of the program's receive: moves what has arrived. Returns whether the stream has
    /// ended; an error is left for [`crate::Socket::take_error`].
    #[inline(always)]
    pub fn receive(&mut self, into: &mut Buffers<'_>, how: Receive, blocks: bool) -> bool {
        self.habits.had_news = std::mem::take(&mut self.habits.kernel_has_news);
        // A peek that waits for more than there is hears of the stream's end in no other way.
        let ask =
            self.habits.had_news || if blocks { how == Receive::Peek } else { self.check_is_due() };
        let before = into.done();
        if !std::mem::replace(&mut self.stream.common.waiters.has_asked, true) {
            self.stream.check_late(0);
        }
        if self.stream.common.waiters.was_turned_away {
            self.note_return();
        }
        if std::mem::replace(&mut self.habits.tick, O::tick()) != self.habits.tick {
            self.stream.follow_switch(O::now());
        }
        self.keep_distance(into.left());
        let ended = match self.stream.shares_reads() {
            true => self.fill_beside_relatives(into, how, ask),
            false => self.fill(into, how, ask),
        };
        if into.left() == 0 && self.stream.state().is_at_resume() {
            // The record would make the kernel's socket readable to a wait that we do not see.
            self.stream.refresh();
        }

        let (habits, found) = (&mut *self.habits, into.done() > before);
        // One edge may stand for bytes and for the end that a killed peer left behind them, and
        // an end is there for every later receive.
        habits.kernel_has_news = ended || habits.had_news && found && !blocks;
        habits.empty_reads = if found { 0 } else { habits.empty_reads.saturating_add(1) };
        habits.streak = habits.streak.saturating_add(found.into());
        let evidence = &mut self.stream.common.waiters.evidence;
        if blocks && !found {
            *evidence = Evidence::Seen;
        } else if blocks || habits.empty_reads >= POLLING {
            *evidence = Evidence::Likely.max(*evidence);
        }
        ended || self.stream.state().has_error()
    }

    /// A reader that is always behind never has to wait for this socket. If it keeps coming from an
    /// epoll_wait that we see, that is where it would. For a socket that `is_in_set`, once is enough: a
    /// proxy may move megabytes between two waits.
    #[inline]
    pub fn note_loop_turn(&mut self, turn: u32, is_in_set: bool) {
        let ((latest, changes), waiters) =
            (&mut self.habits.loop_turns, &mut self.stream.common.waiters);
        if waiters.evidence == Evidence::None && std::mem::replace(latest, turn) != turn {
            *changes += 1;
            if is_in_set || *changes >= POLLING {
                waiters.evidence = Evidence::Likely;
                Waiting { stream: self.stream }.invite();
            }
        }
    }

    /// The program is back after EAGAIN.
    fn note_return(&mut self) {
        let (habits, waiters) = (&mut *self.habits, &mut self.stream.common.waiters);
        let (time, calls) = habits.turned_away_at;
        let is_prompt =
            O::hook_calls() == calls.wrapping_add(1) && O::now().saturating_sub(time) < AT_ONCE;
        habits.prompt_returns = if is_prompt { habits.prompt_returns.saturating_add(1) } else { 0 };
        waiters.was_turned_away = false;
        if habits.prompt_returns >= POLLING {
            waiters.evidence = Evidence::Spinning.max(waiters.evidence);
        } else if !is_prompt {
            // Whatever it was seen to do before, it has waited elsewhere this time.
            waiters.evidence = Evidence::Likely.min(waiters.evidence);
        }
    }

    /// For a receive that is about to give EAGAIN. If the program would only call again, waits a
    /// moment for it, and returns whether bytes have come.
    pub(crate) fn linger(&mut self) -> bool {
        if self.habits.prompt_returns < POLLING || !self.is_silent() {
            return false;
        }
        let until = O::after(LINGER);
        while self.is_silent() && O::now() < until {
            O::relax();
        }
        self.lane_is_readable()
    }

    pub(crate) fn note_turned_away(&mut self) {
        self.stream.common.waiters.was_turned_away = true;
        self.habits.turned_away_at = (O::now(), O::hook_calls());
    }

    /// A short cut to [`Self::receive`] for bytes that are on the lane. Returns whether it took some,
    /// and all that there are or that fit, or else `into` is bad.
    #[inline(always)]
    pub fn receive_at_once(&mut self, into: &mut Buffers<'_>) -> bool {
        let common = &self.stream.common;
        let is_seen = common.waiters.evidence >= Evidence::Spinning;
        if !is_seen | common.waiters.was_turned_away {
            return false;
        }
        self.keep_distance(into.left());
        let start = into.done();
        let Some((is_complete, path)) = self.stream.receive_at_once(into) else { return false };
        if into.done() == start {
            self.habits.empty_reads |= u32::from(is_complete);
            return into.has_faulted();
        }
        self.stream.report.received(path, into.done() - start);
        (self.habits.had_news, self.habits.empty_reads) = (self.habits.kernel_has_news, 0);
        self.habits.streak = self.habits.streak.saturating_add(1);
        is_complete
    }

    /// Whether a receive that found nothing is certain to find nothing again.
    #[inline(always)]
    pub fn is_silent(&self) -> bool {
        self.stream.common.waiters.evidence >= Evidence::Spinning
            && self.stream.shm().is_some_and(|lane| lane.is_silent(self.stream.state()))
    }

    /// As [`Self::fill`]. It starts again if a relative reads first, unless it has taken bytes.
    #[inline(never)]
    fn fill_beside_relatives(&mut self, into: &mut Buffers<'_>, how: Receive, ask: bool) -> bool {
        let start = into.done();
        self.stream.set_receiving(true);
        let ended = loop {
            let ended = self.fill(into, how, ask);
            let is_certain = how == Receive::Take && into.done() > start && !ended;
            if is_certain && self.stream.progress() == Progress::Current
                || self.stream.reads_are_current()
            {
                break ended;
            } else if how == Receive::Peek {
                into.rewind(into.done() - start);
            }
            O::on_spare_stack(|| self.stream.follow_reads());
            if into.done() > 0 || self.stream.awaits_relative() {
                self.stream.repeat_edges();
                break false;
            }
        };
        self.stream.set_receiving(false);
        self.stream.remove_if_drained();
        ended
    }

    /// Asks the kernel only if `ask` says so or the lane cannot tell.
    #[inline(always)]
    fn fill(&mut self, into: &mut Buffers<'_>, how: Receive, ask: bool) -> bool {
        let (start, state) = (into.done(), self.stream.state());
        if self.may_meet_real_receive() {
            // Beside a real receive, all must come from one call, so the kernel is asked first.
            self.stream.refresh();
            return self.fill_with_kernel(into, how);
        }
        if how == Receive::Take
            && self
                .stream
                .shm()
                .map_or_else(|| self.stream.has_backlog(), |lane| lane.has_known_backlog(state))
        {
            self.gather(into, how);
            if into.left() == 0 {
                return false;
            }
        }
        let exact = self.stream.refresh();
        // A peek starts from the front each time, so it must know everything first.
        if how == Receive::Take || exact && !ask {
            self.gather(into, how);
            if into.left() == 0 || exact && !(ask && into.done() == start) {
                return false;
            }
        }
        self.fill_with_kernel(into, how)
    }

    fn fill_with_kernel(&mut self, into: &mut Buffers<'_>, how: Receive) -> bool {
        O::on_spare_stack(|| self.ask_and_gather(into, how))
    }

    fn ask_and_gather(&mut self, into: &mut Buffers<'_>, how: Receive) -> bool {
        if self.stream.slot.is_remote() || self.stream.progress() != Progress::Current {
            return false;
        }
        let waiting = O::waiting(self.stream.fd(), into.left());
        let read = self.stream.state().tcp().read;
        let ended = self.learn(waiting);
        if self.stream.state().tcp().read > read && !ended {
            // The kernel's answer was about a resume record, and there may be more behind it.
            return self.ask_and_gather(into, how);
        }
        self.gather(into, how);
        if how == Receive::Take && self.stream.state().is_at_resume() {
            // The reader has just reached one.
            self.stream.refresh();
            if !self.stream.state().is_at_resume() && into.left() > 0 && !ended {
                return self.ask_and_gather(into, how);
            }
            self.gather(into, how);
        }
        let is_end = ended && into.left() > 0;
        if is_end
            && how == Receive::Take
            && self.lacks_tcp_bytes()
            && self.stream.reads_are_current()
        {
            self.stream.common.stream.keep_error(Errno::CONNRESET);
        }
        is_end
    }

    /// At TCP's end: whether lane bytes still wait for earlier ones. Once both FINs have passed, a
    /// relative's reset empties the kernel's socket and leaves no error there.
    fn lacks_tcp_bytes(&self) -> bool {
        let state = self.stream.state();
        let may_come = state.is_read_shut() || state.has_raw_readers();
        !may_come
            && self.stream.has_backlog()
            && matches!(self.next(&mut self.cursor()), Ok(Next::Tcp(_)))
    }

    /// Takes in the kernel's answer to a peek. Returns whether the stream has ended.
    pub fn learn(&mut self, waiting: Result<usize>) -> bool {
        let state = &mut self.stream.common.stream;
        match waiting {
            Ok(bytes) => state.learn_waiting(bytes),
            Err(Errno::AGAIN) => {}
            Err(errno) => state.keep_receive_error(errno),
        }
        let ended = !matches!(waiting, Ok(1..) | Err(Errno::AGAIN));
        if ended {
            self.stream.step(|lane, state| lane.saw_end(state, waiting.is_err()));
        }
        self.stream.refresh();
        ended
    }

    /// Whether a receive would get lane bytes now.
    #[inline]
    pub fn lane_is_readable(&self) -> bool {
        matches!(self.next(&mut self.cursor()), Ok(Next::Lane(_)) | Err(Corrupt))
            && self.stream.progress() != Progress::HeldUp
    }

    /// Changes whenever this process or a relative is found to have read more.
    pub fn place(&self) -> (u32, u64, u64) {
        let cursor = self.cursor();
        (self.stream.state().generation(), cursor.to_word(), cursor.tcp.read)
    }

    /// The receive must end although there may be more, as a relative has had the next bytes.
    pub fn end_early(&mut self) {
        self.stream.repeat_edges();
    }

    /// FIONREAD.
    pub fn unread(&mut self) -> usize {
        let mut counted = Buffers::counting(i32::MAX as usize);
        match self.stream.refresh() {
            _ if self.stream.shares_reads() => {
                self.fill_beside_relatives(&mut counted, Receive::Peek, true);
            }
            true => self.gather(&mut counted, Receive::Peek),
            false => _ = self.fill_with_kernel(&mut counted, Receive::Peek),
        }
        counted.done()
    }

    /// TCP_INQ. The end of the stream counts as a byte, so that the reader comes back for it.
    pub fn left_after_receive(&mut self) -> usize {
        let mut counted = Buffers::counting(i32::MAX as usize);
        let asked = !self.stream.refresh() || self.habits.had_news;
        let ended = if !asked {
            self.gather(&mut counted, Receive::Peek);
            false
        } else {
            self.fill_with_kernel(&mut counted, Receive::Peek)
        };
        let has_fin = || O::poll_now(self.stream.fd(), libc::POLLRDHUP) & libc::POLLRDHUP != 0;
        counted.done() + usize::from(ended || asked && counted.done() > 0 && has_fin())
    }

    #[inline]
    pub(crate) fn note_kernel_event(&mut self) {
        self.habits.kernel_has_news = true;
    }

    /// At this time the kernel knew of no end to the connection.
    #[inline]
    pub fn note_peer_alive(&mut self, time: Nanos) {
        if time > self.habits.checked {
            self.habits.checked = time;
            self.stream.step_shm(|lane, _| lane.heard_from_peer(time));
        }
    }

    /// An event loop reads until it finds nothing, and then has other work.
    #[inline]
    pub fn end_streak(&mut self) {
        self.habits.end_streak();
    }

    /// Call around a real receive. `end` gets the bytes that it consumed.
    pub fn begin_raw(&mut self) {
        self.stream.common.waiters.has_asked = true;
        self.stream.common.stream.begin_raw_read();
    }

    pub fn end_raw(&mut self, bytes: usize) {
        self.stream.common.stream.end_raw_read(bytes);
        self.stream.end_take();
        self.stream.report.received(self.stream.kernel_path(), bytes);
        self.stream.check_late(0);
    }

    /// A reader on the sender's heels makes each small message cost two cache misses. So in a
    /// one-way stream of them it lets a few gather.
    #[inline(always)]
    fn keep_distance(&self, wanted: usize) {
        let streaming = self.habits.streak >= STREAM && self.habits.empty_reads == 0;
        let state = self.stream.state();
        if streaming
            && wanted <= SMALL
            && self.stream.shm().is_some_and(|lane| !lane.has_known_backlog(state))
        {
            pause::<O>();
        }
    }

    /// A killed peer shows only in the kernel, so an empty lane is not believed for long.
    fn check_is_due(&mut self) -> bool {
        if self.lane_is_readable() {
            return false;
        }
        let now = O::now();
        if now.saturating_sub(self.habits.checked) < PEER_CHECK {
            return false;
        }
        let heard = self.stream.shm().and_then(|lane| lane.heard_lately(now));
        self.habits.checked = heard.unwrap_or(now);
        heard.is_none()
    }
}

#[inline(never)]
fn pause<O: Os>() {
    let until = O::after(DISTANCE);
    while O::now() < until {
        O::relax();
    }
}
