//! Makes a connection with any two addresses, in a network namespace that holds nothing else.

use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::hidden::Transient;
use super::raw::borrow;
use super::window::Window;
use super::{clone, filter, signals};
use crate::{Errno, Result};

pub(super) fn pair_at(local: SocketAddr, peer: SocketAddr) -> Result<[Transient; 2]> {
    let family = if local.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let [netlink, listener, caller] = make_sockets(family)?;
    rsrust_shm::claim_all_addresses(borrow(netlink.as_raw_fd()), peer.ip().to_canonical())?;
    for (socket, address) in [(&listener, peer), (&caller, local)] {
        sockopt::set_ip_freebind(borrow(socket.as_raw_fd()), true)?;
        net::bind(borrow(socket.as_raw_fd()), &address)?;
    }
    net::listen(borrow(listener.as_raw_fd()), 1)?;
    signals::with_all_blocked(|| net::connect(borrow(caller.as_raw_fd()), &peer))?;
    let accept = || net::accept_with(borrow(listener.as_raw_fd()), SocketFlags::CLOEXEC);
    Ok([caller, Transient::make(|| rustix::io::retry_on_intr(accept))?])
}

/// One for netlink and two for TCP. An ordinary user needs a user namespace too.
fn make_sockets(family: AddressFamily) -> Result<[Transient; 3]> {
    // A filter may kill for these flags, and those of containers refuse them.
    if filter::is_filtered() {
        return Err(Errno::PERM);
    }
    let mut sockets = [const { Err(Errno::CHILD) }; 3];
    let mut make = || {
        let stream = (family, SocketType::STREAM);
        sockets = [(AddressFamily::NETLINK, SocketType::DGRAM), stream, stream]
            .map(|(family, kind)| net::socket_with(family, kind, SocketFlags::CLOEXEC, None));
    };
    let window = Window::open();
    signals::with_all_blocked(|| {
        clone::run_in(libc::CLONE_NEWNET, &mut make)
            .or_else(|_| clone::run_in(libc::CLONE_NEWUSER | libc::CLONE_NEWNET, &mut make))
    })?;
    let [netlink, listener, caller] =
        sockets.map(|made| made.map(|it| Transient::new(it, &window)));
    Ok([netlink?, listener?, caller?])
}
