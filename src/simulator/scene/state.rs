//! Who holds which connection, and what each must do with it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::os::fd::RawFd;

use rsrust_os::Errno;
use rsrust_os::time::Nanos;

use super::excuse::Excuse;
use super::ledger::{Ledger, WriterId};
use super::plan::{Crowd, Plan, Side};
use crate::hooks::Preset;
use crate::kernel::Pid;
use crate::machine::{ThreadId, kernel, world};

pub type JobId = usize;

/// One reason for a process to keep a socket open. With no duty it is a bystander, which only looks.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub connection: usize,
    pub side: Side,
    pub process: Pid,
    pub fd: RawFd,
    pub reads: bool,
    pub writer: Option<WriterId>,
    /// Its calls go round the hooks, as stdio's do.
    pub is_unseen: bool,
    pub is_reading: bool,
    pub is_writing: bool,
}

impl Job {
    pub fn as_bystander(self) -> Self {
        Self { reads: false, writer: None, is_reading: false, is_writing: false, ..self }
    }

    pub fn has_duties(&self) -> bool {
        self.reads || self.writer.is_some()
    }
}

pub struct Scene {
    pub plan: Plan,
    pub jobs: BTreeMap<JobId, Job>,
    /// For each connection, by the side that sends.
    pub ledgers: Vec<[Ledger; 2]>,
    /// For each connection.
    excuses: Vec<BTreeSet<Excuse>>,
    /// The connection of each of the programs' sockets.
    pub sockets: BTreeMap<usize, usize>,
    /// The side of each process of the programs. Any other process is a relay.
    pub sides: BTreeMap<Pid, Side>,
    /// Processes that are in the midst of starting or ending, and so can be given no new thread.
    pub unsettled: BTreeSet<Pid>,
    /// Children of vfork. They hold their parents' own locks, so no fault strikes them.
    pub spared: BTreeSet<Pid>,
    /// Threads that are in a call which takes nothing if it is cancelled.
    pub cancellable: BTreeSet<ThreadId>,
    /// When a program last got anywhere, or until when it means to pause.
    pub last_progress: Nanos,
    /// Until when a thread of each process is, or was, kept from running.
    pub held_until: BTreeMap<Pid, Nanos>,
    /// Nothing has happened yet that could keep sent bytes from being readable at once.
    pub was_prompt: bool,
    /// Where the server listens for each connection so far.
    pub addresses: Vec<SocketAddr>,
    /// The server has read enough of the connection whose port is used again.
    pub is_predecessor_busy: bool,
    /// Sides that have yet to make their connections.
    pub connecting: usize,
    /// A process has been killed or stopped.
    pub was_struck: bool,
    /// Processes in which the library has stood down, and keeps what it had.
    pub confined: BTreeSet<Pid>,
    /// Processes that have been out of memory or descriptors.
    pub short: BTreeSet<Pid>,
    next_job: JobId,
}

thread_local! {
    static SCENE: RefCell<Option<Scene>> = const { RefCell::new(None) };
}

pub fn begin(plan: Plan) {
    SCENE.set(Some(Scene {
        jobs: BTreeMap::new(),
        ledgers: plan.conversations.iter().map(|_| Default::default()).collect(),
        excuses: vec![
            BTreeSet::from_iter(plan.has(Preset::Require).then_some(Excuse::LaneRequired));
            plan.conversations.len()
        ],
        sockets: BTreeMap::new(),
        sides: BTreeMap::new(),
        unsettled: BTreeSet::new(),
        spared: BTreeSet::new(),
        cancellable: BTreeSet::new(),
        last_progress: kernel(|kernel| kernel.now()),
        held_until: BTreeMap::new(),
        was_prompt: plan.network.delay == 0 && !plan.has(Preset::Require),
        addresses: Vec::new(),
        is_predecessor_busy: false,
        connecting: 2,
        was_struck: false,
        confined: BTreeSet::new(),
        short: BTreeSet::new(),
        next_job: 0,
        plan,
    }));
}

/// `work` must take no step.
pub fn scene<T>(work: impl FnOnce(&mut Scene) -> T) -> T {
    SCENE.with_borrow_mut(|scene| work(scene.as_mut().expect("a run has begun")))
}

impl Scene {
    /// Whether the job's bytes must be readable as soon as they are sent. A relay takes its time,
    /// and so does a thread that loses its core while it starts one.
    pub fn is_prompt(&self, job: &Job) -> bool {
        let now = kernel(|kernel| kernel.now());
        let awaits_starter = world(|world| {
            world.threads.iter().any(|it| it.is_starting_relay && it.stalled_until > now)
        });
        self.was_prompt
            && !self.has_excuse(job.connection)
            && !self.has_had_relay()
            && !awaits_starter
    }

