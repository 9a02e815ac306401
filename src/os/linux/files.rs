//! The files and pipes of sendfile and splice.

use std::os::fd::RawFd;

use rustix::fs::{self, FileType, SeekFrom};
use rustix::io;
use rustix::pipe::{self, IoSliceRaw, SpliceFlags};

use super::Linux;
use super::raw::borrow;
use crate::{Files, Result};

impl Files for Linux {
    fn is_pipe(fd: RawFd) -> bool {
        fs::fstat(borrow(fd)).is_ok_and(|it| FileType::from_raw_mode(it.st_mode) == FileType::Fifo)
    }

    fn pipe_size(pipe: RawFd) -> Result<usize> {
        pipe::fcntl_getpipe_size(borrow(pipe))
    }

    fn read_pipe(pipe: RawFd, into: &mut [u8]) -> Result<usize> {
        let parts = [IoSliceRaw::from_slice_mut(into)];
        // SAFETY: on the reading end, vmsplice copies into the slice and keeps nothing of it.
        unsafe { pipe::vmsplice(borrow(pipe), &parts, SpliceFlags::NONBLOCK) }
    }

    fn write_pipe(pipe: RawFd, bytes: &[u8]) -> Result<usize> {
        io::write(borrow(pipe), bytes)
    }

    fn position(file: RawFd) -> Result<u64> {
        fs::tell(borrow(file))
    }

    fn seek(file: RawFd, to: u64) -> Result<()> {
        fs::seek(borrow(file), SeekFrom::Start(to)).map(drop)
    }

    fn read_at(file: RawFd, into: &mut [u8], at: u64) -> Result<usize> {
        io::pread(borrow(file), into, at)
    }
}
