//! Memory that is shared with other processes.

use std::os::fd::{AsRawFd, RawFd};

use rsrust_shm::{Mapping, Ring};
use rsrust_status::{Board, Failure};

use super::hidden::{Hidden, Transient};
use super::window::Window;
use super::wiped::Owned;
use super::words::{self, SharedWords};
use super::{Linux, raw};
use crate::{RingBytes, Rings, SharedMemory, Source, Target};

impl SharedMemory for Linux {
    type Rings = Owned<Mapping>;
    type Words = Owned<SharedWords>;

    fn create_rings(capacity: usize) -> Result<(Self::Rings, Transient), Failure> {
        words::reserve();
        let window = Window::open();
        let (mapping, file) = Mapping::create(capacity)?;
        Ok((Owned::new(mapping), Transient::new(file, &window)))
    }

    fn open_rings(file: RawFd) -> Result<Self::Rings, Failure> {
        words::reserve();
        Mapping::open(raw::borrow(file)).map(Owned::new)
    }

    fn create_words(count: usize) -> crate::Result<Self::Words> {
        SharedWords::new(count).map(Owned::new)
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

    fn share_with_children(&self) {
        Mapping::share_with_children(self);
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
