//! The devices that streams are using. Each closes with its last stream.

use std::sync::{Arc, Weak};

use rsrust_status::Failure;

use crate::Tuning;
use crate::sys::{Channel, Device, Id};

#[derive(Default)]
pub(crate) struct Devices {
    open: Vec<Weak<Device>>,
    pub tuning: Tuning,
}

impl Devices {
    pub fn open(&mut self, id: &Id) -> Result<Arc<Device>, Failure> {
        let known = self.iter().find(|device| Some(device.key()) == id.device());
        known.map_or_else(|| id.open_device(self.tuning).map(|it| self.add(it)), Ok)
    }

    pub fn open_named(&mut self, channel: &Channel, name: &str) -> Result<Arc<Device>, Failure> {
        let known = self.iter().find(|device| device.name() == name && !device.is_lost());
        known.map_or_else(|| channel.open_device(name, self.tuning).map(|it| self.add(it)), Ok)
    }

    fn add(&mut self, device: Device) -> Arc<Device> {
        let device = Arc::new(device);
        self.open.retain(|device| device.strong_count() > 0);
        self.open.push(Arc::downgrade(&device));
        device
    }

    pub fn iter(&self) -> impl Iterator<Item = Arc<Device>> {
        self.open.iter().filter_map(Weak::upgrade)
    }
}
