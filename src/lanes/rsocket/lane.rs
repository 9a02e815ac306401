//! A bridged rsocket stream, as its connection sees it: every byte passes through the kernel's socket.

use std::net::SocketAddr;

use crate::address::spelled;
use crate::service::Ends;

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

    pub fn ring_size(&self) -> usize {
        self.ends.ring_size
    }

    pub fn device(&self) -> &str {
        str::from_utf8(&self.ends.device).unwrap_or_default().trim_end_matches('\0')
    }
}
