//! epoll_wait and its variants.

use std::ops::ControlFlow::{self, Break, Continue};

use std::ops::Range;

use libc::{POLLIN, epoll_event, pollfd};
use rsrust_os::time::{MILLISECOND, NEVER, Nanos};
use rsrust_os::{Errno, Mask, Os, Result};
use rsrust_registry::{Membership, OwnEvent, Registry, Round, Set, SocketIds};
use rsrust_socket::{Socket, SocketId};
use smallvec::SmallVec;

use super::control::reconsider_all;
use super::order::{self, Arrivals};
use crate::caller::Caller;
use crate::give_way;
use crate::spin::Turn;

/// To park this many active members costs more than to look at them again after a nap, which lasts
/// this long for each. If the nap brings nothing, they are parked after all.
const CROWD: usize = 512;
const NAP: Nanos = 50;
/// With fewer members there is little to overlap, and with more the lines would not stay in the cache.
const PREFETCHED: Range<usize> = 4..CROWD;
/// How long an event may take from the kernel to us.
const JUST_NOW: Nanos = 100 * MILLISECOND;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub span: Nanos,
    pub mask: Mask<'a>,
    /// The program's own call, which fills in these events.
    pub real: &'a dyn Fn(&mut [epoll_event]) -> Result<usize>,
}

struct Wait<'a, O: Os> {
    registry: &'a Registry<O>,
    set: &'a Set<O>,
    out: &'a mut [epoll_event],
    /// The active members.
    members: SocketIds,
    /// Those of them that have something to report, with since when and their place in the list.
    pending: SmallVec<[(Nanos, u32, ()); 2]>,
    arrivals: Arrivals,
    took_kick: bool,
    has_napped: bool,
}

