//! Descriptors of any kind.

use std::os::fd::{AsRawFd, RawFd};

use rsrust_shm::{doorbell, fd_passing};
use rustix::event::{EventfdFlags, epoll};
use rustix::fs::{self, OFlags};
use rustix::io::{self, FdFlags};
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType};

use super::Linux;
use super::hidden::{self, Hidden, Transient};
use super::raw::{self, borrow};
use super::window::Window;
use crate::{Descriptors, Doorbells, Result};

impl Descriptors for Linux {
    type Hidden = Hidden;
    type Transient = Transient;

    fn try_making_descriptors<T>(work: impl FnOnce() -> T) -> Option<T> {
        Window::try_open().map(|_window| work())
    }

    fn first_number(file: &Transient) -> RawFd {
        file.first_number()
    }

    fn hide(fd: RawFd) -> Result<Hidden> {
        Hidden::of(fd)
    }

    fn hidden_count() -> usize {
        hidden::count()
    }

    fn descriptor_limit() -> u64 {
        hidden::limit()
    }

    fn is_close_on_exec(fd: RawFd) -> Result<bool> {
        io::fcntl_getfd(borrow(fd)).map(|flags| flags.contains(FdFlags::CLOEXEC))
    }

    fn inode(fd: RawFd) -> Result<u64> {
        fs::fstat(borrow(fd)).map(|status| status.st_ino)
    }

    fn status_flags(fd: RawFd) -> OFlags {
        fs::fcntl_getfl(borrow(fd)).unwrap_or(OFlags::empty())
    }

    fn replace(source: RawFd, target: RawFd, close_on_exec: bool) -> Result<()> {
        raw::dup3(source, target, close_on_exec)
    }

    fn eventfd(initial: u32) -> Result<Hidden> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        Hidden::make(|| rustix::event::eventfd(initial, flags))
    }

    #[inline]
    fn notify(eventfd: RawFd) {
        let _ = io::write(borrow(eventfd), &1_u64.to_ne_bytes());
    }

    #[inline]
    fn drain(eventfd: RawFd) {
        let _ = io::read(borrow(eventfd), &mut [0; 8]);
    }

    fn epoll() -> Result<Hidden> {
        Hidden::make(|| epoll::create(epoll::CreateFlags::CLOEXEC))
    }

    fn socket_pair() -> Result<[Hidden; 2]> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let _window = Window::open();
        let (one, other) =
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
        Ok([Hidden::of(one.as_raw_fd())?, Hidden::of(other.as_raw_fd())?])
    }

    fn send_descriptor(socket: RawFd, label: u64, content: RawFd) -> Result<()> {
        fd_passing::send(borrow(socket), label, borrow(content))
    }

    fn receive_descriptor(socket: RawFd, peek: bool) -> Result<(u64, Transient)> {
        let flags = if peek { RecvFlags::PEEK } else { RecvFlags::empty() };
        let window = Window::open();
        let (label, content) = fd_passing::receive_with(borrow(socket), flags)?;
        Ok((label, Transient::new(content, &window)))
    }
}

impl Doorbells for Linux {
    fn create_doorbell() -> Result<Transient> {
        Transient::make(doorbell::create)
    }

    #[inline]
    fn ring_doorbell(doorbell: RawFd) -> Result<()> {
        doorbell::ring(borrow(doorbell))
    }
}
