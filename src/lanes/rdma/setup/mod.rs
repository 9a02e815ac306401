//! Gives connections their lanes on RDMA.
//!
//! The TCP client offers each connection on its links to the server's host. The process that holds the
//! other end takes the offer up, and both prove themselves. Only where no link leads to that process
//! is one made: the client listens at its TCP address, and the server dials it.

mod dials;
mod job;
mod listeners;
mod proving;
mod rings;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::os::fd::RawFd;
use std::sync::Arc;

use rsrust_lane::link::Ports;
use rsrust_os::time::{NEVER, Nanos};
use rsrust_os::{CmEvent, ConnectionManager, Os};
use rsrust_proof::Password;
use rsrust_rdma::{Event, Space, Tuning};
use rsrust_settings::Settings;
use rsrust_status::{Failure, Reason, Role, Step};

use self::dials::{Dialled, Dials};
use self::job::{Job, Proved, course_of};
use self::listeners::Listeners;
use super::link::{Course, Link};
use super::links::Links;
use crate::hosts::Host;
use crate::resources::Resources;
use crate::rsocket::Proxy;
use crate::service::{Request, SocketId, Timetable};
use crate::timers::PROMPT_ANSWER;

const FIRST_SOCKET: SocketId = SocketId { index: 0, serial: 0 };

pub enum News<O: Os> {
    Up(SocketId, Proved<O>),
    Failed(SocketId, Failure),
    /// The peer is there. Answer with [`Setup::supply`]; until then it is asked again.
    NeedsPassword(SocketId),
}

/// The jobs that have not found their peer, by its host and the connection's ports.
#[derive(Default)]
struct Seeking(BTreeSet<(Role, IpAddr, Ports, SocketId)>);

impl Seeking {
    fn key(request: &Request) -> (Role, IpAddr, Ports, SocketId) {
        (request.role, request.peer.ip(), request.ports(), request.handle)
    }

    /// From these ports on.
    fn on(&self, course: Course, ports: Ports) -> impl Iterator<Item = (Ports, SocketId)> {
        let later = self.0.range((course.role, course.peer, ports, FIRST_SOCKET)..);
        let same =
            later.take_while(move |(role, peer, ..)| (*role, *peer) == (course.role, course.peer));
        same.map(|(_, _, ports, socket)| (*ports, *socket))
    }
}

pub struct Setup<O: Os> {
    resources: Resources<O>,
    pub links: Links<O>,
    jobs: BTreeMap<SocketId, Job<O>>,
    seeking: Seeking,
    timetable: Timetable<SocketId>,
    listeners: Listeners,
    dials: Dials<O>,
    /// Our first client, if it has the library, will have opened its device by then.
    listen_due: Nanos,
    news: Vec<News<O>>,
    // Last, so that the links go before their devices.
    manager: Option<O::Manager>,
}

impl<O: Os> Setup<O> {
    pub fn new(resources: Resources<O>) -> Self {
        Self {
            resources,
            links: Links::new(),
            jobs: BTreeMap::new(),
            seeking: Seeking::default(),
            timetable: Timetable::new(),
            listeners: Listeners::default(),
            dials: Dials::new(),
            listen_due: 0,
            news: Vec::new(),
            manager: None,
        }
    }

    pub fn add(&mut self, request: Request) {
        let (now, handle) = (O::now(), request.handle);
        self.remove(handle);
        let mut job = Job::new(request, now);
        let links: Vec<_> = self.links.on(course_of(&request)).cloned().collect();
        for link in &links {
            job.try_link(link, &self.resources, now);
            if request.role == Role::Server && job.is_seeking() {
                self.links.visit_soon(link.id);
            }
        }
        let is_missed = || self.resources.with_hosts(|hosts| hosts.has_missed(host_of(&request)));
        if !links.is_empty() && (request.role == Role::Server || !is_missed()) {
            job.wait_for_links(now);
        }
        if job.is_seeking() {
            self.seeking.0.insert(Seeking::key(&request));
        }
        self.jobs.insert(handle, job);
        self.timetable.schedule(handle, 0);
    }

