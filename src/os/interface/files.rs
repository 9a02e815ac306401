//! The files and pipes of sendfile and splice.

use std::os::fd::RawFd;

use crate::Result;

pub trait Files {
    fn is_pipe(fd: RawFd) -> bool;
    fn pipe_size(pipe: RawFd) -> Result<usize>;
    /// Does not wait, even on a blocking pipe.
    fn read_pipe(pipe: RawFd, into: &mut [u8]) -> Result<usize>;
    /// Nor does this, which writes what fits.
    fn write_pipe(pipe: RawFd, bytes: &[u8]) -> Result<usize>;
    /// Whether it is a disk, or a regular file that is not empty, as those in /proc seem to be.
    fn has_contents(file: RawFd) -> bool;
    fn position(file: RawFd) -> Result<u64>;
    fn seek(file: RawFd, to: u64) -> Result<()>;
    fn read_at(file: RawFd, into: &mut [u8], at: u64) -> Result<usize>;
}
