//! The service thread's own state. What it cannot do without a connection's lock, it returns as tasks.

use std::os::fd::AsRawFd;
use std::sync::Arc;

use libc::{POLLIN, pollfd};
use rsrust_os::time::{MILLISECOND, NEVER, Nanos};
use rsrust_os::{Os, Stream};
use rsrust_proof::Password;
use rsrust_rdma::CmId;
use rsrust_status::{Failure, Reason, Step};

use crate::any::AnyLane;
use crate::candidate::Candidate;
use crate::lane::NextVisit;
use crate::rdma::setup::{News, Setup};
use crate::resources::Resources;
use crate::rsocket::Proxy;
use crate::service::{Command, Order, SocketId, Timetable};
use crate::timers::{LAST_MARK, LAST_THREAD_CHECK, THREAD_LINGER};

pub enum Task<O: Os> {
    Install(SocketId, Candidate<O>),
    Fail(SocketId, Failure),
    /// The peer is there, and wants proof. Answer with [`Worker::supply`].
    FetchPassword(SocketId),
    /// Tend the lane, whose channel may have fired, and answer with [`Worker::visited`].
    Visit(SocketId, bool),
    /// Retire every lane that needs the thread, so that the process can end.
    RetireAll,
}

pub struct Worker<O: Os> {
    resources: Resources<O>,
    doorbell: Arc<O::Hidden>,
    setup: Setup<O>,
    proxy: Proxy<O>,
    lanes: Timetable<O>,
    finishing: Vec<(CmId, Box<O::Stream>, Nanos)>,
    /// Why the thread must end, and since when.
    ending: Option<(Reason, Nanos)>,
    /// When set-up and the proxy next need a step.
    due: Nanos,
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
            lanes: Timetable::new(),
            finishing: Vec::new(),
            ending: None,
            due: NEVER,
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
            // A lane that came up while the others were being retired.
            self.lanes.cut_all(libc::ECANCELED);
        } else if now >= self.lonely_check {
            self.lonely_check = now + LAST_THREAD_CHECK;
            if O::is_last_thread() {
                self.ending = Some((Reason::Idle, now));
                tasks.push(Task::RetireAll);
            }
        }
        self.finish_streams(now);
        let news;
        (news, self.due) = self.setup.step(now, &mut self.proxy);
        tasks.extend(news.into_iter().filter_map(|news| self.hear(news)));
        tasks.extend(self.lanes.due(now).map(|(socket, fired)| Task::Visit(socket, fired)));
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

    /// `None` if the program had the connection's lock.
    pub fn visited(&mut self, socket: SocketId, fired: bool, outcome: Option<NextVisit>) {
        self.lanes.visited(socket, fired, outcome);
    }

    /// Returns false once the thread must end.
    pub fn sleep(&mut self) -> bool {
        let (now, mailbox) = (O::now(), Arc::clone(&self.resources.mailbox));
        mailbox.note_setting_up(self.setup.is_under_way(now));
        let due = self.lanes.next_due().min(self.due);
        if self.lanes.next_due() != NEVER || self.setup.has_jobs() || self.proxy.is_busy() {
            self.last_work = now;
        }
        let leave_at = match self.ending {
            _ if !self.finishing.is_empty() => now + MILLISECOND,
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
        let proving = self.setup.channels().map(|(channel, _)| channel).collect();
        let own = [vec![self.lanes.fd(), self.doorbell.as_raw_fd()], proving, self.setup.fds()];
        let mut entries: Vec<_> =
            own.into_iter().flatten().map(entry).chain(self.proxy.awaits()).collect();
        let lonely_check = if self.ending.is_some() { NEVER } else { self.lonely_check };
        let _ = O::poll(&mut entries, O::until(due.min(leave_at).min(lonely_check)));
        if entries[0].revents != 0 {
            self.lanes.take_events();
        }
        for ((_, fired), entry) in self.setup.channels().zip(&entries[2..]) {
            *fired |= entry.revents != 0;
        }
        true
    }

    fn obey(&mut self, command: Command<O>) {
        match command {
            Command::Connect(request) => self.setup.add(request),
            Command::Cancel(socket) => self.setup.cancel(socket),
            Command::Service(socket) => self.lanes.schedule(socket, 0),
            Command::HangUp(cm_id, stream) => self.hang_up(cm_id, stream),
            Command::Finish(cm_id, stream) => {
                self.lanes.stop_watching(cm_id);
                self.finishing.push((cm_id, stream, O::after(LAST_MARK)));
            }
            Command::Rsocket(Order::Unserve(_)) if self.setup.fds().is_empty() => {}
            Command::Rsocket(order) => match self.setup.manager() {
                Ok(manager) => self.proxy.obey(order, manager),
                Err(failure) => order.refuse(failure),
            },
            Command::End(reason) => self.ending = Some((reason, O::now())),
        }
    }

    fn hang_up(&mut self, cm_id: CmId, stream: Box<O::Stream>) {
        self.setup.hang_up(cm_id);
        self.lanes.stop_watching(cm_id);
        drop(stream);
    }

    fn finish_streams(&mut self, now: Nanos) {
        for at in (0..self.finishing.len()).rev() {
            let (_, stream, deadline) = &mut self.finishing[at];
            stream.flush();
            if stream.pump().is_err() || stream.is_settled() || now >= *deadline {
                let (cm_id, stream, _) = self.finishing.swap_remove(at);
                self.resources.mailbox.note_finished();
                self.hang_up(cm_id, stream);
            }
        }
    }

    fn hear(&mut self, news: News<O>) -> Option<Task<O>> {
        match news {
            News::Failed(socket, failure) => Some(Task::Fail(socket, failure)),
            News::Up(socket, (lane, challenge)) => {
                let (cm_id, cut) = lane.identity();
                self.lanes.add(socket, cm_id, cut);
                Some(Task::Install(
                    socket,
                    Candidate::private(AnyLane::Rdma(lane), Some(challenge)),
                ))
            }
            News::NeedsPassword(socket) => Some(Task::FetchPassword(socket)),
            News::Cut(cm_id, errno) => {
                self.lanes.cut(cm_id, errno);
                None
            }
        }
    }
}
