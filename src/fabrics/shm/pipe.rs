//! Takes bytes from a pipe as a splice would: without waiting, and across its packets.

use std::os::fd::BorrowedFd;

use rustix::fs::{self, OFlags};
use rustix::io::Errno;
use rustix::pipe::{IoSliceRaw, SpliceFlags, vmsplice};

/// Fails with EBADF on a descriptor that can write too, for which vmsplice would fill the pipe.
pub fn take_from_pipe(pipe: BorrowedFd<'_>, into: &mut [u8]) -> Result<usize, Errno> {
    if fs::fcntl_getfl(pipe)? & OFlags::ACCMODE != OFlags::RDONLY {
        return Err(Errno::BADF);
    }
    // SAFETY: on a descriptor that only reads, vmsplice copies into the slice and keeps nothing of it.
    unsafe { vmsplice(pipe, &[IoSliceRaw::from_slice_mut(into)], SpliceFlags::NONBLOCK) }
}
