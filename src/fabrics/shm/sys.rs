//! The socket option that rustix cannot hold.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use libc::c_int;
use rustix::io::Errno;

/// Fills the start of `value`, and returns how much of it.
fn option(socket: impl AsFd, level: c_int, name: c_int, value: &mut [u8]) -> Result<usize, Errno> {
    let (fd, mut length) = (socket.as_fd().as_raw_fd(), value.len() as libc::socklen_t);
    // SAFETY: the kernel writes at most `length` bytes to `value`, and any bytes are valid there.
    check(unsafe { libc::getsockopt(fd, level, name, value.as_mut_ptr().cast(), &mut length) })?;
    Ok(value.len().min(length as usize))
}

/// The process and the user at the other end of a Unix socket. A process in a PID namespace that we
/// cannot see has the id 0, which rustix's `UCred` must not hold.
pub fn peer(socket: impl AsFd) -> Result<(u32, u32), Errno> {
    let mut credentials = [[0; 4]; 3];
    option(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, credentials.as_flattened_mut())?;
    let [process, user, _group] = credentials.map(u32::from_ne_bytes);
    Ok((process, user))
}

pub fn peer_user(socket: impl AsFd) -> Result<u32, Errno> {
    peer(socket).map(|(_, user)| user)
}

fn check(result: c_int) -> Result<(), Errno> {
    match result {
        0.. => Ok(()),
        _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
    }
}
