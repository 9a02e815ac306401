//! The socket options and locks that rustix lacks, or cannot hold.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};

use libc::c_int;
use rustix::io::Errno;

/// Fills the start of `value`, and returns how much of it.
pub fn option(
    socket: impl AsFd,
    level: c_int,
    name: c_int,
    value: &mut [u8],
) -> Result<usize, Errno> {
    let (fd, mut length) = (socket.as_fd().as_raw_fd(), value.len() as libc::socklen_t);
    // SAFETY: the kernel writes at most `length` bytes to `value`, and any bytes are valid there.
    check(unsafe { libc::getsockopt(fd, level, name, value.as_mut_ptr().cast(), &mut length) })?;
    Ok(value.len().min(length as usize))
}

/// The user at the other end of a Unix socket. A process in a PID namespace that we cannot see
/// has the id 0, which rustix's `UCred` must not hold.
pub fn peer_user(socket: impl AsFd) -> Result<u32, Errno> {
    let mut credentials = [[0; 4]; 3];
    option(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, credentials.as_flattened_mut())?;
    let [_process, user, _group] = credentials;
    Ok(u32::from_ne_bytes(user))
}

pub fn int_option(socket: impl AsFd, level: c_int, name: c_int) -> Result<c_int, Errno> {
    let mut value = [0; 4];
    option(socket, level, name, &mut value).map(|_| c_int::from_ne_bytes(value))
}

pub fn set_int_option(
    socket: impl AsFd,
    level: c_int,
    name: c_int,
    value: c_int,
) -> Result<(), Errno> {
    let (fd, length) = (socket.as_fd().as_raw_fd(), size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the kernel reads `length` bytes, which is all of `value`.
    check(unsafe { libc::setsockopt(fd, level, name, (&raw const value).cast(), length) })
}

#[derive(Clone, Copy)]
pub enum ByteLock {
    Share,
    Release,
    Test,
}

/// Locks that belong to the open file. `Test` returns whether another has locked any of the bytes.
pub fn lock_bytes(file: impl AsFd, action: ByteLock, bytes: Range<i64>) -> Result<bool, Errno> {
    let (command, kind) = match action {
        ByteLock::Share => (libc::F_OFD_SETLK, libc::F_RDLCK),
        ByteLock::Release => (libc::F_OFD_SETLK, libc::F_UNLCK),
        ByteLock::Test => (libc::F_OFD_GETLK, libc::F_WRLCK),
    };
    let mut lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: bytes.start,
        l_len: bytes.end - bytes.start,
        l_pid: 0,
    };
    // SAFETY: each of these commands takes a pointer to one `flock`.
    check(unsafe { libc::fcntl(file.as_fd().as_raw_fd(), command, &raw mut lock) })?;
    Ok(c_int::from(lock.l_type) != libc::F_UNLCK)
}

fn check(result: c_int) -> Result<(), Errno> {
    match result {
        0.. => Ok(()),
        _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
    }
}
