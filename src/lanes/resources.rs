//! What the lanes of one process share.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, OnceLock};

use rsrust_os::time::Nanos;
use rsrust_os::{Mutex, Os};
use rsrust_settings::Settings;
use rsrust_status::{Board, LinkEntry, Remote, Role};

use crate::budget::Budget;
use crate::hosts::Hosts;
use crate::service::Mailbox;
use crate::shm::links::Links;
use crate::waiter::Bells;

const UNKNOWN: u8 = 2;

pub struct Resources<O: Os> {
    pub(crate) settings: &'static Settings,
    pub(crate) budget: Budget,
    pub(crate) mailbox: Arc<Mailbox<O>>,
    bells: Arc<Bells<O>>,
    pub(crate) shm_links: Arc<Links<O>>,
    board: Arc<OnceLock<Arc<Board>>>,
    /// They outlive the service thread, which ends soon after its last job.
    hosts: Arc<Mutex<O, Hosts>>,
    pub(crate) has_swept_folder: Arc<AtomicBool>,
    /// 1 if the host had an RDMA device when we last looked, 0 if not.
    had_device: Arc<AtomicU8>,
    has_folder: bool,
    may_use_rdma: bool,
}

impl<O: Os> Resources<O> {
    /// `parent` is that of the process which forked this one, as it was at that instant.
    pub fn new(settings: &'static Settings, parent: Option<&Self>) -> Self {
        let mailbox = Arc::new(Mailbox::new(parent.map(|parent| &*parent.mailbox)));
        let hosts = Arc::new(Mutex::<O, _>::new(Hosts::new()));
        let has_swept_folder =
            Arc::new(parent.is_some_and(|it| it.has_swept_folder.load(Relaxed)).into());
        let had_device = Arc::new(parent.map_or(UNKNOWN, |it| it.had_device.load(Relaxed)).into());
        let (budget, has_folder) = (Budget::new(settings), settings.rendezvous.is_some());
        let may_use_rdma = settings.fabrics.rdma || settings.has_rules();
        Self {
            settings,
            budget,
            mailbox,
            bells: Arc::new(Bells::new()),
            shm_links: Arc::new(Links::new()),
            board: Arc::default(),
            hosts,
            has_swept_folder,
            had_device,
            has_folder,
            may_use_rdma,
        }
    }

    pub(crate) fn look_for_device(&self) -> bool {
        let found = O::has_device();
        self.had_device.store(found.into(), Relaxed);
        found
    }

    /// Whether a lane may lead out of this network namespace.
    #[inline]
    pub fn reaches_outside(&self) -> bool {
        let has_device = || match self.had_device.load(Relaxed) {
            // To look takes a descriptor. Until one can be had, there may be a device.
            UNKNOWN => O::on_spare_stack(|| O::try_making_descriptors(|| self.look_for_device()))
                .unwrap_or(true),
            known => known == 1,
        };
        self.has_folder || self.may_use_rdma && has_device()
    }

    pub(crate) fn with_hosts<T>(&self, work: impl FnOnce(&mut Hosts) -> T) -> T {
        work(&mut self.hosts.lock())
    }

    #[inline]
    pub fn settings(&self) -> &'static Settings {
        self.settings
    }

    #[inline]
    pub fn mailbox(&self) -> &Mailbox<O> {
        &self.mailbox
    }

    #[inline]
    pub fn bells(&self) -> &Bells<O> {
        &self.bells
    }

    /// Links are listed there from now on.
    pub fn set_board(&self, board: &Arc<Board>) {
        let _ = self.board.set(Arc::clone(board));
    }

    pub(crate) fn list_link(&self, role: Role, remote: Remote, device: &str) -> Option<LinkEntry> {
        LinkEntry::open(self.board.get()?, role, remote, device)
    }

    /// The process has this many epoll sets, each of which wants a doorbell of its own.
    pub fn note_sets(&self, count: usize) {
        self.shm_links.note_sets(count);
    }

    /// Closes the idle links in shared memory.
    pub fn sweep_links(&self, now: Nanos) {
        self.shm_links.sweep(now);
    }

    /// No later lane joins a link in shared memory that exists now.
    pub fn close_links(&self) {
        self.shm_links.close();
    }

    /// Call before a fork, whose child would otherwise map links in which it has no lane.
    pub fn drop_shared_links(&self) {
        self.shm_links.drop_shared();
    }

    #[inline]
    pub fn has_links(&self) -> bool {
        self.budget.links() > 0
    }

    #[inline]
    pub fn has_lanes(&self) -> bool {
        self.budget.used() > 0
    }
}

impl<O: Os> Clone for Resources<O> {
    fn clone(&self) -> Self {
        let (budget, mailbox) = (self.budget.clone(), Arc::clone(&self.mailbox));
        let (hosts, had_device) = (Arc::clone(&self.hosts), Arc::clone(&self.had_device));
        let (has_swept_folder, bells) =
            (Arc::clone(&self.has_swept_folder), Arc::clone(&self.bells));
        let (shm_links, board) = (Arc::clone(&self.shm_links), Arc::clone(&self.board));
        Self {
            budget,
            mailbox,
            bells,
            shm_links,
            board,
            hosts,
            has_swept_folder,
            had_device,
            ..*self
        }
    }
}
