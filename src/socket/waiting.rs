//! Keeps the peer told how to wake those who wait for the socket.
//!
//! A thread that is about to sleep first [watches](Waiting::watch) the socket, so that the peer's
//! next bytes wake it, and then looks at the lane once more.

use std::os::fd::RawFd;
use std::sync::Arc;

use libc::{POLLIN, pollfd};
use rsrust_lanes::timers::{NAP_WITHOUT_BELL, RELATIVE_CHECK, RELAY_CHECK};
use rsrust_lanes::{
    AnyLane, Channel, Hold, Holder, Lane, Sleep, Subscription, Waiter, Waiters, Wake,
};
use rsrust_os::Os;
use rsrust_os::time::{NEVER, Nanos};
use rsrust_status::Reason;

use crate::common::Evidence;
use crate::family::Word;
use crate::stream::Stream;

/// One waiter's claim on a socket.
#[derive(Clone, Copy)]
pub struct Watch {
    kind: Kind,
    generation: u32,
    channel: Option<RawFd>,
    /// The channel is a doorbell, or for a thread an epoll set that holds one.
    has_doorbell: bool,
    /// That set holds the socket too.
    covers_socket: bool,
    subscription: Option<Subscription>,
    longest_sleep: Nanos,
    /// Nothing would tell a poll that a relative has given the socket to a relay.
    may_miss_relay: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Reader,
    /// A thread that waits for something else.
    Other,
    /// A membership of an epoll set.
    Member,
}

impl Watch {
    /// That of a reader which fell asleep while the socket was young.
    pub const BEFORE_ANY_LANE: Self = Self {
        kind: Kind::Reader,
        generation: 0,
        channel: None,
        has_doorbell: false,
        covers_socket: false,
        subscription: None,
        longest_sleep: NEVER,
        may_miss_relay: false,
    };

    /// What to sleep on beside the socket.
    pub fn channel(self) -> Option<RawFd> {
        self.channel
    }

    pub fn has_doorbell(self) -> bool {
        self.has_doorbell
    }

    /// If so, a thread needs only [`rsrust_lanes::Hold::sleep`].
    pub fn covers_socket(self) -> bool {
        self.covers_socket
    }

    /// Whether a lane's bytes will wake it with no help from the kernel's socket.
    pub fn is_reachable(self) -> bool {
        self.has_doorbell || self.subscription.is_some()
    }

    pub fn entry(self) -> pollfd {
        pollfd { fd: self.channel.unwrap_or(-1), events: POLLIN, revents: 0 }
    }

    /// After this long, look again although nothing has woken the sleeper.
    pub fn longest_sleep(self) -> Nanos {
        self.longest_sleep
    }

    /// The same for any sleep but one in the kernel's recv, which a relay's starter can end.
    pub fn longest_poll(self) -> Nanos {
        self.longest_sleep.min(if self.may_miss_relay { RELAY_CHECK } else { NEVER })
    }
}

pub struct Waiting<'a, O: Os> {
    pub(crate) stream: &'a mut Stream<O>,
}

