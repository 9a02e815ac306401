//! What the lanes of one process share.

use std::sync::Arc;

use rsrust_os::{Mutex, Os};
use rsrust_settings::Settings;

use crate::budget::Budget;
use crate::hosts::Hosts;
use crate::service::Mailbox;
use crate::shm::folder::Lease;

pub struct Resources<O: Os> {
    pub(crate) settings: &'static Settings,
    pub(crate) budget: Budget,
    pub(crate) mailbox: Arc<Mailbox<O>>,
    /// They outlive the service thread, which ends soon after its last job.
    hosts: Arc<Mutex<O, Hosts>>,
    pub(crate) lease: Arc<Mutex<O, Option<Lease<O>>>>,
}

impl<O: Os> Resources<O> {
    /// `parent` is that of the process which forked this one, as it was at that instant.
    pub fn new(settings: &'static Settings, parent: Option<&Self>) -> Self {
        let mailbox = Arc::new(Mailbox::new(parent.map(|parent| &*parent.mailbox)));
        let hosts = Arc::new(Mutex::<O, _>::new(Hosts::new()));
        let lease = Arc::new(Mutex::<O, _>::new(None));
        Self { settings, budget: Budget::new(settings), mailbox, hosts, lease }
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
    pub fn has_lanes(&self) -> bool {
        self.budget.used() > 0
    }
}

impl<O: Os> Clone for Resources<O> {
    fn clone(&self) -> Self {
        let (budget, mailbox) = (self.budget.clone(), Arc::clone(&self.mailbox));
        let (hosts, lease) = (Arc::clone(&self.hosts), Arc::clone(&self.lease));
        Self { settings: self.settings, budget, mailbox, hosts, lease }
    }
}
