//! Making, connecting and ending sockets.

use std::ffi::c_int;
use std::net::SocketAddr;

use libc::{sockaddr, socklen_t};
use rsrust_status::{Reason, Role};
use rustix::net::SocketAddrAny;

use super::note;
use crate::sockets::descriptors::{self, table};
use crate::sockets::promotion;
use crate::sys;

hooks! {
    real, next;

    fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
        let fd = open(real);
        let stream = kind & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) == libc::SOCK_STREAM;
        if fd >= 0 && stream && descriptors::is_internet(domain) && [0, libc::IPPROTO_TCP].contains(&protocol) {
            note(|| descriptors::add_socket(fd));
        } else if table::is_tracked(fd) {
            note(|| descriptors::forget(fd));
        }
        fd
    }

    fn listen(fd: c_int, backlog: c_int) -> c_int {
        let result = real();
        if result == 0 && table::socket(fd).is_some() {
            note(|| descriptors::add_listener(fd));
        }
        result
    }

    fn accept(fd: c_int, address: *mut sockaddr, len: *mut socklen_t) -> c_int {
        accept_with(fd, real)
    }

    fn accept4(fd: c_int, address: *mut sockaddr, len: *mut socklen_t, flags: c_int) -> c_int {
        accept_with(fd, real)
    }

    fn connect(fd: c_int, address: *const sockaddr, len: socklen_t) -> c_int {
        let result = real();
        let begun = result == 0 || [libc::EINPROGRESS, libc::EINTR].contains(&sys::errno());
        if let Some(handle) = table::socket(fd).filter(|_| begun) {
            // SAFETY: the kernel has just read the address.
            if c_int::from(unsafe { (&raw const (*address).sa_family).read_unaligned() }) == libc::AF_UNSPEC {
                note(|| handle.claim().map(|mut conn| conn.discard_lane(Reason::Unsupported)));
            } else {
                note(|| promotion::connected(handle, Role::Client));
            }
        }
        result
    }

    fn shutdown(fd: c_int, how: c_int) -> c_int {
        if let Some(handle) = table::socket(fd).filter(|_| (libc::SHUT_RD..=libc::SHUT_RDWR).contains(&how)) {
            note(|| handle.claim().map(|mut conn| conn.prepare_shutdown(how != libc::SHUT_WR, how != libc::SHUT_RD)));
        }
        real()
    }

    fn getsockname(fd: c_int, address: *mut sockaddr, len: *mut socklen_t) -> c_int {
        // SAFETY: the program's own arguments.
        unsafe { name(fd, address, len, real, |(local, _)| local) }
    }

    fn getpeername(fd: c_int, address: *mut sockaddr, len: *mut socklen_t) -> c_int {
        // SAFETY: the program's own arguments.
        unsafe { name(fd, address, len, real, |(_, peer)| peer) }
    }
}

/// Makes a descriptor. If the program has run out, it gets ours.
fn open(real: impl Fn() -> c_int) -> c_int {
    let errno = sys::errno();
    match real() {
        -1 if sys::errno() == libc::EMFILE && note(descriptors::shed) == Some(true) => {
            sys::set_errno(errno);
            real()
        }
        fd => fd,
    }
}

fn accept_with(listener: c_int, real: impl Fn() -> c_int) -> c_int {
    let fd = open(real);
    if fd >= 0 {
        note(|| descriptors::add_accepted(listener, fd));
    }
    fd
}

/// A relayed socket keeps the addresses of the real one.
///
/// # Safety
/// `address` and `len` must be as getsockname needs them.
unsafe fn name(
    fd: c_int,
    address: *mut sockaddr,
    len: *mut socklen_t,
    real: impl Fn() -> c_int,
    choose: impl Fn((SocketAddr, SocketAddr)) -> SocketAddr,
) -> c_int {
    let relayed = table::socket(fd).and_then(|handle| note(|| handle.lock()?.common.relayed)?);
    let Some(own) = relayed.filter(|_| !len.is_null()).map(choose).map(SocketAddrAny::from) else {
        return real();
    };
    // SAFETY: the real call checks the buffer, and no more than its stated size is written.
    unsafe {
        let (room, result) = (*len, real());
        if result == 0 {
            address.cast::<u8>().copy_from(own.as_ptr().cast(), room.min(own.addr_len()) as usize);
            *len = own.addr_len();
        }
        result
    }
}
