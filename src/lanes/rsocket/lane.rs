//! A bridged rsocket stream, as its connection sees it: every byte passes through the kernel's socket.

use std::net::SocketAddr;

use rsrust_status::{Path, Reason};

use crate::address::spelled;
use crate::lane::{Lane, Wake};
use crate::service::Ends;
use crate::state::StreamState;

#[derive(Clone, Copy)]
pub struct RsocketLane {
    ends: Ends,
    as_ipv6: bool,
}

impl RsocketLane {
    pub(super) fn new(ends: Ends, as_ipv6: bool) -> Self {
        Self { ends, as_ipv6 }
    }

    /// The local and the peer's address, to show in place of the loopback connection's.
    pub fn addresses(&self) -> (SocketAddr, SocketAddr) {
        (spelled(self.ends.local, self.as_ipv6), spelled(self.ends.peer, self.as_ipv6))
    }
}

impl Lane for RsocketLane {
    fn path(&self) -> Path {
        Path::Rdma
    }

    fn ring_size(&self) -> usize {
        self.ends.ring_size
    }

    fn device(&self) -> &str {
        str::from_utf8(&self.ends.device).unwrap_or_default().trim_end_matches('\0')
    }

    fn refresh(&mut self, _: &mut StreamState) -> bool {
        false
    }

    fn room(&mut self, _: &mut StreamState, _: usize) -> Option<usize> {
        None
    }

    fn yield_to_tcp(&mut self, _: &mut StreamState) -> bool {
        true
    }

    fn arm(&mut self, _: &mut StreamState) -> Wake {
        Wake::SocketSuffices
    }

    /// There is no TCP connection to go back to.
    fn retire(&mut self, _: &mut StreamState, _: Reason) {}

    fn is_drained(&self, _: &StreamState) -> bool {
        false
    }
}
