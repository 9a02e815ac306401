//! Memory that is shared with other processes.

use std::os::fd::{AsRawFd, RawFd};

use rsrust_shm::{Mapping, Ring};
use rsrust_status::{Board, Failure};

use super::cells::{self, SharedCells};
use super::hidden::{Hidden, Transient};
use super::window::Window;
use super::wiped::Owned;
use super::{Linux, raw};
use crate::{RingBytes, Rings, SharedMemory, Source, Target};

impl SharedMemory for Linux {
    type Rings = Owned<Mapping>;
    type Cells<T: Copy + Send + 'static> = SharedCells<T>;

    fn create_rings(capacity: usize) -> Result<(Self::Rings, Transient), Failure> {
        cells::reserve();
        let window = Window::open();
        let (mapping, file) = Mapping::create(capacity)?;
        Ok((Owned::new(mapping), Transient::new(file, &window)))
    }

    fn open_rings(file: RawFd) -> Result<Self::Rings, Failure> {
        cells::reserve();
        Mapping::open(raw::borrow(file)).map(Owned::new)
    }

    fn create_cells<T: Copy + Send + 'static>(
        len: usize,
        value: T,
    ) -> crate::Result<SharedCells<T>> {
        SharedCells::new(len, value)
    }

    fn create_board() -> Option<(Board, Hidden)> {
        let _window = Window::open();
        let (board, file) = Board::create().ok()?;
        Some((board, Hidden::of(file.as_raw_fd()).ok()?))
    }
}

impl Rings for Owned<Mapping> {
    #[inline]
    fn capacity(&self) -> usize {
        Mapping::capacity(self)
    }

    #[inline]
    fn ring(&self, to_server: bool) -> impl RingBytes {
        Mapping::ring(self, to_server)
    }
}

impl RingBytes for Ring<'_> {
    #[inline(always)]
    fn write(&self, position: u64, bytes: Source<'_>) -> bool {
        Ring::write(self, position, bytes)
    }

    #[inline(always)]
    fn read(&self, position: u64, bytes: Target<'_>) -> bool {
        Ring::read(self, position, bytes)
    }

    #[inline]
    fn prepare(&self, position: u64) {
        Ring::prepare(self, position);
    }
}
