//! Making, connecting and ending sockets.

use std::ffi::c_int;
use std::net::SocketAddr;

use libc::{sockaddr, socklen_t};
use rsrust_status::Role;
use rustix::net::{AddressFamily, SocketAddrAny};

use super::bypass::pin;
use super::memory::is_plausible;
use super::{finish, note};
use crate::sockets::connection::Handle;
use crate::sockets::descriptors::{self, table};
use crate::sockets::promotion;
use crate::sockets::rdma::stock;
use crate::sys::section::Section;
use crate::{runtime, sys};

hooks! {
    real, next;

    fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
        let fd = open(real);
        let stream = kind & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) == libc::SOCK_STREAM;
        if fd >= 0
            && stream
            && descriptors::is_internet(domain)
            && [0, libc::IPPROTO_TCP].contains(&protocol)
        {
            note(|| descriptors::add_socket(fd));
            pin::if_everything(fd);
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
        // SAFETY: the program's own arguments.
        unsafe { name(address, len, || accept_with(fd, real), |fd| Some(shown(fd)?.1)) }
    }

    fn accept4(fd: c_int, address: *mut sockaddr, len: *mut socklen_t, flags: c_int) -> c_int {
        // SAFETY: the program's own arguments.
        unsafe { name(address, len, || accept_with(fd, real), |fd| Some(shown(fd)?.1)) }
    }

    fn connect(fd: c_int, address: *const sockaddr, len: socklen_t) -> c_int {
        let Some(handle) = table::socket(fd).filter(|_| is_plausible(address)) else { return real() };
        // SAFETY: the program's own address.
        if let Some(result) = unsafe { connect_to_stock_peer(handle, address, len) } {
            return result;
        }
        let result = real();
        if result == 0 || [libc::EINPROGRESS, libc::EINTR].contains(&sys::errno()) {
            // SAFETY: the kernel has just read the address.
            let family = unsafe { (&raw const (*address).sa_family).read_unaligned() };
            note(|| match c_int::from(family) {
                libc::AF_UNSPEC => promotion::disconnected(handle),
                _ => promotion::connected(handle, Role::Client),
            });
        }
        result
    }

    fn shutdown(fd: c_int, how: c_int) -> c_int {
        if let Some(handle) =
            table::socket(fd).filter(|_| (libc::SHUT_RD..=libc::SHUT_RDWR).contains(&how))
        {
            note(|| {
                handle.claim().map(|mut conn| {
                    conn.prepare_shutdown(how != libc::SHUT_WR, how != libc::SHUT_RD)
                })
            });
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
        pin::if_everything(fd);
    }
    fd
}

/// # Safety
/// `address` must be readable for `len` bytes.
unsafe fn connect_to_stock_peer(
    handle: Handle,
    address: *const sockaddr,
    len: socklen_t,
) -> Option<c_int> {
    let lengths = size_of::<libc::sockaddr_in>()..=size_of::<libc::sockaddr_storage>();
    let wanted = runtime::is_active() && runtime::settings().has_stock_rules();
    let section = (wanted && lengths.contains(&(len as usize))).then(Section::enter)??;
    // SAFETY: the caller's promise, and the length fits any address.
    let address = unsafe { SocketAddrAny::read(address.cast(), len) };
    let whole = address.address_family() == AddressFamily::INET
        || len as usize >= size_of::<libc::sockaddr_in6>();
    let outcome = stock::connect(handle, whole.then(|| address.try_into().ok())??)?;
    Some(finish(section, outcome) as c_int)
}

/// The local and peer addresses of a socket that stands in for another.
fn shown(fd: c_int) -> Option<(SocketAddr, SocketAddr)> {
    let handle = table::socket(fd)?;
    note(|| handle.lock()?.common.addresses)?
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
