//! epoll_wait and its variants.

use std::sync::Arc;

use libc::{POLLIN, epoll_event, pollfd};
use smallvec::SmallVec;

use super::set::Handles;
use super::{INDEX, OURS, Set};
use crate::sockets::connection::{Connection, Handle, pool};
use crate::sockets::lane::idle;
use crate::sockets::wait::spin::{Spinner, Turn};
use crate::sys::blocking::{self, Mask};
use crate::sys::clock::{self, MILLISECOND, NEVER, Nanos};
use crate::sys::section::Section;
use crate::sys::{Errno, Result, epoll};

/// A hot member with nothing to report for this long goes back to the kernel.
const COOL_AFTER: Nanos = 5 * MILLISECOND;

struct Wait<'a> {
    set: &'a Arc<Set>,
    out: &'a mut [epoll_event],
    /// Hot members that had something to report.
    pending: Handles,
}

/// `precise` is false where `span` is whole milliseconds, and may be rounded up.
pub fn wait(
    section: &Section,
    set: &Arc<Set>,
    out: &mut [epoll_event],
    span: Nanos,
    precise: bool,
    mask: Mask<'_>,
) -> Result<usize> {
    set.wake_if_dormant();
    let mut wait = Wait { set, out, pending: Handles::new() };
    let (mut spinner, mut deadline) = (Spinner::default(), None);
    loop {
        let now = clock::now();
        let deadline = *deadline.get_or_insert(now.saturating_add(span));
        let (hot, patience) =
            set.state.with(|state| (Handles::from_slice(&state.hot), state.patience));
        let ask_kernel = wait.scan(&hot, now);
        let expired = now >= deadline;
        let turn = match () {
            () if !wait.pending.is_empty() || expired && mask.is_none() => None,
            () if hot.is_empty() || expired => Some(Turn::Stop),
            () => Some(spinner.turn(section)),
        };
        let round = set.next_round();
        let from_kernel = match turn {
            Some(Turn::Stop) => wait.sleep(section, deadline, precise, mask)?,
            Some(Turn::Again) if !ask_kernel => continue,
            None if !wait.pending.is_empty() && !ask_kernel && patience.may_skip(now) => 0,
            _ => {
                // Neither lanes nor other files may starve when there is too little room for all.
                let room = wait.out.len();
                let reserved = wait.pending.len().min((room + round as usize % 2) / 2);
                let taken = if reserved < room {
                    epoll::take(set.fd(), &mut wait.out[..room - reserved])?
                } else {
                    0
                };
                set.state.with(|state| {
                    state.patience = patience.after_answer(taken == 0 && reserved < room, now)
                });
                taken
            }
        };
        let corrected = wait.correct(from_kernel, round);
        let reported = wait.report_lanes(corrected, round);
        if reported > 0 || expired && from_kernel == corrected {
            if set.is_exposed() && !set.state.with(|state| state.hot.is_empty()) {
                wait.keep_ready();
            }
            return Ok(reported);
        }
    }
}

