//! A lane's shared memory. Each access to it is a step.

use std::os::fd::RawFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rsrust_lane::gate::Gate;
use rsrust_lane::ring::{Memory, Word};
use rsrust_os::{Errno, Result, RingBytes, SharedMemory, Source, Target, Threads};
use rsrust_status::{Board, Failure, Step};

use super::descriptors::{FIRST_HIDDEN, FIRST_TRANSIENT, kept};
use super::words::Words;
use super::{Owned, Sim};
use crate::kernel::{FileId, Kernel, Kind, Pid};
use crate::machine::{self, kernel, syscall, world};

/// Room for the words in front of each ring.
const WORDS: usize = 128;

#[derive(Debug)]
pub struct Rings {
    file: FileId,
    capacity: usize,
    process: Pid,
    is_for_children: AtomicBool,
}

impl Rings {
    fn map(kernel: &mut Kernel, process: Pid, file: FileId) -> Self {
        let process = kernel.process(process).memory;
        kernel.process(process).mappings += 1;
        Self {
            file,
            capacity: kernel.memory(file).len() / 2 - WORDS,
            process,
            is_for_children: AtomicBool::new(false),
        }
    }

    pub(super) fn inherited_by(&self, process: Pid) -> Self {
        assert!(self.is_for_children.load(Relaxed), "a child uses memory that it was not given");
        let rings = kernel(|kernel| Self::map(kernel, process, self.file));
        rings.is_for_children.store(true, Relaxed);
        rings
    }
}

impl Drop for Rings {
    fn drop(&mut self) {
        let caller = machine::current_process();
        kernel(|kernel| {
            assert_eq!(kernel.process(caller).memory, self.process, "a child unmaps its parent's");
            kernel.process(self.process).mappings -= 1;
        });
    }
}

impl rsrust_os::Rings for Rings {
    fn capacity(&self) -> usize {
        self.capacity
    }

    fn ring(&self, to_server: bool) -> impl RingBytes {
        Ring { rings: self, to_server }
    }

    fn share_with_children(&self) {
        self.is_for_children.store(true, Relaxed);
    }
}

#[derive(Clone, Copy)]
struct Ring<'a> {
    rings: &'a Rings,
    to_server: bool,
}

impl Ring<'_> {
    fn start(&self) -> usize {
        usize::from(self.to_server) * (WORDS + self.rings.capacity)
    }

    fn offset(&self, position: u64) -> usize {
        self.start() + WORDS + position as usize % self.rings.capacity
    }

    /// Returns the word as it was.
    fn update(&self, verb: &str, word: Word, change: impl FnOnce(u64) -> u64) -> u64 {
        let offset = match word {
            Word::Record(position) => self.offset(position) & !7,
            Word::Gate => self.start(),
            Word::Start => self.start() + 8,
            Word::TcpSent => self.start() + 16,
            Word::Finished => self.start() + 24,
            Word::LastWithWakeByte => self.start() + 32,
            Word::Head => self.start() + 40,
            Word::Progress => self.start() + 48,
            Word::SentAt => self.start() + 56,
            Word::HasDoorbell => self.start() + 64,
            Word::Version => self.start() + 72,
            Word::Standing => self.start() + 80,
            Word::NonceAt => self.start() + 88,
            Word::NonceIsDue => self.start() + 96,
            Word::Echo => self.start() + 104,
            Word::Token(half) => self.start() + 112 + 8 * half,
        };
        let to = if self.to_server { "server" } else { "client" };
        let (old, _) = syscall(format_args!("{verb} {word:?} to {to}"), |kernel, _| {
            let bytes = kernel.memory(self.rings.file)[offset..].first_chunk_mut().expect("a word");
            let old = u64::from_ne_bytes(*bytes);
            let new = change(old);
            *bytes = new.to_ne_bytes();
            (old, new)
        });
        old
    }

    /// Visits `len` bytes in two steps, so that a copy can be cut short. `visit` gets each piece
    /// with its offset among them.
    fn pieces(&self, position: u64, len: usize, mut visit: impl FnMut(usize, &mut [u8])) {
        let mut done = 0;
        while done < len {
            let offset = self.offset(position + done as u64);
            let to_the_end = self.start() + WORDS + self.rings.capacity - offset;
            let piece = (len - done).min(to_the_end).min(len.div_ceil(2));
            machine::step();
            kernel(|kernel| visit(done, &mut kernel.memory(self.rings.file)[offset..][..piece]));
            done += piece;
        }
    }
}

