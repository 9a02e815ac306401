//! Finds the peer over RDMA: the TCP client listens at its own address, and the server dials it.

mod job;
mod proving;
mod rings;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::RawFd;

use rsrust_lane::greeting::Greeting;
use rsrust_os::time::{NEVER, Nanos};
use rsrust_os::{CmEvent, ConnectionManager, Os, Stream};
use rsrust_proof::Password;
use rsrust_rdma::{CmId, Event, ListenerId, Space};
use rsrust_status::{Failure, Reason, Role, Step};

use self::job::{Job, Proved};
use crate::resources::Resources;
use crate::rsocket::Proxy;
use crate::service::{Request, SocketId};

/// To one host. Others need not wait for a host that never answers.
const DIALS_AT_ONCE: usize = 8;

pub enum News<O: Os> {
    Up(SocketId, Proved<O>),
    Failed(SocketId, Failure),
    /// The peer is there. Answer with [`Setup::supply`]; until then it is asked again.
    NeedsPassword(SocketId),
    /// An established connection ended, with this errno.
    Cut(CmId, i32),
}

pub struct Setup<O: Os> {
    resources: Resources<O>,
    manager: Option<O::Manager>,
    jobs: Vec<Job<O>>,
    /// Source ports repeat across destinations, so jobs share listeners.
    listeners: BTreeMap<SocketAddr, ListenerId>,
    news: Vec<News<O>>,
}

impl<O: Os> Setup<O> {
    pub fn new(resources: Resources<O>) -> Self {
        Self {
            resources,
            manager: None,
            jobs: Vec::new(),
            listeners: BTreeMap::new(),
            news: Vec::new(),
        }
    }

    pub fn add(&mut self, request: Request) {
        let now = O::now();
        match self.prepare(&request, now) {
            Ok(expected) => {
                self.jobs.push(Job::new(self.resources.clone(), request, expected, now))
            }
            Err(failure) => self.news.push(News::Failed(request.handle, failure)),
        }
    }

    /// Returns whether the peer is expected to be listening.
    fn prepare(&mut self, request: &Request, now: Nanos) -> Result<bool, Failure> {
        let expected = request.role == Role::Server
            && (request.proven
                || self
                    .resources
                    .with_hosts(|hosts| hosts.expect_listener(request.peer.ip(), now))?);
        self.manager()?;
        if request.role == Role::Client && !self.listeners.contains_key(&request.local) {
            let listener = self.manager()?.listen(Space::Lane, request.local)?;
            self.listeners.insert(request.local, listener);
        }
        Ok(expected && request.persistent)
    }

    pub fn supply(&mut self, handle: SocketId, password: Password) {
        let job = self.jobs.iter_mut().find(|job| job.request.handle == handle);
        if let Some(proving) = job.and_then(Job::proving) {
            proving.supply(password, self.resources.settings.secret());
            // A failure is final, so the next step will find it too.
            let _ = proving.advance();
        }
    }

    /// Opens it if need be.
    pub fn manager(&mut self) -> Result<&mut O::Manager, Failure> {
        Ok(match &mut self.manager {
            Some(manager) => manager,
            none => none.insert(O::open_manager()?),
        })
    }

    pub fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    pub fn is_under_way(&self, now: Nanos) -> bool {
        self.jobs.iter().any(|job| job.is_under_way(now))
    }

    /// What to wait for. Empty while the connection manager is closed.
    pub fn fds(&self) -> Vec<RawFd> {
        self.manager.as_ref().map(ConnectionManager::fds).unwrap_or_default()
    }

    /// The channel of each stream that is being proved, and where to note that it has fired.
    pub fn channels(&mut self) -> impl Iterator<Item = (RawFd, &mut bool)> {
        self.jobs.iter_mut().filter_map(Job::proving).map(|it| (it.stream.channel(), &mut it.fired))
    }

    pub fn cancel(&mut self, handle: SocketId) {
        if let Some(index) = self.jobs.iter().position(|job| job.request.handle == handle) {
            self.remove(index);
        }
    }

    pub fn hang_up(&mut self, cm_id: CmId) {
        if let Some(manager) = &mut self.manager {
            manager.hang_up(cm_id);
        }
    }

    pub fn fail_all(&mut self, failure: Failure) {
        (0..self.jobs.len()).rev().for_each(|index| self.finish(index, Err(failure)));
    }

    /// Lets go of the RDMA libraries' descriptors.
    pub fn close(&mut self) {
        self.listeners.clear();
        if let Some(manager) = self.manager.take() {
            manager.close();
        }
    }

    /// Returns what happened, and when to call again if the channel stays quiet.
    pub fn step(&mut self, now: Nanos, proxy: &mut Proxy<O>) -> (Vec<News<O>>, Nanos) {
        while let Some(manager) = &mut self.manager
            && let Some(event) = manager.poll()
        {
            if let Some(event) = proxy.handle(event, manager) {
                self.handle(event, now);
            }
        }
        // The channel is of no use any more, as after a change of credentials that we did not see.
        if let Some(failure) = self.manager.as_ref().and_then(ConnectionManager::failure) {
            self.fail_all(failure);
            proxy.clear();
            self.close();
        }
        let mut due = self.manager.as_mut().map_or(NEVER, |manager| proxy.step(manager, now));
        let mut dials = BTreeMap::<IpAddr, usize>::new();
        for job in self.jobs.iter().filter(|job| job.is_dialling()) {
            *dials.entry(job.request.peer.ip()).or_default() += 1;
        }
        for index in (0..self.jobs.len()).rev() {
            match self.step_job(index, &mut dials, now) {
                Ok(None) => due = due.min(self.jobs[index].due(now)),
                Ok(Some(link)) => self.finish(index, Ok(link)),
                Err(failure) => self.finish(index, Err(failure)),
            }
        }
        (std::mem::take(&mut self.news), due)
    }

