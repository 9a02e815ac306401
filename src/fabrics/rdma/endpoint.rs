//! The queue pair and the memory of one stream.

use std::sync::Arc;

use rsrust_rsocket::{Config, MIN_QUEUE, Payload, Ring, Transmit};
use rsrust_status::{Failure, Step};

use crate::Sizes;
use crate::host::explain_refusal;
use crate::sizes::SPARE_RECEIVES;
use crate::sys::{Device, Memory, QueuePair, Route};

pub(crate) struct Endpoint {
    // First, so that traffic has stopped before the memory goes.
    pub queue_pair: QueuePair,
    pub memory: Memory,
    /// What was granted, which may be less than was asked for.
    pub sizes: Sizes,
    /// Receives that have been used and not yet replaced.
    pub missing_receives: u32,
}

impl Endpoint {
    pub fn new(
        device: &Arc<Device>,
        (route, token): (&impl Route, u64),
        wish: Sizes,
    ) -> Result<Self, Failure> {
        let most = device.max_queue().saturating_sub(SPARE_RECEIVES);
        let most = most.clamp(MIN_QUEUE.into(), u16::MAX.into()) as u16;
        let wish = Sizes { sq: wish.sq.min(most), rq: wish.rq.min(most), ..wish }.clamped();
        let (memory, mut queue_pair, sizes) = allocate(device, token, wish)?;
        let (sizes, receives) = (Sizes { inline: queue_pair.inline(), ..sizes }, sizes.receives());
        queue_pair.initialise(route)?;
        let mut endpoint = Self { queue_pair, memory, sizes, missing_receives: receives };
        endpoint.replenish()?;
        Ok(endpoint)
    }

    pub fn config(&self) -> Config {
        Config {
            send_ring: self.memory.send_ring,
            recv_ring: self.memory.recv_ring,
            send_queue: self.sizes.sq,
            credits: self.sizes.rq,
            recv_address: self.memory.recv_address(),
            target_list_address: self.memory.target_list_address(),
            key: self.memory.remote_key(),
        }
    }

    #[inline]
    pub fn lacks_receives(&self) -> bool {
        self.missing_receives >= QueuePair::RECEIVE_BATCH
    }

    #[inline(never)]
    pub fn replenish(&mut self) -> Result<(), Failure> {
        while self.lacks_receives() {
            self.queue_pair.post_receives()?;
            self.missing_receives -= QueuePair::RECEIVE_BATCH;
        }
        Ok(())
    }

    pub fn post(&mut self, write: &Transmit) -> Result<(), Failure> {
        let source = match &write.payload {
            Payload::Empty => None,
            Payload::Data(part) => Some(self.memory.data_source(part.clone())),
            Payload::Entry { buffer, bytes } => Some(self.memory.entry_source(*buffer, *bytes)),
        };
        self.queue_pair.post_write(write, source)
    }
}

/// An adapter pins its queues too, so they may not fit beside rings that did.
fn allocate(
    device: &Arc<Device>,
    token: u64,
    mut wish: Sizes,
) -> Result<(Memory, QueuePair, Sizes), Failure> {
    loop {
        let (memory, sizes) = register(device, wish)?;
        match QueuePair::new(device, token, sizes.sq.into(), sizes.receives(), sizes.inline) {
            Ok(queue_pair) => return Ok((memory, queue_pair, sizes)),
            Err(failure) if failure.errno == libc::ENOMEM => {
                drop(memory);
                let refusal = || explain_refusal(failure, sizes.locked_bytes(), device.descriptors);
                wish = sizes.with_room_for_queues().ok_or_else(refusal)?;
            }
            Err(failure) => return Err(failure),
        }
    }
}

/// A refusal is normal, under RLIMIT_MEMLOCK or a device's own limit: try smaller rings.
fn register(device: &Arc<Device>, mut sizes: Sizes) -> Result<(Memory, Sizes), Failure> {
    loop {
        let rings = (Ring::within(sizes.send_ring), Ring::within(sizes.recv_ring));
        let failure = match Memory::register(device, rings.0, rings.1) {
            Ok(memory) => return Ok((memory, sizes)),
            Err(failure) => failure,
        };
        match sizes.halved() {
            Some(smaller) => sizes = smaller,
            None if failure.step == Step::RegMr => {
                return Err(explain_refusal(failure, sizes.registered_bytes(), device.descriptors));
            }
            None => return Err(failure),
        }
    }
}
