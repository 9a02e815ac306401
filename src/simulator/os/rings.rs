//! Memory that is shared with a peer. Each access to it is a step.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rsrust_lane::segment::{Atomics, Place};
use rsrust_os::{Errno, Result, SharedMemory, Source, Target, Threads};
use rsrust_status::{Board, Failure, Service, Step};

use super::descriptors::{FIRST_HIDDEN, FIRST_TRANSIENT, kept};
use super::words::Words;
use super::{Owned, Sim};
use crate::kernel::{FileId, Kernel, Kind, Pid};
use crate::machine::{self, kernel, syscall, world};

#[derive(Debug)]
pub struct Mapping {
    file: FileId,
    size: usize,
    process: Pid,
    is_for_children: AtomicBool,
}

impl Mapping {
    fn map(kernel: &mut Kernel, process: Pid, file: FileId) -> Self {
        let process = kernel.process(process).memory;
        kernel.process(process).mappings += 1;
        Self {
            file,
            size: kernel.memory(file).len(),
            process,
            is_for_children: AtomicBool::new(false),
        }
    }

    pub(super) fn inherited_by(&self, process: Pid) -> Self {
        assert!(self.is_for_children.load(Relaxed), "a child uses memory that it was not given");
        let mapping = kernel(|kernel| Self::map(kernel, process, self.file));
        mapping.is_for_children.store(true, Relaxed);
        mapping
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let caller = machine::current_process();
        kernel(|kernel| {
            assert_eq!(kernel.process(caller).memory, self.process, "a child unmaps its parent's");
            kernel.process(self.process).mappings -= 1;
        });
    }
}

impl rsrust_os::Mapping for Mapping {
    fn size(&self) -> usize {
        self.size
    }

    fn share_with_children(&self) {
        self.is_for_children.store(true, Relaxed);
    }

    fn discard(&self, start: usize, len: usize) {
        syscall(format_args!("discard({start}, {len})"), |kernel, _| {
            kernel.memory(self.file)[start..][..len].fill(0)
        });
    }
}

#[derive(Clone)]
pub struct Area {
    mapping: Arc<Mapping>,
    place: Place,
}

impl Area {
    /// Returns the word as it was.
    fn update(&self, verb: &str, at: usize, change: impl FnOnce(u64) -> u64) -> u64 {
        let (Place { start, size }, file) = (self.place, self.mapping.file);
        let at = (at % size) & !7;
        let (old, _) = syscall(format_args!("{verb} {file:?} {start:#x}+{at}"), |kernel, _| {
            let bytes = kernel.memory(file)[start + at..].first_chunk_mut().expect("a word");
            let old = u64::from_ne_bytes(*bytes);
            let new = change(old);
            *bytes = new.to_ne_bytes();
            (old, new)
        });
        old
    }

    /// Visits `len` bytes in two steps, so that a copy can be cut short. `visit` gets each piece
    /// with its offset among them.
    fn pieces(&self, offset: usize, len: usize, mut visit: impl FnMut(usize, &mut [u8])) {
        let (Place { start, size }, mut done) = (self.place, 0);
        while done < len {
            let at = offset.wrapping_add(done) % size;
            let piece = (len - done).min(size - at).min(len.div_ceil(2));
            machine::step();
            kernel(|kernel| {
                visit(done, &mut kernel.memory(self.mapping.file)[start + at..][..piece])
            });
            done += piece;
        }
    }
}

impl Atomics for Area {
    fn load(&self, at: usize) -> u64 {
        self.update("load", at, |old| old)
    }

    fn store(&self, at: usize, value: u64) {
        self.update("store", at, |_| value);
    }

    fn replace(&self, at: usize, from: u64, to: u64) -> std::result::Result<(), u64> {
        let old = self.update("swap", at, |old| if old == from { to } else { old });
        // This is where a send takes effect.
        if self.mapping.is_for_children.load(Relaxed) {
            machine::note_shared_write();
        }
        if old == from { Ok(()) } else { Err(old) }
    }

    fn set_bits(&self, at: usize, bits: u64) {
        self.update("set", at, |old| old | bits);
    }

    fn clear_bits(&self, at: usize, bits: u64) -> u64 {
        self.update("clear", at, |old| old & !bits)
    }
}

impl rsrust_os::Area for Area {
    fn write(&self, offset: usize, bytes: Source<'_>) -> bool {
        world(|world| world.lane_bytes[0] += bytes.len() as u64);
        self.pieces(offset, bytes.len(), |at, ring| {
            assert!(bytes.part(at, ring.len()).copy_to(ring))
        });
        true
    }

    fn write_from_file(&self, offset: usize, len: usize, file: RawFd, at: Option<u64>) -> usize {
        let mut bytes = vec![0; len];
        let read = match at {
            Some(at) => <Sim as rsrust_os::Files>::read_at(file, &mut bytes, at),
            None => <Sim as rsrust_os::Files>::read_pipe(file, &mut bytes),
        };
        let len = read.unwrap_or(0);
        self.write(offset, bytes[..len].into());
        len
    }

    fn read(&self, offset: usize, mut bytes: Target<'_>) -> bool {
        self.pieces(offset, bytes.len(), |at, ring| {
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
    type Mapping = Mapping;
    type Area = Area;
    type Words = Words;

    fn create_mapping(size: usize) -> std::result::Result<(Mapping, Owned), Failure> {
        let file = syscall(format_args!("memfd_create({size})"), |kernel, process| {
            let file = kernel.create(Kind::Memory(vec![0; size]));
            Owned::open(kernel, process, FIRST_TRANSIENT, file)
        });
        let file = file.map_err(failed(Step::Memfd))?;
        Ok((Self::open_mapping(std::os::fd::AsRawFd::as_raw_fd(&file))?, file))
    }

    fn open_mapping(file: RawFd) -> std::result::Result<Mapping, Failure> {
        spare_memory().map_err(failed(Step::Map))?;
        let mapped = syscall(format_args!("mmap({file})"), |kernel, process| {
            kernel.file(process, file).map(|file| Mapping::map(kernel, process, file))
        });
        mapped.map_err(failed(Step::Map))
    }

    fn area(mapping: &Arc<Mapping>, place: Place) -> Option<Area> {
        assert!(place.size.is_power_of_two() && place.start + place.size <= mapping.size);
        Some(Area { mapping: Arc::clone(mapping), place })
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

    fn create_service(_: &str) -> Option<(Service, Owned)> {
        None
    }
}