    fn step_job(
        &mut self,
        index: usize,
        dials: &mut BTreeMap<IpAddr, usize>,
        now: Nanos,
    ) -> Result<Option<Proved<O>>, Failure> {
        let job = &mut self.jobs[index];
        let (Request { handle, proven, .. }, host) = (job.request, job.request.peer.ip());
        if let Some(manager) = self.manager.as_mut().filter(|_| job.wants_to_dial(now)) {
            self.resources.with_hosts(|hosts| {
                if proven { Ok(true) } else { hosts.expect_listener(host, now) }
            })?;
            let count = dials.entry(host).or_default();
            if *count < DIALS_AT_ONCE {
                *count += 1;
                job.dial(manager, now)?;
            }
        }
        let outcome = job.step(now);
        match outcome {
            Ok(Some(_)) => self.resources.with_hosts(|hosts| hosts.note_lane(host, now)),
            Ok(None) if job.asks_for_password(now) => self.news.push(News::NeedsPassword(handle)),
            Ok(None) => {}
            Err(failure) => self.note_answer(index, failure, now),
        }
        outcome
    }

    /// Remembers how a dial ended.
    fn note_answer(&self, index: usize, failure: Failure, now: Nanos) {
        let job = &self.jobs[index];
        let host = job.request.peer.ip();
        let is_silent = failure.reason == Reason::NoRoute || failure.errno == libc::ETIMEDOUT;
        self.resources.with_hosts(|hosts| match job.is_dialling() {
            true if is_silent && !job.request.proven => {
                hosts.note_silence(host, failure, job.began, now)
            }
            true if failure.reason == Reason::PlainPeer => hosts.note_refusal(host),
            _ => {}
        });
    }

    fn handle(&mut self, event: CmEvent<O>, now: Nanos) {
        let job_of =
            |jobs: &[Job<O>], cm_id| jobs.iter().position(|job| job.cm_id() == Some(cm_id));
        let cut = |errno| Failure::new(Step::Connect, errno).because(Reason::PeerLeft);
        let (index, outcome) = match event {
            Event::Request { listener, cm_id, peer, extra, .. } => {
                return self.answer(listener, cm_id, peer, &extra, now);
            }
            Event::Established { cm_id, stream, extra, .. } => match job_of(&self.jobs, cm_id) {
                Some(index) => (index, self.jobs[index].established(stream, &extra, now)),
                None => return self.hang_up(cm_id),
            },
            Event::Failed { cm_id, failure, extra } => match job_of(&self.jobs, cm_id) {
                Some(index) => {
                    self.note_answer(index, failure, now);
                    (index, self.jobs[index].refused(failure, &extra, now))
                }
                None => return,
            },
            Event::Disconnected { cm_id } => match job_of(&self.jobs, cm_id) {
                Some(index) => (index, Err(cut(libc::ECONNRESET))),
                None => return self.news.push(News::Cut(cm_id, libc::ECONNRESET)),
            },
            Event::DeviceRemoved { cm_ids, .. } => {
                self.news.extend(cm_ids.into_iter().map(|cm_id| News::Cut(cm_id, libc::ENODEV)));
                return self.fail_all(cut(libc::ENODEV).because(Reason::NoDevice));
            }
        };
        if let Err(failure) = outcome {
            self.finish(index, Err(failure));
        }
    }

    /// A request must name one of our connections, and come from that connection's peer.
    fn answer(
        &mut self,
        listener: ListenerId,
        cm_id: CmId,
        from: SocketAddr,
        extra: &[u8],
        now: Nanos,
    ) {
        let Some(manager) = &mut self.manager else { return };
        let greeting = Greeting::decode(extra);
        let is_named = |job: &Job<O>| {
            let Request { local, peer, role, .. } = job.request;
            (role == Role::Client && job.is_waiting())
                && self.listeners.get(&local) == Some(&listener)
                && peer.ip() == from.ip().to_canonical()
                && greeting.is_none_or(|greeting| greeting.server_port == peer.port())
        };
        let Some(index) = self.jobs.iter().position(is_named) else {
            return manager.reject(cm_id, &[]);
        };
        if let Err(failure) = self.jobs[index].accept(manager, cm_id, greeting, now) {
            self.finish(index, Err(failure));
        }
    }

    /// A failure after our proof was shown is put down to that step, whatever else it was, so that
    /// a stranger's guesses can be counted.
    fn finish(&mut self, index: usize, outcome: Result<Proved<O>, Failure>) {
        let was_guess =
            self.jobs[index].proving().is_some_and(|proving| proving.handshake.has_shown_proof());
        let Request { handle, .. } = self.remove(index);
        self.news.push(match outcome {
            Ok(link) => News::Up(handle, link),
            Err(failure) if was_guess => {
                News::Failed(handle, Failure { step: Step::Authenticate, ..failure })
            }
            Err(failure) => News::Failed(handle, failure),
        });
    }

    fn remove(&mut self, index: usize) -> Request {
        let job = self.jobs.remove(index);
        job.cm_id().into_iter().for_each(|cm_id| self.hang_up(cm_id));
        let shares_listener = |other: &Job<O>| {
            other.request.role == Role::Client && other.request.local == job.request.local
        };
        if !self.jobs.iter().any(shares_listener)
            && let (Some(listener), Some(manager)) =
                (self.listeners.remove(&job.request.local), &mut self.manager)
        {
            manager.unlisten(listener);
        }
        job.request
    }
}
