//! Memory that is shared with other processes.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use rsrust_lane::segment::Place;
use rsrust_shm::{Area, Mapping};
use rsrust_status::{Board, Failure, Service};

use super::hidden::{Hidden, Transient};
use super::window::Window;
use super::wiped::Owned;
use super::words::{self, SharedWords};
use super::{Linux, locking, raw};
use crate::{SharedMemory, Source, Target};

impl SharedMemory for Linux {
    type Mapping = Owned<Mapping>;
    type Area = Area;
    type Words = Owned<SharedWords>;

    fn create_mapping(size: usize) -> Result<(Self::Mapping, Transient), Failure> {
        words::reserve();
        let window = Window::open();
        let (mapping, file) = Mapping::create(size, locking::unlocks())?;
        Ok((Owned::new(mapping), Transient::new(file, &window)))
    }

    fn open_mapping(file: RawFd) -> Result<Self::Mapping, Failure> {
        words::reserve();
        Mapping::open(raw::borrow(file), locking::unlocks()).map(Owned::new)
    }

    fn area(mapping: &Arc<Self::Mapping>, place: Place) -> Option<Area> {
        Area::new(mapping, place)
    }

    fn create_words(count: usize) -> crate::Result<Self::Words> {
        SharedWords::new(count).map(Owned::new)
    }

    fn create_board() -> Option<(Board, Hidden)> {
        let _window = Window::open();
        let (board, file) = Board::create().ok()?;
        Some((board, Hidden::of(file.as_raw_fd()).ok()?))
    }

    fn create_service(settings: &str) -> Option<(Service, Hidden)> {
        let _window = Window::open();
        let (service, file) = Service::create(settings).ok()?;
        Some((service, Hidden::of(file.as_raw_fd()).ok()?))
    }
}

impl crate::Mapping for Owned<Mapping> {
    fn size(&self) -> usize {
        Mapping::size(self)
    }

    fn share_with_children(&self) {
        Mapping::share_with_children(self);
    }

    fn discard(&self, start: usize, len: usize) {
        Mapping::discard(self, start, len);
    }
}

impl crate::Area for Area {
    #[inline(always)]
    fn write(&self, offset: usize, bytes: Source<'_>) -> bool {
        Area::write(self, offset, bytes)
    }

    #[inline(always)]
    fn read(&self, offset: usize, bytes: Target<'_>) -> bool {
        Area::read(self, offset, bytes)
    }

    fn write_from_file(&self, offset: usize, len: usize, file: RawFd, at: Option<u64>) -> usize {
        Area::write_from_file(self, offset, len, super::raw::borrow(file), at)
    }

    #[inline(always)]
    fn prepare(&self, offset: usize) {
        Area::prepare(self, offset);
    }

    #[inline(always)]
    fn prefetch(&self, offset: usize) {
        Area::prefetch(self, offset);
    }
}
