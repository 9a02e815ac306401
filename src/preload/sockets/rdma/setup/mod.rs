//! Finds the peer over RDMA: the TCP client listens at its own address, and the server dials it.

mod job;
mod rings;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};

use rsrust_lane::greeting::Greeting;
use rsrust_rdma::{CmId, ConnectionManager, Event, ListenerId, Space};
use rsrust_status::{Failure, Reason, Role, Step};

use self::job::{Job, Phase};
pub use self::rings::Traffic;
use super::Link;
use super::stock::Desk;
use crate::runtime::leaf::Leaf;
use crate::sockets::connection::Handle;
use crate::sockets::descriptors::hidden;
use crate::sys::clock::{self, NEVER, Nanos, SECOND};

/// Each dial holds registered memory before it knows whether anyone listens.
const DIALS_AT_ONCE: usize = 8;
const SILENCE_REMEMBERED: Nanos = 60 * SECOND;

/// Hosts that did not answer at all, with the failure and until when it stands.
static SILENT_HOSTS: Leaf<BTreeMap<IpAddr, (Failure, Nanos)>> = Leaf::new(BTreeMap::new());

#[derive(Clone, Copy)]
pub struct Request {
    pub handle: Handle,
    pub role: Role,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// Dial again for a while if nobody listens yet.
    pub persistent: bool,
    /// This connection has had a lane, so silence means a broken link and not a plain host.
    pub proven: bool,
    pub required: bool,
    pub traffic: Traffic,
}

pub enum News {
    Up(Handle, Box<Link>),
    Failed(Handle, Failure),
    /// An established call ended, with this errno.
    Cut(CmId, i32),
}

#[derive(Default)]
pub struct Setup {
    manager: Option<ConnectionManager>,
    jobs: Vec<Job>,
    /// Source ports repeat across destinations, so jobs share listeners.
    listeners: BTreeMap<SocketAddr, ListenerId>,
    news: Vec<News>,
}

impl Setup {
    pub fn add(&mut self, request: Request) {
        let now = clock::now();
        match self.prepare(&request, now) {
            Ok(()) => self.jobs.push(Job::new(request, now)),
            Err(failure) => self.news.push(News::Failed(request.handle, failure)),
        }
    }

    fn prepare(&mut self, request: &Request, now: Nanos) -> Result<(), Failure> {
        let silence = SILENT_HOSTS.with(|hosts| {
            hosts.retain(|_, (_, until)| *until > now);
            hosts.get(&request.peer.ip()).map(|(failure, _)| *failure)
        });
        if let Some(failure) = silence.filter(|_| request.role == Role::Server && !request.proven) {
            return Err(failure);
        }
        self.manager()?;
        if request.role == Role::Client && !self.listeners.contains_key(&request.local) {
            let listener = self.manager()?.listen(Space::Lane, request.local)?;
            self.listeners.insert(request.local, listener);
        }
        Ok(())
    }

    /// Opens it if need be.
    pub fn manager(&mut self) -> Result<&mut ConnectionManager, Failure> {
        Ok(match &mut self.manager {
            Some(manager) => manager,
            none => none.insert(ConnectionManager::new(&hidden::Verbs)?),
        })
    }

    pub fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    pub fn is_under_way(&self, now: Nanos) -> bool {
        self.jobs.iter().any(|job| job.is_under_way(now))
    }

    pub fn fd(&self) -> Option<RawFd> {
        self.manager.as_ref().map(|manager| manager.fd().as_raw_fd())
    }

    pub fn cancel(&mut self, handle: Handle) {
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
    pub fn step(&mut self, now: Nanos, desk: &mut Desk) -> (Vec<News>, Nanos) {
        while let Some(manager) = &mut self.manager
            && let Some(event) = manager.poll()
        {
            if let Some(event) = desk.handle(event, manager) {
                self.handle(event, now);
            }
        }
        // The channel is of no use any more, as after a change of credentials that we did not see.
        if let Some(failure) = self.manager.as_ref().and_then(ConnectionManager::failure) {
            self.fail_all(failure);
            *desk = Desk::default();
            self.close();
        }
        let mut free_dials =
            DIALS_AT_ONCE.saturating_sub(self.jobs.iter().filter(|job| job.is_dialling()).count());
        let mut due = self.manager.as_mut().map_or(NEVER, |manager| desk.step(manager, now));
        for index in (0..self.jobs.len()).rev() {
            let Some(manager) = &mut self.manager else { break };
            match self.jobs[index].step(manager, now, &mut free_dials) {
                Ok(None) => due = due.min(self.jobs[index].due(now)),
                Ok(Some(link)) => self.finish(index, Ok(link)),
                Err(failure) => self.finish(index, Err(failure)),
            }
        }
        (std::mem::take(&mut self.news), due)
    }

    fn handle(&mut self, event: Event, now: Nanos) {
        let job_of = |jobs: &[Job], cm_id| jobs.iter().position(|job| job.cm_id() == Some(cm_id));
        let cut = |errno| Failure::new(Step::Connect, errno).because(Reason::PeerLeft);
        let (index, outcome) = match event {
            Event::Request { listener, cm_id, peer, extra, .. } => {
                return self.answer(listener, cm_id, peer, &extra, now);
            }
            Event::Established { cm_id, stream, extra, .. } => match job_of(&self.jobs, cm_id) {
                Some(index) => (index, self.jobs[index].established(stream, &extra)),
                None => return self.hang_up(cm_id),
            },
            Event::Failed { cm_id, failure, extra } => match job_of(&self.jobs, cm_id) {
                Some(index) => (index, self.jobs[index].refused(failure, &extra, now)),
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
        let is_named = |job: &Job| {
            let Request { local, peer, role, .. } = job.request;
            (role == Role::Client && matches!(job.phase, Phase::Waiting))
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

    fn finish(&mut self, index: usize, outcome: Result<Box<Link>, Failure>) {
        let Request { handle, role, peer, proven, .. } = self.remove(index);
        if let Err(failure) = outcome
            && (role == Role::Server && !proven)
            && (failure.reason == Reason::NoRoute || failure.errno == libc::ETIMEDOUT)
        {
            SILENT_HOSTS
                .with(|hosts| hosts.insert(peer.ip(), (failure, clock::after(SILENCE_REMEMBERED))));
        }
        self.news.push(match outcome {
            Ok(link) => News::Up(handle, link),
            Err(failure) => News::Failed(handle, failure),
        });
    }

    fn remove(&mut self, index: usize) -> Request {
        let job = self.jobs.remove(index);
        job.cm_id().into_iter().for_each(|cm_id| self.hang_up(cm_id));
        let shares_listener = |other: &Job| {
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
