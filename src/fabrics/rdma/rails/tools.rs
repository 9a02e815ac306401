//! What every exchange of one connection manager uses.

use std::os::fd::AsFd;

use rsrust_status::Failure;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use super::choice::Chooser;
use super::ports::{Rail, list_rails};
use super::sockets::failed;
use crate::devices::Devices;
use crate::sys::{Adopted, Channel};
use crate::{Descriptors, PathOptions, RailUse};

pub(super) struct Tools<'a> {
    pub devices: &'a mut Devices,
    pub channel: &'a Channel,
    pub chooser: &'a mut Chooser,
    /// Has every socket, with the token of its listener or its call.
    pub set: &'a mut Option<Adopted>,
}

impl Tools<'_> {
    pub fn descriptors(&self) -> &'static dyn Descriptors {
        self.channel.descriptors
    }

    pub fn rails(&self, path: PathOptions) -> Vec<Rail> {
        let device = if let RailUse::Device(name) = path.rails { Some(name) } else { None };
        self.descriptors().in_window(|| list_rails(device))
    }

    pub fn watch(&mut self, fd: impl AsFd, token: u64, events: EventFlags) -> Result<(), Failure> {
        let set = match &mut *self.set {
            Some(set) => set,
            none => {
                let create = || epoll::create(CreateFlags::CLOEXEC);
                none.insert(Adopted::make(self.channel.descriptors, create).map_err(failed)?)
            }
        };
        epoll::add(set, fd, EventData::new_u64(token), events).map_err(failed)
    }

    pub fn unwatch(&self, fd: impl AsFd) {
        let _ = self.set.as_ref().map(|set| epoll::delete(set, fd));
    }
}
