//! The libc calls that std and socket2 do not offer safely. They go through libc, and not
//! straight to the kernel, so that a preloaded library sees them.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

fn checked<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

pub fn recv(socket: BorrowedFd<'_>, buffer: &mut [u8], flags: i32) -> io::Result<usize> {
    // SAFETY: the buffer is writable for its length.
    let count =
        unsafe { libc::recv(socket.as_raw_fd(), buffer.as_mut_ptr().cast(), buffer.len(), flags) };
    checked(count).map(isize::unsigned_abs)
}

/// Which of `fds` have an event. An interrupted wait reports none.
pub fn poll<const N: usize>(
    fds: [BorrowedFd<'_>; N],
    events: i16,
    timeout_ms: i32,
) -> io::Result<[bool; N]> {
    let mut entries = fds.map(|fd| libc::pollfd { fd: fd.as_raw_fd(), events, revents: 0 });
    // SAFETY: the array has N entries.
    match checked(unsafe { libc::poll(entries.as_mut_ptr(), N as libc::nfds_t, timeout_ms) }) {
        Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
        _ => Ok(entries.map(|entry| entry.revents != 0)),
    }
}

/// The child's id in the parent, and `None` in the child.
pub fn fork() -> io::Result<Option<libc::pid_t>> {
    // SAFETY: this program starts no thread, so the child inherits no lock of ours that is held.
    checked(unsafe { libc::fork() }).map(|child| (child != 0).then_some(child))
}

/// Waits for the child, and says whether it exited with status 0.
pub fn succeeded(child: libc::pid_t) -> io::Result<bool> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    checked(unsafe { libc::waitpid(child, &mut status, 0) })?;
    Ok(status == 0)
}
