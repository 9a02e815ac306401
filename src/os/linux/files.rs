//! The files and pipes of sendfile and splice.

use std::io::IoSlice;
use std::os::fd::RawFd;

use rustix::fs::{self, FileType, OFlags, SeekFrom};
use rustix::io::{self, ReadWriteFlags};
use rustix::mm::{self, MapFlags};
use rustix::pipe::{self, IoSliceRaw, SpliceFlags};

use super::Linux;
use super::raw::{self, borrow};
use crate::{Descriptors, Errno, Files, Result, Waits};

impl Files for Linux {
    fn is_pipe(fd: RawFd) -> bool {
        fs::fstat(borrow(fd)).is_ok_and(|it| FileType::from_raw_mode(it.st_mode) == FileType::Fifo)
    }

    fn pipe_size(pipe: RawFd) -> Result<usize> {
        pipe::fcntl_getpipe_size(borrow(pipe))
    }

    fn read_pipe(pipe: RawFd, into: &mut [u8]) -> Result<usize> {
        match rsrust_shm::take_from_pipe(borrow(pipe), into) {
            outcome @ (Ok(_) | Err(Errno::AGAIN)) => outcome,
            // The descriptor can write too, or a seccomp filter refuses vmsplice, as Podman's does.
            Err(_) if Self::poll_now(pipe, libc::POLLIN) == 0 => Err(Errno::AGAIN),
            Err(_) => io::read(borrow(pipe), into),
        }
    }

    fn write_pipe(pipe: RawFd, bytes: &[u8]) -> Result<usize> {
        let flags = Self::status_flags(pipe);
        if flags.contains(OFlags::DIRECT) {
            // A write would make packets, and a splice does not.
            return give_pages(pipe, bytes);
        } else if flags.contains(OFlags::NONBLOCK) {
            return io::write(borrow(pipe), bytes);
        }
        match io::pwritev2(borrow(pipe), &[IoSlice::new(bytes)], u64::MAX, ReadWriteFlags::NOWAIT) {
            outcome @ (Ok(_) | Err(Errno::AGAIN | Errno::PIPE)) => outcome,
            // Named pipes refuse the flag, and before Linux 6.4 all do.
            Err(_) => give_pages(pipe, bytes),
        }
    }

    fn has_contents(file: RawFd) -> bool {
        fs::fstat(borrow(file)).is_ok_and(|it| match FileType::from_raw_mode(it.st_mode) {
            FileType::RegularFile => it.st_size > 0,
            kind => kind == FileType::BlockDevice,
        })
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

/// vmsplice need not wait, but it leaves the pages themselves in the pipe. So they must be new ones,
/// which are never written again.
fn give_pages(pipe: RawFd, bytes: &[u8]) -> Result<usize> {
    let pages = raw::map(bytes.len(), MapFlags::PRIVATE | MapFlags::POPULATE)?;
    // SAFETY: the mapping has this length, and is used only here, until it is unmapped.
    unsafe {
        let copy = std::slice::from_raw_parts_mut(pages.cast::<u8>(), bytes.len());
        copy.copy_from_slice(bytes);
        let parts = [IoSliceRaw::from_slice(copy)];
        let given = pipe::vmsplice(borrow(pipe), &parts, SpliceFlags::NONBLOCK);
        let _ = mm::munmap(pages.cast(), bytes.len());
        match given {
            Ok(_) | Err(Errno::AGAIN | Errno::PIPE) => given,
            // As in `read_pipe`. A pipe with any room takes this much without waiting.
            Err(_) if Linux::poll_now(pipe, libc::POLLOUT) == 0 => Err(Errno::AGAIN),
            Err(_) => io::write(borrow(pipe), &bytes[..bytes.len().min(libc::PIPE_BUF)]),
        }
    }
}
