//! One socket's place in one epoll set: what its lane adds to the kernel's events, and takes away.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::sync::Arc;

use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD, EPOLLET, EPOLLONESHOT, epoll_event};
use rsrust_os::Os;
use rsrust_os::time::{MILLISECOND, NEVER, Nanos};
use rsrust_socket::{Socket, Watch, Writable};

use super::set::{OwnEvent, Set};
use crate::patience::Patience;
use crate::survey::survey;

const READ: u32 = (libc::EPOLLIN | libc::EPOLLRDNORM) as u32;
const WRITE: u32 = (libc::EPOLLOUT | libc::EPOLLWRNORM) as u32;
const DEAD: u32 = (libc::EPOLLERR | libc::EPOLLHUP) as u32;
/// The events that mean nothing but "while this holds".
const PLAIN: u32 = READ | WRITE | DEAD | libc::EPOLLRDHUP as u32;
/// An active member with nothing to report for this long is parked.
const PARK_AFTER: Nanos = 5 * MILLISECOND;

pub struct Member<O: Os> {
    pub(super) set: Arc<Set<O>>,
    pub(super) fd: RawFd,
    pub(super) events: u32,
    pub(super) data: u64,
    /// False after a one-shot has fired.
    pub(super) armed: bool,
    /// The socket's arrivals at the last report; `None` if there has been none.
    pub(super) seen: Option<u64>,
    lag: Lag,
    /// On the set's active list.
    active: bool,
    /// Present while the kernel will report new bytes.
    watch: Option<Watch>,
    /// The lane's channel, as we added it to the kernel's set.
    channel: Option<RawFd>,
    /// The program waits for room on a full lane, which the kernel cannot report.
    owes_write: bool,
    round: u64,
    /// Since when it has been active with nothing to report.
    quiet_since: Option<Nanos>,
}

/// How the kernel's entry differs from what the program asked for.
///
/// While a level-triggered member is active its lane answers for it, so the kernel is spared the
/// changes that event loops make around every request. It catches up before anyone relies on it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lag {
    None,
    Changed,
    Deleted,
    /// Neither has it any more.
    Gone,
}

impl<O: Os> Member<O> {
    pub(super) fn new(
        set: Arc<Set<O>>,
        fd: RawFd,
        epoll_event { events, u64: data }: epoll_event,
    ) -> Self {
        let (seen, watch, channel, quiet_since) = (None, None, None, None);
        let (armed, active, owes_write, lag, round) = (true, false, false, Lag::None, 0);
        Self {
            set,
            fd,
            events,
            data,
            armed,
            seen,
            lag,
            active,
            watch,
            channel,
            owes_write,
            round,
            quiet_since,
        }
    }

    pub(super) fn is_gone(&self) -> bool {
        self.lag == Lag::Gone
    }

    fn has(&self, flag: c_int) -> bool {
        self.events & flag as u32 != 0
    }

    pub(super) fn control(&self, operation: c_int, events: u32) -> rsrust_os::Result<()> {
        O::epoll_control(self.set.fd(), operation, self.fd, events, self.data)
    }

    /// Changes the kernel's entry, which also makes the kernel look at the socket afresh.
    fn register(&self, events: u32) {
        // An exclusive entry cannot be modified.
        let _ = match self.has(libc::EPOLLEXCLUSIVE) {
            true => {
                self.control(EPOLL_CTL_DEL, 0).and_then(|()| self.control(EPOLL_CTL_ADD, events))
            }
            false => self.control(EPOLL_CTL_MOD, events),
        };
    }

    pub(super) fn set_channel(&mut self, channel: Option<RawFd>, index: u32) {
        if self.channel != channel {
            let data = OwnEvent::Channel(index).data();
            let control =
                |operation, fd| O::epoll_control(self.set.fd(), operation, fd, READ, data);
            let _ = self.channel.map(|old| control(EPOLL_CTL_DEL, old));
            let _ = channel.map(|new| control(EPOLL_CTL_ADD, new));
            self.channel = channel;
        }
    }
}

pub struct Glance {
    /// What the lane has to report.
    pub events: u32,
    pub ask_kernel: bool,
    nap: Nanos,
}

