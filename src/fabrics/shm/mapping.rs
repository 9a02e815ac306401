//! A lane's memory: one page of shared words, then two rings.

use std::marker::PhantomData;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;

use rsrust_copy::{Source, Target};
use rsrust_lane::ring::Word;
use rsrust_status::{Failure, Reason, Step};
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::{failed, prefetch};

pub const MIN_RING: usize = 16 << 10;
pub const MAX_RING: usize = 64 << 20;
const WORDS: usize = 4096;
/// Processors fetch cache lines in pairs.
const LINE: usize = 128;
const SEALS: SealFlags = SealFlags::SHRINK.union(SealFlags::GROW).union(SealFlags::SEAL);

pub struct Mapping {
    base: NonNull<u8>,
    capacity: usize,
}

// SAFETY: the memory is shared with other processes anyway, and is only reached through atomics
// and raw copies.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Makes two empty rings of `capacity` bytes, a power of two.
    pub fn create(capacity: usize) -> Result<(Self, OwnedFd), Failure> {
        let size = (WORDS + 2 * capacity) as u64;
        // Growing a file past this limit would raise SIGXFSZ in the host program.
        let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
        if limit.is_some_and(|limit| limit < size) {
            return Err(Failure::new(Step::Memfd, libc::EFBIG));
        }
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = fs::memfd_create(c"rsrust-lane", flags).map_err(failed(Step::Memfd))?;
        fs::ftruncate(&file, size).map_err(failed(Step::Memfd))?;
        fs::fcntl_add_seals(&file, SEALS).map_err(failed(Step::Memfd))?;
        Ok((Self::open(&file)?, file))
    }

    /// Whether it is a memfd that cannot change its size. To ask that of any file never waits.
    pub fn is_sealed(file: impl AsFd) -> bool {
        fs::fcntl_get_seals(&file).is_ok_and(|seals| seals.contains(SEALS))
    }

    /// Maps a lane made by another process, after checking that it can never fault.
    pub fn open(file: impl AsFd) -> Result<Self, Failure> {
        let sealed = Self::is_sealed(&file);
        let ordinary = fs::fstatfs(&file).is_ok_and(|fs| fs.f_type == libc::TMPFS_MAGIC);
        let size = fs::fstat(&file).map_err(failed(Step::Memfd))?.st_size as usize;
        let capacity = size.saturating_sub(WORDS) / 2;
        let fits = capacity.is_power_of_two() && (MIN_RING..=MAX_RING).contains(&capacity);
        if !(sealed && ordinary && fits && size == WORDS + 2 * capacity) {
            return Err(Failure::new(Step::Memfd, libc::EPROTO).because(Reason::Protocol));
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice.
        let base = unsafe { mm::mmap(ptr::null_mut(), size, access, MapFlags::SHARED, file, 0) }
            .map_err(failed(Step::Map))?;
        // SAFETY: the range was just mapped, and the advice changes none of its contents.
        let _ = unsafe { mm::madvise(base, size, Advice::LinuxDontFork) };
        let base = NonNull::new(base.cast()).ok_or(Failure::new(Step::Map, libc::EFAULT))?;
        Ok(Self { base, capacity })
    }

    /// Until this is called, a forked child does not get the memory.
    pub fn share_with_children(&self) {
        let (base, size) = (self.base.as_ptr().cast(), WORDS + 2 * self.capacity);
        // SAFETY: the mapping is ours, and the advice changes none of its contents.
        let _ = unsafe { mm::madvise(base, size, Advice::LinuxDoFork) };
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The ring that flows to the TCP server, or the one that flows to the client.
    #[inline]
    pub fn ring(&self, to_server: bool) -> Ring<'_> {
        let index = usize::from(to_server);
        let (base, capacity) = (self.base.as_ptr(), self.capacity);
        let (words, data) = (index * 2 * LINE, WORDS + index * capacity);
        let (words, data) = (base.wrapping_add(words), base.wrapping_add(data));
        Ring { words, data, capacity, mapping: PhantomData }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no `Ring` outlives it.
        let _ = unsafe { mm::munmap(self.base.as_ptr().cast(), WORDS + 2 * self.capacity) };
    }
}

#[derive(Clone, Copy)]
pub struct Ring<'a> {
    words: *mut u8,
    data: *mut u8,
    capacity: usize,
    mapping: PhantomData<&'a Mapping>,
}

impl Ring<'_> {
    /// Returns false if `bytes` could not be reached.
    #[inline(always)]
    pub fn write(&self, position: u64, bytes: Source<'_>) -> bool {
        let (at, first) = self.locate(position);
        if bytes.len() <= first {
            // SAFETY: the piece is inside the ring, where the protocol has given it to the sender.
            return bytes.copy_to(unsafe { Target::new(at, bytes.len()) });
        }
        Self::write_round((at, first), (self.data, self.capacity - first), bytes)
    }

    #[cold]
    #[inline(never)]
    fn write_round(first: (*mut u8, usize), second: (*mut u8, usize), bytes: Source<'_>) -> bool {
        // SAFETY: as in `write`.
        let piece = |(at, len)| unsafe { Target::new(at, len) };
        bytes.copy_to(piece(first)) && bytes.part(first.1, second.1).copy_to(piece(second))
    }

    /// As [`Self::write`]. A hostile peer can change the bytes meanwhile, which spoils only its own.
    #[inline(always)]
    pub fn read(&self, position: u64, bytes: Target<'_>) -> bool {
        let (at, first) = self.locate(position);
        if bytes.len() <= first {
            // SAFETY: the piece is inside the ring.
            return unsafe { Source::new(at, bytes.len()) }.copy_to(bytes);
        }
        Self::read_round((at, first), (self.data, self.capacity - first), bytes)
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

    /// Takes the cache line at `position` from the reader, so that a write need not wait for it.
    #[inline]
    pub fn prepare(&self, position: u64) {
        prefetch::for_writing(self.data.wrapping_add(self.offset(position)));
    }

    /// Where `position` is, and how many bytes lie between there and the wrap.
    #[inline]
    fn locate(&self, position: u64) -> (*mut u8, usize) {
        let offset = self.offset(position);
        (self.data.wrapping_add(offset), self.capacity - offset)
    }

    #[inline]
    fn offset(&self, position: u64) -> usize {
        position as usize & (self.capacity - 1)
    }

    #[inline]
    pub(crate) fn size(&self) -> u64 {
        self.capacity as u64
    }

    #[inline]
    pub(crate) fn word(&self, word: Word) -> &AtomicU64 {
        let (base, offset) = match word {
            Word::Gate => (self.words, 0),
            Word::Start => (self.words, 8),
            Word::TcpSent => (self.words, 16),
            Word::Finished => (self.words, 24),
            Word::LastWithWakeByte => (self.words, 32),
            Word::HasDoorbell => (self.words, 40),
            Word::Standing => (self.words, 48),
            Word::NonceAt => (self.words, 56),
            Word::NonceIsDue => (self.words, 64),
            Word::Echo => (self.words, 72),
            Word::Head => (self.words, LINE),
            Word::Progress => (self.words, LINE + 8),
            Word::Version => (self.words, LINE + 16),
            Word::Token(half) => (self.words, LINE + 24 + 8 * (half & 1)),
            // Away from the line on which the receiver spins.
            Word::SentAt => (self.words, 4 * LINE),
            Word::Record(position) => (self.data, self.offset(position) & !7),
        };
        // SAFETY: the offset is aligned and inside the mapping, which outlives `self`.
        unsafe { AtomicU64::from_ptr(base.wrapping_add(offset).cast()) }
    }
}