impl Wait<'_> {
    /// Finds the pending members. Returns whether the kernel may have events for any.
    fn scan(&mut self, hot: &[Handle], now: Nanos) -> bool {
        let mut ask_kernel = false;
        self.pending.clear();
        for &handle in hot {
            let mut pending = false;
            self.visit(handle, |conn, at| {
                let glance = conn.glance(at);
                pending |= glance.events != 0;
                ask_kernel |= glance.ask_kernel;
                let quiet_since = *conn.members[at].quiet_since.get_or_insert(now);
                if !pending && now.saturating_sub(quiet_since) > COOL_AFTER {
                    conn.cool(at);
                }
            });
            self.pending.extend(pending.then_some(handle));
        }
        ask_kernel
    }

    fn visit(&self, handle: Handle, mut visit: impl FnMut(&mut Connection, usize)) {
        if let Some(mut conn) = handle.claim() {
            conn.each_in(self.set, |conn, at| {
                if conn.members[at].hot {
                    visit(conn, at);
                }
            });
        }
    }

    /// Cools every hot member. Returns how long the set may then sleep.
    fn cool(&self, hot: &[Handle]) -> Nanos {
        let mut nap = NEVER;
        for &handle in hot.iter().rev() {
            self.visit(handle, |conn, at| nap = nap.min(conn.cool(at)));
        }
        nap
    }

    fn sleep(
        &mut self,
        section: &Section,
        deadline: Nanos,
        precise: bool,
        mask: Mask<'_>,
    ) -> Result<usize> {
        let set = self.set;
        let sweep = idle::sweep();
        let hot = set.state.with(|state| {
            state.sleepers += 1;
            Handles::from_slice(&state.hot)
        });
        let wake = || set.state.with(|state| state.sleepers -= 1);
        let nap = self.cool(&hot);
        let span = clock::until(deadline).min(sweep).min(nap);
        let out = &mut *self.out;
        let slept = if nap == 0 {
            Ok(0)
        } else if precise || nap < MILLISECOND {
            let mut entry = [pollfd { fd: set.fd(), events: POLLIN, revents: 0 }];
            let slept = section.sleep(&wake, || blocking::poll(&mut entry, span, mask));
            slept.and_then(|_| epoll::take(set.fd(), out))
        } else {
            section.sleep(&wake, || blocking::epoll_wait(set.fd(), out, span, mask))
        };
        wake();
        slept.map_err(|errno| if errno == Errno::RESTART { Errno::INTR } else { errno })
    }

    /// Rewrites the kernel's first `count` events in place. Returns how many are left.
    fn correct(&mut self, count: usize, round: u64) -> usize {
        if count == 0 {
            return 0;
        }
        let owners: SmallVec<[Option<Handle>; 64]> = self.set.state.with(|state| {
            self.out[..count].iter().map(|event| *state.by_data.get(&{ event.u64 })?).collect()
        });
        let mut kept = 0;
        for (index, owner) in owners.into_iter().enumerate() {
            let epoll_event { mut events, u64: data } = self.out[index];
            if data & !INDEX == OURS {
                self.handle_channel((data & INDEX) as u32);
                continue;
            }
            if let Some(mut conn) = owner.and_then(Handle::claim) {
                conn.each_in(self.set, |conn, at| {
                    if conn.members[at].data == data {
                        events = conn.correct(at, events, round);
                    }
                });
            }
            self.out[kept] = epoll_event { events, u64: data };
            kept += usize::from(events != 0);
        }
        kept
    }

    fn handle_channel(&mut self, index: u32) {
        if let Some(mut conn) = pool::lock_index(index) {
            conn.channel_fired();
            conn.rouse_in(self.set);
            self.pending.push(conn.handle);
        }
    }

    /// Adds the pending members' events after the first `count`. Returns the new count.
    fn report_lanes(&mut self, mut count: usize, round: u64) -> usize {
        for (served, handle) in std::mem::take(&mut self.pending).into_iter().enumerate() {
            if count == self.out.len() {
                // Those left over go first next time.
                self.set.state.with(|state| {
                    let first =
                        state.hot.iter().position(|hot| *hot == handle).filter(|_| served > 0);
                    state.hot.rotate_left(first.unwrap_or(0));
                });
                break;
            }
            let Some(mut conn) = handle.claim() else { continue };
            conn.each_in(self.set, |conn, at| {
                let Some(slot) = self.out.get_mut(count) else { return };
                let events = conn.report_lane(at, round);
                if events != 0 {
                    *slot = epoll_event { events, u64: conn.members[at].data };
                    count += 1;
                }
            });
        }
        count
    }

    /// A set that is waited on from outside must stay ready while a lane has events.
    fn keep_ready(&self) {
        let hot = self.set.state.with(|state| Handles::from_slice(&state.hot));
        self.set.kick(self.cool(&hot) == 0);
    }
}