/// A member, with its socket.
pub struct Membership<'a, O: Os> {
    pub(super) member: &'a mut Member<O>,
    pub(super) socket: &'a mut Socket<O>,
}

impl<O: Os> Membership<'_, O> {
    pub fn data(&self) -> u64 {
        self.member.data
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.member.active
    }

    #[inline]
    fn is_armed(&mut self) -> bool {
        let shared = self.member.has(EPOLLONESHOT) && self.socket.waiting().shares_one_shots();
        if shared {
            !self.socket.waiting().is_spent_in(self.member.set.name())
        } else {
            self.member.armed
        }
    }

    fn set_armed(&mut self, armed: bool) {
        self.member.armed = armed;
        self.socket.waiting().note_spent_in(self.member.set.name(), !armed);
    }

    /// The kernel has just taken the program's `event` for this member.
    pub(super) fn renew(&mut self, event: epoll_event) {
        let member = &mut *self.member;
        (member.events, member.data, member.owes_write, member.seen) =
            (event.events, event.u64, false, None);
        self.set_armed(true);
        self.reconsider();
    }

    /// The kernel has just looked at its socket for this member; we look at the lane.
    pub fn reconsider(&mut self) {
        let exposed = self.member.set.is_exposed();
        if exposed {
            self.member.set_channel(None, 0);
            self.socket.waiting().attend(true);
        }
        if exposed || !self.member.active && self.member.watch.is_none() {
            self.watch(false);
        }
        if self.socket.has_lane() {
            self.member.set.set_patience(Patience::NEW);
            self.socket.refresh();
            let is_blind = self.socket.waiting().needs_channel() && self.member.channel.is_none();
            if self.socket.reader().lane_is_readable() || is_blind && !exposed {
                self.activate();
            }
        }
    }

    /// Makes the set look at this member now, waking a sleeper if there is one.
    pub fn activate(&mut self) {
        let Member { set, active, .. } = self.member;
        let must_wake = set.list(self.socket.id(), active, false) || set.is_exposed();
        if must_wake && !set.kick(true) && self.catch_up() && self.is_armed() {
            // With no descriptor to spare, the kernel's socket does it: beside a lane it has room.
            self.member.register(self.member.events | WRITE);
            self.member.lag = Lag::Changed;
        }
    }

    /// Something happened that a parked member would miss.
    pub(super) fn look_again(&mut self) {
        let set = &self.member.set;
        if !self.member.active && !set.is_dormant() && !set.is_exposed() {
            self.activate();
        }
    }

    pub(super) fn repeat_edges(&mut self) {
        if self.member.has(EPOLLET) && !self.member.set.is_dormant() && self.is_armed() {
            self.member.register(self.member.events);
        }
    }

    /// Bytes came of which an outer wait knows nothing.
    pub(super) fn note_arrival(&mut self) {
        let wanted = self.member.set.is_exposed() && self.member.events & READ != 0;
        if wanted && self.is_armed() && self.socket.has_backlog() {
            self.activate();
        }
    }

    /// The program is reading, so more will come: let it come with no wake-up, where nobody sleeps.
    #[inline]
    pub(super) fn after_read(&mut self) {
        let Member { set, active, watch, quiet_since, .. } = self.member;
        *quiet_since = None;
        if *active && watch.is_none() || set.is_dormant() {
            return;
        }
        let exposed = set.is_exposed();
        if !exposed && !set.list(self.socket.id(), active, true) {
            self.unwatch();
        } else if self.socket.reader().lane_is_readable() {
            self.activate();
        } else if exposed && self.unlist() {
            self.member.set.kick(false);
        }
    }

    /// A send found the lane full. The kernel's socket never was, so it has no edge to give.
    pub(super) fn after_short_send(&mut self) {
        if self.member.events & WRITE == 0 || self.member.owes_write || !self.is_armed() {
        } else if self.member.set.is_exposed() || self.member.set.is_dormant() {
            self.member.register(self.member.events);
        } else {
            self.member.owes_write = true;
            self.activate();
        }
    }

    /// Hands the member back to the kernel. Returns how long the set may sleep on its account.
    pub fn park(&mut self) -> Nanos {
        if !self.catch_up() {
            return NEVER;
        }
        // The channel also fires for acknowledgements, which an outer wait must not see. There the
        // service thread watches it, and kicks the set.
        let watch = self.watch(!self.member.set.is_exposed());
        if watch.channel().is_some() {
            self.member.set_channel(watch.channel(), self.socket.id().index);
        }
        let glance = self.glance();
        if glance.events != 0 {
            return 0;
        }
        let stays = self.member.owes_write || watch.longest_sleep() != NEVER;
        if !stays {
            self.unlist();
        }
        watch.longest_sleep().min(if glance.ask_kernel || stays { glance.nap } else { NEVER })
    }

    /// Parks a member that has had nothing to report for a while.
    #[inline]
    pub fn park_if_quiet(&mut self, now: Nanos) {
        if now.saturating_sub(*self.member.quiet_since.get_or_insert(now)) > PARK_AFTER {
            self.park();
        }
    }

    fn watch(&mut self, with_channel: bool) -> Watch {
        let watch = self.socket.waiting().park(with_channel);
        if let Some(old) = self.member.watch.replace(watch) {
            self.socket.waiting().unwatch(old, false);
        }
        watch
    }

    /// Returns whether it was watching.
    pub(super) fn unwatch(&mut self) -> bool {
        self.member.watch.take().map(|watch| self.socket.waiting().unwatch(watch, false)).is_some()
    }

    /// Returns whether that emptied the active list.
    fn unlist(&mut self) -> bool {
        self.member.quiet_since = None;
        std::mem::take(&mut self.member.active) && self.member.set.unlist(self.socket.id())
    }

    /// The kernel's entry is gone, or about to go.
    pub fn leave(&mut self) {
        self.unwatch();
        self.unlist();
        self.member.set_channel(None, 0);
        self.member.set.unname_socket(self.member.data, self.socket.id());
        self.member.lag = Lag::Gone;
    }

    /// Returns whether the program's call is done. Only one that is certain to succeed is deferred.
    #[inline]
    pub(super) fn defer(&mut self, operation: c_int, event: Option<epoll_event>) -> bool {
        let member = &mut *self.member;
        let on_lane = self.socket.has_lane() && self.socket.state().retiring().is_none();
        // With no watch, nobody has slept on the set since the member became active.
        let attended = member.active && member.watch.is_none() && !member.set.is_forked();
        if !(on_lane && attended && member.events & !PLAIN == 0 && !member.owes_write) {
            return false;
        }
        let event =
            event.filter(|event| event.events & !PLAIN == 0 && { event.u64 } == member.data);
        (member.lag, member.events) = match (operation, member.lag == Lag::Deleted, event) {
            (EPOLL_CTL_ADD, true, Some(event)) | (EPOLL_CTL_MOD, false, Some(event)) => {
                (Lag::Changed, event.events)
            }
            (EPOLL_CTL_DEL, false, _) => (Lag::Deleted, 0),
            _ => return false,
        };
        true
    }

    /// Tells the kernel what was deferred. Returns false if that removed the member.
    pub fn catch_up(&mut self) -> bool {
        match std::mem::replace(&mut self.member.lag, Lag::None) {
            Lag::None => {}
            Lag::Changed => self.member.register(self.member.events),
            Lag::Deleted | Lag::Gone => {
                let _ = self.member.control(EPOLL_CTL_DEL, 0);
                self.leave();
            }
        }
        !self.member.is_gone()
    }

    /// We may not be asked again, so the kernel's entry must be all that the program asked for.
    pub fn restore(&mut self) {
        if self.catch_up() && self.member.owes_write && self.is_armed() {
            self.member.register(self.member.events);
        }
    }

    /// Adds the entry again, after the descriptors came to name another socket.
    pub(super) fn rejoin(&mut self) {
        let events = if self.is_armed() { self.member.events } else { EPOLLONESHOT as u32 };
        let _ = self.member.control(EPOLL_CTL_ADD, events);
    }

    /// Looks at an active member without reporting it.
    #[inline]
    pub fn glance(&mut self) -> Glance {
        let Member { lag, events, owes_write, .. } = *self.member;
        let mut glance = Glance { events: 0, ask_kernel: false, nap: NEVER };
        if lag == Lag::Deleted {
            return glance;
        }
        // The kernel does not know yet that the program wants to write.
        let answers_write = lag == Lag::Changed && events & WRITE != 0;
        let lane = survey(self.socket, true, owes_write || answers_write);
        let writable = lane.is_some_and(|lane| lane.writable == Writable::Yes);
        glance.ask_kernel = lane.is_some_and(|lane| lane.ask_kernel);
        if lag == Lag::Changed
            && (lane.is_none() || glance.ask_kernel || answers_write && !writable)
        {
            self.catch_up();
            glance.ask_kernel = true;
        }
        let armed = self.is_armed();
        match lane.map(|lane| lane.writable) {
            Some(Writable::NotFor(nap)) => glance.nap = nap,
            _ if std::mem::take(&mut self.member.owes_write) && armed => {
                self.member.register(events);
                glance.ask_kernel = true;
            }
            _ => {}
        }
        let edge = self.member.has(EPOLLET);
        if armed && (!edge || self.member.seen != Some(self.socket.arrivals())) {
            if lane.is_some_and(|lane| lane.readable) {
                glance.events = events & READ;
            } else if edge && self.socket.has_backlog() && self.kernel_has_bytes() {
                // New lane bytes are an edge even while older ones wait in the kernel's socket.
                (glance.events, glance.ask_kernel) = (events & READ, true);
            }
        }
        if answers_write && writable {
            glance.events |= events & WRITE;
        }
        glance
    }

    fn kernel_has_bytes(&self) -> bool {
        O::poll_now(self.socket.fd(), libc::POLLIN) & libc::POLLIN != 0
    }

    /// Reports a member that the kernel did not. Returns its events, or 0.
    #[inline]
    pub fn report_lane(&mut self, round: u64) -> u32 {
        if self.member.round == round {
            return 0;
        }
        let Glance { mut events, ask_kernel, .. } = self.glance();
        if events != 0 {
            // An event carries everything that holds, not only what is new.
            let wanted = self.member.events;
            let writable = (wanted & WRITE != 0).then(|| self.socket.writer().writable());
            let kernel_decides = writable == Some(Writable::AskKernel);
            if ask_kernel || kernel_decides {
                let asked = if kernel_decides { wanted } else { wanted & !WRITE };
                events |= O::poll_now(self.socket.fd(), asked as i16) as u32;
            }
            if writable == Some(Writable::Yes) || events & DEAD != 0 {
                events |= wanted & WRITE;
            }
            self.note_report(round);
            if self.member.has(EPOLLONESHOT) {
                self.member.register(EPOLLONESHOT as u32);
            }
        }
        events
    }

    /// Corrects an event from the kernel. Returns the events to report, or 0.
    pub fn correct(&mut self, mut events: u32, round: u64) -> u32 {
        if self.member.lag != Lag::None {
            events &= self.member.events | DEAD;
            if !self.catch_up() {
                return 0;
            }
        }
        // Another thread reported this one-shot from the lane just before.
        if !self.is_armed() && self.socket.state().has_had_lane() {
            return 0;
        }
        let (wanted, exposed) = (self.member.events, self.member.set.is_exposed());
        if events & !WRITE != 0 {
            self.socket.reader().note_kernel_event();
        }
        if self.socket.state().has_error() {
            events |= libc::EPOLLERR as u32;
        }
        let may_withhold = events & WRITE != 0 && events & DEAD == 0 && !exposed;
        if let Some(lane) = survey(self.socket, wanted & READ != 0, may_withhold) {
            events |= if lane.readable { wanted & READ } else { 0 };
            if let Writable::NotFor(_) = lane.writable {
                events &= !WRITE;
                if events == 0 || !self.member.has(EPOLLONESHOT) {
                    self.member.register(wanted & !WRITE);
                    self.member.owes_write = true;
                    self.activate();
                }
            }
        }
        if events != 0 {
            self.note_report(round);
        }
        events
    }

    #[inline]
    fn note_report(&mut self, round: u64) {
        let member = &mut *self.member;
        (member.seen, member.round, member.quiet_since) =
            (Some(self.socket.arrivals()), round, None);
        if member.has(EPOLLONESHOT) {
            self.set_armed(false);
        }
    }
}
