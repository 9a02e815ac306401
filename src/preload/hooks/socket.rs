//! Making, connecting and ending sockets.

use std::ffi::c_int;
use std::net::SocketAddr;

use libc::{sockaddr, socklen_t};
use rsrust_os::linux::raw;
use rsrust_process::{connections, descriptors};
use rsrust_status::Role;
use rustix::net::{AddressFamily, SocketAddrAny};

use super::memory::is_plausible;
use super::pin::is_unseen;
use super::{briefly, to_libc, with_new_socket, with_process, with_socket};
use crate::{state, table};

hooks! {
    real, next;

    fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
        let fd = open(real);
        let stream = kind & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) == libc::SOCK_STREAM;
        if fd >= 0
            && stream
            && connections::is_internet(domain)
            && [0, libc::IPPROTO_TCP].contains(&protocol)
        {
            with_new_socket(fd, |process| descriptors::add_socket(process, fd, is_unseen));
        } else if table::is_tracked(fd) {
            with_process(|process| descriptors::forget(process, fd));
        }
        fd
    }

    fn listen(fd: c_int, backlog: c_int) -> c_int {
        let result = real();
        if result == 0 && table::socket(fd).is_some() {
            with_process(|process| descriptors::add_listener(process, fd));
        }
        result
    }

    fn accept(fd: c_int, address: *mut sockaddr, len: *mut socklen_t) -> c_int {
        // SAFETY: the program's own arguments.
        unsafe { name(address, len, || accept_with(fd, real), stock_client) }
    }

    fn accept4(fd: c_int, address: *mut sockaddr, len: *mut socklen_t, flags: c_int) -> c_int {
        // SAFETY: the program's own arguments.
        unsafe { name(address, len, || accept_with(fd, real), stock_client) }
    }

    fn connect(fd: c_int, address: *const sockaddr, len: socklen_t) -> c_int {
        let Some(id) = table::socket(fd).filter(|_| is_plausible(address)) else { return real() };
        // SAFETY: the program's own address.
        let server = state::settings().has_stock_rules().then(|| unsafe { internet_address(address, len) });
        let rsocket = |server| with_process(|process| connections::connect_to_rsocket(process, id, server))?;
        if let Some(outcome) = server.flatten().and_then(rsocket) {
            return to_libc(outcome.map(|()| 0)) as c_int;
        }
        let result = real();
        if result == 0 || [libc::EINPROGRESS, libc::EINTR].contains(&raw::errno()) {
            // SAFETY: the kernel has just read the address.
            let family = unsafe { (&raw const (*address).sa_family).read_unaligned() };
            match c_int::from(family) {
                libc::AF_UNSPEC => with_process(|process| connections::disconnected(process, id)),
                _ => briefly(|process| connections::connected(process, id, Role::Client)),
            };
        }
        result
    }

    fn shutdown(fd: c_int, how: c_int) -> c_int {
        if let Some(id) =
            table::socket(fd).filter(|_| (libc::SHUT_RD..=libc::SHUT_RDWR).contains(&how))
        {
            let (read, write) = (how != libc::SHUT_WR, how != libc::SHUT_RD);
            with_process(|process| connections::before_shutdown(process, id, read, write));
        }
        real()
    }

    fn getsockname(fd: c_int, address: *mut sockaddr, len: *mut socklen_t) -> c_int {
        // SAFETY: the program's own arguments.
        unsafe { name(address, len, real, |_| Some(shown(fd)?.0)) }
    }

    fn getpeername(fd: c_int, address: *mut sockaddr, len: *mut socklen_t) -> c_int {
        // SAFETY: the program's own arguments.
        unsafe { name(address, len, real, |_| Some(shown(fd)?.1)) }
    }
}

/// Makes a descriptor. If the program has run out, it gets ours.
fn open(real: impl Fn() -> c_int) -> c_int {
    let errno = raw::errno();
    match real() {
        -1 if raw::errno() == libc::EMFILE && with_process(descriptors::shed) == Some(true) => {
            raw::set_errno(errno);
            real()
        }
        fd => fd,
    }
}

fn accept_with(listener: c_int, real: impl Fn() -> c_int) -> c_int {
    let fd = open(real);
    if fd >= 0 {
        with_new_socket(fd, |process| connections::accepted(process, listener, fd, is_unseen));
    }
    fd
}

/// # Safety
/// `address` must be readable for `len` bytes.
#[inline(never)]
unsafe fn internet_address(address: *const sockaddr, len: socklen_t) -> Option<SocketAddr> {
    let lengths = size_of::<libc::sockaddr_in>()..=size_of::<libc::sockaddr_storage>();
    lengths.contains(&(len as usize)).then_some(())?;
    // SAFETY: the caller's promise, and the length fits any address.
    let address = unsafe { SocketAddrAny::read(address.cast(), len) };
    let whole = address.address_family() == AddressFamily::INET
        || len as usize >= size_of::<libc::sockaddr_in6>();
    whole.then(|| address.try_into().ok())?
}

/// The local and peer addresses of a socket that stands in for another.
fn shown(fd: c_int) -> Option<(SocketAddr, SocketAddr)> {
    with_socket(fd, |socket| socket.shown_addresses())?
}

/// The address of one whose bridge has just been accepted.
#[inline]
fn stock_client(fd: c_int) -> Option<SocketAddr> {
    Some(state::settings().has_stock_rules().then(|| shown(fd))??.1)
}

/// A call that returns an address. `instead` gets its result, and may give another address.
///
/// # Safety
/// `address` and `len` must be as getsockname needs them, or null.
unsafe fn name(
    address: *mut sockaddr,
    len: *mut socklen_t,
    real: impl Fn() -> c_int,
    instead: impl Fn(c_int) -> Option<SocketAddr>,
) -> c_int {
    if !is_plausible(address) || !is_plausible(len) {
        return real();
    }
    // SAFETY: the real call checks the buffer, and no more than its stated size is written.
    unsafe {
        let (room, result) = (*len, real());
        if let Some(own) = (result >= 0).then(|| instead(result)).flatten().map(SocketAddrAny::from)
        {
            address.cast::<u8>().copy_from(own.as_ptr().cast(), room.min(own.addr_len()) as usize);
            *len = own.addr_len();
        }
        result
    }
}