impl<O: Os> Waiting<'_, O> {
    /// The program waits for bytes in a way that we see.
    #[inline]
    pub fn note_seen(&mut self) {
        let waiters = &mut self.stream.common.waiters;
        (waiters.evidence, waiters.was_turned_away) = (Evidence::Seen, false);
    }

    /// Tells the lane who waits. After asking to be woken, look at the lane again before sleeping.
    #[inline(always)]
    pub fn invite(&mut self) {
        if !self.stream.is_read_through_hooks() {
            return;
        }
        let (counts, generation) = (&self.stream.common.waiters, self.stream.state().generation());
        let current = counts.on_channel.0 == generation;
        let on_channel = if current { counts.on_channel.1 } else { 0 };
        let blind_threads = counts.threads - if current { counts.threads_on_channel } else { 0 };
        let enough = if counts.has_slept_unseen { Evidence::Seen } else { Evidence::Likely };
        let waiters = Waiters {
            on_socket: counts.threads + counts.members > on_channel
                || counts.evidence < Evidence::Spinning
                || counts.was_turned_away
                || self.stream.has_waiting_relative(),
            on_channel: on_channel > 0,
            may_be_unseen: counts.evidence != Evidence::Seen || counts.was_turned_away,
            all_reachable: counts.evidence >= enough
                && blind_threads == 0
                && !self.stream.has_waiting_relative(),
        };
        self.stream.step(|lane, state| lane.invite(state, waiters));
    }

    /// For a thread that is about to sleep. It must watch its `sleep`'s entry too.
    pub fn watch(&mut self, reading: bool, takes_doorbell: bool, sleep: &mut Sleep) -> Watch {
        let with_channel = reading && takes_doorbell || self.needs_channel();
        let kind = if reading { Kind::Reader } else { Kind::Other };
        let mut watch = self.begin(kind, with_channel.then_some(Holder::Thread), |stream| {
            let bell = stream.context.resources().bells().lend(sleep);
            if bell.is_none() && !O::may_hide_more() {
                stream.retire(Reason::Descriptors);
            }
            bell
        });
        self.stream.refresh_for_wait();
        // Asked last, as a relative may take the lane for a relay before it can see this sleeper.
        let is_ending = self.stream.state().has_lane() && self.stream.state().retiring().is_some();
        if reading && (is_ending || self.stream.shares_reads() && self.stream.has_backlog()) {
            watch.longest_sleep = watch.longest_sleep.min(RELAY_CHECK);
        } else if reading && self.stream.shares_reads() {
            watch.may_miss_relay = !(watch.has_doorbell && self.stream.listen_for_relay());
        }
        watch
    }

    /// For a member that its epoll set will no longer look at. Without `with_channel` the set watches
    /// only the kernel's socket.
    pub fn park(
        &mut self,
        with_channel: bool,
        name: u32,
        set: impl FnOnce() -> Option<Arc<dyn Waiter>>,
    ) -> Watch {
        self.begin(Kind::Member, with_channel.then_some(Holder::Set(name)), |_| set())
    }

    fn begin(
        &mut self,
        kind: Kind,
        holder: Option<Holder>,
        waiter: impl FnOnce(&mut Stream<O>) -> Option<Arc<dyn Waiter>>,
    ) -> Watch {
        let mut watch = Watch { kind, ..Watch::BEFORE_ANY_LANE };
        match holder
            .and_then(|holder| Some((self.stream.step(|lane, state| lane.arm(state))?, holder)))
        {
            Some((Wake::Link, _)) => {
                let waiter = waiter(self.stream);
                self.subscribe(&mut watch, waiter);
            }
            Some((Wake::Doorbell, holder)) => self.hold_doorbell(&mut watch, holder),
            Some((Wake::After(span), _)) => watch.longest_sleep = span,
            Some((Wake::SocketSuffices, _)) | None => {}
        }
        if self.stream.awaits_relative() {
            watch.longest_sleep = watch.longest_sleep.min(RELATIVE_CHECK);
        }
        watch.generation = self.stream.state().generation();
        self.count(watch, 1);
        self.invite();
        watch
    }

    fn subscribe(&mut self, watch: &mut Watch, waiter: Option<Arc<dyn Waiter>>) {
        let is_thread = watch.kind != Kind::Member;
        watch.subscription =
            waiter.and_then(|it| self.stream.step_rdma(|lane, _| lane.subscribe(it, is_thread))?);
        match watch.subscription {
            // A thread watches a link's channel once, however many of its lanes it waits for.
            Some(it) => watch.channel = it.channel.filter(|_| it.is_first || !is_thread),
            None => watch.longest_sleep = NAP_WITHOUT_BELL,
        }
    }

    fn hold_doorbell(&mut self, watch: &mut Watch, holder: Holder) {
        let stream = &mut *self.stream;
        let is_free = holder != Holder::Thread || stream.thread_hold.is_none();
        let lane = stream.shm().filter(|_| is_free);
        let another = stream.set_holds.last().or(stream.thread_hold.as_ref());
        let Some(hold) =
            lane.and_then(|it| it.hold_doorbell((holder, stream.id), another, stream.state()))
        else {
            return;
        };
        (watch.channel, watch.has_doorbell) = (Some(hold.fd), true);
        if holder == Holder::Thread {
            (watch.covers_socket, stream.thread_hold) = (hold.covers_socket, Some(hold));
        } else {
            stream.set_holds.push(hold);
        }
    }

    pub fn unwatch(&mut self, watch: Watch, channel_fired: bool) {
        self.count(watch, -1);
        let is_thread = watch.kind != Kind::Member;
        if watch.has_doorbell && is_thread {
            self.stream.thread_hold.take().filter(|_| channel_fired).inspect(|hold| hold.drain());
        } else if watch.generation != self.stream.state().generation() {
        } else if watch.has_doorbell {
            self.stream.set_holds.pop();
        } else if let Some(subscription) = watch.subscription {
            self.stream
                .step_rdma(|lane, _| lane.unsubscribe(subscription, is_thread, channel_fired));
        }
        self.invite();
    }

    fn count(&mut self, watch: Watch, change: i32) {
        let add = |count: &mut u32| *count = count.saturating_add_signed(change);
        let generation = self.stream.state().generation();
        let counts = &mut self.stream.common.waiters;
        match watch.kind {
            Kind::Other => return,
            Kind::Reader => add(&mut counts.threads),
            Kind::Member => add(&mut counts.members),
        }
        if counts.on_channel.0 != generation {
            (counts.on_channel, counts.threads_on_channel) = ((generation, 0), 0);
        }
        if watch.is_reachable() && watch.generation == generation {
            add(&mut counts.on_channel.1);
            if watch.kind == Kind::Reader {
                add(&mut counts.threads_on_channel);
            }
        }
        counts.threads_on_channel = counts.threads_on_channel.min(counts.threads);
    }

    /// Whether a thread of any relative is asleep until there is something to read.
    pub fn has_sleeping_reader(&self) -> bool {
        self.stream.has_sleeping_reader()
    }

    /// What the channel of a member's watch stands for.
    pub fn channel(&self) -> Option<Arc<dyn Channel>> {
        match self.stream.lane()? {
            AnyLane::Shm(_) => self.stream.set_holds.last().map(Hold::channel),
            AnyLane::Rdma(lane) => lane.channel(),
            AnyLane::Remote(_) => None,
        }
    }

    /// Whether a waiter must watch the lane's channel, or look by itself, to learn of new bytes.
    #[inline]
    pub fn needs_channel(&self) -> bool {
        self.stream.needs_channel()
    }

    /// Has the service thread look at the lane, at once if `urgent`.
    pub fn attend(&mut self, urgent: bool) {
        self.stream.step_rdma(|lane, _| lane.attend(urgent));
    }

    /// The program has nothing more to say for now, so sends that were being joined must go.
    #[inline]
    pub fn before_waiting(&mut self) {
        self.stream.step_rdma(|lane, _| lane.push());
    }

    #[inline]
    pub fn shares_one_shots(&self) -> bool {
        self.stream.common.was_shared
    }

    /// Whether a one-shot has fired in this epoll set, at the call of any relative.
    #[inline]
    pub fn is_spent_in(&self, set: u32) -> bool {
        halves(self.stream.common.spent_in).contains(&set)
    }

    pub fn note_spent_in(&mut self, set: u32, spent: bool) {
        let change = |word| {
            let mut sets = halves(word).map(|known| if known == set { 0 } else { known });
            if spent {
                sets.sort_unstable();
                sets[0] = set;
            }
            u64::from(sets[0]) << 32 | u64::from(sets[1])
        };
        self.stream.enter();
        let shared = self.stream.shared.as_ref().map(|shared| shared.update(Word::Spent, change));
        self.stream.common.spent_in = change(shared.unwrap_or(self.stream.common.spent_in));
    }
}

fn halves(word: u64) -> [u32; 2] {
    [(word >> 32) as u32, word as u32]
}