    pub fn supply(&mut self, handle: SocketId, password: Password) {
        if let Some(proving) = self.jobs.get_mut(&handle).and_then(Job::proving) {
            proving.supply(password);
            self.timetable.schedule(handle, 0);
        }
    }

    /// One of the job's substreams has news.
    pub fn wake(&mut self, handle: SocketId) {
        if self.jobs.contains_key(&handle) {
            self.timetable.schedule(handle, 0);
        }
    }

    /// Opens it if need be.
    pub fn manager(&mut self) -> Result<&mut O::Manager, Failure> {
        open(&mut self.manager, &self.resources)
    }

    pub fn is_busy(&self) -> bool {
        let has_contacts = !self.dials.is_empty() || !self.listeners.is_empty();
        !self.jobs.is_empty() || !self.links.is_empty() || has_contacts
    }

    pub fn is_under_way(&self, now: Nanos) -> bool {
        self.dials.is_under_way(now)
            || self.listeners.is_under_way(now)
            || self.jobs.values().any(|job| job.is_under_way(now))
            || self.awaits_start_up(now)
    }

    /// A refusal says little while the client may be doing what has just taken us so long.
    fn awaits_start_up(&self, now: Nanos) -> bool {
        now < self.listen_due && self.jobs.values().any(Job::is_seeking)
    }

    /// Whether some of what is under way will soon be over, even if other peers stay silent.
    pub fn is_near_end(&self, now: Nanos) -> bool {
        self.awaits_start_up(now)
            || self.dials.is_answered(now)
            || self.listeners.is_answered(now)
            || self.jobs.values().any(|job| job.is_answered(now))
    }

    /// What to wait for, beside the links. Empty while the connection manager is closed.
    pub fn fds(&self) -> Vec<RawFd> {
        self.manager.as_ref().map(ConnectionManager::fds).unwrap_or_default()
    }

    /// If the connection was too brief for a first contact, and not the first such, the contact goes on.
    pub fn cancel(&mut self, handle: SocketId) {
        let Some(job) = self.jobs.get(&handle) else { return };
        let request = job.request;
        if job.is_seeking()
            && request.role == Role::Client
            && self.resources.with_hosts(|hosts| hosts.note_miss(host_of(&request), O::now()))
        {
            self.listeners.linger(&request, O::now());
        }
        self.remove(handle);
    }

    /// Ends every job and every link.
    pub fn fail_all(&mut self, failure: Failure) {
        let handles: Vec<_> = self.jobs.keys().copied().collect();
        handles.into_iter().for_each(|handle| self.finish(handle, Err(failure)));
        self.links.fail_all(failure);
        if let Some(manager) = &mut self.manager {
            self.dials.clear(manager);
            self.listeners.clear(manager);
        }
    }

    /// Lets go of the RDMA libraries' descriptors.
    pub fn close(&mut self) {
        self.links = Links::new();
        self.resources.bells().close();
        if let Some(manager) = self.manager.take() {
            manager.close();
        }
    }

