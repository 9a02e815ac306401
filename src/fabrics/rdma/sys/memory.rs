//! A stream's registered memory.
//!
//! ```text
//! | receive ring | target list ... entry buffers | send ring |
//! |<------ remote key ------>|     |<----- local key only -->|
//! ```

use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::slice;
use std::sync::Arc;

use rdma_sys::{ibv_access_flags, ibv_mr, ibv_sge};
use rsrust_copy as copy;
use rsrust_rsocket::{Ring, TARGET_SLOTS, Target};
use rsrust_status::{Failure, Step};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

use super::{Device, created, last_errno};
use crate::host::failure;

/// It lets an adapter write across NUMA nodes at full speed. We read only what a completion has announced.
const RELAXED_ORDERING: u32 = 1 << 20;
/// The distance between the rings.
pub(crate) const PAGE: usize = 4096;
const LIST_BYTES: usize = TARGET_SLOTS * Target::SIZE;

/// The unit in which the kernel pins memory.
pub(crate) fn page_size() -> usize {
    // SAFETY: it only reads a value of the process.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

struct Mapping {
    base: *mut u8,
    length: usize,
}

impl Mapping {
    /// Fresh zeroed pages that a forked child does not get.
    fn new(length: usize) -> rustix::io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let base = unsafe { mmap_anonymous(null_mut(), length, access, MapFlags::PRIVATE)? };
        let mapping = Self { base: base.cast(), length };
        // SAFETY: the range is the mapping just made.
        unsafe { madvise(base, length, Advice::LinuxDontFork)? };
        Ok(mapping)
    }

    fn at(&self, offset: usize) -> *mut u8 {
        self.base.wrapping_add(offset)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no slice of it outlives its owner.
        let _ = unsafe { munmap(self.base.cast(), self.length) };
    }
}

struct Region {
    raw: NonNull<ibv_mr>,
    device: Arc<Device>,
}

impl Region {
    fn new(
        device: &Arc<Device>,
        start: *mut u8,
        length: usize,
        access: u32,
    ) -> Result<Self, Failure> {
        // SAFETY: the domain is alive, and the kernel checks and pins the range.
        let register = |access| unsafe {
            (device.verbs.ibv_reg_mr)(device.domain, start.cast(), length, access)
        };
        let mut raw = register(access | RELAXED_ORDERING);
        // Libraries from before 2020 pass the flag to a kernel that may not know it.
        if raw.is_null() && matches!(last_errno(), libc::EINVAL | libc::EOPNOTSUPP) {
            raw = register(access);
        }
        Ok(Self { raw: created(Step::RegMr, raw)?, device: Arc::clone(device) })
    }

    fn get(&self) -> &ibv_mr {
        // SAFETY: the region is registered, and libibverbs does not change it.
        unsafe { self.raw.as_ref() }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the region is ours, and deregistered once.
        unsafe { (self.device.verbs.ibv_dereg_mr)(self.raw.as_ptr()) };
    }
}

pub(crate) struct Memory {
    pub send_ring: Ring,
    pub recv_ring: Ring,
    inbound: Region,
    outbound: Region,
    mapping: Mapping,
}

// SAFETY: neither the mapping nor the regions are tied to a thread.
unsafe impl Send for Memory {}

impl Memory {
    pub fn register(
        device: &Arc<Device>,
        send_ring: Ring,
        recv_ring: Ring,
    ) -> Result<Self, Failure> {
        let (send, recv) = (send_ring.size(), recv_ring.size());
        let mapping = Mapping::new(recv + PAGE + send)
            .map_err(|errno| failure(Step::Map, errno.raw_os_error()))?;
        let writable =
            ibv_access_flags::IBV_ACCESS_LOCAL_WRITE | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE;
        let inbound = Region::new(device, mapping.at(0), recv + LIST_BYTES, writable.0)?;
        // Local write access makes the kernel pin our own pages, not the shared page of zeros.
        let local = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0;
        let start = mapping.at(recv + PAGE - LIST_BYTES);
        let outbound = Region::new(device, start, LIST_BYTES + send, local)?;
        Ok(Self { send_ring, recv_ring, inbound, outbound, mapping })
    }

