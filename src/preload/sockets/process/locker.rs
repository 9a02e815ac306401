//! Keeps descriptors where every member of a family can get them: in flight on a socket pair.

use std::os::fd::{AsFd, OwnedFd};

use rsrust_shm::parcel;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use crate::sockets::descriptors::hidden::Hidden;
use crate::sys::Result;
use crate::sys::shared::SharedCells;

pub struct Locker {
    inlet: Hidden,
    outlet: Hidden,
    parcels: SharedCells<usize>,
}

impl Locker {
    pub fn new() -> Result<Self> {
        let (inlet, outlet) =
            net::socketpair(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        Ok(Self {
            inlet: Hidden::of(inlet)?,
            outlet: Hidden::of(outlet)?,
            parcels: SharedCells::new(1)?,
        })
    }

    /// Fails with EAGAIN when the socket's buffer is full, at a few hundred parcels.
    pub fn put(&self, label: u64, content: impl AsFd) -> Result<()> {
        self.parcels.with(0, |parcels| {
            parcel::send(&self.inlet, label, content).inspect(|()| *parcels += 1)
        })
    }

    /// Turns the queue until the parcel comes by, and leaves a copy in it if `keep` says so.
    pub fn find(&self, wanted: u64, keep: bool) -> Option<OwnedFd> {
        self.parcels.with(0, |parcels| {
            for _ in 0..*parcels {
                // With no descriptor free, receiving would destroy the parcel.
                drop(rustix::io::fcntl_dupfd_cloexec(&self.outlet, 0).ok()?);
                *parcels -= 1;
                let Ok((label, content)) = parcel::receive(&self.outlet) else { continue };
                if label != wanted || keep {
                    *parcels += usize::from(parcel::send(&self.inlet, label, &content).is_ok());
                }
                if label == wanted {
                    return Some(content);
                }
            }
            None
        })
    }
}
