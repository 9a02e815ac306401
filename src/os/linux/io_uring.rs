//! Reads the submission queue of one of the program's io_uring instances.

use std::ffi::c_void;
use std::os::fd::RawFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Acquire;

use rustix::mm::{self, MapFlags, ProtFlags};

use super::raw::borrow;
use crate::{Errno, Result};

const SETUP_SQPOLL: u32 = 1 << 1;
const SETUP_SQE128: u32 = 1 << 10;
const SETUP_NO_MMAP: u32 = 1 << 14;
const SETUP_NO_SQARRAY: u32 = 1 << 16;
/// Later flags may lay the queue out in another way.
const SETUP_KNOWN: u32 = (1 << 19) - 1;
const OFFSET_OF_ENTRIES: u64 = 0x1000_0000;

/// `struct io_uring_sqe`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Entry {
    pub opcode: u8,
    pub flags: u8,
    _priority: u16,
    pub fd: RawFd,
    _offset: u64,
    pub address: usize,
    pub len: u32,
    _others: [u32; 4],
    pub splice_from: RawFd,
    _rest: [u64; 2],
}

const _: () = assert!(std::mem::offset_of!(Entry, splice_from) == 44 && size_of::<Entry>() == 64);

/// The start of `struct io_uring_params`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Parameters {
    entries: u32,
    _completions: u32,
    flags: u32,
    _others: [u32; 7],
    head_at: u32,
    tail_at: u32,
    _offsets: [u32; 4],
    array_at: u32,
}

/// The start of liburing's `struct io_uring`, which its inline functions have made an ABI.
#[repr(C)]
pub struct LiburingRing {
    _pointers: [usize; 3],
    entries: *const u32,
    _more_pointers: [usize; 3],
    first: *const Entry,
    head: u32,
    tail: u32,
    _rest_of_queues: [usize; 15],
    flags: u32,
}

const _: () = assert!(std::mem::offset_of!(LiburingRing, flags) == 192);

impl LiburingRing {
    /// The entries that liburing has not shown to the kernel yet, or `None` if we cannot tell.
    ///
    /// # Safety
    /// liburing must have set the ring up.
    pub unsafe fn pending(&self) -> Option<impl Iterator<Item = Entry>> {
        // SAFETY: the caller's promise, and the index is within the ring.
        (self.flags & !SETUP_KNOWN == 0).then(|| unsafe {
            let indices = positions(self.head, self.tail, *self.entries);
            indices.map(|index| *self.first.add(index * stride(self.flags)))
        })
    }
}

/// Our own view of a queue. It keeps the instance alive.
pub struct Queue {
    parameters: Parameters,
    ring: Mapping,
    entries: Mapping,
}

impl Queue {
    /// Fails if the kernel would take entries with no system call, or from the program's memory.
    pub fn map(fd: RawFd, parameters: Parameters) -> Result<Self> {
        let (flags, count) = (parameters.flags, parameters.entries as usize);
        if flags & (SETUP_SQPOLL | SETUP_NO_MMAP | !SETUP_KNOWN) != 0 {
            return Err(Errno::NOTSUP);
        }
        let array = if flags & SETUP_NO_SQARRAY == 0 { count } else { 0 };
        let words = parameters.head_at.max(parameters.tail_at) as usize + size_of::<u32>();
        let len = words.max(parameters.array_at as usize + array * size_of::<u32>());
        let entries =
            Mapping::new(fd, OFFSET_OF_ENTRIES, count * stride(flags) * size_of::<Entry>())?;
        Ok(Self { parameters, ring: Mapping::new(fd, 0, len)?, entries })
    }

    /// The entries that the kernel has not taken yet.
    pub fn pending(&self) -> impl Iterator<Item = Entry> {
        let Parameters { entries, flags, head_at, tail_at, array_at, .. } = self.parameters;
        let word = |at: usize| {
            // SAFETY: the kernel gave the offsets, and the mapping covers them.
            unsafe { AtomicU32::from_ptr(self.ring.start.byte_add(at).cast()) }.load(Acquire)
        };
        positions(word(head_at as usize), word(tail_at as usize), entries)
            .map(move |position| match flags & SETUP_NO_SQARRAY {
                0 => word(array_at as usize + position * size_of::<u32>()) as usize,
                _ => position,
            })
            .filter(move |index| *index < entries as usize)
            // SAFETY: the index is within the mapping, and any bytes are an entry.
            .map(move |index| unsafe {
                self.entries.start.cast::<Entry>().add(index * stride(flags)).read_volatile()
            })
    }
}

fn positions(head: u32, tail: u32, entries: u32) -> impl Iterator<Item = usize> {
    let count = tail.wrapping_sub(head).min(entries);
    (0..count).map(move |step| (head.wrapping_add(step) & (entries - 1)) as usize)
}

fn stride(flags: u32) -> usize {
    if flags & SETUP_SQE128 == 0 { 1 } else { 2 }
}

struct Mapping {
    start: *mut c_void,
    len: usize,
}

// SAFETY: the memory is only read, and by atomic or volatile loads.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn new(fd: RawFd, offset: u64, len: usize) -> Result<Self> {
        let anywhere = std::ptr::null_mut();
        // SAFETY: a new mapping at an address of the kernel's choice.
        let start = unsafe {
            mm::mmap(anywhere, len, ProtFlags::READ, MapFlags::SHARED, borrow(fd), offset)
        }?;
        Ok(Self { start, len })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no reference into it outlives `self`.
        let _ = unsafe { mm::munmap(self.start, self.len) };
    }
}