    /// For each connection that the process holds.
    pub fn excuse(&mut self, process: Pid, excuse: Excuse) {
        // A bridge outlives its program's descriptor.
        if self.plan.has(Preset::StockRsocket) {
            return self.excuses.iter_mut().for_each(|all| _ = all.insert(excuse));
        }
        let files = kernel(|kernel| kernel.process(process).descriptors.clone());
        let held = files.values().filter_map(|it| self.sockets.get(&it.file.0).copied());
        let in_jobs = self.jobs.values().filter(|job| job.process == process);
        for connection in held.chain(in_jobs.map(|job| job.connection)) {
            self.excuses[connection].insert(excuse);
        }
    }

    pub fn has_excuse(&self, connection: usize) -> bool {
        !self.excuses[connection].is_empty()
    }

    pub fn is_excused(&self, connection: usize, errno: Errno) -> bool {
        self.excuses[connection].iter().any(|excuse| excuse.covers(errno))
    }

    /// Whether the connection that the calling process has at `fd` has any excuse.
    pub fn has_excuse_at(&self, fd: RawFd) -> bool {
        let process = crate::machine::current_process();
        let mut jobs = self.jobs.values().filter(|job| (job.process, job.fd) == (process, fd));
        jobs.any(|job| self.has_excuse(job.connection))
    }

    pub fn was_short(&self, process: Pid) -> bool {
        self.short.contains(&process)
    }

    pub fn has_had_relay(&self) -> bool {
        kernel(|kernel| kernel.latest_process()) as usize > self.sides.len()
    }

    pub fn has_relatives(&self, side: Side) -> bool {
        self.sides.values().filter(|its| **its == side).count() > 1
    }

    pub fn add(&mut self, job: Job) -> JobId {
        self.next_job += 1;
        self.jobs.insert(self.next_job, job);
        self.next_job
    }

    pub fn job(&mut self, id: JobId) -> &mut Job {
        self.jobs.get_mut(&id).expect("the job is not over")
    }

    pub fn jobs_of(&self, process: Pid) -> Vec<JobId> {
        self.jobs.iter().filter(|(_, job)| job.process == process).map(|(id, _)| *id).collect()
    }

    pub fn outgoing(&mut self, job: &Job) -> &mut Ledger {
        &mut self.ledgers[job.connection][job.side as usize]
    }

    pub fn incoming(&mut self, job: &Job) -> &mut Ledger {
        &mut self.ledgers[job.connection][job.side.other() as usize]
    }

    /// What the stream that `sender` sends allows.
    pub fn crowd(&self, job: &Job, sender: Side) -> Crowd {
        self.plan.conversations[job.connection].crowds[sender as usize]
    }

    /// Another job that shares this one's duties, as far as its streams allow a crowd.
    pub fn partner(&mut self, job: &Job) -> Job {
        let mut partner = job.as_bystander();
        partner.reads = job.reads && self.crowd(job, job.side.other()) == Crowd::Readers;
        if job.writer.is_some() && self.crowd(job, job.side) == Crowd::Writers {
            partner.writer = self.outgoing(job).new_writer();
        }
        partner
    }

    pub fn note_progress(&mut self, pause: Nanos) {
        self.last_progress = self.last_progress.max(kernel(|kernel| kernel.now()) + pause);
        kernel(|kernel| kernel.note_change());
    }

    /// What is left of the job's next message, 0 if it must wait for its turn, and `None` after the last.
    pub fn next_message(&mut self, job: &Job) -> Option<usize> {
        let (spoken, heard) = (self.outgoing(job).spoken(), self.incoming(job).received);
        let conversation = &self.plan.conversations[job.connection];
        let [own, peers] =
            [job.side, job.side.other()].map(|side| &conversation.messages[side as usize]);
        let index = own.iter().position(|end| *end > spoken)?;
        let awaited = (index + job.side as usize).checked_sub(1).map_or(0, |index| peers[index]);
        let must_wait = conversation.takes_turns && heard < awaited;
        Some(if must_wait { 0 } else { own[index] - spoken })
    }

    /// How many bytes the job's peer still plans to send, of the message that it is in or in all.
    pub fn expected(&mut self, job: &Job) -> [usize; 2] {
        let heard = self.incoming(job).received;
        let ends = &self.plan.conversations[job.connection].messages[job.side.other() as usize];
        let mut later = ends.iter().filter(|end| **end > heard).map(|end| end - heard);
        [later.clone().next(), later.next_back()].map(|left| left.unwrap_or(0))
    }
}