impl Memory for Ring<'_> {
    fn capacity(&self) -> u64 {
        self.rings.capacity as u64
    }

    fn load(&self, word: Word) -> u64 {
        self.update("load", word, |old| old)
    }

    fn store(&self, word: Word, value: u64) {
        self.update("store", word, |_| value);
    }

    fn swap_gate(&self, from: Gate, to: Gate) -> std::result::Result<(), Gate> {
        let old =
            Gate(self.update("swap", Word::Gate, |old| if old == from.0 { to.0 } else { old }));
        // This is where a send takes effect.
        if self.rings.is_for_children.load(Relaxed) {
            machine::note_shared_write();
        }
        if old == from { Ok(()) } else { Err(old) }
    }

    fn set_terms(&self, bits: u64) {
        self.update("set", Word::Gate, |old| old | bits);
    }

    fn clear_terms(&self, bits: u64) {
        self.update("clear", Word::Gate, |old| old & !bits);
    }
}

impl RingBytes for Ring<'_> {
    fn write(&self, position: u64, bytes: Source<'_>) -> bool {
        world(|world| world.lane_bytes[0] += bytes.len() as u64);
        self.pieces(position, bytes.len(), |at, ring| {
            assert!(bytes.part(at, ring.len()).copy_to(ring))
        });
        true
    }

    fn read(&self, position: u64, mut bytes: Target<'_>) -> bool {
        self.pieces(position, bytes.len(), |at, ring| {
            assert!(Source::from(&*ring).copy_to(bytes.part(at, ring.len())))
        });
        true
    }
}

fn spare_memory() -> Result<()> {
    if Sim::is_short_of_memory() { Err(Errno::NOMEM) } else { Ok(()) }
}

pub(super) fn failed(step: Step) -> impl Fn(Errno) -> Failure {
    move |errno| Failure::new(step, errno.raw_os_error())
}

impl SharedMemory for Sim {
    type Rings = Rings;
    type Words = Words;

    fn create_rings(capacity: usize) -> std::result::Result<(Rings, Owned), Failure> {
        let file = syscall(format_args!("memfd_create({capacity})"), |kernel, process| {
            let file = kernel.create(Kind::Memory(vec![0; 2 * (WORDS + capacity)]));
            Owned::open(kernel, process, FIRST_TRANSIENT, file)
        });
        let file = file.map_err(failed(Step::Memfd))?;
        Ok((Self::open_rings(std::os::fd::AsRawFd::as_raw_fd(&file))?, file))
    }

    fn open_rings(file: RawFd) -> std::result::Result<Rings, Failure> {
        spare_memory().map_err(failed(Step::Map))?;
        let mapped = syscall(format_args!("mmap({file})"), |kernel, process| {
            kernel.file(process, file).map(|file| Rings::map(kernel, process, file))
        });
        mapped.map_err(failed(Step::Map))
    }

    fn create_words(count: usize) -> Result<Words> {
        machine::step();
        spare_memory().map(|()| Words::new(count))
    }

    /// A real one is slow to make, so most processes do without.
    fn create_board() -> Option<(Board, Owned)> {
        let file = kernel(|kernel| kernel.rng.u8(..64) == 0).then(|| kept(FIRST_HIDDEN))?.ok()?;
        Some((Board::create().expect("make a board").0, file))
    }
}
