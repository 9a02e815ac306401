//! epoll_wait and its variants.

use libc::{POLLIN, epoll_event, pollfd};
use rsrust_os::time::{MILLISECOND, NEVER, Nanos};
use rsrust_os::{Errno, Mask, Os, Result};
use rsrust_socket::SocketId;

use crate::caller::Caller;
use crate::registry::Registry;
use crate::sets::{Membership, OwnEvent, Set, SocketIds};
use crate::spin::Turn;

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
    /// The active members, and then those of them that have something to report.
    members: SocketIds,
}

pub fn wait<O: Os>(
    caller: Caller<'_, O>,
    set: &Set<O>,
    out: &mut [epoll_event],
    request: Request<'_>,
) -> Result<usize> {
    let mut wait = Wait { registry: caller.registry, set, out, members: SocketIds::new() };
    if set.wake_if_dormant() {
        wait.activate_all();
    }
    let (mut spinner, mut deadline) = (caller.spinner(), None);
    loop {
        let (now, is_first) = (O::now(), deadline.is_none());
        let deadline = *deadline.get_or_insert(now.saturating_add(request.span));
        let patience = set.active(&mut wait.members, false);
        let (any_active, ask_kernel) = (!wait.members.is_empty(), wait.scan(now));
        let (pending, expired) = (wait.members.len(), now >= deadline);
        let turn = match () {
            () if !any_active && is_first => Some(Turn::Stop),
            () if pending > 0 || expired && request.mask.is_none() => None,
            () if !any_active || expired => Some(Turn::Stop),
            () => Some(spinner.turn::<O>(caller.spin_limit())),
        };
        let round = set.next_round();
        let (from_kernel, timed_out) = match turn {
            Some(Turn::Stop) => wait.sleep(deadline, request, is_first)?,
            Some(Turn::Again) if !ask_kernel => continue,
            None if pending > 0 && !ask_kernel && patience.may_skip(now) => (0, false),
            _ => {
                // Neither lanes nor other files may starve when there is too little room for all.
                let room = wait.out.len();
                let room = room - pending.min((room + round as usize % 2) / 2);
                let taken =
                    if room > 0 { O::epoll_take(set.fd(), &mut wait.out[..room])? } else { 0 };
                set.set_patience(patience.after_answer(taken == 0 && room > 0, now));
                (taken, false)
            }
        };
        let corrected = if from_kernel > 0 { wait.correct(from_kernel, round) } else { 0 };
        let reported = wait.report_lanes(corrected, round);
        if reported > 0 || timed_out || expired && from_kernel == corrected {
            if set.is_exposed() {
                wait.keep_ready();
            }
            return Ok(reported);
        }
    }
}

impl<O: Os> Wait<'_, O> {
    /// Each member must learn of a new waiter, or look whether a relative has replaced its socket.
    #[cold]
    fn activate_all(&mut self) {
        for mut conn in self.set.members().into_iter().filter_map(|id| self.registry.lock(id)) {
            let socket = conn.socket();
            if socket.state().has_lane() || socket.sharing().is_behind() {
                conn.each_in(self.set, |it| it.activate());
            }
        }
    }

    #[inline(always)]
    fn visit(&self, id: SocketId, mut visit: impl FnMut(&mut Membership<'_, O>)) {
        if let Some(mut conn) = self.registry.claim(id) {
            conn.each_in(self.set, |it| {
                if it.is_active() {
                    visit(it);
                }
            });
        }
    }

    /// Keeps the members that have something to report. Returns whether the kernel may have events
    /// for any.
    #[inline(never)]
    fn scan(&mut self, now: Nanos) -> bool {
        let (mut ask_kernel, mut kept) = (false, 0);
        for at in 0..self.members.len() {
            let (id, mut pending) = (self.members[at], false);
            self.visit(id, |it| {
                let glance = it.glance();
                (pending, ask_kernel) =
                    (pending || glance.events != 0, ask_kernel || glance.ask_kernel);
                if !pending {
                    it.park_if_quiet(now);
                }
            });
            self.members[kept] = id;
            kept += usize::from(pending);
        }
        self.members.truncate(kept);
        ask_kernel
    }

    /// Parks every listed member. Returns how long the set may then sleep.
    #[inline(never)]
    fn park(&mut self) -> Nanos {
        let mut nap = NEVER;
        while let Some(id) = self.members.pop() {
            self.visit(id, |it| nap = nap.min(it.park()));
        }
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
        let (wake, nap, out) = (|| set.wake(), self.park(), &mut *self.out);
        let is_own_call = is_first && nap == NEVER && request.span <= sweep;
        let span = O::until(deadline).min(sweep).min(nap);
        let is_precise = request.span != NEVER && !request.span.is_multiple_of(MILLISECOND);
        let slept = if is_own_call {
            O::outside(&wake, || (request.real)(out))
        } else if nap == 0 {
            Ok(0)
        } else if is_precise || nap < MILLISECOND {
            let mut entry = [pollfd { fd: set.fd(), events: POLLIN, revents: 0 }];
            let slept = O::sleep(&wake, || O::blocking_poll(&mut entry, span, request.mask));
            slept.and_then(|_| O::epoll_take(set.fd(), out))
        } else {
            O::sleep(&wake, || O::blocking_epoll_wait(set.fd(), out, span, request.mask))
        };
        wake();
        let count =
            slept.map_err(|errno| if errno == Errno::RESTART { Errno::INTR } else { errno })?;
        Ok((count, is_own_call && count == 0))
    }

    /// Rewrites the kernel's first `count` events in place. Returns how many are left.
    #[inline(never)]
    fn correct(&mut self, count: usize, round: u64) -> usize {
        let mut kept = 0;
        for index in 0..count {
            let epoll_event { mut events, u64: data } = self.out[index];
            if let Some(own) = OwnEvent::from_data(data) {
                self.handle(own);
                continue;
            }
            if let Some(mut conn) = self.set.owner(data).and_then(|id| self.registry.claim(id)) {
                conn.each_in(self.set, |it| {
                    if it.data() == data {
                        events = it.correct(events, round);
                    }
                });
            }
            self.out[kept] = epoll_event { events, u64: data };
            kept += usize::from(events != 0);
        }
        kept
    }

    fn handle(&mut self, event: OwnEvent) {
        match event {
            OwnEvent::Channel(index) => {
                if let Some(mut conn) = self.registry.lock_index(index) {
                    conn.socket().waiting().channel_fired();
                    conn.each_in(self.set, |it| it.activate());
                    self.members.push(conn.socket().id());
                }
            }
            OwnEvent::Replaced => self.activate_all(),
            OwnEvent::Kick => {}
        }
    }

    /// Adds the pending members' events after the first `count`. Returns the new count.
    #[inline(never)]
    fn report_lanes(&mut self, mut count: usize, round: u64) -> usize {
        for (served, &id) in self.members.iter().enumerate() {
            if count == self.out.len() {
                if served > 0 {
                    self.set.serve_first(id);
                }
                break;
            }
            let Some(mut conn) = self.registry.claim(id) else { continue };
            conn.each_in(self.set, |it| {
                let Some(slot) = self.out.get_mut(count) else { return };
                let events = it.report_lane(round);
                if events != 0 {
                    *slot = epoll_event { events, u64: it.data() };
                    count += 1;
                }
            });
        }
        count
    }

    /// A set that is waited on from outside must stay ready while a lane has events.
    #[cold]
    fn keep_ready(&mut self) {
        self.set.active(&mut self.members, false);
        if !self.members.is_empty() && !self.set.kick(self.park() == 0) {
            self.activate_all();
        }
    }
}
