//! The service thread's own state. What it cannot do without a connection's lock, it returns as tasks.

use std::collections::BTreeMap;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use libc::{POLLIN, pollfd};
use rsrust_os::Os;
use rsrust_os::time::{NEVER, Nanos};
use rsrust_proof::Password;
use rsrust_status::{Failure, Reason, Step};

use crate::any::AnyLane;
use crate::candidate::Candidate;
use crate::lane::NextVisit;
use crate::rdma::setup::{News, Setup};
use crate::resources::Resources;
use crate::rsocket::Proxy;
use crate::service::{Command, Order, SocketId, Timetable};
use crate::timers::{FIRST_LOCK_RETRY, LAST_THREAD_CHECK, LONGEST_LOCK_RETRY, THREAD_LINGER};

pub enum Task<O: Os> {
    Install(SocketId, Candidate<O>),
    Fail(SocketId, Failure),
    /// The peer is there, and wants proof. Answer with [`Worker::supply`].
    FetchPassword(SocketId),
    /// Tend the lane, and answer with [`Worker::visited`].
    Visit(SocketId),
    /// Retire every lane that needs the thread, so that the process can end.
    RetireAll,
}

pub struct Worker<O: Os> {
    resources: Resources<O>,
    doorbell: Arc<O::Hidden>,
    setup: Setup<O>,
    proxy: Proxy<O>,
    /// Each with how long to stay away if the program has its lock.
    lanes: BTreeMap<SocketId, Nanos>,
    visits: Timetable<SocketId>,
    /// Why the thread must end, and since when.
    ending: Option<(Reason, Nanos)>,
    proxy_due: Nanos,
    last_work: Nanos,
    lonely_check: Nanos,
}

impl<O: Os> Worker<O> {
    pub fn new(resources: &Resources<O>, doorbell: Arc<O::Hidden>) -> Self {
        Self {
            resources: resources.clone(),
            doorbell,
            setup: Setup::new(resources.clone()),
            proxy: Proxy::new(resources.clone()),
            lanes: BTreeMap::new(),
            visits: Timetable::new(),
            ending: None,
            proxy_due: NEVER,
            last_work: O::now(),
            lonely_check: O::after(LAST_THREAD_CHECK),
        }
    }

    /// Begins a turn, which [`Self::sleep`] ends.
    pub fn work(&mut self) -> Vec<Task<O>> {
        self.resources.mailbox.begin_work();
        O::drain(self.doorbell.as_raw_fd());
        self.resources.mailbox.collect().into_iter().for_each(|command| self.obey(command));
        let (now, mut tasks) = (O::now(), Vec::new());
        if let Some((reason, _)) = self.ending {
            self.setup.fail_all(Failure::new(Step::Connect, libc::ECANCELED).because(reason));
        } else if now >= self.lonely_check {
            self.lonely_check = now + LAST_THREAD_CHECK;
            if O::is_last_thread() {
                self.ending = Some((Reason::Idle, now));
                tasks.push(Task::RetireAll);
            }
        }
        let news;
        (news, self.proxy_due) = self.setup.step(now, &mut self.proxy);
        tasks.extend(news.into_iter().map(|news| self.hear(news)));
        tasks.extend(self.visits.take_due(now).into_iter().map(Task::Visit));
        tasks
    }

    pub fn supply(&mut self, socket: SocketId, password: Password) {
        self.setup.supply(socket, password);
    }

    /// Call under the connection's lock, as it takes an outcome. That also answers a request which
    /// it may have made since.
    pub fn conclude(&self, socket: SocketId) {
        self.resources.mailbox.post(Command::Cancel(socket));
    }

    /// `None` if the program had the connection's lock. It is pumping then, and may be waiting for
    /// another of our lanes.
    pub fn visited(&mut self, socket: SocketId, outcome: Option<NextVisit>) {
        let Some(retry) = self.lanes.get_mut(&socket) else { return };
        let due;
        (due, *retry) = match outcome {
            None => (O::after(*retry), (2 * *retry).min(LONGEST_LOCK_RETRY)),
            Some(NextVisit::At(due)) => (due, FIRST_LOCK_RETRY),
            Some(NextVisit::HandOver | NextVisit::Done) => {
                self.lanes.remove(&socket);
                return;
            }
        };
        self.visits.schedule(socket, due);
    }

    /// Returns false once the thread must end.
    pub fn sleep(&mut self) -> bool {
        let (now, mailbox) = (O::now(), Arc::clone(&self.resources.mailbox));
        mailbox.note_setting_up(self.setup.is_under_way(now), self.setup.is_near_end(now));
        let due = self.visits.next_due().min(self.setup.due(now)).min(self.proxy_due);
        if self.visits.next_due() != NEVER || self.setup.is_busy() || self.proxy.is_busy() {
            self.last_work = now;
        }
        let leave_at = match self.ending {
            Some((reason, since)) => self.proxy.wind_up(reason, since, now).unwrap_or(now),
            None => self.last_work + THREAD_LINGER,
        };
        if now >= leave_at {
            self.setup.close();
            if mailbox.close_if_empty() {
                mailbox.end_work();
                return false;
            }
        }
        mailbox.end_work();

        let entry = |fd| pollfd { fd, events: POLLIN, revents: 0 };
        let own = [vec![self.setup.links.fd(), self.doorbell.as_raw_fd()], self.setup.fds()];
        let mut entries: Vec<_> =
            own.into_iter().flatten().map(entry).chain(self.proxy.awaits()).collect();
        let lonely_check = if self.ending.is_some() { NEVER } else { self.lonely_check };
        let _ = O::poll(&mut entries, O::until(due.min(leave_at).min(lonely_check)));
        if entries[0].revents != 0 {
            self.setup.links.take_events();
        }
        true
    }

    fn obey(&mut self, command: Command<O>) {
        match command {
            Command::Connect(request) => self.setup.add(request),
            Command::Cancel(socket) => self.setup.cancel(socket),
            Command::Service(socket) => {
                self.setup.wake(socket);
                if self.lanes.contains_key(&socket) {
                    self.visits.schedule(socket, 0);
                }
            }
            Command::Tend(link) => self.setup.links.visit_soon(link),
            Command::Rsocket(Order::Unserve(_)) if self.setup.fds().is_empty() => {}
            Command::Rsocket(order) => match self.setup.manager() {
                Ok(manager) => self.proxy.obey(order, manager),
                Err(failure) => order.refuse(failure),
            },
            Command::End(reason) => self.ending = Some((reason, O::now())),
        }
    }

    fn hear(&mut self, news: News<O>) -> Task<O> {
        match news {
            News::Failed(socket, failure) => Task::Fail(socket, failure),
            News::Up(socket, (lane, challenge)) => {
                self.lanes.insert(socket, FIRST_LOCK_RETRY);
                self.visits.schedule(socket, 0);
                Task::Install(socket, Candidate::private(AnyLane::Rdma(lane), Some(challenge)))
            }
            News::NeedsPassword(socket) => Task::FetchPassword(socket),
        }
    }
}
