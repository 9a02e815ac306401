//! Connections with stock rsocket peers, which have no TCP connection to stand beside.
//!
//! The program gets a real loopback connection, so that every call and every kind of wait works,
//! and the service thread bridges its other end to the rsocket stream. The hooks answer with the
//! stream's addresses. The bridge lives and dies with the process that listened or connected.

mod bridge;
mod desk;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::RawFd;
use std::sync::{Arc, OnceLock};

use log::info;
use rsrust_rdma::CmId;
use rsrust_status::{Failure, Path, Reason, Role, Step};
use rustix::net;

pub(super) use self::desk::{Desk, Order};
use super::mailbox::{self, Letter};
use crate::runtime::{complain, settings};
use crate::sockets::connection::report::Report;
use crate::sockets::connection::{Connection, Handle};
use crate::sockets::descriptors::table::{self, Entry};
use crate::sys::clock::{self, Nanos, SECOND};
use crate::sys::shared::SharedCells;
use crate::sys::{self, Errno, borrow, tcp};

/// How long listen and connect wait for the service thread.
const PATIENCE: Nanos = 8 * SECOND;
/// Stock clients that may wait to be accepted.
const BACKLOG: usize = 32;

type Reply<T> = Arc<OnceLock<Result<T, Failure>>>;

/// An established stream, as the program should see it.
#[derive(Clone, Copy)]
pub struct Ends {
    local: SocketAddr,
    peer: SocketAddr,
    ring_size: usize,
    device: [u8; 24],
}

/// Streams that are on their way to a listener, by the address that their bridge connects from.
/// Forked workers accept too, so this is in shared memory.
type Arrivals = SharedCells<[Option<(SocketAddr, Ends)>; BACKLOG]>;

/// A listener that takes stock clients too, for as long as any descriptor names it.
pub struct Listener {
    address: SocketAddr,
    arrivals: Arc<Arrivals>,
}

impl Listener {
    /// `None` if no rule asks for one.
    pub fn open(fd: RawFd) -> Option<Arc<Self>> {
        let address = settings().has_stock_rules().then(|| tcp::local_address(fd).ok())??;
        let arrivals = settings().stock_listener(address).then(|| Arrivals::new(1).ok())??;
        let listener = Self { address, arrivals: Arc::new(arrivals) };
        listener.serve();
        Some(Arc::new(listener))
    }

    fn serve(&self) {
        let (address, arrivals) = (self.address, Arc::clone(&self.arrivals));
        if let Err(failure) = ask(|reply| Order::Serve { address, arrivals, reply }) {
            complain(format_args!("cannot take stock rsocket clients on {address}: {failure}"));
        }
    }

    /// Recognises an accepted socket as one of our bridges.
    pub fn adopt(&self, handle: Handle) -> Option<()> {
        let mut conn = handle.lock()?;
        let from = tcp::unmapped(tcp::addresses(conn.fd).ok()?.1);
        let is_ours = |(source, _): &mut (SocketAddr, Ends)| *source == from;
        let (_, ends) =
            self.arrivals.with(0, |all| all.iter_mut().find_map(|one| one.take_if(is_ours)))?;
        conn.become_stock(Role::Server, ends, self.address.is_ipv6());
        Some(())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        mailbox::post(Letter::Stock(Order::Unserve(self.address)));
    }
}

/// Listens again after the service thread was ended, as for a change of credentials.
pub fn serve_again() {
    if settings().has_stock_rules() && !crate::runtime::in_borrowed_memory() {
        for fd in table::select(|_, entry| matches!(entry, Entry::Listener(Some(_)))) {
            table::stock_listener(fd).inspect(|listener| listener.serve());
        }
    }
}

/// Connects to a stock server, if a rule asks for that. `None` leaves the connection to TCP.
pub fn connect(handle: Handle, destination: SocketAddr) -> Option<sys::Result<usize>> {
    let fd = handle.lock().filter(|conn| conn.common.role.is_none())?.fd;
    let (mut source, peer) =
        (tcp::unmapped(tcp::local_address(fd).ok()?), tcp::unmapped(destination));
    if !settings().policy(Role::Client, source, peer).stock {
        return None;
    }
    source.set_port(0);
    let source = Some(source).filter(|source| !source.ip().is_unspecified());
    let (cm_id, ends): (CmId, Ends) = ask(|reply| Order::Dial { source, peer, reply })
        .inspect_err(|failure| info!("fd {fd}: no stock rsocket server, trying TCP: {failure}"))
        .ok()?;

    let loopback: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
    let mut connected = Ok(());
    let ours = tcp::meet((loopback, 0).into(), fd, |at| {
        connected = net::connect(borrow(fd), &spelled(at, destination.is_ipv6()));
        connected.or_else(|errno| if errno == Errno::INPROGRESS { Ok(()) } else { Err(errno) })
    });
    let outcome = ours.as_ref().map_err(|errno| *errno).and(connected).map(|()| 0);
    if ours.is_ok() {
        handle.with(|conn| conn.become_stock(Role::Client, ends, destination.is_ipv6()));
    }
    mailbox::post(Letter::Stock(Order::Attach(cm_id, ours.ok().map(bridge::Socket::new))));
    Some(outcome)
}

fn ask<T: Copy>(order: impl FnOnce(Reply<T>) -> Order) -> Result<T, Failure> {
    let reply = Reply::default();
    mailbox::start_with(Letter::Stock(order(Arc::clone(&reply))))?;
    clock::wait_until(PATIENCE, || reply.get().is_some());
    *reply.get_or_init(|| Err(Failure::new(Step::Connect, libc::ETIMEDOUT)))
}

/// An IPv6 socket names an IPv4 address in its mapped form.
fn spelled(address: SocketAddr, as_ipv6: bool) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(ip) if as_ipv6 => (ip.to_ipv6_mapped(), address.port()).into(),
        _ => address,
    }
}

impl Connection {
    fn become_stock(&mut self, role: Role, ends: Ends, as_ipv6: bool) {
        info!("fd {}: stock rsocket peer {}", self.fd, ends.peer);
        let common = &mut self.common;
        (common.role, common.pinned, common.stock) = (Some(role), Some(Reason::Rule), true);
        common.addresses = Some((spelled(ends.local, as_ipv6), spelled(ends.peer, as_ipv6)));
        self.report = Report::open(self.handle.index, self.fd, role);
        let device = str::from_utf8(&ends.device).unwrap_or_default().trim_end_matches('\0');
        self.report.on_lane(Path::Rdma, ends.ring_size, device);
    }

    /// The path of bytes that pass through the kernel's socket.
    pub fn kernel_path(&self) -> Path {
        if self.common.stock { Path::Rdma } else { Path::Tcp }
    }
}
