//! The kinds of address at which streams meet.

use rdma_sys::rdma_port_space;

/// A port space of the connection manager, with the habits of those who use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// RDMA_PS_IB, clear of other programs' listeners. A dead link fails in about two seconds.
    Lane,
    /// RDMA_PS_TCP, where stock rsocket lives.
    Stock,
    /// As `Stock`, but each IPv6 address stands for an InfiniBand GID (AF_IB).
    Gid,
}

impl Space {
    pub(crate) fn port_space(self) -> rdma_port_space::Type {
        match self {
            Self::Lane => rdma_port_space::RDMA_PS_IB,
            Self::Stock | Self::Gid => rdma_port_space::RDMA_PS_TCP,
        }
    }

    /// Soft-RoCE takes 7 to mean for ever, and a lane has TCP to fall back on.
    pub(crate) fn retry_count(self) -> u8 {
        if self == Self::Lane { 6 } else { 7 }
    }

    /// The wait for an acknowledgement is 4.096 us times two to this power: 268 ms for a lane.
    pub(crate) fn ack_timeout(self) -> Option<u8> {
        (self == Self::Lane).then_some(16)
    }

    /// With AF_IB the kernel leaves the room for its IP header to the program.
    pub(crate) fn request_header(self) -> usize {
        if self == Self::Gid { 36 } else { 0 }
    }
}
