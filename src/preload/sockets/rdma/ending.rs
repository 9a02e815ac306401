//! The orderly ways off an RDMA lane. Each method does nothing on a connection without one.

use rsrust_lane::gate::Gate;
use rsrust_lane::ring::{self, Commit, Memory, Sender};
use rsrust_lane::switch::{Mark, Route};
use rsrust_shm::{MIN_RING, Mapping};
use rsrust_status::{Failure, Reason, Role, Step};

use super::Link;
use crate::sockets::connection::Connection;
use crate::sockets::lane::Lane;
use crate::sockets::lane::budget::Grant;
use crate::sockets::lane::shm::Shm;
use crate::sys::clock::{self, Nanos, SECOND};
use crate::sys::{Errno, tcp};

/// How long we wait for the peer's adapter. Giving up loses nothing: the rest goes over TCP.
const ACKNOWLEDGEMENT: Nanos = 3 * SECOND;
/// How long we wait for the peer's process.
const ANSWER: Nanos = 5 * SECOND;

impl Connection {
    /// Pumps until `done` holds, or else gives the link up.
    fn pump_until(&mut self, limit: Nanos, done: impl Fn(&mut Link) -> bool) {
        let mut check = || {
            self.pump_link();
            self.link().is_none_or(|link| link.recovery.is_some() || done(link))
        };
        if !clock::wait_until(limit, &mut check) {
            self.give_up_link(libc::ETIMEDOUT);
        }
    }

    pub(super) fn await_route(&mut self) -> Route {
        self.pump_until(ACKNOWLEDGEMENT, |link| link.outbound.route() != Route::Wait);
        self.link().map_or(Route::Tcp, |link| link.outbound.route())
    }

    /// Ends the open segment. Returns whether TCP may be written now.
    pub fn stop_link(&mut self) -> bool {
        let Some(link) = self.link() else { return true };
        if link.outbound.route() != Route::Tcp {
            link.outbound.stop();
            self.await_route();
        }
        self.link().is_none_or(|link| !link.owes_tcp())
    }

    /// Waits until every byte that we accepted is with the peer or with the kernel.
    pub fn settle_on_tcp(&mut self) {
        if self.stop_link() {
            return;
        }
        // Nobody will be left to wait for a slow reader, so ask the kernel to hold all it can.
        tcp::set_option(self.fd, libc::SOL_SOCKET, libc::SO_SNDBUF, i32::MAX / 2);
        let paid = clock::wait_until(ANSWER, || {
            self.pump_link();
            self.link().is_none_or(|link| !link.owes_tcp())
        });
        if !paid {
            self.reset(Reason::LinkFailed, Errno::CONNRESET);
        }
    }

    /// Waits for a retiring lane's stream to stop.
    pub fn finish_link(&mut self) {
        self.pump_until(ANSWER, |_| false);
        self.settle_on_tcp();
    }

    /// The socket is closing. Needs the peer's adapter, but not its process.
    pub fn close_link(&mut self) {
        self.pump_link();
        let Some(link) = self.link() else { return };
        link.mark(Mark::leave(link.received()));
        link.live().map(rsrust_rdma::Stream::flush);
        self.pump_until(ACKNOWLEDGEMENT, |link| {
            link.live().is_none_or(|stream| stream.is_settled())
        });
        self.stop_stream(None);
        self.settle_on_tcp();
        self.restore_linger();
    }

    /// Moves a stopped link's backlog into a closed shared-memory lane, which relatives can map.
    pub fn spill_link(&mut self) {
        let Some(role) = self.common.role else { return };
        let Some(link) = self.link() else { return };
        let spilled = match link.is_resolved() {
            true if !link.has_backlog() => return self.drop_lane(),
            true => spill(link, role),
            false => Err(Failure::new(Step::Complete, libc::ETIMEDOUT)),
        };
        match spilled.and_then(|(shm, memory)| self.deposit_lane(memory).map(|()| shm)) {
            Ok(shm) => {
                self.restore_options();
                self.release_members();
                self.replace_lane(Some(Lane::Shm(shm)));
            }
            Err(_) => self.reset(Reason::Shared, Errno::CONNRESET),
        }
    }
}

fn spill(link: &Link, role: Role) -> Result<(Shm, std::os::fd::OwnedFd), Failure> {
    let (mut position, mut records) = (link.position(), Vec::new());
    for (tcp_offset, end) in link.inbound.segments() {
        if end > position {
            let mut bytes = vec![0; (end - position) as usize];
            link.copy(std::mem::replace(&mut position, end), &mut bytes);
            records.push((tcp_offset, bytes));
        }
    }
    let size: u64 = records.iter().map(|(_, bytes)| ring::footprint(bytes.len() as u64)).sum();
    let capacity = (size as usize).next_power_of_two().max(MIN_RING);
    let (mapping, memory) = Mapping::create(capacity)?;
    let shm = Shm::new(mapping, role, Grant::overdraw(capacity));
    let (ring, mut sender) = (shm.incoming(), Sender::default());
    ring.set_terms(Gate::ADMIT);
    for (tcp_offset, bytes) in records {
        let span =
            sender.admitted(&ring).then(|| sender.reserve(&ring, bytes.len()).ok()?).flatten();
        let committed = span.filter(|span| span.len == bytes.len()).map(|span| {
            ring.write(span.position, &bytes);
            sender.commit(&ring, span, tcp_offset, false)
        });
        if committed != Some(Commit::Done) {
            return Err(Failure::new(Step::Map, libc::ENOSPC));
        }
    }
    shm.close();
    Ok((shm, memory))
}
