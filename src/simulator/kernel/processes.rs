//! Processes, with their tables of descriptors.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::os::fd::RawFd;

use super::{FileId, Kernel};

pub type Pid = i32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Running,
    Stopped,
    Ended,
}

#[derive(Clone, Copy)]
pub struct Descriptor {
    pub file: FileId,
    pub closes_on_exec: bool,
    /// The library opened it.
    pub is_ours: bool,
}

impl FileId {
    pub fn for_the_program(self) -> Descriptor {
        Descriptor { file: self, closes_on_exec: false, is_ours: false }
    }

    pub fn for_the_library(self) -> Descriptor {
        Descriptor { file: self, closes_on_exec: true, is_ours: true }
    }
}

pub struct Process {
    pub host: IpAddr,
    pub life: Life,
    pub descriptors: BTreeMap<RawFd, Descriptor>,
    /// The files on which it holds a lock.
    pub rolls: Vec<FileId>,
    pub rolls_being_left: Vec<FileId>,
    /// The library can get no more. The program has set aside what it needs.
    pub is_out_of_descriptors: bool,
    pub is_out_of_memory: bool,
    /// It holds the live switch.
    pub lock_limit: u64,
    /// Whose memory it runs in: its own, but for a child of vfork.
    pub memory: Pid,
    /// How many lanes' memory it has mapped.
    pub mappings: usize,
    /// How often it has called exec.
    pub image: u32,
    /// How often it has been stopped.
    pub stops: u32,
}

impl Kernel {
    pub fn process(&mut self, process: Pid) -> &mut Process {
        &mut self.processes[process as usize - 1]
    }

    pub fn life(&self, process: Pid) -> Life {
        self.processes[process as usize - 1].life
    }

    pub fn latest_process(&self) -> Pid {
        self.processes.len() as Pid
    }

    pub fn living(&self) -> Vec<Pid> {
        (1..=self.latest_process()).filter(|id| self.life(*id) != Life::Ended).collect()
    }

    /// A process with no descriptors.
    pub fn start_process(&mut self, host: IpAddr) -> Pid {
        self.processes.push(Process {
            host,
            life: Life::Running,
            descriptors: BTreeMap::new(),
            rolls: Vec::new(),
            rolls_being_left: Vec::new(),
            is_out_of_descriptors: false,
            is_out_of_memory: false,
            lock_limit: u64::MAX,
            memory: self.latest_process() + 1,
            mappings: 0,
            image: 0,
            stops: 0,
        });
        self.latest_process()
    }

    pub fn fork(&mut self, parent: Pid) -> Pid {
        let Process { host, descriptors, lock_limit, .. } = self.process(parent);
        let (host, descriptors, lock_limit) = (*host, descriptors.clone(), *lock_limit);
        let child = self.start_process(host);
        self.process(child).lock_limit = lock_limit;
        descriptors.into_iter().for_each(|(fd, descriptor)| self.open_at(child, fd, descriptor));
        child
    }

    pub fn exec(&mut self, process: Pid) {
        self.close_where(process, |_, descriptor| descriptor.closes_on_exec);
        self.release_devices(process);
        let own = self.process(process);
        (own.memory, own.mappings, own.image) = (process, 0, own.image + 1);
    }

    pub fn end_process(&mut self, process: Pid) {
        self.close_where(process, |_, _| true);
        self.release_devices(process);
        self.set_life(process, Life::Ended);
    }

    pub fn set_life(&mut self, process: Pid, life: Life) {
        self.process(process).life = life;
        self.process(process).stops += u32::from(life == Life::Stopped);
        self.note_change();
    }

    pub fn close_where(&mut self, process: Pid, is_chosen: impl Fn(RawFd, &Descriptor) -> bool) {
        let all = self.process(process).descriptors.clone();
        for (fd, _) in all.into_iter().filter(|(fd, descriptor)| is_chosen(*fd, descriptor)) {
            self.close(process, fd).expect("it is open");
        }
    }

    pub fn holds(&mut self, process: Pid, file: FileId) -> bool {
        self.process(process).descriptors.values().any(|descriptor| descriptor.file == file)
    }

    fn release_devices(&mut self, process: Pid) {
        self.close_managers_of(process);
        self.destroy_queue_pairs_of(process);
    }
}
