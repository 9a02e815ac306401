//! The service thread's own state. What it cannot do without a connection's lock, it returns as tasks.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use libc::{POLLIN, pollfd};
use rsrust_os::time::{MILLISECOND, NEVER, Nanos, SECOND};
use rsrust_os::{Os, Stream};
use rsrust_rdma::CmId;
use rsrust_status::{Failure, Reason, Step};

use crate::any::AnyLane;
use crate::lane::Tending;
use crate::rdma::setup::{News, Setup};
use crate::resources::Resources;
use crate::rsocket::Proxy;
use crate::service::{Command, Order, SocketId};
use crate::setup::Candidate;

/// The thread stays this long after its last work, because starting again is slow.
const LINGER: Nanos = 2 * SECOND;
/// How long to stay away from a connection whose lock the program has: at first, and at most.
const FIRST_RETRY: Nanos = MILLISECOND;
const LONGEST_RETRY: Nanos = 20 * MILLISECOND;
/// How long a closed lane's last mark may take.
const FINISH: Nanos = SECOND;
/// How often it looks whether the program's last thread has ended.
const LONELY_CHECK: Nanos = SECOND;

pub enum Task<O: Os> {
    Install(SocketId, Candidate<O>),
    Fail(SocketId, Failure),
    /// Tend the lane, whose channel may have fired, and answer with [`Worker::visited`].
    Visit(SocketId, bool),
    /// Retire every lane that needs the thread, so that the process can end.
    RetireAll,
}

struct ServicedLane {
    cm_id: CmId,
    due: Nanos,
    retry: Nanos,
    channel: Option<RawFd>,
    fired: bool,
    cut: Arc<AtomicI32>,
}

pub struct Worker<O: Os> {
    resources: Resources<O>,
    doorbell: Arc<O::Hidden>,
    setup: Setup<O>,
    proxy: Proxy<O>,
    lanes: BTreeMap<SocketId, ServicedLane>,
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
            lanes: BTreeMap::new(),
            finishing: Vec::new(),
            ending: None,
            due: NEVER,
            last_work: O::now(),
            lonely_check: O::after(LONELY_CHECK),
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
            self.lanes.values_mut().for_each(|lane| lane.cut(libc::ECANCELED));
        } else if now >= self.lonely_check {
            self.lonely_check = now + LONELY_CHECK;
            if O::is_last_thread() {
                self.ending = Some((Reason::Idle, now));
                tasks.push(Task::RetireAll);
            }
        }
        self.finish_streams(now);
        let news;
        (news, self.due) = self.setup.step(now, &mut self.proxy);
        tasks.extend(news.into_iter().filter_map(|news| self.hear(news)));
        let due = self.lanes.iter_mut().filter(|(_, lane)| lane.due <= now);
        tasks.extend(due.map(|(id, lane)| Task::Visit(*id, std::mem::take(&mut lane.fired))));
        tasks
    }

    /// `None` if the program had the connection's lock. It is pumping then, and may be waiting for
    /// another of our lanes.
    pub fn visited(&mut self, socket: SocketId, fired: bool, outcome: Option<Tending>) {
        let Some(lane) = self.lanes.get_mut(&socket) else { return };
        match outcome {
            None => {
                (lane.due, lane.fired) = (O::after(lane.retry), fired);
                lane.retry = (2 * lane.retry).min(LONGEST_RETRY);
            }
            Some(Tending::At(due, channel)) => {
                (lane.due, lane.channel, lane.retry) = (due, channel, FIRST_RETRY)
            }
            Some(Tending::HandOver | Tending::Done) => _ = self.lanes.remove(&socket),
        }
    }

    /// Returns false once the thread must end.
    pub fn sleep(&mut self) -> bool {
        let (now, mailbox) = (O::now(), Arc::clone(&self.resources.mailbox));
        mailbox.note_setting_up(self.setup.is_under_way(now));
        let due = self.lanes.values().map(|lane| lane.due).fold(self.due, Nanos::min);
        let has_lanes = self.lanes.values().any(|lane| lane.due != NEVER);
        if has_lanes || self.setup.has_jobs() || self.proxy.is_busy() {
            self.last_work = now;
        }
        let leave_at = match self.ending {
            _ if !self.finishing.is_empty() => now + MILLISECOND,
            Some((reason, since)) => self.proxy.wind_up(reason, since, now).unwrap_or(now),
            None => self.last_work + LINGER,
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
        let own = [vec![self.doorbell.as_raw_fd()], self.setup.fds()].concat();
        let channels = self.lanes.values().map(|lane| lane.channel.unwrap_or(-1));
        let mut entries: Vec<pollfd> =
            own.iter().copied().chain(channels).map(entry).chain(self.proxy.awaits()).collect();
        let lonely_check = if self.ending.is_some() { NEVER } else { self.lonely_check };
        let _ = O::poll(&mut entries, O::until(due.min(leave_at).min(lonely_check)));
        for (lane, entry) in self.lanes.values_mut().zip(&entries[own.len()..]) {
            if entry.revents != 0 {
                (lane.due, lane.channel, lane.fired) = (0, None, true);
            }
        }
        true
    }

    fn obey(&mut self, command: Command<O>) {
        match command {
            Command::Connect(request) => self.setup.add(request),
            Command::Cancel(socket) => self.setup.cancel(socket),
            Command::Tend(socket) => {
                self.lanes.get_mut(&socket).into_iter().for_each(|lane| lane.due = 0)
            }
            Command::HangUp(cm_id, stream) => self.hang_up(cm_id, stream),
            Command::Finish(cm_id, stream) => {
                self.stop_watching(cm_id);
                self.finishing.push((cm_id, stream, O::after(FINISH)));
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
        self.stop_watching(cm_id);
        drop(stream);
    }

    fn stop_watching(&mut self, cm_id: CmId) {
        self.lane_of(cm_id).into_iter().for_each(|lane| (lane.due, lane.channel) = (0, None));
    }

    fn lane_of(&mut self, cm_id: CmId) -> Option<&mut ServicedLane> {
        self.lanes.values_mut().find(|lane| lane.cm_id == cm_id)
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
            News::Up(socket, lane) => {
                let (cm_id, cut) = lane.identity();
                let (due, retry) = (0, FIRST_RETRY);
                let serviced = ServicedLane { cm_id, due, retry, channel: None, fired: false, cut };
                self.lanes.insert(socket, serviced);
                Some(Task::Install(socket, Candidate::private(AnyLane::Rdma(lane))))
            }
            News::NeedsOpening(socket) => {
                self.setup.supply(socket, Default::default());
                None
            }
            News::Cut(cm_id, errno) => {
                self.lane_of(cm_id)?.cut(errno);
                None
            }
        }
    }
}

impl ServicedLane {
    fn cut(&mut self, errno: i32) {
        self.cut.store(errno, Relaxed);
        self.due = 0;
    }
}
