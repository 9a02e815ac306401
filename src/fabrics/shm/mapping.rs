//! A segment's memory, and the areas of it through which it is reached.

use std::io::IoSliceMut;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use rsrust_copy::{Source, Target};
use rsrust_lane::segment::Place;
use rsrust_status::{Failure, Reason, Step};
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::io::{ReadWriteFlags, preadv2};
use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};

use crate::{failed, prefetch, take_from_pipe};

pub const MEMFD_NAME: &str = "rsrust-lane";
pub const MIN_RING: usize = 16 << 10;
pub const MAX_RING: usize = 64 << 20;
const SIZES: std::ops::RangeInclusive<usize> = 4096..=1 << 30;
const SEALS: SealFlags = SealFlags::SHRINK.union(SealFlags::GROW).union(SealFlags::SEAL);

pub struct Mapping {
    base: NonNull<u8>,
    size: usize,
}

// SAFETY: the memory is shared with other processes anyway, and is only reached through atomics
// and raw copies.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// It starts as zeroes. If it `unlocks`, mlockall does not apply to it.
    pub fn create(size: usize, unlocks: bool) -> Result<(Self, OwnedFd), Failure> {
        // Growing a file past this limit would raise SIGXFSZ in the host program.
        let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
        if limit.is_some_and(|limit| limit < size as u64) {
            return Err(Failure::new(Step::Memfd, libc::EFBIG));
        }
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = fs::memfd_create(MEMFD_NAME, flags).map_err(failed(Step::Memfd))?;
        fs::ftruncate(&file, size as u64).map_err(failed(Step::Memfd))?;
        fs::fcntl_add_seals(&file, SEALS).map_err(failed(Step::Memfd))?;
        Ok((Self::map(&file, size, unlocks).map_err(failed(Step::Map))?, file))
    }

    /// Whether it is a memfd that cannot change its size. To ask that of any file never waits.
    pub fn is_sealed(file: impl AsFd) -> bool {
        fs::fcntl_get_seals(&file).is_ok_and(|seals| seals.contains(SEALS))
    }

    /// Maps what another process has made, after checking that it can never fault.
    pub fn open(file: impl AsFd, unlocks: bool) -> Result<Self, Failure> {
        let sealed = Self::is_sealed(&file);
        let ordinary = fs::fstatfs(&file).is_ok_and(|fs| fs.f_type == libc::TMPFS_MAGIC);
        let size = fs::fstat(&file).map_err(failed(Step::Memfd))?.st_size as usize;
        if !(sealed && ordinary && SIZES.contains(&size)) {
            return Err(Failure::new(Step::Memfd, libc::EPROTO).because(Reason::Protocol));
        }
        Self::map(file, size, unlocks).map_err(failed(Step::Map))
    }

    /// After mlockall every new mapping is filled and locked. So it then starts as one page, which is
    /// unlocked before it grows.
    fn map(file: impl AsFd, size: usize, unlocks: bool) -> Result<Self, Errno> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let first = if unlocks { *SIZES.start() } else { size };
        // SAFETY: a new mapping at an address of the kernel's choice, to which nothing refers.
        unsafe {
            let start = mm::mmap(ptr::null_mut(), first, access, MapFlags::SHARED, file, 0)?;
            let mut mapping =
                Self { base: NonNull::new(start.cast()).ok_or(Errno::FAULT)?, size: first };
            let _ = mm::madvise(start, first, Advice::LinuxDontFork);
            if unlocks {
                let _ = mm::munlock(start, first);
                let base = mm::mremap(start, first, size, MremapFlags::MAYMOVE)?;
                (mapping.base, mapping.size) = (NonNull::new_unchecked(base.cast()), size);
            }
            Ok(mapping)
        }
    }

    /// Until this is called, a forked child does not get the memory.
    pub fn share_with_children(&self) {
        // SAFETY: the mapping is ours, and the advice changes none of its contents.
        let _ = unsafe { mm::madvise(self.base.as_ptr().cast(), self.size, Advice::LinuxDoFork) };
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Gives whole pages back to the kernel. They read as zeroes afterwards, in every process.
    pub fn discard(&self, start: usize, len: usize) {
        if start.checked_add(len).is_some_and(|end| end <= self.size) {
            let at = self.base.as_ptr().wrapping_add(start).cast();
            // SAFETY: the range is inside the mapping, whose bytes a peer may change at any time anyway.
            let _ = unsafe { mm::madvise(at, len, Advice::LinuxRemove) };
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no `Area` outlives it.
        let _ = unsafe { mm::munmap(self.base.as_ptr().cast(), self.size) };
    }
}

/// Part of a mapping. Offsets wrap round within it, so that none can lead outside.
#[derive(Clone)]
pub struct Area {
    base: *mut u8,
    /// Its size less one.
    mask: usize,
    _mapping: Arc<dyn Send + Sync>,
}

// SAFETY: as for `Mapping`.
unsafe impl Send for Area {}
// SAFETY: as above.
unsafe impl Sync for Area {}

impl Area {
    /// `None` unless the place is inside the mapping, and its size a power of two.
    pub fn new<T>(owner: &Arc<T>, Place { start, size }: Place) -> Option<Self>
    where
        T: std::ops::Deref<Target = Mapping> + Send + Sync + 'static,
    {
        let is_inside = start.checked_add(size).is_some_and(|end| end <= owner.size);
        (is_inside && size.is_power_of_two() && (start | size).is_multiple_of(8)).then(|| Self {
            base: owner.base.as_ptr().wrapping_add(start),
            mask: size - 1,
            _mapping: Arc::clone(owner) as _,
        })
    }

    /// Returns false if `bytes` could not be reached.
    #[inline(always)]
    pub fn write(&self, offset: usize, bytes: Source<'_>) -> bool {
        let (at, first) = self.locate(offset);
        if bytes.len() <= first {
            // SAFETY: the piece is inside the area, where the protocol has given it to the sender.
            return bytes.copy_to(unsafe { Target::new(at, bytes.len()) });
        }
        Self::write_round((at, first), (self.base, self.mask + 1 - first), bytes)
    }

    #[cold]
    #[inline(never)]
    fn write_round(first: (*mut u8, usize), second: (*mut u8, usize), bytes: Source<'_>) -> bool {
        // SAFETY: as in `write`.
        let piece = |(at, len)| unsafe { Target::new(at, len) };
        bytes.copy_to(piece(first)) && bytes.part(first.1, second.1).copy_to(piece(second))
    }

    /// Returns how many bytes the page cache had, or with no position the pipe. It stops at the wrap.
    pub fn write_from_file(
        &self,
        offset: usize,
        len: usize,
        file: BorrowedFd<'_>,
        at: Option<u64>,
    ) -> usize {
        let (start, first) = self.locate(offset);
        // SAFETY: as in `write`. Only the kernel uses the slice.
        let piece = unsafe { std::slice::from_raw_parts_mut(start, len.min(first)) };
        let read = match at {
            Some(at) => preadv2(file, &mut [IoSliceMut::new(piece)], at, ReadWriteFlags::NOWAIT),
            None => take_from_pipe(file, piece),
        };
        read.unwrap_or(0)
    }

    /// As [`Self::write`]. A hostile peer can change the bytes meanwhile, which spoils only its own.
    #[inline(always)]
    pub fn read(&self, offset: usize, bytes: Target<'_>) -> bool {
        let (at, first) = self.locate(offset);
        if bytes.len() <= first {
            // SAFETY: the piece is inside the area.
            return unsafe { Source::new(at, bytes.len()) }.copy_to(bytes);
        }
        Self::read_round((at, first), (self.base, self.mask + 1 - first), bytes)
    }

    #[cold]
    #[inline(never)]
    fn read_round(
        first: (*mut u8, usize),
        second: (*mut u8, usize),
        mut bytes: Target<'_>,
    ) -> bool {
        // SAFETY: as in `read`.
        let piece = |(at, len): (*mut u8, usize)| unsafe { Source::new(at, len) };
        piece(first).copy_to(bytes.part(0, first.1))
            && piece(second).copy_to(bytes.part(first.1, second.1))
    }

    /// Takes the cache line at `offset` from the reader, so that a write need not wait for it.
    #[inline(always)]
    pub fn prepare(&self, offset: usize) {
        prefetch::for_writing(self.locate(offset).0);
    }

    /// Asks for the cache line at `offset`, so that a read need not wait for it.
    #[inline(always)]
    pub fn prefetch(&self, offset: usize) {
        prefetch::for_reading(self.locate(offset).0);
    }

    /// Where `offset` is, and how many bytes lie between there and the wrap.
    #[inline(always)]
    fn locate(&self, offset: usize) -> (*mut u8, usize) {
        let offset = offset & self.mask;
        (self.base.wrapping_add(offset), self.mask + 1 - offset)
    }

    #[inline(always)]
    pub(crate) fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the word is aligned and inside the mapping, which `self` keeps.
        unsafe { AtomicU64::from_ptr(self.locate(offset & !7).0.cast()) }
    }
}