    /// Returns what happened, and when the proxy next needs a step.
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
            self.manager.take().into_iter().for_each(ConnectionManager::close);
        }
        let proxy_due = self.manager.as_mut().map_or(NEVER, |manager| proxy.step(manager, now));
        self.visit_links(now);
        let mut may_prove_in_full = true;
        for handle in self.timetable.take_due(now) {
            match self.step_job(handle, now, &mut may_prove_in_full) {
                Ok(None) => {}
                Ok(Some(lane)) => self.finish(handle, Ok(lane)),
                Err(failure) => self.finish(handle, Err(failure)),
            }
        }
        self.step_contacts(now);
        (std::mem::take(&mut self.news), proxy_due)
    }

    /// When to step again if nothing fires.
    pub fn due(&self, now: Nanos) -> Nanos {
        let contacts = self.dials.due(now).min(self.listeners.due(now));
        let exchange =
            self.manager.as_ref().and_then(ConnectionManager::due_in).map_or(NEVER, O::after);
        let start_up = if now < self.listen_due { self.listen_due } else { NEVER };
        contacts
            .min(start_up)
            .min(exchange)
            .min(self.timetable.next_due())
            .min(self.links.next_due())
    }

    fn visit_links(&mut self, now: Nanos) {
        let found = self.links.visit(now, |course| {
            course.role == Role::Server && self.seeking.on(course, [0; 2]).next().is_some()
        });
        for (link, ports) in found.offers {
            let ports = link.as_received(ports);
            let named = self.seeking.on(link.course, ports).take_while(|(its, _)| *its == ports);
            self.introduce(&link, named.map(|(_, socket)| socket).collect(), now);
        }
        if let Some(manager) = &mut self.manager {
            found.failed.into_iter().for_each(|cm_id| manager.hang_up(cm_id));
        }
    }

    fn introduce(&mut self, link: &Arc<Link<O>>, handles: Vec<SocketId>, now: Nanos) {
        for handle in handles {
            let fits = |job: &&mut Job<O>| course_of(&job.request) == link.course;
            if let Some(job) = self.jobs.get_mut(&handle).filter(fits) {
                job.try_link(link, &self.resources, now);
                self.timetable.schedule(handle, 0);
            }
        }
    }

    fn step_job(
        &mut self,
        handle: SocketId,
        now: Nanos,
        may_prove_in_full: &mut bool,
    ) -> Result<Option<Proved<O>>, Failure> {
        let Some(job) = self.jobs.get_mut(&handle) else { return Ok(None) };
        let outcome = job.step(&self.resources, now, may_prove_in_full)?;
        if !job.is_seeking() {
            self.seeking.0.remove(&Seeking::key(&job.request));
        }
        if outcome.is_none() && job.asks_for_password(now) {
            self.news.push(News::NeedsPassword(handle));
        } else if let Some(due) = job.take_turn_for_contact(now) {
            let was_open = self.manager.is_some();
            let manager = open(&mut self.manager, &self.resources)?;
            if job.request.role == Role::Client {
                self.listeners.add::<O>(manager, job.request, due)?;
            } else {
                if !was_open {
                    self.listen_due = O::after((2 * (O::now() - due)).min(PROMPT_ANSWER));
                }
                self.dials.enqueue(&job.request);
            }
        }
        self.timetable.schedule(handle, job.due(now));
        Ok(outcome)
    }

    fn step_contacts(&mut self, now: Nanos) {
        let Some(manager) = &mut self.manager else { return };
        let late = self.listeners.step(manager, now);
        let seeker =
            |handle| self.jobs.get(&handle).filter(|job| job.is_seeking()).map(|job| job.request);
        let ended = self.dials.step(manager, &self.resources, seeker, now);
        late.into_iter().for_each(|(request, failure)| self.fail_contact(&request, failure));
        ended.into_iter().for_each(|(request, end)| self.follow_dial(&request, end, now));
    }

    fn handle(&mut self, event: CmEvent<O>, now: Nanos) {
        let Some(manager) = &mut self.manager else { return };
        let (resources, cut) = (&self.resources, |errno| Failure::new(Step::Complete, errno));
        let (cm_id, outcome) = match event {
            Event::Request { listener, cm_id, peer, extra, .. } => {
                let refusal =
                    self.listeners.answer(manager, resources, (listener, cm_id), peer, &extra);
                return refusal
                    .into_iter()
                    .for_each(|(it, failure)| self.fail_contact(&it, failure));
            }
            Event::Probed => return self.listeners.note_probe(now),
            Event::Established { cm_id, stream, extra, .. } => (cm_id, Ok((stream, extra))),
            Event::Failed { cm_id, failure, extra } => (cm_id, Err((failure, extra))),
            Event::Disconnected { cm_id } => return self.links.fail(cm_id, cut(libc::ECONNRESET)),
            Event::DeviceRemoved { cm_ids, .. } => {
                cm_ids.into_iter().for_each(|cm_id| self.links.fail(cm_id, cut(libc::ENODEV)));
                return self.fail_all(cut(libc::ENODEV).because(Reason::NoDevice));
            }
        };
        if self.dials.has(cm_id) {
            if let Some((request, end)) =
                self.dials.handle(manager, resources, (cm_id, outcome), now)
            {
                self.follow_dial(&request, end, now);
            }
        } else if let Some((request, grant)) = self.listeners.take_call(manager, cm_id) {
            match outcome {
                Ok((stream, _)) => {
                    if let Some(job) = self.jobs.get_mut(&request.handle) {
                        job.expect_answer(now);
                    }
                    self.add_link(
                        Link::new((cm_id, stream), (course_of(&request), None), grant, resources),
                        now,
                    );
                }
                Err((failure, _)) => self.fail_contact(&request, failure),
            }
        } else {
            manager.hang_up(cm_id);
        }
    }

    fn add_link(&mut self, link: Arc<Link<O>>, now: Nanos) {
        self.resources.bells().open();
        if link.course.role == Role::Client {
            self.resources
                .with_hosts(|hosts| hosts.note_link((link.course.peer, Space::Lane), now));
            let waiting = self.seeking.on(link.course, [0; 2]).map(|(_, socket)| socket).collect();
            self.introduce(&link, waiting, now);
            link.end_list();
        }
        self.links.add(link);
    }

    fn follow_dial(&mut self, request: &Request, end: Dialled<O>, now: Nanos) {
        match end {
            Dialled::Up(link) => self.add_link(link, now),
            Dialled::Failed(failure) => self.fail_contact(request, failure),
            Dialled::NotYet(failure) => {
                let Some(job) = self.jobs.get_mut(&request.handle).filter(|job| job.is_seeking())
                else {
                    return;
                };
                match job.dial_later(now) {
                    true => self.timetable.schedule(request.handle, job.due(now)),
                    false => self.finish(request.handle, Err(failure)),
                }
            }
        }
    }

    fn fail_contact(&mut self, request: &Request, failure: Failure) {
        use Reason::{Budget, Descriptors, DeviceLimit, Memlock};
        if matches!(failure.reason, Budget | Descriptors | DeviceLimit | Memlock) {
            self.links.close_idle();
        }
        if self.jobs.get(&request.handle).is_some_and(Job::is_seeking) {
            self.finish(request.handle, Err(failure));
        }
    }

    /// A failure after our proof was shown is put down to that step, whatever else it was, so that
    /// a stranger's guesses can be counted.
    fn finish(&mut self, handle: SocketId, outcome: Result<Proved<O>, Failure>) {
        let Some(job) = self.remove(handle) else { return };
        if outcome.is_ok() && job.request.role == Role::Client {
            self.resources.with_hosts(|hosts| hosts.note_link(host_of(&job.request), O::now()));
        }
        let was_guess = job.end_as_guess();
        self.news.push(match outcome {
            Ok(lane) => News::Up(handle, lane),
            Err(failure) if was_guess => {
                News::Failed(handle, Failure { step: Step::Authenticate, ..failure })
            }
            Err(failure) => News::Failed(handle, failure),
        });
    }

    fn remove(&mut self, handle: SocketId) -> Option<Job<O>> {
        let job = self.jobs.remove(&handle)?;
        self.seeking.0.remove(&Seeking::key(&job.request));
        self.timetable.schedule(handle, NEVER);
        if let Some(manager) = &mut self.manager {
            self.listeners.remove(manager, &job.request);
        }
        Some(job)
    }
}

fn host_of(request: &Request) -> Host {
    (request.peer.ip(), Space::Lane)
}

fn open<'a, O: Os>(
    manager: &'a mut Option<O::Manager>,
    resources: &Resources<O>,
) -> Result<&'a mut O::Manager, Failure> {
    let Settings { ece, ack_timeout, .. } = *resources.settings;
    Ok(match manager {
        Some(manager) => manager,
        none => none.insert(O::open_manager(Tuning { ece, ack_timeout })?),
    })
}
