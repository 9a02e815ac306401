//! accept, connect and shutdown.

use std::net::SocketAddr;
use std::os::fd::RawFd;

use rsrust_lanes::rsocket::Dialled;
use rsrust_os::{Os, Result};
use rsrust_readiness::blocking;
use rsrust_registry::service;
use rsrust_socket::SocketId;
use rsrust_status::Role;

use crate::descriptors::{self, IsUnseen};
use crate::{Process, hand_over};

pub fn is_internet(domain: i32) -> bool {
    domain == libc::AF_INET || domain == libc::AF_INET6
}

/// `fd` came from `listener`, which may have been inherited. Needs little stack.
#[inline]
pub fn accepted<O: Os>(process: &Process<O>, listener: RawFd, fd: RawFd, is_unseen: IsUnseen) {
    if !process.table().is_listener(listener) && !adopt_listener(process, listener, fd) {
        return descriptors::forget(process, fd);
    }
    let Some(id) = descriptors::add_socket(process, fd, is_unseen) else { return };
    let settings = process.context().settings();
    if settings.has_stock_rules() {
        O::on_spare_stack(|| {
            let lane = process.table().rsocket_listener(listener)?.adopt(fd)?;
            process.with(id, |conn| conn.socket().bridged(Role::Server, lane))
        });
    }
    connected(process, id, Role::Server);
    if settings.may_require() {
        O::on_spare_stack(|| blocking::greet(process, id));
        service::start_if_needed(process);
    }
}

/// Returns whether `fd`, which came from it, is TCP.
#[cold]
fn adopt_listener<O: Os>(process: &Process<O>, listener: RawFd, fd: RawFd) -> bool {
    let option = |name| O::int_option(fd, libc::SOL_SOCKET, name);
    let is_tcp =
        option(libc::SO_PROTOCOL) == libc::IPPROTO_TCP && is_internet(option(libc::SO_DOMAIN));
    if is_tcp {
        O::on_spare_stack(|| descriptors::add_listener(process, listener));
    }
    is_tcp
}

/// The socket has connected, or begun to. Needs little stack.
#[inline]
pub fn connected<O: Os>(process: &Process<O>, id: SocketId, role: Role) {
    let young = process.find_young(id);
    if !young.is_some_and(|mut it| it.socket().connected(process.context(), role)) {
        O::on_spare_stack(|| process.claim(id).map(|mut conn| conn.socket().connected(role)));
        service::start_if_needed(process);
    }
}

/// The program dissolved the connection with AF_UNSPEC.
pub fn disconnected<O: Os>(process: &Process<O>, id: SocketId) {
    if let Some(mut conn) = process.claim(id) {
        conn.socket().disconnected();
    }
}

/// Connects to a stock rsocket server, if a rule asks for that. `None` leaves the call to TCP.
pub fn connect_to_rsocket<O: Os>(
    process: &Process<O>,
    id: SocketId,
    destination: SocketAddr,
) -> Option<Result<()>> {
    let state = process.with(id, |conn| *conn.socket().state()).filter(|it| it.role().is_none())?;
    let start = || service::start_if_needed(process);
    let Dialled { outcome, lane } =
        Dialled::connect(state.fd(), destination, process.context().resources(), start)?;
    lane.and_then(|lane| process.with(id, |conn| conn.socket().bridged(Role::Client, lane)));
    Some(outcome)
}

/// Listens for stock clients again after the service thread was ended, as for a change of credentials.
pub fn serve_rsocket_again<O: Os>(process: &Process<O>) {
    if process.context().settings().has_stock_rules() && !process.context().in_borrowed_memory() {
        let listeners =
            process.table().numbers().filter_map(|fd| process.table().rsocket_listener(fd));
        listeners.for_each(|listener| listener.serve(|| service::start_if_needed(process)));
    }
}

/// Call before the real shutdown, whose FIN must follow every lane byte.
pub fn before_shutdown<O: Os>(process: &Process<O>, id: SocketId, read: bool, write: bool) {
    let young = process.find_young(id);
    if young.map(|mut it| it.socket().shut(read, write)).is_none()
        && let Some(mut conn) = hand_over::claim_wholly(process, id)
    {
        conn.socket().prepare_shutdown(read, write);
    }
}
