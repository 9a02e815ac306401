//! RDMA: the connection manager and its streams. [`rsrust_rdma`] documents each function.

use std::net::SocketAddr;
use std::os::fd::RawFd;

use rsrust_lane::link::Wire;
use rsrust_rdma::{CmId, Event, ListenerId, PathOptions, Sizes, Space, Tuning};
use rsrust_status::Failure;

use super::descriptors::Descriptors;
use crate::Target;
use crate::time::Nanos;

pub type CmEvent<O> = Event<<O as Verbs>::Stream>;

pub trait Verbs: Descriptors {
    type Stream: Stream;
    type Manager: ConnectionManager<Self::Stream>;

    fn has_device() -> bool;
    fn memlock_limit() -> Option<u64>;
    /// The sizes as stock rsocket's files and variables would change them.
    fn with_rsocket_settings(sizes: Sizes) -> Sizes;
    fn open_manager(tuning: Tuning) -> Result<Self::Manager, Failure>;
    fn random(bytes: &mut [u8]) -> crate::Result<()>;
}

pub trait ConnectionManager<S> {
    fn close(self);
    fn fds(&self) -> Vec<RawFd>;
    /// How long until it must be polled, even if nothing is readable.
    fn due_in(&self) -> Option<Nanos>;
    fn failure(&self) -> Option<Failure>;
    fn listen(&mut self, space: Space, address: SocketAddr) -> Result<ListenerId, Failure>;
    fn unlisten(&mut self, listener: ListenerId);
    fn dial(
        &mut self,
        space: Space,
        source: Option<SocketAddr>,
        peer: SocketAddr,
        sizes: Sizes,
        extra: &[u8],
    ) -> Result<CmId, Failure>;
    fn probe(
        &mut self,
        space: Space,
        source: SocketAddr,
        peer: SocketAddr,
    ) -> Result<CmId, Failure>;
    fn set_path(&mut self, id: CmId, path: PathOptions);
    fn accept(&mut self, id: CmId, sizes: Sizes, extra: &[u8]) -> Result<(), Failure>;
    fn reject(&mut self, id: CmId, extra: &[u8]);
    fn hang_up(&mut self, id: CmId);
    fn poll(&mut self) -> Option<Event<S>>;
}

pub trait Stream: Wire + Send {
    fn pump(&mut self) -> Result<(), Failure>;
    fn send_with(&mut self, max: usize, fill: impl FnMut(&mut [u8]) -> usize) -> usize;
    fn has_staged(&self) -> bool;
    fn is_held_up(&self) -> bool;
    fn push(&mut self);
    fn flush(&mut self);
    fn is_settled(&self) -> bool;
    fn peek_into(&self, skip: usize, into: Target<'_>) -> Option<usize>;

    fn shutdown_write(&mut self);
    fn disconnect(&mut self);
    fn peer_shut_down(&self) -> bool;
    fn peer_disconnected(&self) -> bool;
    fn abort(&mut self);

    fn channel(&self) -> RawFd;
    fn arm(&mut self);
    fn drain_events(&mut self) -> bool;

    fn device_name(&self) -> &str;
    fn queue_pair_numbers(&self) -> [u32; 2];
    fn sizes(&self) -> Sizes;
}
