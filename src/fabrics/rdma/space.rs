//! The kinds of address at which streams meet.

use rdma_sys::rdma_port_space;

/// A port space of the connection manager, with the habits of those who use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Space {
    /// RDMA_PS_IB, clear of other programs' listeners.
    Lane,
    /// Our own exchange, at a UDP address, which leads to any rail that the two hosts share.
    Rail,
    /// RDMA_PS_TCP, where stock rsocket lives.
    Stock,
    /// As `Stock`, but each IPv6 address stands for an InfiniBand GID (AF_IB).
    Gid,
}

impl Space {
    pub(crate) fn port_space(self) -> rdma_port_space::Type {
        match self {
            Self::Lane | Self::Rail => rdma_port_space::RDMA_PS_IB,
            Self::Stock | Self::Gid => rdma_port_space::RDMA_PS_TCP,
        }
    }

    /// Soft-RoCE takes 7 to mean for ever, and a lane has TCP to fall back on.
    pub(crate) fn retry_count(self) -> u8 {
        if self.is_for_lanes() { 6 } else { 7 }
    }

    pub(crate) fn is_for_lanes(self) -> bool {
        matches!(self, Self::Lane | Self::Rail)
    }

    /// With AF_IB the kernel leaves the room for its IP header to the program.
    pub(crate) fn request_header(self) -> usize {
        if self == Self::Gid { 36 } else { 0 }
    }
}
