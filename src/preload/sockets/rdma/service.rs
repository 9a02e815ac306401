//! The service thread's loop.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use libc::{POLLIN, pollfd};
use rsrust_rdma::CmId;
use rsrust_status::{Failure, Reason, Step};

use super::mailbox::{self, Letter};
use super::setup::{News, Setup};
use super::stock::{Desk, Order};
use super::tending::{Care, HURRIED_TURN, TURN};
use crate::sockets::connection::Handle;
use crate::sockets::descriptors::hidden::Hidden;
use crate::sockets::lane::Lane;
use crate::sys;
use crate::sys::clock::{self, NEVER, Nanos, SECOND};

/// The thread stays this long after its last work, because starting again is slow.
const LINGER: Nanos = 2 * SECOND;

struct Ward {
    handle: Handle,
    due: Nanos,
    /// How long to stay away if the program has the lock.
    retry: Nanos,
    channel: Option<RawFd>,
    fired: bool,
    cut: Arc<AtomicI32>,
}

#[derive(Default)]
struct Service {
    setup: Setup,
    wards: BTreeMap<CmId, Ward>,
    desk: Desk,
    /// Why the thread must end, and since when.
    ending: Option<(Reason, Nanos)>,
}

pub fn run(bell: &Hidden) {
    let mut service = Service::default();
    let mut last_work = clock::now();
    loop {
        let working = mailbox::pause();
        let _ = rustix::io::read(bell, &mut [0; 8]);
        mailbox::collect().into_iter().for_each(|letter| service.read(letter));
        let now = clock::now();
        let due = service.work(now);
        mailbox::note_setting_up(service.setup.is_under_way(clock::now()));
        if service.has_work() {
            last_work = now;
        }
        let leave_at = match service.ending {
            Some((reason, since)) => service.desk.wind_up(reason, since, now).unwrap_or(now),
            None => last_work + LINGER,
        };
        if now >= leave_at {
            service.setup.close();
            if mailbox::close_if_empty() {
                return;
            }
        }
        drop(working);
        service
            .sleep(bell, if last_work == now && service.ending.is_none() { due } else { leave_at });
    }
}

impl Service {
    fn read(&mut self, letter: Letter) {
        match letter {
            Letter::Call(request) => self.setup.add(request),
            Letter::Cancel(handle) => self.setup.cancel(handle),
            Letter::Tend(cm_id) => {
                self.wards.get_mut(&cm_id).into_iter().for_each(|ward| ward.due = 0)
            }
            Letter::HangUp(cm_id, stream) => {
                self.setup.hang_up(cm_id);
                if let Some(ward) = self.wards.get_mut(&cm_id) {
                    (ward.due, ward.channel) = (0, None);
                }
                drop(stream);
            }
            Letter::Stock(Order::Unserve(_)) if self.setup.fds().is_empty() => {}
            Letter::Stock(order) => match self.setup.manager() {
                Ok(manager) => self.desk.obey(order, manager),
                Err(failure) => order.refuse(failure),
            },
            Letter::End(reason) => self.ending = Some((reason, clock::now())),
        }
    }

    fn has_work(&self) -> bool {
        self.setup.has_jobs()
            || self.desk.is_busy()
            || self.wards.values().any(|ward| ward.due != NEVER)
    }

    /// Returns when there is more to do.
    fn work(&mut self, now: Nanos) -> Nanos {
        if let Some((reason, _)) = self.ending {
            self.setup.fail_all(Failure::new(Step::Connect, libc::ECANCELED).because(reason));
            // A lane that came up while the others were being retired.
            self.wards.values_mut().for_each(|ward| ward.cut(libc::ECANCELED));
        }
        let (news, due) = self.setup.step(now, &mut self.desk);
        for item in news {
            self.hear(item);
        }
        self.wards.retain(|cm_id, ward| ward.due > now || ward.tend(*cm_id, now));
        self.wards.values().map(|ward| ward.due).fold(due, Nanos::min)
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Failed(handle, failure) => {
                if let Some(mut conn) = handle.lock().filter(|conn| conn.is_calling()) {
                    conn.promotion_failed(failure);
                }
            }
            News::Up(handle, link) => {
                let Some(mut conn) = handle.lock().filter(|conn| conn.is_calling()) else { return };
                if conn.common.lane == Default::default() && conn.is_eligible() {
                    self.wards.insert(
                        link.cm_id,
                        Ward {
                            handle,
                            due: 0,
                            retry: HURRIED_TURN,
                            channel: None,
                            fired: false,
                            cut: Arc::clone(&link.cut),
                        },
                    );
                    conn.install(Lane::Rdma(link));
                } else if conn.is_calling() {
                    conn.promotion_failed(
                        Failure::new(Step::Accept, libc::EOPNOTSUPP).because(Reason::Unsupported),
                    );
                }
            }
            News::NeedsOpening(handle) => self.setup.supply(handle, Default::default()),
            News::Cut(cm_id, errno) => {
                if let Some(ward) = self.wards.get_mut(&cm_id) {
                    ward.cut(errno);
                }
            }
        }
    }

    fn sleep(&mut self, bell: &Hidden, until: Nanos) {
        let entry = |fd| pollfd { fd, events: POLLIN, revents: 0 };
        let own = [vec![bell.as_raw_fd()], self.setup.fds()].concat();
        let channels = self.wards.values().map(|ward| ward.channel.unwrap_or(-1));
        let mut entries: Vec<pollfd> =
            own.iter().copied().chain(channels).map(entry).chain(self.desk.awaits()).collect();
        let _ = sys::poll(&mut entries, clock::milliseconds(clock::until(until)));
        for (ward, entry) in self.wards.values_mut().zip(&entries[own.len()..]) {
            if entry.revents != 0 {
                (ward.due, ward.channel, ward.fired) = (0, None, true);
            }
        }
    }
}

impl Ward {
    fn cut(&mut self, errno: i32) {
        self.cut.store(errno, Relaxed);
        self.due = 0;
    }

    /// Returns whether the lane still needs the thread.
    fn tend(&mut self, cm_id: CmId, now: Nanos) -> bool {
        // A thread that holds the lock is pumping, and may be waiting for another of our lanes.
        let Some(conn) = self.handle.try_lock() else {
            self.due = now + self.retry;
            self.retry = (2 * self.retry).min(TURN);
            return true;
        };
        self.retry = HURRIED_TURN;
        let Some(mut conn) = conn else { return false };
        if conn.link().is_none_or(|link| link.cm_id != cm_id) {
            return false;
        }
        match conn.tend(now, std::mem::take(&mut self.fired)) {
            Care::At(due, channel) => (self.due, self.channel) = (due, channel),
            Care::Done => return false,
        }
        true
    }
}
