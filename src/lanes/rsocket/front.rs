//! The program's side of listening for stock clients and of connecting to stock servers.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use log::info;
use rsrust_os::time::SECOND;
use rsrust_os::{Errno, Os};
use rsrust_status::{Failure, Role, Step};

use super::lane::RsocketLane;
use super::{arrivals, bridge};
use crate::address::{spelled, unmapped};
use crate::resources::Resources;
use crate::service::{Arrivals, Command, Order, Reply};
use crate::timers::STOCK_SETUP;

/// A listener that takes stock clients too, for as long as any descriptor names it.
pub struct Listener<O: Os> {
    resources: Resources<O>,
    address: SocketAddr,
    arrivals: Arc<Arrivals<O>>,
}

impl<O: Os> Listener<O> {
    /// `None` if no rule asks for one. It does nothing until it [serves](Self::serve).
    pub fn open(fd: RawFd, resources: &Resources<O>) -> Option<Self> {
        let settings = resources.settings;
        let address = settings.has_stock_rules().then(|| O::local_address(fd).ok())??;
        let fresh = || O::create_words(arrivals::WORDS).ok();
        let arrivals = Arc::new(settings.stock_listener(address).then(fresh)??);
        Some(Self { resources: resources.clone(), address, arrivals })
    }

    pub fn inherit(&self, proof: &O::Forked, resources: &Resources<O>) -> Self {
        let arrivals = Arc::new(O::inherit_words(proof, &self.arrivals));
        Self { resources: resources.clone(), address: self.address, arrivals }
    }

    /// `start` must start the service thread if it is needed.
    pub fn serve(&self, start: impl FnOnce()) {
        let (address, arrivals) = (self.address, Arc::clone(&self.arrivals));
        let order = |reply| Order::Serve { address, arrivals, reply };
        if let Err(failure) = ask(&self.resources, order, start) {
            O::complain(format_args!("cannot take stock rsocket clients on {address}: {failure}"));
        }
    }

    /// Recognises an accepted socket as one of our bridges.
    pub fn adopt(&self, fd: RawFd) -> Option<RsocketLane> {
        let ends = arrivals::take::<O>(&self.arrivals, unmapped(O::accepted_from(fd).ok()?))?;
        Some(RsocketLane::new(ends, self.address.is_ipv6()))
    }
}

impl<O: Os> Drop for Listener<O> {
    fn drop(&mut self) {
        self.resources.mailbox.post(Command::Rsocket(Order::Unserve(self.address)));
    }
}

/// A connect that was made to a stock server.
pub struct Dialled {
    /// What the program's call returns.
    pub outcome: rsrust_os::Result<()>,
    pub lane: Option<RsocketLane>,
}

impl Dialled {
    /// `None` leaves the connection to TCP. `start` is as for [`Listener::serve`].
    pub fn connect<O: Os>(
        fd: RawFd,
        destination: SocketAddr,
        resources: &Resources<O>,
        start: impl FnOnce(),
    ) -> Option<Self> {
        let (mut source, peer) = (unmapped(O::local_address(fd).ok()?), unmapped(destination));
        if !resources.settings.policy(Role::Client, source, peer).stock {
            return None;
        }
        source.set_port(0);
        let source = Some(source).filter(|source| !source.ip().is_unspecified());
        let (cm_id, ends) = ask(resources, |reply| Order::Dial { source, peer, reply }, start)
            .inspect_err(|failure| info!("fd {fd}: no stock rsocket server, trying TCP: {failure}"))
            .ok()?;

        let loopback: IpAddr =
            if peer.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
        let mut connected = Ok(());
        let ours = O::meet((loopback, 0).into(), fd, |at| {
            connected = O::connect(fd, spelled(at, destination.is_ipv6()));
            connected.or_else(|errno| if errno == Errno::INPROGRESS { Ok(()) } else { Err(errno) })
        });
        let ours = ours.and_then(|socket| bridge::own_end::<O>(socket.as_raw_fd()));
        let outcome = ours.as_ref().map_err(|errno| *errno).and(connected);
        let lane = ours.is_ok().then(|| RsocketLane::new(ends, destination.is_ipv6()));
        resources.mailbox.post(Command::Rsocket(Order::Attach(cm_id, ours.ok())));
        Some(Self { outcome, lane })
    }
}

fn ask<O: Os, T: Copy>(
    resources: &Resources<O>,
    order: impl FnOnce(Reply<T>) -> Order<O>,
    start: impl FnOnce(),
) -> Result<T, Failure> {
    let reply = Reply::default();
    resources.mailbox.submit(Command::Rsocket(order(Arc::clone(&reply))))?;
    start();
    // In pieces, so that time in which the process was stopped hardly counts.
    (0..STOCK_SETUP / SECOND).any(|_| O::wait_until(SECOND, || reply.get().is_some()));
    *reply.get_or_init(|| Err(Failure::new(Step::Connect, libc::ETIMEDOUT)))
}
