//! The real verbs.

use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Instant;

use rsrust_rdma::{self as rdma, CmId, Event, ListenerId, PathOptions, Sizes, Space, Tuning};
use rsrust_status::Failure;
use rustix::rand::{GetRandomFlags, getrandom};

use super::window::Window;
use super::{Linux, for_verbs, words};
use crate::time::Nanos;
use crate::{ConnectionManager, Errno, Stream, Verbs};

impl Verbs for Linux {
    type Stream = rdma::Stream;
    type Manager = rdma::ConnectionManager;

    fn has_device() -> bool {
        let _window = Window::open();
        rdma::has_device()
    }

    fn memlock_limit() -> Option<u64> {
        rdma::memlock_limit()
    }

    fn with_rsocket_settings(sizes: Sizes) -> Sizes {
        let _window = Window::open();
        sizes.with_rsocket_settings()
    }

    fn open_manager(tuning: Tuning) -> Result<Self::Manager, Failure> {
        words::reserve();
        let mut manager = rdma::ConnectionManager::new(&for_verbs::ForVerbs)?;
        manager.tune(tuning);
        Ok(manager)
    }

    fn random(bytes: &mut [u8]) -> crate::Result<()> {
        let len = getrandom(&mut *bytes, GetRandomFlags::empty())?;
        (len == bytes.len()).then_some(()).ok_or(Errno::AGAIN)
    }
}

/// Passes each method on to the type's own of the same name.
macro_rules! forward {
    ($(fn $name:ident($this:ident: $receiver:ty $(, $arg:ident: $type:ty)*) $(-> $output:ty)?;)*) => {
        $(
            #[inline]
            fn $name($this: $receiver $(, $arg: $type)*) $(-> $output)? {
                Self::$name($this $(, $arg)*)
            }
        )*
    };
}

impl ConnectionManager<rdma::Stream> for rdma::ConnectionManager {
    forward! {
        fn close(self: Self);
        fn fds(self: &Self) -> Vec<RawFd>;
        fn failure(self: &Self) -> Option<Failure>;
        fn listen(self: &mut Self, space: Space, address: SocketAddr) -> Result<ListenerId, Failure>;
        fn unlisten(self: &mut Self, listener: ListenerId);
        fn dial(
            self: &mut Self,
            space: Space,
            source: Option<SocketAddr>,
            peer: SocketAddr,
            sizes: Sizes,
            extra: &[u8]
        ) -> Result<CmId, Failure>;
        fn probe(self: &mut Self, space: Space, source: SocketAddr, peer: SocketAddr) -> Result<CmId, Failure>;
        fn set_path(self: &mut Self, id: CmId, path: PathOptions);
        fn accept(self: &mut Self, id: CmId, sizes: Sizes, extra: &[u8]) -> Result<(), Failure>;
        fn reject(self: &mut Self, id: CmId, extra: &[u8]);
        fn hang_up(self: &mut Self, id: CmId);
        fn poll(self: &mut Self) -> Option<Event>;
    }

    fn due_in(&self) -> Option<Nanos> {
        self.due().map(|due| due.saturating_duration_since(Instant::now()).as_nanos() as Nanos)
    }
}

impl Stream for rdma::Stream {
    forward! {
        fn pump(self: &mut Self) -> Result<(), Failure>;
        fn send_with(self: &mut Self, max: usize, fill: impl FnMut(&mut [u8]) -> usize) -> usize;
        fn has_staged(self: &Self) -> bool;
        fn is_held_up(self: &Self) -> bool;
        fn push(self: &mut Self);
        fn flush(self: &mut Self);
        fn is_settled(self: &Self) -> bool;
        fn peek_into(self: &Self, skip: usize, into: crate::Target<'_>) -> Option<usize>;
        fn shutdown_write(self: &mut Self);
        fn disconnect(self: &mut Self);
        fn peer_shut_down(self: &Self) -> bool;
        fn peer_disconnected(self: &Self) -> bool;
        fn abort(self: &mut Self);
        fn arm(self: &mut Self);
        fn drain_events(self: &mut Self) -> bool;
        fn device_name(self: &Self) -> &str;
        fn queue_pair_numbers(self: &Self) -> [u32; 2];
        fn sizes(self: &Self) -> Sizes;
    }

    fn channel(&self) -> RawFd {
        self.channel_fd().as_raw_fd()
    }
}
