//! io_uring. The queue is read before the kernel reads it, and each socket named there is pinned.
//! So a ring that serves only files costs the process no lane.

use std::ffi::c_int;
use std::ops::RangeInclusive;
use std::sync::RwLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicUsize};

use rsrust_os::linux::io_uring::{Entry, Parameters, Queue};

use crate::hooks::pin;
use crate::hooks::{control_data, memory, with_guard, with_process};
use crate::{state, table};

const OP_SENDMSG: u8 = 9;
const OP_CLOSE: u8 = 19;
const OP_FILES_UPDATE: u8 = 20;
const OP_EPOLL_CTL: u8 = 29;
const OP_SPLICE: u8 = 30;
const OP_SENDMSG_ZC: u8 = 48;
const OP_EPOLL_WAIT: u8 = 59;
const FIXED_FILE: u8 = 1;
const ENTER_REGISTERED_RING: u32 = 1 << 4;
const REGISTER_FILES: u32 = 2;
const REGISTER_FILES_UPDATE: u32 = 6;
const REGISTER_FILES2: u32 = 13;
const REGISTER_FILES_UPDATE2: u32 = 14;
const REGISTER_RESIZE_RINGS: u32 = 33;
const REGISTER_USE_REGISTERED_RING: u32 = 1 << 31;
const FREE: c_int = -1;

/// The locks are only ever tried, since a fork can lose their holder.
struct Ring {
    fd: AtomicI32,
    queue: RwLock<Option<Queue>>,
}

static RINGS: [Ring; 256] =
    [const { Ring { fd: AtomicI32::new(FREE), queue: RwLock::new(None) } }; _];
/// No ring has been kept beyond this index.
static USED: AtomicUsize = AtomicUsize::new(0);

/// # Safety
/// `parameters` must be what io_uring_setup filled in when it returned `fd`.
pub unsafe fn after_setup(fd: c_int, parameters: *const Parameters) {
    before_closing(fd..=fd);
    let kept = with_guard(|| {
        // SAFETY: the caller's promise.
        let queue = Queue::map(fd, unsafe { memory::read(parameters) }?).ok()?;
        let claim = |ring: &Ring| ring.fd.compare_exchange(FREE, fd, AcqRel, Acquire).is_ok();
        let index = RINGS.iter().position(claim)?;
        USED.fetch_max(index + 1, Release);
        RINGS[index].queue.try_write().ok().map(|mut kept| *kept = Some(queue))
    });
    if kept.flatten().is_none() {
        pin::everything();
    }
}

/// Our view of a ring must not keep it, and the files that it is using, open.
#[inline]
pub fn before_closing(numbers: RangeInclusive<c_int>) {
    for ring in &RINGS[..USED.load(Relaxed)] {
        if numbers.contains(&ring.fd.load(Relaxed)) {
            ring.forget();
        }
    }
}

impl Ring {
    #[cold]
    fn forget(&self) {
        with_guard(|| {
            if !state::in_borrowed_memory() {
                drop(self.queue.try_write().map(|mut queue| queue.take()));
                self.fd.store(FREE, Release);
            }
        });
    }
}

pub fn before_enter(fd: c_int, count: u32, flags: u32) {
    if count == 0 {
        return;
    }
    let ring = RINGS[..USED.load(Acquire)].iter().find(|ring| ring.fd.load(Acquire) == fd);
    let queue =
        ring.filter(|_| flags & ENTER_REGISTERED_RING == 0).map(|ring| ring.queue.try_read());
    match queue.and_then(Result::ok).as_deref() {
        // SAFETY: the program's own entries, which the kernel is about to follow too.
        Some(Some(queue)) => queue.pending().for_each(|entry| unsafe { before_entry(&entry) }),
        _ => pin::everything(),
    }
}

/// # Safety
/// The entry's address must be what its operation needs.
pub unsafe fn before_entry(entry: &Entry) {
    if entry.flags & FIXED_FILE == 0 {
        pin::unseen(entry.fd);
    }
    // SAFETY: the caller's promise.
    unsafe {
        match entry.opcode {
            OP_SPLICE => pin::unseen(entry.splice_from),
            OP_FILES_UPDATE => before_files(entry.address, entry.len),
            OP_SENDMSG | OP_SENDMSG_ZC => {
                memory::reference(entry.address as _)
                    .inspect(|message| control_data::before_send(-1, message));
            }
            OP_CLOSE if table::is_tracked(entry.fd) => {
                _ = with_process(|process| rsrust_process::descriptors::release(process, entry.fd))
            }
            OP_EPOLL_CTL | OP_EPOLL_WAIT => pin::everything(),
            _ => {}
        }
    }
}

/// # Safety
/// As io_uring_register.
pub unsafe fn before_register(operation: u32, argument: usize, count: u32) {
    // SAFETY: the caller's promise. The offsets are those of the array and its length in `struct
    // io_uring_files_update`, `io_uring_rsrc_register` and `io_uring_rsrc_update2`.
    unsafe {
        let address = |at| memory::read(argument.wrapping_add(at) as *const usize).unwrap_or(0);
        let length = |at| memory::read(argument.wrapping_add(at) as *const u32).unwrap_or(0);
        match operation & !REGISTER_USE_REGISTERED_RING {
            REGISTER_FILES => before_files(argument, count),
            REGISTER_FILES_UPDATE => before_files(address(8), count),
            REGISTER_FILES2 => before_files(address(16), length(0)),
            REGISTER_FILES_UPDATE2 => before_files(address(8), length(24)),
            REGISTER_RESIZE_RINGS => pin::everything(),
            _ => {}
        }
    }
}

/// # Safety
/// `files` must be null or the address of `count` descriptors.
pub unsafe fn before_files(files: usize, count: u32) {
    // SAFETY: the caller's promise.
    unsafe { memory::each(files as *const c_int, count as usize) }.for_each(pin::unseen);
}