    pub fn remote_key(&self) -> u32 {
        self.inbound.get().rkey
    }

    pub fn recv_address(&self) -> u64 {
        self.mapping.base.addr() as u64
    }

    pub fn target_list_address(&self) -> u64 {
        self.recv_address() + self.recv_ring.size() as u64
    }

    /// Copies the incoming stream from `position` on, at most one ring of it. No reference is made
    /// to the ring, since a dishonest peer can write to it at any time.
    #[inline]
    pub fn copy_incoming(&self, position: u64, mut into: copy::Target<'_>) -> bool {
        let [first, second] = self.recv_ring.locate(position..position + into.len() as u64);
        let piece = |part: &Range<usize>| {
            // SAFETY: `locate` stays within the ring, and any bytes are valid.
            unsafe { copy::Source::new(self.mapping.at(part.start), part.len()) }
        };
        piece(&first).copy_to(into.part(0, first.len()))
            && (second.is_empty() || piece(&second).copy_to(into.part(first.len(), second.len())))
    }

    /// The bytes at these positions of the outgoing stream.
    pub fn outgoing(&self, span: Range<u64>) -> [&[u8]; 2] {
        // SAFETY: `locate` stays within the ring, which the device only reads.
        self.send_ring
            .locate(span)
            .map(|part| unsafe { slice::from_raw_parts(self.send_at(part.start), part.len()) })
    }

    /// The place for these positions of the outgoing stream, as far as the wrap.
    pub fn vacancy(&mut self, span: Range<u64>) -> &mut [u8] {
        let [part, _] = self.send_ring.locate(span);
        // SAFETY: `locate` stays within the ring, and `&mut self` excludes other slices of it.
        unsafe { slice::from_raw_parts_mut(self.send_at(part.start), part.len()) }
    }

    /// Copies an entry out once, so that the peer cannot change it after it is checked.
    pub fn target_entry(&self, slot: usize) -> [u8; Target::SIZE] {
        let entry = self.mapping.at(self.recv_ring.size() + slot % TARGET_SLOTS * Target::SIZE);
        // SAFETY: the entry lies within the target list, and any bytes are valid.
        unsafe { entry.cast::<[u8; Target::SIZE]>().read_volatile() }
    }

    /// Names bytes of the send ring for a work request.
    pub fn data_source(&self, part: Range<usize>) -> Source<'_> {
        let end = part.end.min(self.send_ring.size());
        self.source(self.send_at(part.start.min(end)), end.saturating_sub(part.start))
    }

    /// Stores an entry for the peer's target list, and names it for a work request.
    pub fn entry_source(&mut self, buffer: usize, bytes: [u8; Target::SIZE]) -> Source<'_> {
        let entry = self.send_at(0).wrapping_sub(LIST_BYTES - buffer % TARGET_SLOTS * Target::SIZE);
        // SAFETY: the entry buffers lie just before the send ring, and no slice covers them.
        unsafe { entry.cast::<[u8; Target::SIZE]>().write(bytes) };
        self.source(entry, Target::SIZE)
    }

    fn send_at(&self, offset: usize) -> *mut u8 {
        self.mapping.at(self.recv_ring.size() + PAGE + offset)
    }

    fn source(&self, start: *mut u8, length: usize) -> Source<'_> {
        let (addr, lkey) = (start.expose_provenance() as u64, self.outbound.get().lkey);
        Source { element: ibv_sge { addr, length: length as u32, lkey }, _memory: self }
    }
}

/// Registered bytes that a work request may read.
pub(crate) struct Source<'a> {
    pub(super) element: ibv_sge,
    _memory: &'a Memory,
}
