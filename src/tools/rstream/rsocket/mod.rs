//! The default transport: our rsocket engine, driven directly.

mod link;

use std::collections::VecDeque;

use anyhow::{Context, Result, anyhow, bail};
use rsrust_rdma::{CmId, ConnectionManager, Event, Sizes, Space, Stream, Untracked};
use rsrust_status::{Failure, Reason};

use crate::address::Role;
use crate::link::{Link, Transport};
use crate::options::{Format, Options};
use crate::sys;

/// `advice` says what to do on a host without RDMA.
pub fn open_manager(advice: &str) -> Result<ConnectionManager> {
    ConnectionManager::new(&Untracked).map_err(|failure| match failure.reason {
        Reason::NoDevice => anyhow!("no RDMA device is usable ({failure}); {advice}"),
        _ => explain(failure),
    })
}

fn explain(failure: Failure) -> anyhow::Error {
    let Failure { wanted, limit, .. } = failure;
    match failure.reason {
        Reason::Memlock => {
            anyhow!("{failure}: {wanted} bytes do not fit in {limit}; raise ulimit -l")
        }
        Reason::PlainPeer => anyhow!("no rsocket server answers there ({failure})"),
        Reason::NoRoute => {
            anyhow!("no RDMA device has or reaches that address ({failure}); -T s uses TCP")
        }
        _ => failure.into(),
    }
}

pub struct Rsocket<'a> {
    options: &'a Options,
    manager: ConnectionManager,
    role: Role,
    space: Space,
    sizes: Sizes,
    /// A client may ask for its second connection while we are still closing the first.
    requests: VecDeque<CmId>,
}

impl<'a> Rsocket<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        let mut manager = open_manager("use -T s to test over TCP sockets")?;
        let role = Role::new(options)?;
        let space = if options.format == Format::Gid { Space::Gid } else { Space::Stock };
        if let Role::Server(address) = role {
            let listening = manager.listen(space, address).map_err(explain);
            listening.with_context(|| format!("cannot listen on {address}"))?;
        }
        let usual = Sizes::default().with_rsocket_settings();
        let ring = options.buffer_size.saturating_mul(2);
        let inline = options.inline.unwrap_or(usual.inline);
        let sizes = Sizes { send_ring: ring, recv_ring: ring, inline, ..usual };
        Ok(Self { options, manager, role, space, sizes, requests: VecDeque::new() })
    }

    /// The next event other than a request; those are put aside.
    fn poll(&mut self) -> Result<Option<Event>> {
        loop {
            match self.manager.poll() {
                Some(Event::Request { cm_id, .. }) => self.requests.push_back(cm_id),
                Some(event) => return Ok(Some(event)),
                None => {
                    return self.manager.failure().map_or(Ok(None), |failure| Err(failure.into()));
                }
            }
        }
    }

    fn establish(&mut self) -> Result<(CmId, Box<Stream>)> {
        let mut ours = match self.role {
            Role::Server(_) => None,
            Role::Client { source, server } => Some(
                self.manager.dial(self.space, source, server, self.sizes, &[]).map_err(explain)?,
            ),
        };
        loop {
            match self.poll()? {
                Some(Event::Established { cm_id, stream, .. }) => return Ok((cm_id, stream)),
                Some(Event::Failed { cm_id, failure, .. }) if ours == Some(cm_id) => {
                    return Err(explain(failure));
                }
                Some(Event::Failed { cm_id, .. }) => {
                    self.requests.retain(|waiting| *waiting != cm_id)
                }
                Some(Event::DeviceRemoved { .. }) => bail!("the RDMA device was removed"),
                Some(_) => {}
                None if ours.is_none() && !self.requests.is_empty() => {
                    ours = self.requests.pop_front();
                    let accepted = ours.map(|cm_id| self.manager.accept(cm_id, self.sizes, &[]));
                    accepted.transpose().map_err(explain)?;
                }
                None => drop(sys::poll([self.manager.fd()], libc::POLLIN, -1)?),
            }
        }
    }
}

impl Transport for Rsocket<'_> {
    fn connect(&mut self) -> Result<impl Link> {
        let role = self.role;
        let (cm_id, stream) = self.establish().with_context(|| match role {
            Role::Server(_) => "accept".to_owned(),
            Role::Client { server, .. } => format!("cannot connect to {server}"),
        })?;
        Ok(link::RsocketLink::new(self, cm_id, stream))
    }
}
