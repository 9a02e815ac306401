//! What this kernel's splice makes of a count that is too large for its result.

use std::os::fd::AsRawFd;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use rustix::pipe::{self, PipeFlags};

use super::raw::syscall;
use super::window::Window;
use crate::{Errno, Result};

/// Some kernels, such as Linux 6.1, cut it down to the pipe's room. Others refuse it.
pub fn cuts_counts_down() -> bool {
    splice_from_unconnected_socket(usize::MAX) == Err(Errno::NOTCONN)
}

fn splice_from_unconnected_socket(count: usize) -> Result<usize> {
    let _window = Window::open();
    let socket =
        net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    let (_reader, writer) = pipe::pipe_with(PipeFlags::CLOEXEC)?;
    let [from, to] = [&socket, &writer].map(|file| file.as_raw_fd() as usize);
    // SAFETY: no memory is passed.
    unsafe { syscall(libc::SYS_splice, [from, 0, to, 0, count, 0]) }
}
