//! The writer's view of the board, which grows with the number of connections.
//!
//! Mapping all 256 MiB at once would be paid for in full by a program that calls `mlockall`. Each
//! larger window is a second view of the same pages, so references into the smaller ones stay valid.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use rustix::fs::SealFlags;
use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};

use crate::Slot;
use crate::layout::{HEADER_BYTES, HEADER_WORDS, LINK_WORDS, MAX_LINKS, MAX_SLOTS, board_bytes};

/// How many slots each window shows.
const WINDOW_SLOTS: [u32; 4] = [256, 4096, 65_536, MAX_SLOTS];

pub(crate) struct Mapping {
    /// The first is never null; the others are null until needed.
    windows: [AtomicPtr<c_void>; WINDOW_SLOTS.len()],
    capacity: u32,
}

impl Mapping {
    pub fn seal_and_map(file: BorrowedFd<'_>, capacity: u32) -> io::Result<Self> {
        let first = seal_and_map(file, board_bytes(capacity), board_bytes(WINDOW_SLOTS[0]))?;
        let windows = [first, null_mut(), null_mut(), null_mut()].map(AtomicPtr::new);
        Ok(Self { windows, capacity })
    }

    #[inline]
    pub fn header(&self) -> &[AtomicU64; HEADER_WORDS] {
        // SAFETY: the first window is page-aligned, holds the header and lives as long as `self`.
        // Every bit pattern is a valid atomic.
        unsafe { &*self.windows[0].load(Ordering::Relaxed).cast() }
    }

    #[inline]
    pub fn links(&self) -> &[[AtomicU64; LINK_WORDS]; MAX_LINKS] {
        // SAFETY: as for the header, which they follow.
        unsafe { &*self.windows[0].load(Ordering::Relaxed).byte_add(HEADER_BYTES).cast() }
    }

    #[inline]
    pub fn slot(&self, index: u32) -> Option<&Slot> {
        if index >= self.capacity {
            return None;
        }
        let (window, slots) = self.windows.iter().zip(WINDOW_SLOTS).find(|(_, n)| index < *n)?;
        let mut base = window.load(Ordering::Acquire);
        if base.is_null() {
            base = self.open_window(window, slots)?;
        }
        // SAFETY: the slot lies inside both the window and the sealed file, is aligned, consists
        // of atomics, and stays mapped as long as `self`.
        Some(unsafe { &*base.byte_add(board_bytes(index)).cast() })
    }

    /// Puts private memory in place of the file's.
    pub fn disown(&self) {
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED);
        for (window, slots) in self.windows.iter().zip(WINDOW_SLOTS) {
            let base = window.load(Ordering::Acquire);
            if !base.is_null() {
                // SAFETY: the range is ours, and holds only atomics, for which zeroes are valid.
                let _ = unsafe { mm::mmap_anonymous(base, board_bytes(slots), access, flags) };
            }
        }
    }

    /// Takes no lock, so it is safe in a signal handler, and needs no descriptor.
    #[cold]
    fn open_window(&self, window: &AtomicPtr<c_void>, slots: u32) -> Option<*mut c_void> {
        let first = self.windows[0].load(Ordering::Relaxed);
        let length = board_bytes(slots);
        // SAFETY: with an old size of 0, mremap adds a view of a shared mapping and moves nothing.
        let ours = unsafe { mm::mremap(first, 0, length, MremapFlags::MAYMOVE) }.ok()?;
        match window.compare_exchange(null_mut(), ours, Ordering::AcqRel, Ordering::Acquire) {
            Ok(_) => Some(ours),
            Err(theirs) => {
                // SAFETY: another thread won the race, so nothing refers to our view.
                let _ = unsafe { mm::munmap(ours, length) };
                Some(theirs)
            }
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        for (window, slots) in self.windows.iter_mut().zip(WINDOW_SLOTS) {
            let base = *window.get_mut();
            if !base.is_null() {
                // SAFETY: we mapped this range, and `&mut self` shows that no borrow of it is left.
                let _ = unsafe { mm::munmap(base, board_bytes(slots)) };
            }
        }
    }
}

/// Maps `length` bytes of `file`, after fixing its size for good so that no access within it can fault.
fn seal_and_map(file: BorrowedFd<'_>, size: usize, length: usize) -> io::Result<*mut c_void> {
    rustix::fs::ftruncate(file, size as u64)?;
    rustix::fs::fcntl_add_seals(file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks the address, so no existing memory is replaced.
    let start = unsafe { mm::mmap(null_mut(), length, access, MapFlags::SHARED, file, 0) }?;
    // SAFETY: the range was just mapped, and this advice only keeps it out of core dumps.
    let _ = unsafe { mm::madvise(start, length, Advice::LinuxDontDump) };
    Ok(start)
}

/// A whole file of atomic words. It stays mapped for the life of the process, and of its children.
pub(crate) struct Words(&'static [AtomicU64]);

impl Words {
    pub fn seal_and_map(file: BorrowedFd<'_>, count: usize) -> io::Result<Self> {
        let start = seal_and_map(file, 8 * count, 8 * count)?;
        // SAFETY: the pages are never unmapped, and every bit pattern is a valid atomic.
        Ok(Self(unsafe { std::slice::from_raw_parts(start.cast(), count) }))
    }

    #[inline(always)]
    pub fn get(&self) -> &[AtomicU64] {
        self.0
    }
}