/// A kick asks for a thread that will stay and watch the active members, and this one is leaving.
impl<O: Os> Drop for Wait<'_, O> {
    #[inline]
    fn drop(&mut self) {
        if self.took_kick || self.set.has_failed_to_kick() {
            self.pass_kick_on();
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Scan {
    /// The kernel may have events for a member.
    ask_kernel: bool,
    /// Bytes came in the midst of it.
    is_stale: bool,
    /// The kernel has yet to hear of a member's deletion.
    has_deleted: bool,
}

#[derive(Clone, Copy)]
struct Corrected {
    /// How many events remain.
    kept: usize,
    /// Some of the others will be reported from their lanes.
    left_to_lanes: bool,
}

/// The first sleep is over, and has given this many events.
#[derive(Clone, Copy)]
struct Begun {
    deadline: Nanos,
    count: usize,
    timed_out: bool,
}

#[inline(always)]
pub fn wait<O: Os>(
    caller: Caller<'_, O>,
    set: &Set<O>,
    out: &mut [epoll_event],
    request: Request<'_>,
) -> Result<usize> {
    caller.registry.settle();
    let (registry, turns) = (caller.registry, &caller.habits.loop_turns);
    turns.set(turns.get().wrapping_add(1));
    let begun = match (!set.has_members()).then(|| ask_kernel_alone(registry, set, out, &request)) {
        Some(Break(outcome)) => return outcome,
        Some(Continue(begun)) => begun,
        None => None,
    };
    give_way::after(caller, request.span, || gather(caller, set, out, request, begun))
}

/// A set with no mature member is the kernel's alone, unless one comes during the call.
#[inline(never)]
fn ask_kernel_alone<O: Os>(
    registry: &Registry<O>,
    set: &Set<O>,
    out: &mut [epoll_event],
    request: &Request<'_>,
) -> ControlFlow<Result<usize>, Option<Begun>> {
    let sweep = registry.sweep();
    if !set.sleep_without_members() {
        return Continue(None);
    }
    let deadline = if request.span == 0 { 0 } else { O::after(request.span) };
    let undo = || abandon_sleep(registry, set);
    // A sleep until the sweep is rounded up, and must not pass the deadline.
    let is_own_call = request.span <= sweep.saturating_add(MILLISECOND);
    let outcome = if is_own_call {
        O::outside(&undo, || (request.real)(out))
    } else {
        O::sleep(&undo, || O::blocking_epoll_wait(set.fd(), out, sweep, request.mask))
    };
    set.wake();
    let is_own = |event: &epoll_event| OwnEvent::from_data(event.u64).is_some();
    match outcome {
        Ok(0) if !is_own_call => Continue(Some(Begun { deadline, count: 0, timed_out: false })),
        Ok(count) if set.has_members() || out[..count].iter().any(is_own) => {
            Continue(Some(Begun { deadline, count, timed_out: count == 0 }))
        }
        Err(Errno::RESTART) => Break(Err(Errno::INTR)),
        _ => Break(outcome),
    }
}

/// A thread that never comes back may have taken a doorbell's event with it.
#[cold]
fn abandon_sleep<O: Os>(registry: &Registry<O>, set: &Set<O>) {
    set.wake();
    activate_all(registry, set, false);
}

#[inline]
fn gather<O: Os>(
    caller: Caller<'_, O>,
    set: &Set<O>,
    out: &mut [epoll_event],
    request: Request<'_>,
    mut begun: Option<Begun>,
) -> Result<usize> {
    let (members, pending, arrivals, took_kick, has_napped) = Default::default();
    let registry = caller.registry;
    let mut wait = Wait { registry, set, out, members, pending, arrivals, took_kick, has_napped };
    if set.wake_if_dormant() {
        if set.is_exposed() {
            reconsider_all(registry, set);
        }
        activate_all(registry, set, set.is_forked());
    }
    let (mut spinner, mut deadline) = (caller.spinner(), begun.map(|it| it.deadline));
    let mut has_skipped = false;
    loop {
        let (now, is_first) = (O::now(), deadline.is_none());
        let deadline = *deadline.get_or_insert(now.saturating_add(request.span));
        wait.hear_news();
        let patience = set.active(&mut wait.members, false);
        let any_active = !wait.members.is_empty();
        if is_first && PREFETCHED.contains(&wait.members.len()) {
            wait.prefetch();
        }
        let Scan { ask_kernel, is_stale, has_deleted } = wait.scan(now);
        let (pending, expired) = (wait.pending.len(), now >= deadline);
        let turn = match () {
            () if !any_active && is_first || begun.is_some() => Some(Turn::Stop),
            () if pending == 0 && is_stale && !expired => continue,
            () if pending > 0 || expired && request.mask.is_none() => None,
            () if !any_active || expired => Some(Turn::Stop),
            () => Some(spinner.turn(caller.spin_limit())),
        };
        let mut round = set.next_round(now);
        let room = set.kernels_share(wait.out.len(), pending);
        let (mut is_drained, may_skip) = (false, !std::mem::take(&mut has_skipped));
        let (from_kernel, timed_out) = match turn {
            Some(Turn::Stop) => {
                let slept = match begun.take() {
                    Some(Begun { count, timed_out, .. }) => (count, timed_out),
                    None => wait.sleep(deadline, request, is_first)?,
                };
                is_drained = (1..room).contains(&slept.0);
                slept
            }
            Some(Turn::Again) if !ask_kernel => continue,
            None if pending > 0 && !ask_kernel && may_skip && patience.may_skip(now) => {
                has_skipped = true;
                (0, false)
            }
            _ => {
                if has_deleted {
                    wait.complete_deletions();
                }
                let taken =
                    if room > 0 { O::epoll_take(set.fd(), &mut wait.out[..room])? } else { 0 };
                set.set_patience(patience.after_answer(taken == 0 && room > 0, now));
                (is_drained, has_skipped) = (taken < room, room == 0);
                (taken, false)
            }
        };
        let mut corrected = 0;
        if from_kernel > 0 {
            round.time = O::now();
            wait.arrivals.pass(patience.asked_at());
            corrected = match from_kernel == room && !set.has_one_entry() {
                true => wait.correct_crowded(room, round),
                false => wait.correct(from_kernel, round, false).kept,
            };
            // Lanes may have bytes that came before those events, and after the last look.
            wait.hear_news();
            set.active(&mut wait.members, false);
            wait.scan(round.time);
        }
        if is_drained {
            set.note_drained(round.time);
        }
        set.note_turn(corrected > 0);
        let reported = wait.report_lanes(corrected, round);
        // If another thread has taken the lanes' bytes, only the kernel can say that nothing is ready.
        if reported > 0 || timed_out || expired && from_kernel == corrected && !has_skipped {
            if set.is_exposed() {
                wait.keep_ready();
            }
            return Ok(reported);
        }
    }
}

/// Each member must learn of a new waiter, or look at what it may have missed.
#[cold]
fn activate_all<O: Os>(registry: &Registry<O>, set: &Set<O>, is_shared: bool) {
    O::on_spare_stack(|| {
        let lock = |id| if is_shared { registry.lock(id) } else { registry.lock_if_mature(id) };
        for mut conn in set.members().into_iter().filter_map(lock) {
            let socket = conn.socket();
            if socket.state().has_lane() || socket.sharing().is_behind() {
                conn.each_in(set, |it| it.activate());
            }
        }
    })
}

impl<O: Os> Wait<'_, O> {
    #[inline(always)]
    fn visit(&self, id: SocketId, mut visit: impl FnMut(&mut Membership<'_, O>)) {
        if let Some(mut conn) = self.registry.claim_if_mature(id) {
            conn.each_in(self.set, |it| {
                if it.is_active() {
                    visit(it);
                }
            });
        }
    }

    /// Activates the members for which links have news.
    #[inline(always)]
    fn hear_news(&self) {
        if self.set.has_news() {
            O::on_spare_stack(|| {
                for mut conn in self
                    .set
                    .take_news()
                    .into_iter()
                    .filter_map(|id| self.registry.lock_if_mature(id))
                {
                    conn.each_in(self.set, |it| it.hear_news());
                }
            });
        }
    }

    /// Each member with bytes costs a few cache misses, one after another. This lets them overlap.
    #[inline(never)]
    fn prefetch(&self) {
        for hint in [Socket::prefetch_gate, Socket::prefetch_record] {
            let connections =
                self.members.iter().filter_map(|id| self.registry.lock_if_mature(*id));
            connections.for_each(|mut conn| hint(conn.socket()));
        }
    }

    /// Finds the members that had something to report by `now`.
    #[inline(never)]
    fn scan(&mut self, now: Nanos) -> Scan {
        let (mut scan, is_alone) = (Scan::default(), self.members.len() == 1);
        self.pending.clear();
        for (at, &id) in (0..).zip(&self.members) {
            let mut since = None;
            self.visit(id, |it| {
                let glance = it.glance();
                scan.ask_kernel |= glance.ask_kernel;
                scan.has_deleted |= it.is_deleted();
                if glance.events != 0 {
                    since = Some(it.arrival(now).unwrap_or(it.reported_by(now)));
                } else if since.is_none() {
                    it.park_if_quiet(now, self.members.len());
                }
            });
            match since {
                // A member that we have passed may have got its bytes just before this one.
                Some(time) if time > now && !is_alone && time <= O::now() => scan.is_stale = true,
                Some(time) => self.pending.push((time.min(now), at, ())),
                None => {}
            }
        }
        scan
    }

    /// Call before the kernel is asked. If another thread closed such a member after its event was
    /// taken, nothing would be left to say that the event must be dropped.
    #[inline(never)]
    fn complete_deletions(&self) {
        O::on_spare_stack(|| {
            for &id in &self.members {
                self.visit(id, |it| _ = it.is_deleted() && it.catch_up());
            }
        })
    }

    /// Parks every listed member. Returns how long the set may then sleep.
    #[inline(never)]
    fn park(&mut self) -> Nanos {
        let mut nap = NEVER;
        O::on_spare_stack(|| {
            while let Some(id) = self.members.pop() {
                self.visit(id, |it| nap = nap.min(it.park()));
            }
        });
        nap
    }

    /// Returns how many events the kernel gave, and whether the program's own call timed out.
    #[inline(never)]
    fn sleep(
        &mut self,
        deadline: Nanos,
        request: Request<'_>,
        is_first: bool,
    ) -> Result<(usize, bool)> {
        let (set, sweep) = (self.set, self.registry.sweep());
        set.active(&mut self.members, true);
        let is_crowded = self.members.len() >= CROWD && !set.is_exposed() && !self.has_napped;
        self.has_napped = is_crowded;
        let nap = if is_crowded {
            self.complete_deletions();
            self.members.len() as Nanos * NAP
        } else {
            self.park()
        };
        let nap = if set.has_news() { 0 } else { nap };
        let (registry, out) = (self.registry, &mut *self.out);
        let undo = || abandon_sleep(registry, set);
        let is_own_call = is_first && nap == NEVER && request.span <= sweep;
        let span = O::until(deadline).min(sweep).min(nap);
        let is_precise = request.span != NEVER && !request.span.is_multiple_of(MILLISECOND);
        let slept = if is_own_call {
            O::outside(&undo, || (request.real)(out))
        } else if nap == 0 {
            // Another thread may take what has just come, and this may be the last look.
            O::epoll_take(set.fd(), out)
        } else if is_precise || nap < MILLISECOND {
            let mut entry = [pollfd { fd: set.fd(), events: POLLIN, revents: 0 }];
            let slept = O::sleep(&undo, || O::blocking_poll(&mut entry, span, request.mask));
            slept.and_then(|_| O::epoll_take(set.fd(), out))
        } else {
            O::sleep(&undo, || O::blocking_epoll_wait(set.fd(), out, span, request.mask))
        };
        set.wake();
        let count =
            slept.map_err(|errno| if errno == Errno::RESTART { Errno::INTR } else { errno })?;
        Ok((count, is_own_call && count == 0))
    }

    /// For events that fill the kernel's `room`. If all are our own, they have taken the place of
    /// others, which may be older than their lanes' bytes.
    #[cold]
    fn correct_crowded(&mut self, room: usize, round: Round) -> usize {
        O::on_spare_stack(|| {
            let mut taken = room;
            loop {
                let Corrected { kept, left_to_lanes } = self.correct(taken, round, true);
                if kept > 0
                    || left_to_lanes
                    || taken < room
                    || O::until(round.time + MILLISECOND) == 0
                {
                    return kept;
                }
                taken = O::epoll_take(self.set.fd(), &mut self.out[..room]).unwrap_or(0);
            }
        })
    }

    /// Rewrites the kernel's first `count` events in place. Where the array `is_crowded`, a lane's
    /// byte on TCP must not take the place of older lanes.
    #[inline(never)]
    fn correct(&mut self, count: usize, round: Round, is_crowded: bool) -> Corrected {
        let (mut kept, mut left_to_lanes) = (0, false);
        for index in 0..count {
            let epoll_event { mut events, u64: data } = self.out[index];
            if let Some(own) = OwnEvent::from_data(data) {
                self.handle(own, round.time);
                continue;
            }
            let mut since = None;
            let owner = self.set.owner(data);
            if let Some(mut conn) = owner.and_then(|id| self.registry.claim_if_mature(id)) {
                conn.each_in(self.set, |it| {
                    if it.data() == data {
                        since = it.arrival(round.time);
                        if is_crowded && since.is_some() && it.leave_to_lane(events) {
                            (events, left_to_lanes) = (0, true);
                        } else {
                            events = it.correct(events, round);
                        }
                    }
                });
            } else if events & (libc::EPOLLERR | libc::EPOLLHUP) as u32 == libc::EPOLLERR as u32 {
                events = self.hide_probes(data, events, round.time);
            }
            if events != 0 {
                self.out[kept] = epoll_event { events, u64: data };
                self.arrivals.push(since);
                kept += 1;
            }
        }
        Corrected { kept, left_to_lanes }
    }

    /// Several files have this data, so an error is put down to any of them that has just probed.
    #[cold]
    fn hide_probes(&self, data: u64, mut events: u32, now: Nanos) -> u32 {
        O::on_spare_stack(|| {
            for mut conn in
                self.set.members().into_iter().filter_map(|id| self.registry.claim_if_mature(id))
            {
                conn.each_in(self.set, |it| {
                    if it.data() == data && it.has_probed_since(now.saturating_sub(JUST_NOW)) {
                        events = it.hide_probe(events);
                    }
                });
            }
            events
        })
    }

    fn handle(&mut self, event: OwnEvent, now: Nanos) {
        match event {
            OwnEvent::Channel(name) => O::on_spare_stack(|| {
                let news = self.set.channel_fired(name).into_iter();
                for mut conn in news.filter_map(|id| self.registry.lock_if_mature(id)) {
                    conn.each_in(self.set, |it| {
                        it.hear_news();
                        self.arrivals.pass(it.arrival(now).unwrap_or(0));
                    });
                }
            }),
            OwnEvent::Replaced => activate_all(self.registry, self.set, false),
            OwnEvent::Kick => self.took_kick = true,
        }
    }

    #[cold]
    fn pass_kick_on(&mut self) {
        O::on_spare_stack(|| {
            if self.set.has_sleeper_and_active_member() && !self.set.kick(true) {
                self.set.active(&mut self.members, false);
                self.members.iter().for_each(|id| self.visit(*id, |it| it.activate()));
            }
        })
    }

    /// Adds the pending members' events to the first `count`, all in order. Returns the new count.
    #[inline(never)]
    fn report_lanes(&mut self, mut count: usize, round: Round) -> usize {
        order::sort::<O, _>(&mut self.pending);
        for &(since, at, ()) in &self.pending {
            if count == self.out.len() {
                break;
            }
            let Some(mut conn) = self.registry.claim_if_mature(self.members[at as usize]) else {
                continue;
            };
            conn.each_in(self.set, |it| {
                let (earlier, [slot, ..]) = self.out.split_at_mut(count) else { return };
                let events = it.report_lane(round, earlier);
                if events != 0 {
                    *slot = epoll_event { events, u64: it.data() };
                    self.arrivals.push(Some(since));
                    count += 1;
                }
            });
        }
        self.arrivals.arrange::<O>(&mut self.out[..count]);
        count
    }

    /// A set that is waited on from outside must stay ready while a lane has events.
    #[cold]
    fn keep_ready(&mut self) {
        O::on_spare_stack(|| {
            let (set, listings) = (self.set, self.set.listings());
            set.active(&mut self.members, false);
            let is_right = self.members.is_empty()
                || if self.park() == 0 { set.kick(true) } else { set.withdraw_kick(listings) };
            if !is_right {
                activate_all(self.registry, set, false);
            }
        })
    }
}
