//! The devices that streams are using. Each closes with its last stream.

use std::sync::{Arc, Weak};

use rsrust_status::Failure;

use crate::sys::{Device, Id};

#[derive(Default)]
pub(crate) struct Devices(Vec<Weak<Device>>);

impl Devices {
    pub fn open(&mut self, id: &Id) -> Result<Arc<Device>, Failure> {
        self.0.retain(|device| device.strong_count() > 0);
        if let Some(device) = self.iter().find(|device| Some(device.key()) == id.device()) {
            return Ok(device);
        }
        let device = Arc::new(id.open_device()?);
        self.0.push(Arc::downgrade(&device));
        Ok(device)
    }

    pub fn iter(&self) -> impl Iterator<Item = Arc<Device>> {
        self.0.iter().filter_map(Weak::upgrade)
    }
}
